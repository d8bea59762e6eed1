//! The sidecar's HTTP API.

use std::ops::Deref;

use serde_json::Value;

use crate::{Folded, PortForward, Response, curl, eventually};

pub const SIDECAR_PORT: u16 = 7779;

/// A port-forward to a sidecar, with short cuts for captures.
pub struct Sidecar(PortForward);

impl Deref for Sidecar {
    type Target = PortForward;

    fn deref(&self) -> &PortForward {
        &self.0
    }
}

impl Sidecar {
    pub(crate) fn if_healthy(forward: PortForward) -> Option<Self> {
        curl(&[&forward.url("/healthz")]).is_ok_and(|response| response.status == 200).then_some(Self(forward))
    }

    /// Starts a capture with a query such as `kind=heap`, and returns its id.
    #[track_caller]
    pub fn start_capture(&self, query: &str) -> String {
        let record = self.post(&format!("/v1/captures?{query}")).expect(202).json();
        record["id"].as_str().unwrap_or_else(|| panic!("no id in {record}")).into()
    }

    /// Takes a capture that must succeed, and returns its id.
    #[track_caller]
    pub fn capture(&self, query: &str) -> String {
        let id = self.start_capture(query);
        self.done(&id);
        id
    }

    #[track_caller]
    pub fn record(&self, id: &str) -> Value {
        self.get(&format!("/v1/captures/{id}")).expect(200).json()
    }

    /// Waits for a capture to end either way, and returns its record.
    #[track_caller]
    pub fn finished(&self, id: &str) -> Value {
        eventually(&format!("capture {id} to end"), || {
            // An annotation may take a while to reach the sidecar.
            let response = Some(self.get(&format!("/v1/captures/{id}"))).filter(|response| response.status != 404)?;
            Some(response.expect(200).json()).filter(|record| record["state"] != "running")
        })
    }

    /// Asserts that a capture succeeds, and returns its record.
    #[track_caller]
    pub fn done(&self, id: &str) -> Value {
        let record = self.finished(id);
        assert_eq!(record["state"], "done", "{record:#}");
        record
    }

    /// Asserts that a capture fails with `code`, in its record and at its profile's URL. Returns the message.
    #[track_caller]
    pub fn failed(&self, id: &str, code: &str) -> String {
        let record = self.finished(id);
        assert_eq!(record["state"], "failed", "{record:#}");
        assert_eq!(record["error"]["code"], code, "{record:#}");
        self.get(&format!("/v1/captures/{id}/profile")).problem(code);
        record["error"]["message"].as_str().unwrap_or_else(|| panic!("no message in {record:#}")).into()
    }

    #[track_caller]
    pub fn profile(&self, id: &str, format: &str) -> Response {
        self.get(&format!("/v1/captures/{id}/profile?format={format}")).expect(200)
    }

    #[track_caller]
    pub fn folded(&self, id: &str) -> Folded {
        Folded::parse(&self.profile(id, "folded").text())
    }
}
