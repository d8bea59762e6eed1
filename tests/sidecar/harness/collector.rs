//! A stand-in for the collector, on the pod's own loopback address.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use podspy_tests::eventually;
use podspy_tests::tls::{Identity, Message};
use serde_json::{Value, json};

use super::Spec;

/// The pod's hosts file resolves this name to its loopback address.
pub const DNS_NAME: &str = "collector.podspy.svc";
/// The pod's token for the collector, until a test replaces it.
pub const TOKEN: &str = "first-token";

/// One request from the sidecar.
#[derive(Clone, Debug)]
pub struct Upload {
    pub path: String,
    pub authorization: String,
    /// The capture's record. It is null for history, which has none.
    pub record: Value,
    pub result: Vec<u8>,
}

type Policy = Box<dyn Fn(&Upload) -> u16 + Send>;

struct State {
    /// Gives the status with which to answer an upload.
    policy: Policy,
    /// Each upload with the status that it was given, oldest first.
    answered: Vec<(Upload, u16)>,
}

pub struct Collector {
    identity: Identity,
    state: Arc<Mutex<State>>,
}

impl Collector {
    pub const ACCEPTED: u16 = 204;

    /// A collector that is down until `listen` is called, and then accepts everything.
    pub fn new() -> Self {
        let state = State { policy: Box::new(|_| Self::ACCEPTED), answered: Vec::new() };
        Self { identity: Identity::new(DNS_NAME), state: Arc::new(Mutex::new(state)) }
    }

    /// A sidecar that sends its captures to this collector.
    pub fn sidecar(&self) -> Spec {
        self.configure(json!({}))
    }

    /// A sidecar that sends its history too.
    pub fn sidecar_with_history_feed(&self) -> Spec {
        self.configure(json!({"wantsHistory": true}))
    }

    /// Starts to serve. Borrowing the pod shows that the thread is on its network, and not on the host's.
    pub fn listen(&self, _pod: &super::Pod) {
        let listener = TcpListener::bind("127.0.0.1:443").expect("the pod's port 443");
        let state = self.state.clone();
        self.identity.serve_on(listener, move |request| {
            let upload = Upload::parse(&request);
            let mut state = state.lock().expect("a policy that does not panic");
            let status = (state.policy)(&upload);
            state.answered.push((upload, status));
            (status, if status == Self::ACCEPTED { String::new() } else { "the test refuses this".into() })
        });
    }

    /// Sets the status with which each upload is answered from now on.
    pub fn answer_with(&self, policy: impl Fn(&Upload) -> u16 + Send + 'static) {
        self.state.lock().expect("a policy that does not panic").policy = Box::new(policy);
    }

    /// The uploads that were answered with `status`, oldest first.
    pub fn uploads(&self, status: u16) -> Vec<Upload> {
        let state = self.state.lock().expect("a policy that does not panic");
        state.answered.iter().filter(|(_, given)| *given == status).map(|(upload, _)| upload.clone()).collect()
    }

    /// The ids of the captures that were accepted, in that order.
    pub fn accepted_ids(&self) -> Vec<String> {
        let uploads = self.uploads(Self::ACCEPTED);
        uploads.iter().filter_map(|upload| upload.record["id"].as_str()).map(String::from).collect()
    }

    /// Waits until a capture has been accepted.
    #[track_caller]
    pub fn wait_for_capture(&self, id: &str) -> Upload {
        eventually(&format!("the collector to accept capture {id}"), || {
            self.uploads(Self::ACCEPTED).into_iter().find(|upload| upload.record["id"] == id)
        })
    }

    fn configure(&self, options: Value) -> Spec {
        let address = json!({"namespace": "podspy", "name": "collector", "authority": self.identity.ca});
        Spec::sidecar().env("PODSPY_SEND_TO", podspy_tests::manifest::merged(address, options).to_string())
    }
}

impl Upload {
    /// A capture's body is its record on one line and then its result. History's is the profile alone.
    fn parse(request: &Message) -> Self {
        let path = request.start_line().strip_prefix("PUT ").and_then(|rest| rest.strip_suffix(" HTTP/1.1"));
        let path = path.expect("a PUT").to_owned();
        let authorization = request.header("authorization").unwrap_or_default().to_owned();
        if !path.starts_with("/v1/captures/") {
            return Self { path, authorization, record: Value::Null, result: request.body.clone() };
        }
        let end = request.body.iter().position(|&byte| byte == b'\n').expect("a record on the first line");
        let record = serde_json::from_slice(&request.body[..end]).expect("a record in JSON");
        Self { path, authorization, record, result: request.body[end + 1..].to_vec() }
    }
}
