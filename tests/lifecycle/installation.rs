//! Brings the installation into the state that a test needs.
//!
//! An upgrade takes many seconds, so no test puts the installation back. Each one begins with one of the functions
//! here, which work from whatever state the test before has left.

use podspy_tests::manifest::merged;
use podspy_tests::webhook::{NAME, Replica};
use podspy_tests::{Outcome, helm, kubectl, run_with_input};
use serde_json::{Value, json};

use crate::certificates;

const DEFAULT_REPLICAS: usize = 2;

/// Returns the values with which `cargo xtask cluster deploy` installs the chart.
pub fn default_values() -> Value {
    json!({
        "image": {"repository": "localhost/podspy", "tag": "dev"},
        "webhook": {"resources": {"requests": {"cpu": "100m"}}},
        "collector": {"resources": {"requests": {"cpu": "100m"}}},
    })
}

/// Makes sure that the chart is installed with [`default_values`], and that every replica is ready.
#[track_caller]
pub fn use_defaults() -> Vec<Replica> {
    let found = installed_values();
    let replicas = use_values(json!({}));
    // A stored CA keeps the life that it was made with, and the test would meet its renewal.
    if found.is_some_and(|values| !values["certificates"]["caLife"].is_null()) {
        certificates::replace_ca();
    }
    replicas
}

/// Installs the default values with `changes`, and waits until only replicas with those values answer.
#[track_caller]
pub fn use_values(changes: Value) -> Vec<Replica> {
    let wanted = merged(default_values(), changes);
    let found = installed_values();
    if found.is_some() {
        scale(DEFAULT_REPLICAS);
    }
    if found.as_ref() != Some(&wanted) {
        deploy("helm", NAME, &wanted).ok();
    }
    Replica::settled()
}

#[track_caller]
pub fn uninstall() {
    helm(&["uninstall", NAME, "-n", NAME, "--wait", "--ignore-not-found"]).ok();
}

#[track_caller]
pub fn scale(replicas: usize) {
    // The patch goes under Helm's name, or Helm 4 would find the field taken at its next upgrade.
    let patch = json!({"spec": {"replicas": replicas}}).to_string();
    kubectl(&["-n", NAME, "patch", "deployment", NAME, "--field-manager=helm", "-p", &patch]).ok();
}

/// Installs or upgrades a release with `helm`, which is the name of a program.
pub fn deploy(helm: &str, namespace: &str, values: &Value) -> Outcome {
    let arguments =
        ["upgrade", "--install", NAME, "charts/podspy", "-n", namespace, "--wait", "--timeout=3m", "-f", "-"];
    run_with_input(helm, &arguments, &values.to_string())
}

/// Returns `None` if the chart is not installed.
fn installed_values() -> Option<Value> {
    serde_json::from_str(&helm(&["get", "values", NAME, "-n", NAME, "-o", "json"]).stdout).ok()
}
