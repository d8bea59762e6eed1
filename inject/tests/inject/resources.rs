use serde_json::{Value, json};

use crate::{Admitted, Cluster, pod_with_app};

fn amounts(cpu: &str, memory: &str) -> Value {
    json!({"cpu": cpu, "memory": memory})
}

fn app(requests: Value, limits: Value) -> Value {
    pod_with_app(json!({"resources": {"requests": requests, "limits": limits}}))
}

fn burstable() -> Value {
    app(amounts("250m", "256Mi"), amounts("500m", "512Mi"))
}

fn under(limits: Value, pod: &Value) -> Admitted {
    Cluster { limits: json!([limits]), ..Cluster::new() }.admit(pod)
}

#[test]
fn the_sidecars_resources_follow_the_pods_class() {
    let resources = |pod| Cluster::new().admit(&pod).sidecar()["resources"].clone();
    assert_eq!(resources(app(json!({}), json!({}))), Value::Null);
    assert_eq!(resources(burstable()), json!({"requests": amounts("20m", "16Mi"), "limits": amounts("500m", "128Mi")}));
    let guaranteed = app(amounts("1000m", "1Gi"), amounts("1", "1024Mi"));
    assert_eq!(
        resources(guaranteed),
        json!({"requests": amounts("100m", "128Mi"), "limits": amounts("100m", "128Mi")})
    );
}

#[test]
fn a_limit_range_moves_the_amounts_as_little_as_it_must() {
    let limits = json!({"type": "Container", "min": {"cpu": "50m"}, "max": {"cpu": "400m"}, "maxLimitRequestRatio": {"memory": "3"}});
    let expected = json!({"requests": amounts("50m", "44739243"), "limits": amounts("400m", "128Mi")});
    assert_eq!(under(limits, &burstable()).sidecar()["resources"], expected);
}

#[test]
fn a_bound_on_the_whole_pod_shrinks_the_sidecar_and_then_skips_it() {
    let most = |memory| under(json!({"type": "Pod", "max": {"memory": memory}}), &burstable());
    assert_eq!(most("576Mi").sidecar()["resources"]["limits"]["memory"], "64Mi");
    assert_eq!(most("520Mi").skipped(), Some("no_room"));
}

#[test]
fn with_pod_level_resources_the_sidecar_asks_for_nothing_more() {
    let mut pod = app(amounts("100m", "64Mi"), json!({}));
    pod["spec"]["resources"] = json!({"requests": amounts("100m", "64Mi"), "limits": amounts("200m", "100Mi")});
    let expected = json!({"requests": amounts("0", "0"), "limits": amounts("200m", "100Mi")});
    assert_eq!(Cluster::new().admit(&pod).sidecar()["resources"], expected);
}

#[test]
fn beside_a_container_that_requests_cpu_the_sidecar_takes_what_the_pods_own_request_leaves() {
    let request = |of_app: Value, of_pod| {
        let mut pod = app(of_app, json!({}));
        pod["spec"]["resources"] = json!({"requests": {"cpu": of_pod}});
        Cluster::new().admit(&pod).sidecar()["resources"]["requests"]["cpu"].clone()
    };
    assert_eq!(request(json!({"cpu": "1"}), "2"), "20m");
    assert_eq!(request(json!({"cpu": "1"}), "1010m"), "10m");
    assert_eq!(request(json!({}), "2"), "0");
}

#[test]
fn a_pod_with_a_disk_limit_gets_room_for_the_store() {
    let pod = app(json!({}), json!({"ephemeral-storage": "10Mi"}));
    assert_eq!(Cluster::new().admit(&pod).sidecar()["resources"]["limits"], json!({"ephemeral-storage": "128Mi"}));
    let bounded = under(json!({"type": "Container", "max": {"ephemeral-storage": "20Mi"}}), &pod);
    assert_eq!(bounded.variable("PODSPY_STORE_BYTES"), Some("10485760"));
}

#[test]
fn an_annotation_overrides_the_amounts_but_never_the_class() {
    let ask = |mut pod: Value| {
        pod["metadata"]["annotations"]["podspy/resources"] = json!("memory=256Mi,requests.cpu=1");
        Cluster::new().admit(&pod)
    };
    assert_eq!(
        ask(burstable()).sidecar()["resources"],
        json!({"requests": amounts("1", "16Mi"), "limits": amounts("1", "256Mi")})
    );
    let best_effort = ask(app(json!({}), json!({})));
    assert!(best_effort.sidecar()["resources"].is_null() && best_effort.warnings[0].contains("BestEffort"));
}

#[test]
fn what_every_container_states_the_sidecar_states_too_as_a_quota_may_demand_it() {
    let zeros = json!({"requests": amounts("0", "0"), "limits": amounts("0", "0")});
    assert_eq!(Cluster::new().admit(&app(json!({}), amounts("0", "0"))).sidecar()["resources"], zeros);

    let mut unlimited = Cluster::new();
    unlimited.config.resources.cpu.limit = None;
    unlimited.config.resources.memory.limit = None;
    let admitted = unlimited.admit(&app(amounts("1", "1Gi"), json!({"memory": "1Gi"})));
    assert_eq!(admitted.sidecar()["resources"]["limits"], json!({"memory": "128Mi"}));
}
