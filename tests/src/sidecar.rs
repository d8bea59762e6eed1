//! The sidecar's HTTP API.

use std::ops::Deref;

use minreq::Method;
use serde_json::Value;

use crate::{Client, Folded, PortForward, Response, eventually, items};

pub const SIDECAR_PORT: u16 = 7779;

/// The durations to try, in turn, until a capture has enough samples. A busy Go app needs the first on a quiet machine.
const CAPTURE_SECONDS: [u32; 4] = [4, 10, 25, 60];

/// A client of a sidecar, with short cuts for captures.
pub struct Sidecar {
    client: Client,
    /// On a cluster, the client's port is open for as long as this forward lives.
    _forward: Option<PortForward>,
}

impl Deref for Sidecar {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Sidecar {
    /// With this many samples, the standard error of a share is at most 0.05.
    pub const ENOUGH_SAMPLES: u64 = 100;
    /// This many show a hot method, or the share of one that the app never leaves.
    pub const FEW_SAMPLES: u64 = 20;

    /// Connects to a sidecar on the caller's own network, once it answers.
    #[track_caller]
    pub fn on_loopback() -> Self {
        let client = Client { port: SIDECAR_PORT };
        eventually("the sidecar to answer", || is_healthy(client).then_some(Self { client, _forward: None }))
    }

    pub(crate) fn if_healthy(forward: PortForward) -> Option<Self> {
        let client = *forward;
        is_healthy(client).then_some(Self { client, _forward: Some(forward) })
    }

    /// Starts a capture with a query such as `kind=heap`, and returns its id.
    #[track_caller]
    pub fn start_capture(&self, query: &str) -> String {
        id_of(&self.post(&format!("/v1/captures?{query}")).expect(202).json()).into()
    }

    /// Takes a capture that must succeed, and returns its id.
    #[track_caller]
    pub fn capture(&self, query: &str) -> String {
        let id = self.start_capture(query);
        self.done(&id);
        id
    }

    /// Takes a capture that has enough samples for a bound on a share, and returns its id.
    #[track_caller]
    pub fn capture_enough(&self, query: &str) -> String {
        self.repeat_until_enough(|seconds| self.start_capture(&format!("duration={seconds}s&{query}")))
    }

    /// Like [`Self::capture_enough`], for a sampled runtime. It throws no capture away, and so is quicker on a full node.
    #[track_caller]
    pub fn sample_enough(&self, query: &str) -> String {
        self.sample(query, Self::ENOUGH_SAMPLES)
    }

    /// For an app that never leaves one method. On a full node the sidecar may get only a few samples a second.
    #[track_caller]
    pub fn sample_few(&self, query: &str) -> String {
        self.sample(query, Self::FEW_SAMPLES)
    }

    #[track_caller]
    fn sample(&self, query: &str, samples: u64) -> String {
        let id = self.start_capture(&format!("duration=5m&rate=299&{query}"));
        self.stop_after(&id, samples);
        id
    }

    /// Takes ever longer captures until one has enough samples, so that a slow machine makes a test longer and not red.
    ///
    /// `start` begins a capture of that many seconds, and returns its id.
    #[track_caller]
    pub fn repeat_until_enough(&self, start: impl Fn(u32) -> String) -> String {
        for seconds in CAPTURE_SECONDS {
            let id = start(seconds);
            // On a starved machine a short capture can be over before the sampler has attached, or the app has run.
            let was_starved = matches!(self.finished(&id)["error"]["code"].as_str(), Some("rate_reduced" | "idle"));
            if !was_starved && self.done(&id)["samples"].as_u64() >= Some(Self::ENOUGH_SAMPLES) {
                return id;
            }
        }
        panic!("no capture had enough samples: {:#}", Value::from(self.records()));
    }

    /// Waits until a running capture of Ruby or Python has saved enough samples for a bound on a share.
    #[track_caller]
    pub fn wait_for_enough_samples(&self, id: &str) {
        self.wait_for_record(id, "enough samples", |record| record["samples"].as_u64() >= Some(Self::ENOUGH_SAMPLES));
    }

