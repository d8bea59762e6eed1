//! Which annotations have been acted on. It is stored, so that a restart repeats nothing.

use podspy_api::{CaptureId, request};
use serde::{Deserialize, Serialize};

const REMEMBERED_IDS: usize = 4 * request::KEPT;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    ids: Vec<CaptureId>,
    /// The value of `podspy/capture`, which reaches us only while the webhook is down.
    raw: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct NewRequest {
    pub id: Option<CaptureId>,
    pub by: Option<String>,
    pub settings: String,
}

impl Seen {
    /// Takes the annotations as they are now, and returns what is new in them.
    pub fn advance(&mut self, requests: Option<&str>, raw: Option<&str>) -> Vec<NewRequest> {
        let mut new = Vec::new();
        for request in request::parse(requests.unwrap_or_default()) {
            if !self.ids.contains(&request.id) {
                self.ids.push(request.id);
                new.push(NewRequest { id: Some(request.id), by: request.by, settings: request.settings });
            }
        }
        self.ids.drain(..self.ids.len().saturating_sub(REMEMBERED_IDS));
        if self.raw.as_deref() != raw {
            self.raw = raw.map(str::to_owned);
            if let Some(settings) = raw {
                new.push(NewRequest { id: None, by: None, settings: settings.to_owned() });
            }
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = r#"{"id":"0000000001","at":"2027-01-01T00:00:00Z","settings":"1s"}"#;
    const SECOND: &str = r#"{"id":"0000000002","at":"2027-01-01T00:00:00Z","settings":"2s"}"#;

    #[test]
    fn each_request_and_each_new_raw_value_is_acted_on_once() {
        let (one, both) = (format!("[{FIRST}]"), format!("[{FIRST},{SECOND}]"));
        let mut seen = Seen::default();
        for (requests, raw, expected) in [
            (Some(&one), None, vec!["1s"]),
            (Some(&one), Some("heap"), vec!["heap"]),
            (Some(&one), Some("heap"), vec![]),
            (Some(&both), None, vec!["2s"]),
            (None, Some("heap"), vec!["heap"]),
            (Some(&both), None, vec![]),
        ] {
            let new = seen.advance(requests.map(String::as_str), raw);
            assert_eq!(new.iter().map(|new| &new.settings).collect::<Vec<_>>(), expected);
        }
    }
}
