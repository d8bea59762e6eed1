//! Finding a pod's sidecar.

use podspy_api::layout::{CONTAINER, DEFAULT_PORT, PROGRAM};
use serde_json::json;

use crate::cluster::Cluster;
use crate::{cluster_with_web, running_pod};

#[test]
fn a_sidecar_is_looked_for_past_a_port_that_the_app_took_but_not_past_a_closed_one() {
    let cluster = cluster_with_web();
    cluster.add_answer(DEFAULT_PORT + 1, "/healthz", "", "ok");
    cluster.add_answer(DEFAULT_PORT + 1, "/v1/captures", "", "[]");
    let closed = cluster.run("list web");
    assert!(closed.stderr.contains("error (not_running): podspy does not answer on port 7779"), "{closed:?}");

    cluster.add_answer(DEFAULT_PORT, "/the-apps-own", "", "");
    assert_eq!(cluster.ok("list web").stderr, "No captures found. Sidecars asked: 1.\n");
}

#[test]
fn no_port_of_a_container_that_is_not_the_app_is_tried() {
    let cluster = Cluster::start();
    let container = |name, port| json!({"name": name, "ports": [{"containerPort": port, "protocol": "TCP"}]});
    let containers = [container("linkerd-proxy", 4191), container("shipper", 9000), container("app", 8080)];
    cluster.add_object("/api/v1/namespaces/shop/pods/web", running_pod("shop", "web", &containers));
    let namespace = json!({"metadata": {"name": "shop", "annotations": {"podspy/ignore": "shipper"}}});
    cluster.add_object("/api/v1/namespaces/shop", namespace);
    let outcome = cluster.run("capture web --no-ephemeral");
    assert!(outcome.stderr.contains("taking container app, and leaving out linkerd-proxy and shipper"), "{outcome:?}");
    assert!(outcome.stderr.contains("found no pprof: port 8080 is closed."), "{outcome:?}");
    assert_eq!(cluster.requests_to_pods().len(), 1);
}

#[test]
fn a_sidecar_of_the_first_release_is_kept_to_the_app_and_not_trusted_about_pprof() {
    let cluster = Cluster::start();
    let sidecar = json!({"name": CONTAINER, "command": [PROGRAM]});
    let containers = [json!({"name": "istio-proxy"}), json!({"name": "app"}), sidecar];
    cluster.add_object("/api/v1/namespaces/shop/pods/web", running_pod("shop", "web", &containers));
    let go = |pid, container| json!({"pid": pid, "container": container, "runtime": "go", "command": "go"});
    cluster.add_answer(DEFAULT_PORT, "/healthz", "", "ok");
    cluster.add_answer(DEFAULT_PORT, "/v1/targets", "", json!([go(7, "istio-proxy"), go(8, "app")]).to_string());

    let checked = cluster.ok("check web").stdout;
    assert!(checked.starts_with("note") && checked.contains("which sees pid 8 (go, container app). That"), "{checked}");
    cluster.run("capture web");
    let requests = cluster.requests_to_pods();
    assert!(requests.iter().any(|it| it.starts_with("POST") && it.contains("container=app")), "{requests:#?}");
    assert!(cluster.run("capture web --last 1m").stderr.contains("too old to leave out pid 7"));
}
