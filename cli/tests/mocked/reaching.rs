//! Finding a pod's sidecar.

use podspy_api::layout::DEFAULT_PORT;

use crate::cluster_with_web;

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
