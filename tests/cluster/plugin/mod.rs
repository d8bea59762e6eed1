//! `kubectl podspy`, except `debug`. What needs no cluster is in cli/tests.

mod attach;
mod checking;
mod components;
mod diagnosing;
mod ephemeral;
mod meshed;
mod pods;
mod retained;
mod tasks;

use podspy_tests::{Pod, items};
use serde_json::Value;

fn ephemeral_containers(pod: &Pod) -> Vec<Value> {
    items(&pod.get()["spec"]["ephemeralContainers"]).to_vec()
}
