//! The value of `podspy/requests`, which the webhook writes and the sidecar reads.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::CaptureId;

/// The annotation is a state, not a queue: it must hold every request between two syncs of the kubelet.
pub const KEPT: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: CaptureId,
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The settings, in the annotation's form. The sidecar checks them again, as its release may not be the webhook's.
    pub settings: String,
}

/// The newest requests, oldest first. Entries that are not requests are passed over.
pub fn parse(annotation: &str) -> Vec<Request> {
    let entries: Vec<Value> = serde_json::from_str(annotation).unwrap_or_default();
    let mut requests: Vec<_> = entries.into_iter().filter_map(|entry| serde_json::from_value(entry).ok()).collect();
    requests.drain(..requests.len().saturating_sub(KEPT));
    requests
}

/// The annotation with one more request, and without the oldest if it was full.
pub fn append(annotation: &str, request: Request) -> String {
    let mut requests = parse(annotation);
    requests.drain(..requests.len().saturating_sub(KEPT - 1));
    requests.push(request);
    serde_json::json!(requests).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(number: u32) -> Request {
        let at = Timestamp::UNIX_EPOCH;
        Request { id: CaptureId::new(at, number), at, by: None, settings: "kind=heap".into() }
    }

    #[test]
    fn only_the_newest_requests_are_kept() {
        let annotation = (0..40).fold(String::new(), |annotation, number| append(&annotation, request(number)));
        assert_eq!(parse(&annotation), (24..40).map(request).collect::<Vec<_>>());
    }

    #[test]
    fn a_damaged_entry_does_not_hide_the_others() {
        let annotation = append("", request(1)).replacen('[', r#"[{"id":"../x"},7,"#, 1);
        assert_eq!(parse(&annotation), [request(1)]);
    }
}
