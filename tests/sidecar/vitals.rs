//! What the containers used and were denied, on captures and at `/v1/vitals`.

use podspy_tests::{assert_contains, eventually, items};
use serde_json::Value;

use crate::harness::{MEBIBYTE, Pod, Signal, Spec};

/// So little that a busy loop is throttled even on a crowded machine.
const LIMIT: f64 = 0.03;

/// An app of no runtime that podspy knows.
fn busy_shell() -> Spec {
    Spec::command("sh", &["-c", "while :; do :; done"]).cores(LIMIT).memory(64 * MEBIBYTE)
}

#[track_caller]
fn figure(vitals: &Value, name: &str) -> f64 {
    vitals[name].as_f64().unwrap_or_else(|| panic!("no {name} in {vitals:#}"))
}

#[test]
fn a_throttled_container_of_no_known_runtime_has_vitals_and_they_cost_nothing_afterwards() {
    let (pod, sidecar) = Pod::with_app(busy_shell());
    pod.start(Spec::command("sleep", &["3600"]).named("istio-proxy"));

    // On a crowded machine the app may wait for a core so long that it is hardly throttled, so this may take tries.
    let report = eventually("a second in which the app was throttled", || {
        let report = sidecar.get("/v1/vitals").expect(200).json();
        let app = &report["now"]["containers"][0];
        let is_held_back =
            ["throttled", "throttled_seconds", "run_queue_seconds"].map(|it| app[it].as_f64() > Some(0.6));
        (is_held_back == [true; 3]).then_some(report)
    });
    let [app] = items(&report["now"]["containers"]) else { panic!("the proxy is not the app: {report:#}") };
    assert_eq!(figure(app, "cpu_limit"), LIMIT);
    assert_eq!(app["memory_limit_bytes"], 64 * MEBIBYTE);
    assert!((LIMIT / 2.0..2.0 * LIMIT).contains(&figure(app, "cores")), "{app:#}");
    for name in ["throttled_seconds", "run_queue_seconds"] {
        assert!(figure(app, name) < 2.5 * figure(app, "seconds"), "{name} in {app:#}");
    }
    assert!(items(&report["history"]).is_empty());

    let failed = sidecar.finished(&sidecar.start_capture("duration=1s"));
    assert_eq!(failed["error"]["code"], "no_process");
    assert_eq!(figure(&failed["vitals"][0], "cpu_limit"), LIMIT);
    let named = sidecar.finished(&sidecar.start_capture("container=istio-proxy"));
    let [proxy] = items(&named["vitals"]) else { panic!("one container was named: {named:#}") };
    assert_eq!((&proxy["container"], &proxy["throttled"]), (&"istio-proxy".into(), &Value::Null));

    let longer = sidecar.get("/v1/vitals?seconds=2&container=istio-proxy").expect(200).json();
    let [proxy] = items(&longer["now"]["containers"]) else { panic!("one container was named: {longer:#}") };
    assert!(proxy["container"] == "istio-proxy" && figure(proxy, "seconds") > 1.5, "{proxy:#}");
    sidecar.get("/v1/vitals?seconds=31").expect(400);

    eventually("the worker to end", || pod.sidecar_processes("watch").is_empty().then_some(()));
}

#[test]
fn a_capture_of_the_past_has_the_vitals_of_that_time() {
    let (pod, sidecar) = Pod::with_app(busy_shell());
    pod.annotate("podspy/history", "5m");
    pod.annotate("podspy/when", "throttled>25%");
    let wait_for_point = |what, holds: fn(&Value) -> bool| {
        eventually(what, || {
            let report = sidecar.get("/v1/vitals").expect(200).json();
            let app = items(&items(&report["history"]).last()?["containers"]).first()?;
            holds(app).then_some(())
        });
    };
    wait_for_point("a point of the busy app", |app| app["throttled_seconds"].as_f64() > Some(0.2));
    let failed = eventually("enough history for a finding", || {
        let record = sidecar.finished(&sidecar.start_capture("last=5m"));
        (record["findings"][0]["code"] == "cpu_throttled").then_some(record)
    });
    assert_eq!(failed["state"], "failed", "a shell has no stacks, and its vitals are evidence enough");
    pod.wait_for_sidecar_log(&["capture failed: Finding: Container app was throttled", "of its 30m limit"]);
    assert_contains(&pod.wait_for_sidecar_log(&["rule fired", "throttled>25%"]), "and a limit of 0.03");
    pod.stop("app", Signal::KILL);
    pod.start(Spec::command("sleep", &["3600"]).cores(LIMIT));
    wait_for_point("a point of its idle successor", |app| app["memory_limit_bytes"].is_null());

    let throttled_seconds =
        |query| figure(&sidecar.finished(&sidecar.start_capture(query))["vitals"][0], "throttled_seconds");
    assert!(throttled_seconds("last=5m") > 0.2);
    eventually("the successor to be done with starting", || (throttled_seconds("last=100ms") == 0.0).then_some(()));
}
