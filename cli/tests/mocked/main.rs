//! The plugin as a program, against a mock of the API server and of what listens in pods.

mod access;
mod attach;
mod cluster;
mod diagnosing;
mod perf;
mod reaching;
mod revisions;
#[cfg(target_os = "linux")]
mod terminal;
mod thin;
mod urls;
mod versions;

use podspy_api::layout::{CONTAINER, PROGRAM};
use serde_json::{Value, json};

use self::cluster::Cluster;

fn running_pod(namespace: &str, name: &str, containers: &[Value]) -> Value {
    let running = |container: &Value| json!({"name": container["name"], "state": {"running": {}}});
    json!({
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"containers": containers},
        "status": {"phase": "Running", "containerStatuses": containers.iter().map(running).collect::<Value>()},
    })
}

/// A cluster with the pod `web`, which has the sidecar. Nothing listens in it yet.
fn cluster_with_web() -> Cluster {
    let cluster = Cluster::start();
    let containers = [json!({"name": "app"}), json!({"name": CONTAINER, "command": [PROGRAM]})];
    cluster.add_object("/api/v1/namespaces/shop/pods/web", running_pod("shop", "web", &containers));
    cluster
}
