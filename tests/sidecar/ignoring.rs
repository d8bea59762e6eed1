//! Containers that are not the app.

use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Sidecar, assert_contains, eventually, items};
use serde_json::Value;

use crate::harness::{Pod, Probe, Signal, Spec};
use crate::history::recall_until;

/// A Go program with pprof, as Istio's agent is.
fn proxy() -> Spec {
    Spec::go(&["-idle", "-listen=:15021", "-pprof=127.0.0.1:15020"]).named("istio-proxy").probe(Probe::Listens(15021))
}

fn containers(targets: &Value) -> Vec<&str> {
    items(targets).iter().filter_map(|target| target["container"].as_str()).collect()
}

fn ignored(sidecar: &Sidecar) -> Vec<Value> {
    let targets = sidecar.targets().into_iter();
    targets.filter(|target| target["ignored"] == true).map(|target| target["container"].clone()).collect()
}

#[test]
fn a_mesh_proxy_is_in_no_capture_history_or_rule_unless_it_is_named() {
    let pod = Pod::new();
    pod.annotate("podspy/when", "exit");
    let sidecar = pod.start_sidecar(Spec::sidecar());
    let proxy_pid = pod.start(proxy()).pid();
    assert_contains(&sidecar.failed(&sidecar.start_capture("kind=cpu"), "no_process"), "container=istio-proxy");

    pod.start(Spec::go(&["-idle"]));
    assert_eq!(ignored(&sidecar), ["istio-proxy"]);
    let taken = |query: &str| sidecar.record(&sidecar.capture(query))["targets"].clone();
    assert_eq!(containers(&taken("kind=goroutine&debug=2")), ["app"]);
    assert_eq!(containers(&taken("kind=heap&container=istio-proxy")), ["istio-proxy"]);
    assert_eq!(containers(&taken(&format!("kind=heap&pid={proxy_pid}"))), ["istio-proxy"]);
    let in_history = eventually("history to find the app", || {
        Some(sidecar.get("/v1/history").json()["targets"].clone()).filter(|it| containers(it).contains(&"app"))
    });
    assert_eq!(containers(&in_history), ["app"]);
    // History lists a process before it has taken its snapshots.
    recall_until(&sidecar, "kind=heap&last=1s", "the app's heap", |record| record["state"] == "done");

    // A rule rests once it has fired, so if the proxy's exit fired it, the record would name the proxy.
    pod.stop("istio-proxy", Signal::KILL);
    pod.stop("app", Signal::KILL);
    sidecar.taken_by("exit", "heap");
    assert!(sidecar.records().iter().all(|record| record["trigger"]["container"] != "istio-proxy"));
}

#[test]
fn a_gateways_proxy_is_its_app() {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_APP_CONTAINER", "istio-proxy"));
    pod.start(proxy());
    assert_eq!(containers(&sidecar.record(&sidecar.capture("kind=heap"))["targets"]), ["istio-proxy"]);
}

#[test]
fn the_container_that_the_first_releases_plugin_visits_is_the_app() {
    let pod = Pod::new();
    pod.start(proxy());
    let terms = r#"{"container": "istio-proxy", "port": 7779, "idle_seconds": 600}"#;
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_VISIT", terms));
    assert_eq!(containers(&sidecar.record(&sidecar.capture("kind=heap"))["targets"]), ["istio-proxy"]);
}

#[test]
fn a_running_pod_follows_its_annotation_in_captures_and_in_history() {
    let pod = Pod::new();
    pod.annotate("podspy/history", "1m");
    pod.annotate("podspy/when", "exit");
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_IGNORE", "first"));
    for name in ["first", "second"] {
        pod.start(Spec::ruby(&[SPINNING_METHOD]).named(name).cores(0.2));
    }
    let expect_only = |app: &str, other: &str| {
        assert_eq!(ignored(&sidecar), [other]);
        assert_eq!(containers(&sidecar.record(&sidecar.capture("kind=threads"))["targets"]), [app]);
        eventually(&format!("the recent past to hold only {app}"), || {
            let record = sidecar.finished(&sidecar.start_capture("last=1s"));
            (record["samples"].as_u64() > Some(0) && containers(&record["targets"]) == [app]).then_some(())
        });
    };
    expect_only("second", "first");
    pod.annotate("podspy/ignore", "second");
    expect_only("first", "second");
    assert!(sidecar.records().iter().all(|record| record["trigger"]["rule"] != "exit"), "nothing has exited");
}

#[test]
fn a_mesh_proxy_does_not_make_a_capture_give_up_on_an_app_that_had_stalled() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&["-idle", "-pprof-stalls"]));
    pod.start(proxy());
    sidecar.failed(&sidecar.start_capture("kind=goroutine&debug=1"), "no_pprof");
    let app = pod.container("app");
    pod.signal(app.pid(), Signal::USR1);
    app.wait_for_log(&["pprof is served"]);
    sidecar.capture("kind=goroutine&debug=1");
}
