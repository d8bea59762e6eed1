//! The webhook of the default installation, seen from the node.

use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::tls::Connection;
use crate::{curl, eventually, is_ready, items, kubectl};

/// The name of the release, of its namespace and of most of its objects.
pub const NAME: &str = "podspy";
pub const DNS_NAME: &str = "podspy.podspy.svc";
const PORT: u16 = 10250;
const ADMIN_PORT: u16 = 8080;

/// One of the webhook's pods.
pub struct Replica(pub Value);

impl Replica {
    /// The replicas that are not being deleted, ready or not.
    pub fn all() -> Vec<Self> {
        pods().into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).map(Self).collect()
    }

    /// Waits until a rollout is over, and the old pods have gone.
    pub fn settled() -> Vec<Self> {
        kubectl(&["-n", NAME, "rollout", "status", "deployment", NAME, "--timeout=3m"]).ok();
        eventually("the webhook to have only ready pods", || {
            let pods = pods();
            let serves = |pod: &Value| is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null();
            pods.iter().all(serves).then(|| pods.into_iter().map(Self).collect())
        })
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().expect("a stored pod has a name")
    }

    pub fn logs(&self) -> String {
        kubectl(&["-n", NAME, "logs", self.name()]).stdout
    }

    /// Connects as the API server does, trusting the CAs in `trusted`.
    pub fn connect(&self, trusted: &str) -> io::Result<Connection> {
        Connection::open((self.ip(), PORT), DNS_NAME, trusted)
    }

    /// The status of a path on the port of the probes, if it answers.
    pub fn probe(&self, path: &str) -> Option<u16> {
        curl(&[&format!("http://{}:{ADMIN_PORT}{path}", self.ip())]).ok().map(|response| response.status)
    }

    /// The sum of the series of a metric that have all of `labels`, such as `outcome="skipped"`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let text = curl(&[&format!("http://{}:{ADMIN_PORT}/metrics", self.ip())]).expect("metrics").expect(200).text();
        let series = text.lines().filter_map(|line| line.strip_prefix("podspy_webhook_")?.strip_prefix(name));
        let wanted = series.filter(|rest| labels.iter().all(|label| rest.contains(label)));
        wanted.map(|rest| rest.rsplit(' ').next().and_then(|value| value.parse::<f64>().ok()).expect("a value")).sum()
    }

    /// The server's process on this machine. It is the one in this very container's cgroup.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        let container = self.0["status"]["containerStatuses"][0]["containerID"].as_str();
        let (_, id) = container.and_then(|id| id.split_once("://")).expect("a running container");
        let entries = fs::read_dir("/proc").expect("/proc").flatten();
        let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.find(|pid| fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|groups| groups.contains(id)))
            .expect("the webhook's process")
    }

    #[track_caller]
    fn ip(&self) -> &str {
        self.0["status"]["podIP"].as_str().expect("a started pod has an address")
    }
}

fn pods() -> Vec<Value> {
    let found = kubectl(&["-n", NAME, "get", "pods", "-l", "app.kubernetes.io/component=webhook", "-o", "json"]).json();
    items(&found["items"]).to_vec()
}

/// How many reviews with these labels the replicas have answered.
pub fn reviews(replicas: &[Replica], labels: &[&str]) -> f64 {
    replicas.iter().map(|replica| replica.metric("reviews_total", labels)).sum()
}

/// The `caBundle` of each of the registration's entries.
pub fn ca_bundles() -> Vec<String> {
    let registration = kubectl(&["get", "mutatingwebhookconfiguration", NAME, "-o", "json"]).json();
    items(&registration["webhooks"]).iter().map(|webhook| decode(&webhook["clientConfig"]["caBundle"])).collect()
}

/// The review that the API server sends for a new pod.
pub fn review(namespace: &str, pod: &Value) -> Value {
    let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
    let resource = json!({"group": "", "version": "v1", "resource": "pods"});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "7d1f6c0e-52b4-4c8e-9a57-3f0b8e2d41aa",
        "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
        "namespace": namespace,
        "operation": "CREATE",
        "userInfo": {
            "username": "system:serviceaccount:kube-system:replicaset-controller",
            "groups": ["system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"],
        },
        "object": pod,
        "oldObject": null,
        "dryRun": false,
        "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions"},
    }})
}

/// Encodes text in the way that Kubernetes holds bytes in JSON.
pub fn encode(text: &str) -> Value {
    BASE64_STANDARD.encode(text).into()
}

/// The text in such a field. An absent field is empty.
#[track_caller]
pub fn decode(field: &Value) -> String {
    String::from_utf8_lossy(&BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).expect("base64")).into_owned()
}
