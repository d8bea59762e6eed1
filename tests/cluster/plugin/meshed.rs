//! Pods with a mesh's proxy, for which the Go app stands in.

use podspy_tests::manifest::{self, GO_IMAGE, annotated, cpu_limited, merged, spinning_ruby};
use podspy_tests::{Namespace, Plugin, assert_contains, items, sidecar_of};
use serde_json::{Value, json};

use super::ephemeral_containers;

/// Puts a proxy that serves pprof in front of the app, as Linkerd's injector does.
fn meshed(mut pod: Value) -> Value {
    let proxy = json!({
        "name": "linkerd-proxy",
        "image": GO_IMAGE,
        "args": ["-idle", "-listen=:4143", "-pprof=:6060"],
        "ports": [{"containerPort": 6060}],
        "securityContext": {"runAsUser": 2102, "runAsGroup": 2102},
        "startupProbe": {"tcpSocket": {"port": 4143}, "periodSeconds": 1, "failureThreshold": 300},
    });
    pod["spec"]["containers"].as_array_mut().unwrap().insert(0, proxy);
    pod
}

fn captured_containers(plugin: &Plugin, line: &str) -> Vec<Value> {
    let result = plugin.run(&format!("capture {line} -o json")).json();
    items(&result["sources"][0]["record"]["targets"]).iter().map(|target| target["container"].clone()).collect()
}

#[test]
fn every_way_in_leaves_the_proxy_out_unless_it_is_named_or_alone() {
    let namespace = Namespace::profiled("mesh");
    let ruby = |name| meshed(cpu_limited(spinning_ruby(name), "300m"));
    let bare = json!({"metadata": {"labels": {"profile": "disabled"}}});
    let gateway = manifest::with_app(manifest::go("gateway", &["-idle"]), json!({"name": "istio-proxy"}));
    let without_pprof = meshed(manifest::go("api", &["-idle", "-pprof=none"]));
    let pods = [annotated(ruby("web"), "podspy/ptrace", "false"), merged(ruby("bare"), bare), gateway, without_pprof];
    namespace.create(&manifest::list(pods)).ok();
    let [web, bare, ..] = ["web", "bare", "gateway", "api"].map(|name| namespace.pod(name)).map(|pod| {
        pod.wait_ready();
        pod
    });
    let plugin = Plugin::of(&namespace);

    assert_eq!(sidecar_of(&web.get()).unwrap()["securityContext"]["runAsUser"], 1000);
    assert_eq!(captured_containers(&plugin, "web -k threads"), ["app"]);
    assert_contains(&plugin.run("capture web -k heap").refusal(), "name it with container=linkerd-proxy");
    assert_eq!(captured_containers(&plugin, "web -k heap -c linkerd-proxy"), ["linkerd-proxy"]);
    assert_contains(&plugin.run("debug web --port 0").refusal(), "container app has no Go process");
    assert_eq!(captured_containers(&plugin, "gateway -k heap"), ["istio-proxy"]);

    let checked = plugin.run("check api");
    assert!(checked.status == Some(1) && checked.stdout.contains("serves no pprof"), "{}", checked.stdout);
    assert_contains(&plugin.run("capture api").refusal(), "serves no pprof");

    assert_eq!(plugin.run("capture bare -k heap -c linkerd-proxy -o json").json()["sources"][0]["via"], "pprof");
    assert_eq!(captured_containers(&plugin, "bare -k threads"), ["app"]);
    assert_eq!(ephemeral_containers(&bare)[0]["securityContext"]["runAsUser"], 1000);

    // No collector runs here, so the capture goes with its pod.
    let mut capturing = plugin.start("capture web -d 5m");
    capturing.wait_for("Capturing cpu", 1);
    let id = web.sidecar().records()[0]["id"].as_str().unwrap().to_owned();
    // The plugin is held, since it could otherwise get the result in the moment that the sidecar outlasts the app.
    capturing.signal("STOP");
    namespace.kubectl(&["delete", "pod", "web"]).ok();
    capturing.signal("CONT");
    assert_contains(&capturing.finish().refusal(), &format!("pod web was deleted during capture {id}"));
}
