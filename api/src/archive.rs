//! What sidecars, the collector and the plugin agree on.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Record;

/// The audience of the token that a sidecar shows. The API server takes no such token, so it is good for nothing else.
pub const AUDIENCE: &str = "podspy-collector";
/// The port at which the archive is read, on the collector's loopback address.
pub const BROWSE_PORT: u16 = 7780;
/// A listing has this header if some entries match and cannot be read. It gives their number.
pub const UNREADABLE_HEADER: &str = "x-podspy-unreadable";
pub const MAX_LISTED: usize = 500;
#[doc(hidden)]
pub use self::MAX_LISTED as MOST_LISTED;
pub const MAX_UPLOAD_BYTES: u64 = 40 << 20;
#[doc(hidden)]
pub use self::MAX_UPLOAD_BYTES as MOST_UPLOAD_BYTES;

/// Where a sidecar sends its captures.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Collector {
    pub namespace: String,
    /// The name of its Service, and of the ConfigMap with its CA.
    pub name: String,
    /// The CA's certificate, in PEM.
    pub authority: String,
    /// Whether history is sent too, for Pyroscope.
    pub wants_history: bool,
}

impl Collector {
    pub fn dns_name(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}

/// An archived capture. All but its record comes from Kubernetes, and not from the pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub namespace: String,
    pub workload: String,
    pub pod: String,
    pub pod_uid: String,
    pub received_at: Timestamp,
    pub record: Record,
}

/// A pod's name without what its controller added. Reading its owner instead would need the right to read every pod.
pub fn workload_of(pod: &str) -> &str {
    // Kubernetes generates suffixes from these characters, so that they spell no word.
    let is_generated = |word: &str| word.bytes().all(|byte| b"bcdfghjklmnpqrstvwxz2456789".contains(&byte));
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    match pod.rsplit_once('-') {
        // A ReplicaSet's hash, or a CronJob's minute.
        Some((rest, last)) if last.len() == 5 && is_generated(last) => match rest.rsplit_once('-') {
            Some((name, middle)) if (7..=10).contains(&middle.len()) && (is_generated(middle) || is_number(middle)) => {
                name
            }
            _ => rest,
        },
        Some((name, ordinal)) if is_number(ordinal) => name,
        _ => pod,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_controllers_suffix_is_taken_off() {
        for pod in ["my-web-6b9cc7b946-rrx9t", "my-web-0", "my-web-x7k2p", "my-web-29345670-x7k2p", "my-web"] {
            assert_eq!(super::workload_of(pod), "my-web");
        }
        assert_eq!(super::workload_of("web-admin"), "web-admin");
    }
}
