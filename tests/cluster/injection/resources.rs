//! The sidecar's requests and limits, under everything that judges them.

use podspy_tests::manifest::{self, with_app};
use podspy_tests::{Namespace, assert_contains};
use serde_json::{Value, json};

use super::{limit_range, opted_out, sidecar, sleeper_with};

fn amounts(cpu: &str, memory: &str) -> Value {
    json!({"cpu": cpu, "memory": memory})
}

fn app(resources: Value) -> Value {
    with_app(manifest::sleeper("web"), json!({"resources": resources}))
}

fn burstable() -> Value {
    app(json!({"requests": amounts("200m", "200Mi"), "limits": amounts("400m", "400Mi")}))
}

/// Asserts that the pod is of `class` with and without the sidecar, and returns the sidecar's resources.
#[track_caller]
fn accepts(namespace: &Namespace, pod: &Value, class: &str) -> Value {
    assert_eq!(namespace.dry_run(&opted_out(pod)).json()["status"]["qosClass"], class);
    let admitted = namespace.dry_run(pod).json();
    assert_eq!(admitted["status"]["qosClass"], class, "{admitted:#}");
    sidecar(&admitted)["resources"].clone()
}

#[test]
fn a_pod_keeps_its_qos_class() {
    let namespace = Namespace::profiled("qos");
    accepts(&namespace, &app(json!({})), "BestEffort");
    accepts(&namespace, &app(json!({"requests": {"memory": "1Mi"}})), "Burstable");
    accepts(&namespace, &app(json!({"limits": amounts("1", "1Gi")})), "Guaranteed");
}

#[test]
fn the_sidecar_has_each_request_that_an_autoscaler_could_divide_by() {
    let namespace = Namespace::profiled("hpa");
    let resources = accepts(&namespace, &app(json!({"requests": amounts("200m", "200Mi")})), "Burstable");
    assert_eq!(resources["requests"], amounts("20m", "16Mi"));
}

#[test]
fn a_sidecar_without_requests_gets_them_once_the_app_has_some() {
    let namespace = Namespace::profiled("late-requests");
    let best_effort = manifest::copy_of(&namespace.dry_run(&app(json!({}))).json(), "web");
    let changed = with_app(best_effort, json!({"resources": {"limits": amounts("1", "1Gi")}}));
    let admitted = namespace.dry_run(&changed).json();
    assert_eq!(admitted["status"]["qosClass"], "Guaranteed");
    assert_eq!(sidecar(&admitted)["resources"]["requests"], amounts("100m", "128Mi"));
}

#[test]
fn a_limit_range_accepts_the_sidecar_between_its_bounds_and_within_its_ratio() {
    let namespace = Namespace::profiled("limit-range");
    let bounds = json!({
        "type": "Container",
        "min": amounts("50m", "32Mi"),
        "max": amounts("400m", "1Gi"),
        "maxLimitRequestRatio": {"memory": "2"},
    });
    namespace.create(&limit_range("limits", json!([bounds]))).ok();
    let expected = json!({"requests": amounts("50m", "64Mi"), "limits": amounts("400m", "128Mi")});
    assert_eq!(accepts(&namespace, &burstable(), "Burstable"), expected);
    // The range's maximum is its default too.
    accepts(&namespace, &app(json!({})), "Guaranteed");
}

#[test]
fn a_limit_range_on_whole_pods_shrinks_the_sidecar_and_then_leaves_it_out() {
    let namespace = Namespace::profiled("pod-range");
    namespace.create(&limit_range("limits", json!([{"type": "Pod", "max": {"memory": "464Mi"}}]))).ok();
    assert_eq!(accepts(&namespace, &burstable(), "Burstable")["limits"]["memory"], "64Mi");
    let full = namespace.dry_run(&app(json!({"limits": {"memory": "464Mi"}})));
    assert_contains(&full.warnings(), "(no_room): the namespace's LimitRange leaves less memory");
}

#[test]
fn a_quota_that_demands_requests_and_limits_accepts_the_sidecar() {
    let namespace = Namespace::profiled("quota");
    let hard = json!({"requests.cpu": "9", "requests.memory": "9Gi", "limits.cpu": "9", "limits.memory": "9Gi"});
    namespace.set_quota(json!({"hard": hard}));
    podspy_tests::eventually("the quota to be enforced", || {
        namespace.dry_run(&opted_out(&app(json!({})))).stderr.contains("must specify limits.cpu").then_some(())
    });
    accepts(&namespace, &burstable(), "Burstable");
    accepts(&namespace, &app(json!({"limits": amounts("1", "1Gi")})), "Guaranteed");
    accepts(&namespace, &app(json!({"limits": amounts("0", "0")})), "BestEffort");
}

#[test]
fn pod_level_resources_are_shared_with_the_sidecar_and_not_raised() {
    let namespace = Namespace::profiled("pod-level");
    let whole = json!({"requests": amounts("200m", "100Mi"), "limits": amounts("200m", "100Mi")});
    let pod = with_app(sleeper_with(json!({"spec": {"resources": whole}})), json!({"resources": whole}));
    assert_eq!(accepts(&namespace, &pod, "Guaranteed")["requests"], amounts("0", "0"));
    let web = namespace.start(&pod);
    assert_eq!(web.get()["spec"]["resources"], whole);
    web.sidecar().get("/v1/targets").expect(200);
}
