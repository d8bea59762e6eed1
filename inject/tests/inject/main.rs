//! The decision alone. Whether Kubernetes agrees with it is for the cluster tests.

mod app;
mod attach;
mod create;
mod perf;
mod platforms;
mod preload;
mod properties;
mod resources;
mod scrapers;
mod update;

use std::collections::BTreeMap;

use podspy_inject::{Config, LimitRange, Namespace, Outcome, on_create};
use serde_json::{Value, json};

/// Everything that a decision depends on, but the pod.
#[derive(Clone, Debug)]
struct Cluster {
    namespace: Namespace,
    limits: Value,
    config: Config,
}

struct Admitted {
    pod: Value,
    patch: json_patch::Patch,
    outcome: Outcome,
    warnings: Vec<String>,
}

impl Cluster {
    fn new() -> Self {
        Self::with_namespace(&[], &[])
    }

    fn with_namespace(labels: &[(&str, &str)], annotations: &[(&str, &str)]) -> Self {
        let labels = map(&[labels, &[("profile", "enabled")]].concat());
        let config = Config { image: "podspy:test".into(), ..Config::default() };
        Self { namespace: Namespace::new("shop", &labels, &map(annotations)), limits: Value::Null, config }
    }

    fn admit(&self, pod: &Value) -> Admitted {
        let limit_ranges = [LimitRange::from_spec(&json!({"limits": self.limits}))];
        let decision = on_create(pod, &self.namespace, &limit_ranges, &self.config);
        let mut pod = pod.clone();
        let patch = serde_json::from_slice(&decision.edits.apply(&mut pod).unwrap().into_json()).unwrap();
        Admitted { pod, patch, outcome: decision.outcome, warnings: decision.warnings }
    }
}

impl Admitted {
    #[track_caller]
    fn sidecar(&self) -> &Value {
        let mut all = ["initContainers", "containers"].into_iter().flat_map(|list| items(&self.pod["spec"][list]));
        all.find(|container| container["name"] == "podspy").unwrap_or_else(|| panic!("{:?}", self.outcome))
    }

    fn variable(&self, name: &str) -> Option<&str> {
        items(&self.sidecar()["env"]).iter().find(|variable| variable["name"] == name)?["value"].as_str()
    }

    fn skipped(&self) -> Option<&str> {
        self.pod["metadata"]["annotations"]["podspy/skipped"].as_str()
    }
}

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A pod of one container, with `changes` merged in.
fn pod(changes: Value) -> Value {
    let mut pod = json!({"metadata": {"name": "web", "namespace": "shop"}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
    merge(&mut pod, &changes);
    pod
}

/// A pod of one container, with `changes` merged into that container.
fn pod_with_app(changes: Value) -> Value {
    let mut pod = pod(json!({}));
    merge(&mut pod["spec"]["containers"][0], &changes);
    pod
}

fn annotated(annotations: Value) -> Value {
    pod(json!({"metadata": {"annotations": annotations}}))
}

fn merge(into: &mut Value, changes: &Value) {
    match changes.as_object() {
        Some(members) => members.iter().for_each(|(key, value)| merge(&mut into[key], value)),
        None => *into = changes.clone(),
    }
}
