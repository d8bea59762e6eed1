//! A namespace for one test.

use std::sync::atomic::{AtomicU32, Ordering};

use minreq::Method;
use serde_json::{Value, json};

use crate::{Outcome, Pod, PortForward, Response, eventually, kubectl, manifest, run_with_input};

const NAMESPACES: &str = "/api/v1/namespaces";

/// A namespace, which is removed when dropped. If the test is failing, its pods and their logs are printed first.
pub struct Namespace {
    name: String,
    /// Starting kubectl takes 60 ms of CPU, so what every test does or polls goes this way.
    api: PortForward,
}

impl Namespace {
    /// A namespace labelled `profile=enabled`.
    pub fn profiled(topic: &str) -> Self {
        Self::profiled_with(topic, json!({}))
    }

    /// For a test that needs many samples. With its usual CPU request, a sidecar may get one a second on a full node.
    pub fn for_many_samples(topic: &str) -> Self {
        Self::profiled_with(topic, json!({"annotations": {"podspy/resources": "requests.cpu=200m"}}))
    }

    pub fn unlabelled(topic: &str) -> Self {
        Self::created(topic, |name| json!({"metadata": {"name": name}}))
    }

    /// Reserves only a name, for a test that creates the namespace itself.
    pub fn reserved(topic: &str) -> Self {
        static NAMED: AtomicU32 = AtomicU32::new(0);
        let name = format!("{topic}-{}-{}", std::process::id(), NAMED.fetch_add(1, Ordering::Relaxed));
        Self { name, api: PortForward::to_api_server() }
    }

    /// A labelled namespace that comes into being with this metadata, so that no cache has seen it without.
    pub fn profiled_with(topic: &str, metadata: Value) -> Self {
        Self::created(topic, |name| manifest::namespace(name, metadata))
    }

    fn created(topic: &str, manifest: impl FnOnce(&str) -> Value) -> Self {
        let namespace = Self::reserved(topic);
        namespace.api.post_json(NAMESPACES, &manifest(&namespace.name)).expect(201);
        namespace.wait_for_service_account();
        namespace
    }

    /// The API server refuses pods until the namespace has its default service account.
    pub fn wait_for_service_account(&self) {
        eventually("the default service account", || (self.get("serviceaccounts/default").status == 200).then_some(()));
    }

    /// Asks the API server for a path of the core group in this namespace, such as `pods/web`.
    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Response {
        self.api.get(&format!("{NAMESPACES}/{}/{path}", self.name))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Sets a label, given as `key=value`.
    #[track_caller]
    pub fn label(&self, label: &str) {
        kubectl(&["label", "--overwrite", "namespace", &self.name, label]).ok();
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Outcome {
        kubectl(&[&["-n", &self.name], arguments].concat())
    }

    /// Creates any object. The output is the object as it was admitted.
    pub fn create(&self, manifest: &Value) -> Outcome {
        if manifest["kind"] == "Pod" { self.post_pod("", manifest) } else { self.submit(&["create"], manifest) }
    }

    /// Passes the object through admission, and stores nothing.
    pub fn dry_run(&self, manifest: &Value) -> Outcome {
        if manifest["kind"] == "Pod" {
            self.post_pod("&dryRun=All", manifest)
        } else {
            self.submit(&["create", "--dry-run=server"], manifest)
        }
    }

    /// kubectl spends half its time on the API's schema, only to learn that the server checks fields by itself.
    fn post_pod(&self, more_query: &str, pod: &Value) -> Outcome {
        let path = format!("{NAMESPACES}/{}/pods?fieldValidation=Strict{more_query}", self.name);
        run_with_input("kubectl", &["create", "--raw", &path, "-f", "-"], &pod.to_string())
    }

    /// Like [`Self::dry_run`] for a pod, but cheap enough for a steady stream.
    #[track_caller]
    pub fn admit(&self, pod: &Value) -> Response {
        self.api.post_json(&format!("{NAMESPACES}/{}/pods?dryRun=All", self.name), pod)
    }

    /// Creates a ResourceQuota, and waits until it counts. Before that it refuses every pod.
    #[track_caller]
    pub fn set_quota(&self, spec: Value) {
        self.create(&manifest::object("ResourceQuota", "quota", spec)).ok();
        eventually("the quota to be counted", || {
            self.kubectl(&["get", "resourcequota", "quota", "-o", "json"]).json()["status"]["used"]
                .is_object()
                .then_some(())
        });
    }

    /// Runs a kubectl command that reads a manifest, such as `apply` or `replace`.
    pub fn submit(&self, arguments: &[&str], manifest: &Value) -> Outcome {
        let arguments = [&["-n", &self.name, "-o", "json"], arguments, &["-f", "-"]].concat();
        run_with_input("kubectl", &arguments, &manifest.to_string())
    }

    /// A pod that exists already.
    pub fn pod(&self, name: &str) -> Pod<'_> {
        Pod::new(self, name)
    }

    /// Creates a pod, and waits until it is ready.
    #[track_caller]
    pub fn start(&self, manifest: &Value) -> Pod<'_> {
        let created = self.create(manifest).json();
        let pod = self.pod(created["metadata"]["name"].as_str().expect("a stored pod has a name"));
        pod.wait_ready();
        pod
    }

