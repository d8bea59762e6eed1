//! The terms on which the plugin adds an ephemeral container to a running pod. It has no limits of its own.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The variable that holds a [`Visit`], as JSON.
pub const ENV: &str = "PODSPY_VISIT";
/// A container that gives up writes its [`crate::Problem`] here, and the kubelet copies it into the pod's status.
pub const TERMINATION_MESSAGE_FILE: &str = "/dev/termination-log";
#[doc(hidden)]
pub use self::TERMINATION_MESSAGE_FILE as FAREWELL_FILE;
/// The container always leaves the app at least this much of the memory limit that they share.
pub const MIN_RESERVE_BYTES: u64 = 16 << 20;
#[doc(hidden)]
pub use self::MIN_RESERVE_BYTES as LEAST_RESERVE_BYTES;
/// The memory that an ephemeral sidecar takes for a capture of a few processes.
pub const USUAL_NEED_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Visit {
    /// The app's container.
    pub container: String,
    /// The port to listen at, on the pod's loopback address.
    pub port: u16,
    /// The memory that the app's container and this one may use together, if the pod has a memory limit.
    pub memory_bytes: Option<u64>,
    /// The CPU that they may use together, if the pod has a CPU limit.
    pub cores: Option<f64>,
    /// Whether `memory_bytes` is the app's own limit and not a share of the pod's, so that resizing the app changes it.
    pub memory_follows_app: bool,
    /// The same, of `cores`.
    pub cores_follow_app: bool,
    /// It is added to attach, and so must have the app's user even if that is root.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub attaches: bool,
    /// It exits once it has had nothing to do for this long.
    pub idle_seconds: u64,
    /// If set, it answers only a connection that begins with [`Secret::greeting`].
    pub secret_sha256: Option<String>,
}

impl Visit {
    pub fn admits(&self, greeting: &[u8]) -> bool {
        // Hashes are compared, so the time that it takes tells nothing of the secret.
        self.secret_sha256.as_ref().is_none_or(|wanted| *wanted == hex(&Sha256::digest(greeting)))
    }
}

/// Only the plugin that started the container knows this. The pod's spec, which many can read, holds its hash.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub const GREETING_BYTES: usize = 65;

    pub fn new(random: [u8; 32]) -> Self {
        Self(format!("{}\n", hex(&random)))
    }

    pub fn from_greeting(greeting: String) -> Option<Self> {
        (greeting.len() == Self::GREETING_BYTES).then_some(Self(greeting))
    }

    pub fn greeting(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn sha256(&self) -> String {
        hex(&Sha256::digest(self.greeting()))
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secret_admits_and_its_hash_does_not() {
        let secret = Secret::new([7; 32]);
        let visit = Visit { secret_sha256: Some(secret.sha256()), ..Visit::default() };
        assert_eq!(secret.greeting().len(), Secret::GREETING_BYTES);
        assert!(visit.admits(secret.greeting()));
        assert!(!visit.admits(Secret::new([8; 32]).greeting()));
        assert!(!visit.admits(format!("{}\n", secret.sha256()).as_bytes()));
    }
}
