//! A copy of a pod to debug: the same identity and configuration, with nothing that would route to it, own it or kill it.

use podspy_api::quantity::Quantity;
use podspy_api::visit::{self, Visit};
use podspy_api::{debug, keys, layout};
use serde_json::{Value, json};

use crate::pod::{DEFAULT_CONTAINER, PROBES, Pod, items};
use crate::privileges::{Privileges, identity};
use crate::resources::Resource;
use crate::{Config, Namespace};

pub const COPY_LABEL: &str = "podspy/copy";
const FOLDER: &str = "/podspy-debug";
const VOLUME: &str = "podspy-debug";
/// What ties a pod to its node, its Service or its peers, or bounds it as a whole.
const LEFT_OUT: [&str; 7] = [
    "ephemeralContainers",
    "nodeName",
    "subdomain",
    "readinessGates",
    "topologySpreadConstraints",
    "resources",
    "overhead",
];
/// Annotations that are about that one pod. A network plugin would give the copy the same address by them.
const OF_THE_ORIGINAL: [&str; 8] = [
    keys::PREFIX,
    "kubernetes.io/config.",
    "kubectl.kubernetes.io/last-applied-configuration",
    "k8s.ovn.org/",
    "ovn.kubernetes.io/",
    "cni.projectcalico.org/",
    "k8s.v1.cni.cncf.io/network-status",
    "k8s.v1.cni.cncf.io/networks-status",
];

/// The debugger's container is the first. It may use `more_memory` beyond the app's limit.
pub fn debug_copy(
    original: &Value,
    visit: &Visit,
    deadline_seconds: u64,
    more_memory: u64,
    namespace: &Namespace,
    config: &Config,
) -> Value {
    let pod = Pod::new(original);
    let app = pod.containers().find(|container| container["name"] == visit.container).unwrap_or(&Value::Null);
    let (mut spec, mount) = (pod.spec.clone(), json!({"name": VOLUME, "mountPath": FOLDER}));
    remove(&mut spec, &LEFT_OUT);
    spec.get_mut("affinity").into_iter().for_each(|affinity| remove(affinity, &["podAntiAffinity"]));

    let mut debugger = calmed(app);
    remove(&mut debugger, &["args", "lifecycle", "restartPolicy"]);
    debugger["name"] = format!("{}1", layout::DEBUGGER_PREFIX).into();
    debugger["command"] = json!([format!("{FOLDER}{}", debug::PROGRAM), debug::COPY]);
    // The app's own stay, since its mounts may refer to them.
    let terms = json!({"name": visit::ENV, "value": json!(visit).to_string()});
    debugger["env"] = items(&app["env"]).iter().cloned().chain([terms]).collect();
    debugger["terminationMessagePath"] = visit::FAREWELL_FILE.into();
    debugger["volumeMounts"] = items(&app["volumeMounts"]).iter().chain([&mount]).cloned().collect();
    if let Some(limit) = Resource::Memory.of(app).limit {
        debugger["resources"]["limits"]["memory"] = Quantity::whole(limit.units() + more_memory).to_string().into();
    }
    let privileges = Privileges::of_user(identity(pod, app, namespace), pod, namespace, Some(String::new()));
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
    let kept = |list| pod.list(list).iter().filter(move |&it| Some(it) != sidecar && it != app).map(calmed);
    // Its hooks would act for a start and a stop that are not the app's.
    let mut scout = calmed(app);
    remove(&mut scout, &["lifecycle", "restartPolicy"]);
    let name = debugger["name"].clone();
    spec["initContainers"] = [installer].into_iter().chain(kept("initContainers")).collect();
    spec["containers"] = [debugger, scout].into_iter().chain(kept("containers")).collect();
    spec["volumes"] = pod.list("volumes").iter().cloned().chain([json!({"name": VOLUME, "emptyDir": {}})]).collect();
    let secrets = config.pull_secrets.iter().map(|name| json!({"name": name}));
    let new_secrets = secrets.filter(|secret| !pod.list("imagePullSecrets").contains(secret));
    spec["imagePullSecrets"] = pod.list("imagePullSecrets").iter().cloned().chain(new_secrets).collect();
    spec["shareProcessNamespace"] = true.into();
    spec["restartPolicy"] = "Never".into();
    spec["activeDeadlineSeconds"] = deadline_seconds.into();

    let is_kept = |key: &str| !OF_THE_ORIGINAL.iter().any(|start| key.starts_with(start));
    let mut annotations: Value = pod.annotations().filter(|(key, _)| is_kept(key)).collect();
    annotations[DEFAULT_CONTAINER] = name;
    let stem: String = pod.metadata["name"].as_str().unwrap_or_default().chars().take(45).collect();
    // With none of the original's labels, no Service or controller selects it.
    let labels = json!({keys::LABEL: keys::DISABLED, COPY_LABEL: "true"});
    let metadata = json!({"generateName": format!("{}-debug-", stem.trim_end_matches(['.', '-'])), "labels": labels, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// Without probes, and without declared ports, by which it could claim the original's on the node.
fn calmed(container: &Value) -> Value {
    let mut container = container.clone();
    remove(&mut container, &PROBES);
    remove(&mut container, &["ports", "resizePolicy", "restartPolicyRules"]);
    container
}

fn remove(object: &mut Value, keys: &[&str]) {
    object.as_object_mut().into_iter().for_each(|members| members.retain(|key, _| !keys.contains(&key.as_str())));
}