    /// Creates a Deployment, and returns its pods once they are ready.
    #[track_caller]
    pub fn deploy(&self, pod: &Value, replicas: usize) -> Vec<Pod<'_>> {
        let name = pod["metadata"]["name"].as_str().expect("a named pod");
        self.create(&manifest::deployment(pod, replicas)).ok();
        self.kubectl(&["rollout", "status", "deployment", name, "--timeout=90s"]).ok();
        let names =
            self.kubectl(&["get", "pods", "-l", &format!("app={name}"), "-o", "jsonpath={.items[*].metadata.name}"]);
        names.ok().split(' ').filter(|pod| pod.starts_with(&format!("{name}-"))).map(|name| self.pod(name)).collect()
    }

    /// A user who holds these rights here and no others, each as `VERBS RESOURCES`. Returns the flag to act as them.
    #[track_caller]
    pub fn user_with(&self, name: &str, rights: &[&str]) -> String {
        let user = format!("--as={name}-{}", self.name);
        for (index, right) in rights.iter().enumerate() {
            let role = format!("{name}-{index}");
            let (verbs, resources) = right.split_once(' ').expect("verbs and resources");
            self.kubectl(&["create", "role", &role, "--verb", verbs, "--resource", resources]).ok();
            self.kubectl(&["create", "rolebinding", &role, "--role", &role, &user.replace("--as", "--user")]).ok();
        }
        user
    }

    /// Keeps a Rails pod busy from now on.
    #[track_caller]
    pub fn send_load_to(&self, rails: &Pod) {
        self.start(&manifest::rails_load(&format!("{}-load", rails.name()), &rails.ip()));
    }

    fn print_diagnosis(&self) {
        let print = |outcome: Outcome| eprintln!("--- {}\n{}{}", outcome.command, outcome.stdout, outcome.stderr);
        print(self.kubectl(&["describe", "pods"]));
        for pod in self.kubectl(&["get", "pods", "-o", "name"]).stdout.lines() {
            print(self.kubectl(&["logs", pod, "--all-containers", "--prefix", "--ignore-errors", "--tail=60"]));
        }
        for webhook in kubectl(&["-n", "podspy", "get", "pods", "-o", "name"]).stdout.lines() {
            print(kubectl(&["-n", "podspy", "logs", webhook, "--tail=15"]));
        }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_diagnosis();
        }
        // The namespace controller waits some seconds, in which busy pods would slow the next test.
        for part in ["/pods", ""] {
            let _ = self.api.send(Method::Delete, &format!("{NAMESPACES}/{}{part}", self.name), None);
        }
    }
}
