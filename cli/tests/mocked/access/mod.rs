//! The plugin and the real kubectl, given the same kubeconfig and environment, must reach the API server alike.

mod credentials;
mod files;
mod gateway;
mod proxies;

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use podspy_api::layout::{CONTAINER, DEFAULT_PORT, PROGRAM};
use serde_json::{Value, json};

use self::gateway::{Caller, Gateway, Request};
use crate::cluster::{Cluster, Outcome};
use crate::running_pod;

const KUBECTL_LINE: &str = "get pod web -o name";
/// This reads the pod, and then opens tunnels to its sidecar.
const PLUGIN_LINE: &str = "list web";

type Variables<'a> = [(&'a str, &'a str)];

/// A user's home, and a cluster with a pod `web` in the namespaces `shop` and `default`.
struct Scene {
    cluster: Cluster,
    gateway: Gateway,
}

impl Scene {
    fn new() -> Self {
        Self::admitting(|_| true)
    }

    fn admitting(admits: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        let cluster = Cluster::start();
        for namespace in ["shop", "default"] {
            let containers = [json!({"name": "app"}), json!({"name": CONTAINER, "command": [PROGRAM]})];
            let pod = with(running_pod(namespace, "web", &containers), json!({"apiVersion": "v1", "kind": "Pod"}));
            cluster.add_object(&format!("/api/v1/namespaces/{namespace}/pods"), json!({"items": [pod]}));
            cluster.add_object(&format!("/api/v1/namespaces/{namespace}/pods/web"), pod);
        }
        cluster.add_answer(DEFAULT_PORT, "/healthz", "", "ok");
        cluster.add_answer(DEFAULT_PORT, "/v1/captures", "", "[]");
        let pods = json!({"name": "pods", "singularName": "pod", "namespaced": true, "kind": "Pod", "verbs": ["get"]});
        cluster.add_object("/api", json!({"kind": "APIVersions", "versions": ["v1"]}));
        cluster.add_object("/apis", json!({"kind": "APIGroupList", "groups": []}));
        cluster.add_object("/api/v1", json!({"kind": "APIResourceList", "groupVersion": "v1", "resources": [pods]}));
        cluster.add_object("/version", json!({}));
        Self { gateway: Gateway::start(&cluster, admits), cluster }
    }

    fn url(&self, scheme_and_host: &str) -> String {
        format!("{scheme_and_host}:{}", self.gateway.port)
    }

    /// A kubeconfig for the gateway. The fields of `cluster` replace the usual ones.
    fn kubeconfig(&self, cluster: Value, user: Value) -> Value {
        let authority = STANDARD.encode(&self.gateway.certificate);
        let usual = json!({"server": self.url("https://127.0.0.1"), "certificate-authority-data": authority});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "work",
            "contexts": [{"name": "work", "context": {"cluster": "mock", "user": "ann", "namespace": "shop"}}],
            "clusters": [{"name": "mock", "cluster": with(usual, cluster)}],
            "users": [{"name": "ann", "user": user}],
        })
    }

    /// Writes the kubeconfig that is used by default.
    fn configure(&self, cluster: Value, user: Value) {
        self.write(".kube/config", self.kubeconfig(cluster, user).to_string());
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.cluster.file(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn command(&self, program: impl Into<PathBuf>, line: &str, variables: &Variables<'_>) -> Command {
        let home = self.cluster.file("");
        let mut command = Command::new(program.into());
        command.args(line.split_whitespace()).current_dir(&home).env_clear().env("HOME", &home);
        command.env("PATH", env::join_paths([tools(), "/usr/bin".into(), "/bin".into()]).unwrap());
        command.envs(variables.iter().copied());
        command
    }

    fn kubectl(&self, flags: &str, variables: &Variables<'_>) -> Outcome {
        Outcome::of(&mut self.command(tools().join("kubectl"), &format!("{KUBECTL_LINE} {flags}"), variables))
    }

    fn plugin_command(&self, line: &str, variables: &Variables<'_>) -> Command {
        self.command(env!("CARGO_BIN_EXE_kubectl-podspy"), line, variables)
    }

    fn plugin(&self, flags: &str, variables: &Variables<'_>) -> Outcome {
        Outcome::of(&mut self.plugin_command(&format!("{PLUGIN_LINE} {flags}"), variables))
    }

    /// Checks that a program succeeded and was one caller throughout, and returns its request for the pod.
    #[track_caller]
    fn request_of(&self, outcome: &Outcome) -> Request {
        let requests = self.gateway.take_requests();
        assert_eq!(outcome.status, Some(0), "{outcome:?} after {requests:#?}");
        assert!(requests.iter().all(|request| request.caller == requests[0].caller), "{requests:#?}");
        requests.into_iter().find(|request| request.path.ends_with("/pods/web")).unwrap()
    }

    /// Checks that both programs succeed with the same request, and returns it.
    #[track_caller]
    fn both(&self, flags: &str, variables: &Variables<'_>) -> Request {
        eprintln!("with {flags:?} and {variables:?}");
        let expected = self.request_of(&self.kubectl(flags, variables));
        assert_eq!(self.request_of(&self.plugin(flags, variables)), expected, "the plugin differs from kubectl");
        expected
    }

    /// Checks that both programs fail without a request, and that the plugin gives this cause. Returns its message.
    #[track_caller]
    fn neither(&self, flags: &str, variables: &Variables<'_>, cause: &str) -> String {
        let [kubectl, plugin] = [self.kubectl(flags, variables), self.plugin(flags, variables)];
        assert_eq!([kubectl.status, plugin.status], [Some(1); 2], "{kubectl:?} {plugin:?}");
        assert!(plugin.stderr.contains(cause), "{plugin:?}");
        assert_eq!(self.gateway.take_requests(), []);
        plugin.stderr
    }
}

impl Caller {
    fn token(&self) -> Option<&str> {
        self.authorization.as_ref()?.strip_prefix("Bearer ")
    }
}

fn tools() -> PathBuf {
    let tools = env::var_os("PODSPY_TOOLS").expect("PODSPY_TOOLS is not set: run these with `cargo xtask test`");
    PathBuf::from(tools).join("bin")
}

fn with(mut object: Value, fields: Value) -> Value {
    let Value::Object(fields) = fields else { panic!("{fields} is no object") };
    object.as_object_mut().unwrap().extend(fields);
    object
}