    /// Stops a capture once it has saved this many samples. It need not have reached the sidecar yet.
    #[track_caller]
    pub fn stop_after(&self, id: &str, samples: u64) {
        self.wait_for_record(id, &format!("{samples} samples"), |record| record["samples"].as_u64() >= Some(samples));
        self.stop(id);
    }

    /// Polls until `holds` is true of a capture's record, and returns the record.
    #[track_caller]
    pub fn wait_for_record(&self, id: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("capture {id}: {what}"), || {
            // An annotation may take a while to reach the sidecar.
            let response = Some(self.get(&format!("/v1/captures/{id}"))).filter(|response| response.status != 404)?;
            Some(response.expect(200).json()).filter(&holds)
        })
    }

    /// Ends a capture now, and returns its record.
    #[track_caller]
    pub fn stop(&self, id: &str) -> Value {
        self.post(&format!("/v1/captures/{id}/stop")).expect(200).json()
    }

    /// Waits until `rule` has taken a capture of `kind`, which must succeed. Returns its record.
    #[track_caller]
    pub fn taken_by(&self, rule: &str, kind: &str) -> Value {
        let record = eventually(&format!("the rule {rule} to take {kind}"), || {
            self.records().into_iter().find(|record| record["trigger"]["rule"] == rule && record["kind"] == kind)
        });
        self.done(id_of(&record))
    }

    /// The status of the pod's rule `rule`, once the sidecar has it.
    #[track_caller]
    pub fn rule(&self, rule: &str) -> Value {
        eventually(&format!("the sidecar to have the rule {rule}"), || {
            self.list("/v1/rules").into_iter().find(|status| status["rule"] == rule)
        })
    }

    #[track_caller]
    pub fn targets(&self) -> Vec<Value> {
        self.list("/v1/targets")
    }

    /// All records, newest first.
    #[track_caller]
    pub fn records(&self) -> Vec<Value> {
        self.list("/v1/captures")
    }

    #[track_caller]
    pub fn record(&self, id: &str) -> Value {
        self.get(&format!("/v1/captures/{id}")).expect(200).json()
    }

    /// Waits for a capture to end either way, and returns its record.
    #[track_caller]
    pub fn finished(&self, id: &str) -> Value {
        self.wait_for_record(id, "its end", |record| record["state"] != "running")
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
        let path = format!("/v1/captures/{id}/profile?format={format}");
        // An annotation may take longer to reach the sidecar than the sidecar waits for it.
        // curl, unlike `get`, notices a download that was cut off.
        let download = || Some(self.request(&path, &[])).filter(|it| it.status != 404);
        eventually(&format!("capture {id} to be known"), download).expect(200)
    }

    #[track_caller]
    pub fn folded(&self, id: &str) -> Folded {
        Folded::parse(&self.profile(id, "folded").text())
    }

    #[track_caller]
    fn list(&self, path: &str) -> Vec<Value> {
        match self.get(path).expect(200).json() {
            Value::Array(members) => members,
            other => panic!("{path} gave no list: {other:#}"),
        }
    }
}

#[track_caller]
pub fn id_of(record: &Value) -> &str {
    record["id"].as_str().unwrap_or_else(|| panic!("no id in {record:#}"))
}

/// Asserts that a record has a note with `code` whose message contains `part`.
#[track_caller]
pub fn assert_note(record: &Value, code: &str, part: &str) {
    let is_it = |note: &Value| note["code"] == code && note["message"].as_str().is_some_and(|text| text.contains(part));
    assert!(items(&record["notes"]).iter().any(is_it), "expected a note {code} with {part:?} in {record:#}");
}

fn is_healthy(client: Client) -> bool {
    client.send(Method::Get, "/healthz", None).is_ok_and(|response| response.status == 200)
}
