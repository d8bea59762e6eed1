//! What a container of ours is told about attaching to Node.js and the JVM.

use podspy_api::attach::ProbeTimeouts;
use podspy_api::text::one_line;
use podspy_api::{Code, Problem, layout};
use serde_json::{Value, json};

use crate::Config;
use crate::pod::{Pod, items, name_of};

/// A startup probe is left out, since it no longer runs once the app is up.
const LASTING_PROBES: [&str; 2] = ["livenessProbe", "readinessProbe"];
/// Kubernetes takes this for a timeout that is missing or 0.
const DEFAULT_TIMEOUT_SECONDS: u64 = 1;

/// What container runtimes give a container that states nothing. Pod Security's `baseline` allows no more.
const DEFAULT_CAPABILITIES: [&str; 14] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "NET_RAW",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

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
///
/// It fails if those are more than a container's default, since `SYS_ADMIN` or `ALL` would undo the withholding.
pub fn capabilities_of(app: &Value, ptrace_withheld: &str) -> Result<Value, Problem> {
    let context = &app["securityContext"];
    let [added, dropped] = ["add", "drop"].map(|key| items(&context["capabilities"][key]));
    let mut names = added.iter().filter_map(Value::as_str);
    let excess = match names.find(|name| !DEFAULT_CAPABILITIES.contains(&name.trim_start_matches("CAP_"))) {
        _ if context["privileged"] == true => "is privileged".to_owned(),
        Some(name) => format!("has the capability {}", one_line(name, 40)),
        None => return Ok(json!({"add": added, "drop": dropped})),
    };
    let message = format!(
        "container {} runs as root and {excess}. To attach, podspy would need as much, or SYS_PTRACE, which it lacks \
         because {ptrace_withheld}. Allow SYS_PTRACE, or run the app as another user.",
        name_of(app)
    );
    Err(Problem::new(Code::Refused, message))
}

fn shortest_timeout(container: &Value) -> Option<(String, u64)> {
    let probes = LASTING_PROBES.iter().map(|name| &container[name]).filter(|probe| probe.is_object());
    let timeouts = probes.map(|probe| probe["timeoutSeconds"].as_u64().unwrap_or(0).max(DEFAULT_TIMEOUT_SECONDS));
    Some((name_of(container).to_owned(), timeouts.min()?))
}
