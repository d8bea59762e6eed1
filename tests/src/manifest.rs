//! Manifests of the sample apps, as JSON for a test to edit. Each pod has one container, named `app`.

use serde_json::{Value, json};

pub const APP_CONTAINER: &str = "app";

pub const RAILS_IMAGE: &str = "localhost/podspy-rails:dev";
pub const RAILS_PORT: u16 = 3000;
/// The controller method in which the Rails app spends most of its time under load.
pub const RAILS_HOT_METHOD: &str = "best_discount";

pub const GO_IMAGE: &str = "localhost/podspy-go:dev";
pub const GO_PORT: u16 = 8080;
pub const GO_HOT_FUNCTION: &str = "main.hashOrders";

/// Rails on Puma with two workers. It is idle until `rails_load` calls it.
pub fn rails(name: &str) -> Value {
    serving(pod(name, RAILS_IMAGE), RAILS_PORT)
}

/// Keeps the Rails app at `host` busy, and is ready once it has had an answer. It opts out of podspy.
pub fn rails_load(name: &str, host: &str) -> Value {
    let mut pod = command(name, &["ruby", "load.rb", &format!("http://{host}:{RAILS_PORT}/checkout")]);
    pod["metadata"]["labels"]["profile"] = json!("disabled");
    pod["spec"]["containers"][0]["readinessProbe"] =
        json!({"exec": {"command": ["cat", "/tmp/served"]}, "periodSeconds": 1, "timeoutSeconds": 5});
    pod
}

/// The Go app, with the flags in tests/apps/go/main.go. It keeps itself busy.
pub fn go(name: &str, flags: &[&str]) -> Value {
    let mut pod = serving(pod(name, GO_IMAGE), GO_PORT);
    pod["spec"]["automountServiceAccountToken"] = json!(false);
    pod["spec"]["containers"][0]["args"] = json!(flags);
    pod
}

/// Any command in the Rails image, which has ruby and BusyBox.
pub fn command(name: &str, command: &[&str]) -> Value {
    let mut pod = pod(name, RAILS_IMAGE);
    pod["spec"]["containers"][0]["command"] = json!(command);
    pod
}

/// A pod that starts fast and does nothing.
pub fn sleeper(name: &str) -> Value {
    command(name, &["sleep", "3600"])
}

/// A Service in front of the pod of the same name.
pub fn service(name: &str, port: u16) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"selector": {"app": name}, "ports": [{"port": port}]},
    })
}

pub fn with_image(mut pod: Value, image: &str) -> Value {
    pod["spec"]["containers"][0]["image"] = json!(image);
    pod
}

/// A pod of UID and GID 1000 that Pod Security's `restricted` level accepts.
pub fn pod(name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 1000,
                "runAsGroup": 1000,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": APP_CONTAINER,
                "image": image,
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

/// Probes only until the app has started, so that an idle app is really idle.
fn serving(mut pod: Value, port: u16) -> Value {
    let app = &mut pod["spec"]["containers"][0];
    app["ports"] = json!([{"containerPort": port}]);
    app["startupProbe"] = json!({
        "httpGet": {"path": "/health", "port": port},
        "periodSeconds": 1,
        "timeoutSeconds": 5,
        "failureThreshold": 300,
    });
    pod
}
