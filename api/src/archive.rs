//! What sidecars, the collector and the plugin agree on.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Record;

/// Of the token that a sidecar shows. The API server takes no such token, so it is good for nothing else.
pub const AUDIENCE: &str = "podspy-collector";
/// On the collector's loopback address.
pub const BROWSE_PORT: u16 = 7780;
pub const MOST_LISTED: usize = 500;
pub const MOST_UPLOAD_BYTES: u64 = 40 << 20;

/// Where a sidecar sends its captures.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Collector {
    pub namespace: String,
    /// The name of its Service, and of the ConfigMap with its CA.
    pub name: String,
    /// In PEM.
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
    // Kubernetes makes up names of these, so that they spell no word.
    let is_made_up = |word: &str| word.bytes().all(|byte| b"bcdfghjklmnpqrstvwxz2456789".contains(&byte));
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    match pod.rsplit_once('-') {
        // A ReplicaSet's hash, or a CronJob's minute.
        Some((rest, last)) if last.len() == 5 && is_made_up(last) => match rest.rsplit_once('-') {
            Some((name, middle)) if (7..=10).contains(&middle.len()) && (is_made_up(middle) || is_number(middle)) => {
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
