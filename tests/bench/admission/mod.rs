//! The webhook as the chart deploys it, called over TLS from the node.

mod cost;
mod memory;

use podspy_tests::manifest::{self, merged, with_app};
use serde_json::{Value, json};

use crate::Part;

/// The memory part comes last, because the namespaces that it makes stay.
pub const PARTS: &[Part] = &[("cost", cost::measure), ("memory", memory::measure)];

/// Makes a Deployment's pod with one container, and this many environment variables in it.
fn pod(variables: usize) -> Value {
    let variable = |n| json!({"name": format!("SETTING_{n}"), "value": format!("a-value-of-ordinary-length-{n}")});
    let resources = json!({"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}});
    let app = json!({"env": Value::from_iter((0..variables).map(variable)), "resources": resources});
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d8c7b9f64", "controller": true,
        "uid": "0b6c1c1e-8f0a-4b53-a1a4-6f3f6d0c9e21",
    });
    merged(with_app(manifest::rails("web"), app), json!({"metadata": {"ownerReferences": [owner]}}))
}
