//! Injection, as the real API server judges it. What needs other chart values or a quiet webhook is in `lifecycle`.

mod annotations;
mod chart;
mod copies;
mod differential;
mod generated;
mod opting_in;
mod preload;
mod privileges;
mod resources;
mod server;
mod skipping;
mod workloads;

use podspy_tests::{Namespace, manifest, sidecar_of};
use serde_json::{Value, json};

/// Asserts that the pod has the sidecar, and returns it.
#[track_caller]
fn sidecar(pod: &Value) -> &Value {
    sidecar_of(pod).unwrap_or_else(|| panic!("no sidecar in {pod:#}"))
}

#[track_caller]
fn has_ptrace(pod: &Value) -> bool {
    sidecar(pod)["securityContext"]["capabilities"]["add"] == json!(["SYS_PTRACE"])
}

fn enforcing(level: &str) -> Namespace {
    Namespace::profiled_with(level, json!({"labels": {manifest::POD_SECURITY_LABEL: level}}))
}

fn sleeper_with(changes: Value) -> Value {
    manifest::merged(manifest::sleeper("web"), changes)
}

fn opted_out(pod: &Value) -> Value {
    manifest::merged(pod.clone(), json!({"metadata": {"labels": {"profile": "disabled"}}}))
}

fn limit_range(name: &str, limits: Value) -> Value {
    manifest::object("LimitRange", name, json!({"limits": limits}))
}
