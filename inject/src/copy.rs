//! A copy of a pod to debug. It has the same identity and settings, and nothing routes to it, owns it or kills it.

use podspy_api::quantity::Quantity;
use podspy_api::visit::{self, Visit};
use podspy_api::{debug, keys, layout};
use serde_json::{Value, json};

use crate::platform::FARGATE_SCHEDULER;
use crate::pod::{DEFAULT_CONTAINER, PROBES, Pod, items};
use crate::privileges::{Privileges, identity};
use crate::resources::Resource;
use crate::{App, Config, Namespace};

pub const COPY_LABEL: &str = "podspy/copy";
const FOLDER: &str = "/podspy-debug";
const VOLUME: &str = "podspy-debug";
/// These fields tie a pod to its node, its Service or its peers, or bound it as a whole.
const OMITTED_FIELDS: [&str; 7] = [
    "ephemeralContainers",
    "nodeName",
    "subdomain",
    "readinessGates",
    "topologySpreadConstraints",
    "resources",
    "overhead",
];
/// These annotations are about the original alone. A network plugin would give the copy the same address by them,
/// and a scraper would take it for one of the service's pods.
const ORIGINALS_ANNOTATIONS: [&str; 10] = [
    keys::PREFIX,
    "kubernetes.io/config.",
    "kubectl.kubernetes.io/last-applied-configuration",
    "k8s.ovn.org/",
    "ovn.kubernetes.io/",
    "cni.projectcalico.org/",
    "k8s.v1.cni.cncf.io/network-status",
    "k8s.v1.cni.cncf.io/networks-status",
    "profiles.grafana.com/",
    "parca.dev/",
];

/// Returns the copy. Its first container is the debugger, which may use `extra_memory_bytes` more than the app.
pub fn debug_copy(
    original: &Value,
    visit: &Visit,
    deadline_seconds: u64,
    extra_memory_bytes: u64,
    namespace: &Namespace,
    config: &Config,
) -> Value {
    let pod = Pod::new(original);
    let app = pod.containers().find(|container| container["name"] == visit.container).unwrap_or(&Value::Null);
    let mount = json!({"name": VOLUME, "mountPath": FOLDER});
    let mut spec = pod.spec.clone();
    remove(&mut spec, &OMITTED_FIELDS);
    // Without the original's labels the copy may match no Fargate profile. If it matches one, Fargate sets this again.
    if spec["schedulerName"] == FARGATE_SCHEDULER {
        remove(&mut spec, &["schedulerName"]);
    }
    if let Some(affinity) = spec.get_mut("affinity") {
        remove(affinity, &["podAntiAffinity"]);
    }

    let mut debugger = without_probes_and_ports(app);
    remove(&mut debugger, &["args", "lifecycle", "restartPolicy"]);
    debugger["name"] = format!("{}1", layout::DEBUGGER_PREFIX).into();
    debugger["command"] = json!([format!("{FOLDER}{}", debug::PROGRAM), debug::COPY]);
    // The app's own variables stay, since its mounts may refer to them.
    let terms = json!({"name": visit::ENV, "value": json!(visit).to_string()});
    debugger["env"] = items(&app["env"]).iter().cloned().chain([terms]).collect();
    debugger["terminationMessagePath"] = visit::TERMINATION_MESSAGE_FILE.into();
    debugger["volumeMounts"] = items(&app["volumeMounts"]).iter().chain([&mount]).cloned().collect();
    if let Some(limit) = Resource::Memory.of(app).limit {
        debugger["resources"]["limits"]["memory"] =
            Quantity::whole(limit.units() + extra_memory_bytes).to_string().into();
    }
    let whole_app = App::read(pod, namespace, config);
    let user = identity(&whole_app, app, namespace);
    let privileges = Privileges::of_user(user, &whole_app, namespace, Some(String::new()));
    let installer = json!({
        "name": "podspy-install",
        "image": config.delve_image,
        "imagePullPolicy": config.pull_policy,
        "command": [debug::PROGRAM, debug::INSTALL, FOLDER],
        "volumeMounts": [mount],
        "resources": app["resources"],
        "securityContext": privileges.security_context,
    });

    let sidecar = pod.injected().map(|injected| injected.container);
    let kept =
        |list| pod.list(list).iter().filter(move |&it| Some(it) != sidecar && it != app).map(without_probes_and_ports);
    // The hooks are removed, since they would act for a start and a stop that are not the app's.
    let mut app_container = without_probes_and_ports(app);
    remove(&mut app_container, &["lifecycle", "restartPolicy"]);
    let name = debugger["name"].clone();
    spec["initContainers"] = [installer].into_iter().chain(kept("initContainers")).collect();
    spec["containers"] = [debugger, app_container].into_iter().chain(kept("containers")).collect();
    spec["volumes"] = pod.list("volumes").iter().cloned().chain([json!({"name": VOLUME, "emptyDir": {}})]).collect();
    let secrets = config.pull_secrets.iter().map(|name| json!({"name": name}));
    let new_secrets = secrets.filter(|secret| !pod.list("imagePullSecrets").contains(secret));
    spec["imagePullSecrets"] = pod.list("imagePullSecrets").iter().cloned().chain(new_secrets).collect();
    spec["shareProcessNamespace"] = true.into();
    spec["restartPolicy"] = "Never".into();
    spec["activeDeadlineSeconds"] = deadline_seconds.into();

    let is_kept = |key: &str| !ORIGINALS_ANNOTATIONS.iter().any(|start| key.starts_with(start));
    let mut annotations: Value = pod.annotations().filter(|(key, _)| is_kept(key)).collect();
    annotations[DEFAULT_CONTAINER] = name;
    let stem: String = pod.metadata["name"].as_str().unwrap_or_default().chars().take(45).collect();
    // With none of the original's labels, no Service or controller selects it.
    let labels = json!({keys::LABEL: keys::DISABLED, COPY_LABEL: "true"});
    let name_prefix = format!("{}-debug-", stem.trim_end_matches(['.', '-']));
    let metadata = json!({"generateName": name_prefix, "labels": labels, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// A probe could kill a stopped copy, and a declared port could claim the original's port on the node.
fn without_probes_and_ports(container: &Value) -> Value {
    let mut container = container.clone();
    remove(&mut container, &PROBES);
    remove(&mut container, &["ports", "resizePolicy", "restartPolicyRules"]);
    container
}

fn remove(object: &mut Value, keys: &[&str]) {
    if let Some(members) = object.as_object_mut() {
        members.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
