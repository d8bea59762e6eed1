//! What a container of ours is told about attaching to Node.js and the JVM.

use podspy_api::attach::ProbeTimeouts;
use podspy_api::layout;
use serde_json::Value;

use crate::Config;
use crate::pod::{Pod, items, name_of};

/// A startup probe is left out, since it no longer runs once the app is up.
const LASTING_PROBES: [&str; 2] = ["livenessProbe", "readinessProbe"];
/// Kubernetes takes this for a timeout that is missing or 0.
const DEFAULT_TIMEOUT_SECONDS: u64 = 1;

/// Why nothing may attach in this cluster, as a clause that follows "because".
pub fn attach_prohibition(config: &Config) -> Option<&'static str> {
    (config.allow_attach == Some(false)).then_some("the chart's sidecar.allowAttach is false")
}

/// `annotated` is the value of `podspy/attach` that the container cannot read by itself.
pub fn variables(pod: Pod<'_>, annotated: Option<bool>, config: &Config) -> [(&'static str, Option<String>); 3] {
    let timeouts = ProbeTimeouts(pod.containers().filter_map(shortest_timeout).collect());
    [
        (layout::ENV_ATTACH, annotated.unwrap_or(config.attach).then(|| "true".to_owned())),
        (layout::ENV_NO_ATTACH, attach_prohibition(config).map(str::to_owned)),
        (layout::ENV_PROBE_TIMEOUTS, (!timeouts.0.is_empty()).then(|| timeouts.to_string())),
    ]
}

/// The capabilities that let root into a process of root's without `SYS_PTRACE`: all that the app has, and no other.
pub fn capabilities_of(app: &Value) -> Value {
    let stated = &app["securityContext"]["capabilities"];
    let list = |key: &str| {
        items(&stated[key]).iter().filter(|name| key == "drop" || **name != "SYS_PTRACE").cloned().collect::<Value>()
    };
    serde_json::json!({"add": list("add"), "drop": list("drop")})
}

fn shortest_timeout(container: &Value) -> Option<(String, u64)> {
    let probes = LASTING_PROBES.iter().map(|name| &container[name]).filter(|probe| probe.is_object());
    let timeouts = probes.map(|probe| probe["timeoutSeconds"].as_u64().unwrap_or(0).max(DEFAULT_TIMEOUT_SECONDS));
    Some((name_of(container).to_owned(), timeouts.min()?))
}
