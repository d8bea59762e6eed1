//! Manifests of the sample apps, as JSON for a test to edit. Each pod has one container, named `app`.

use serde_json::{Value, json};

pub const APP_CONTAINER: &str = "app";

pub const RAILS_IMAGE: &str = "localhost/podspy-rails:dev";
pub const RAILS_PORT: u16 = 3000;
/// The controller method in which the Rails app spends most of its time under load.
pub const RAILS_HOT_METHOD: &str = "best_discount";

pub const PYTHON_IMAGE: &str = "localhost/podspy-python:dev";
pub const PYTHON_HOT_FUNCTION: &str = "rank_results";

pub const PHP_IMAGE: &str = "localhost/podspy-php:dev";
pub const FPM_PORT: u16 = 9000;
pub const PHP_HOT_METHOD: &str = r"Shop\Cart::bestDiscount";

pub const NODE_IMAGE: &str = "localhost/podspy-node:dev";
pub const NODE_PORT: u16 = 3000;

pub const GO_IMAGE: &str = "localhost/podspy-go:dev";
/// The Go app with its debug information.
pub const OPERATOR_IMAGE: &str = "localhost/podspy-operator:dev";
pub const GO_PORT: u16 = 8080;
pub const GO_HOT_FUNCTION: &str = "main.hashOrders";

pub const JAVA_IMAGE: &str = "localhost/podspy-java:dev";
pub const JAVA_PORT: u16 = 8080;
pub const JAVA_HOT_METHOD: &str = "shop.Shop.bestDiscount";

pub const NATIVE_IMAGE: &str = "localhost/podspy-native:dev";
pub const NATIVE_HOT_FUNCTION: &str = "price_orders";

/// podspy's image as a tool that drops extended attributes would copy it.
pub const IMAGE_WITHOUT_FILE_CAPABILITY: &str = "localhost/podspy-no-file-capability:dev";

pub const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";

/// Rails on Puma with two workers. It is idle until `rails_load` calls it.
pub fn rails(name: &str) -> Value {
    serving(pod(name, RAILS_IMAGE), RAILS_PORT)
}

/// gunicorn with two workers. It takes the same load as the Rails app.
pub fn python(name: &str) -> Value {
    serving(pod(name, PYTHON_IMAGE), RAILS_PORT)
}

/// PHP-FPM with three workers under a root master. It is idle until it gets requests by FastCGI.
pub fn php(name: &str) -> Value {
    let mut pod = serving(pod(name, PHP_IMAGE), FPM_PORT);
    pod["spec"]["securityContext"] = json!({});
    let app = &mut pod["spec"]["containers"][0];
    app["securityContext"] = json!({});
    // FPM speaks no HTTP.
    app["startupProbe"] = json!({"tcpSocket": {"port": FPM_PORT}, "periodSeconds": 1, "failureThreshold": 300});
    pod
}

/// Express with two workers, under `npm start`. It keeps itself busy.
pub fn node(name: &str) -> Value {
    serving(pod(name, NODE_IMAGE), NODE_PORT)
}

/// Keeps the Rails app at `host` busy, and is ready once it has had an answer. It opts out of podspy.
pub fn rails_load(name: &str, host: &str) -> Value {
    // Enough items that the hot method has most of the time, also on a host where the rest of a request is slow.
    let mut pod = command(name, &["ruby", "load.rb", &format!("http://{host}:{RAILS_PORT}/checkout?items=500")]);
    pod["metadata"]["labels"]["profile"] = json!("disabled");
    pod["spec"]["containers"][0]["startupProbe"] = json!({
        "exec": {"command": ["cat", "/tmp/served"]},
        "periodSeconds": 1,
        "timeoutSeconds": 5,
        "failureThreshold": 300,
    });
    // Without a request it would starve beside the pods of other tests.
    burstable(pod)
}

/// The Go app, with the flags in tests/apps/go/main.go. It keeps itself busy.
pub fn go(name: &str, flags: &[&str]) -> Value {
    let mut pod = serving(pod(name, GO_IMAGE), GO_PORT);
    pod["spec"]["automountServiceAccountToken"] = json!(false);
    pod["spec"]["containers"][0]["args"] = json!(flags);
    pod
}

/// The Go app as an operator: it calls `main.reconcile` 50 times a second, and counts that at `/progress`.
pub fn operator(name: &str) -> Value {
    with_image(go(name, &["-idle", "-operate", "-pprof=none"]), OPERATOR_IMAGE)
}

/// A servlet on Tomcat. It keeps itself busy.
pub fn java(name: &str) -> Value {
    serving(pod(name, JAVA_IMAGE), JAVA_PORT)
}

/// A C program that keeps a core busy.
pub fn native(name: &str) -> Value {
    pod(name, NATIVE_IMAGE)
}

/// A Deployment of such pods.
pub fn deployment(pod: &Value, replicas: usize) -> Value {
    let labels = &pod["metadata"]["labels"];
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": pod["metadata"]["name"]}, "spec": spec})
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

/// The method in which `spinning_ruby` spends its time.
pub const SPINNING_METHOD: &str = "spin_forever";

/// One busy Ruby process, which starts faster than Rails. The container outlives it.
pub fn spinning_ruby(name: &str) -> Value {
    let script = format!(
        "def {SPINNING_METHOD} = loop {{ 100_000.times {{ |n| n * n }}; sleep 0.005 }}
         File.write('/tmp/pid', Process.pid.to_s)
         {SPINNING_METHOD}"
    );
    let mut pod = command(name, &["sh", "-c", r#"ruby -e "$0"; exec sleep 3600"#, &script]);
    pod["spec"]["containers"][0]["startupProbe"] = json!({
        "exec": {"command": ["cat", "/tmp/pid"]},
        "periodSeconds": 1,
        "timeoutSeconds": 5,
        "failureThreshold": 60,
    });
    pod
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

/// An object of the core API group.
pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A namespace labelled `profile=enabled`, with `metadata` merged in.
pub fn namespace(name: &str, metadata: Value) -> Value {
    let metadata = merged(json!({"name": name, "labels": {"profile": "enabled"}}), metadata);
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
}

/// Objects for one call of kubectl, which sends them in this order.
pub fn list(objects: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects)})
}

/// A pod from the API server as a backup tool would create it again.
pub fn copy_of(pod: &Value, name: &str) -> Value {
    let mut copy = object("Pod", name, pod["spec"].clone());
    for field in ["labels", "annotations"] {
        copy["metadata"][field] = pod["metadata"][field].clone();
    }
    copy
}

/// Merges objects key by key. Anything else in `changes` replaces what was there.
pub fn merged(mut base: Value, changes: Value) -> Value {
    let Value::Object(members) = changes else { return changes };
    for (key, change) in members {
        base[&key] = merged(base[&key].take(), change);
    }
    if base.is_null() { json!({}) } else { base }
}

/// The pod with `changes` merged into its first container.
pub fn with_app(mut pod: Value, changes: Value) -> Value {
    let app = &mut pod["spec"]["containers"][0];
    *app = merged(app.take(), changes);
    pod
}

/// Adds a CPU request. That makes the pod Burstable, in which the sidecar gets its default limits.
pub fn burstable(pod: Value) -> Value {
    with_app(pod, json!({"resources": {"requests": {"cpu": "100m"}}}))
}

/// Limits the app's CPU, which leaves some for the pods of other tests. The pod is then Burstable too.
pub fn cpu_limited(pod: Value, limit: &str) -> Value {
    with_app(pod, json!({"resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": limit}}}))
}

pub fn annotated(mut pod: Value, key: &str, value: &str) -> Value {
    pod["metadata"]["annotations"][key] = json!(value);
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
