//! What Grafana's two charts make of an exposed pod. Their rules for relabelling are restated here.

use std::collections::BTreeSet;

use podspy_api::visit::Visit;
use podspy_inject::debug_copy;
use serde_json::{Value, json};

use crate::{Cluster, items, merge, pod};

const EXPOSED_PORT: &str = "7879";

/// A pod of a Deployment, with an init container, a proxy and an app of two ports, as it is admitted.
fn admitted(changes: Value) -> Value {
    let app = json!({"name": "app", "ports": [{"name": "http", "containerPort": 3000}, {"containerPort": 6060}]});
    let mut pod = pod(json!({
        "metadata": {"name": null, "generateName": "web-6b9cc7b946-", "annotations": {"podspy/expose": "true"}},
        "spec": {"initContainers": [{"name": "migrate"}], "containers": [{"name": "linkerd-proxy"}, app]},
    }));
    merge(&mut pod, &changes);
    let mut cluster = Cluster::new();
    cluster.config.allow_expose = true;
    cluster.admit(&pod).pod
}

fn with_annotations(annotations: Value) -> Value {
    admitted(json!({"metadata": {"annotations": annotations}}))
}

fn annotation<'a>(pod: &'a Value, key: &str) -> Option<&'a str> {
    pod["metadata"]["annotations"][format!("profiles.grafana.com/{key}")].as_str()
}

/// Discovery makes a target of each port of each container, and one of a container that has no port.
fn discovered<'a>(pod: &'a Value, kind: &str) -> Vec<(&'a str, &'a Value)> {
    let mut targets = Vec::new();
    for container in ["containers", "initContainers"].into_iter().flat_map(|list| items(&pod["spec"][list])) {
        let (name, ports) = (container["name"].as_str().unwrap(), items(&container["ports"]));
        targets.extend(ports.iter().chain(ports.is_empty().then_some(&Value::Null)).map(|port| (name, port)));
    }
    targets.retain(|_| annotation(pod, &format!("{kind}.scrape")) == Some("true"));
    targets.retain(|(_, port)| annotation(pod, &format!("{kind}.port_name")).is_none_or(|name| port["name"] == name));
    targets
}

/// The container and the port of each scrape by the k8s-monitoring chart. Targets that agree in both are one.
fn scrapes_by_k8s_monitoring<'a>(pod: &'a Value, kind: &str) -> Vec<(&'a str, &'a str)> {
    let [container, port] = ["container", "port"].map(|key| annotation(pod, &format!("{kind}.{key}")));
    let kept = discovered(pod, kind).into_iter().filter(|(name, _)| container.is_none_or(|it| it == *name));
    kept.map(|(name, _)| (name, port.unwrap())).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The service of each scrape by Pyroscope's chart, which keeps the target that declares the annotation's port.
fn services_in_pyroscopes_chart(pod: &Value, kind: &str) -> Vec<String> {
    let wanted = annotation(pod, &format!("{kind}.port")).and_then(|port| port.parse::<u64>().ok());
    let kept = discovered(pod, kind).into_iter().filter(|(_, port)| port["containerPort"].as_u64() == wanted);
    kept.map(|(name, _)| annotation(pod, "service_name").map_or(format!("shop/{name}"), str::to_owned)).collect()
}

#[test]
fn each_chart_scrapes_a_pod_once_and_under_the_apps_name() {
    let pod = admitted(json!({}));
    assert_eq!(scrapes_by_k8s_monitoring(&pod, "cpu"), [("app", EXPOSED_PORT)]);
    assert_eq!(services_in_pyroscopes_chart(&pod, "cpu"), ["shop/web"]);
    let annotations = &pod["metadata"]["annotations"];
    assert_eq!([&annotations["parca.dev/scrape"], &annotations["parca.dev/port"]], ["true", EXPOSED_PORT]);
}

#[test]
fn a_scraped_service_is_named_as_the_collector_names_it() {
    for (metadata, service) in [
        (json!({"name": "db-0", "generateName": "db-"}), "shop/db"),
        (json!({"generateName": "agent-"}), "shop/agent"),
        (json!({"generateName": "report-29345670-"}), "shop/report"),
        (json!({"generateName": "once"}), "shop/once"),
        (json!({"name": "web-admin"}), "shop/web-admin"),
        (json!({"generateName": null}), "shop/app"),
    ] {
        assert_eq!(services_in_pyroscopes_chart(&admitted(json!({"metadata": metadata})), "cpu"), [service]);
    }
}

#[test]
fn a_type_that_the_pod_itself_points_at_the_exposed_port_is_scraped_once_too() {
    for kind in ["cpu", "memory"] {
        let key = |name: &str| format!("profiles.grafana.com/{kind}.{name}");
        let pod = with_annotations(json!({key("scrape"): "true", key("port"): EXPOSED_PORT}));
        assert_eq!(scrapes_by_k8s_monitoring(&pod, kind), [("app", EXPOSED_PORT)]);
        assert_eq!(services_in_pyroscopes_chart(&pod, kind), ["shop/web"]);
    }
}

#[test]
fn what_a_pod_tells_the_scrapers_itself_stays_in_force() {
    let own_pprof = |kind: &str| {
        let key = |name: &str| format!("profiles.grafana.com/{kind}.{name}");
        with_annotations(json!({key("scrape"): "true", key("port"): "6060"}))
    };
    let pod = own_pprof("cpu");
    let found = ["cpu.port", "cpu.container", "service_name"].map(|key| annotation(&pod, key));
    assert_eq!(found, [Some("6060"), None, None]);
    let pod = own_pprof("memory");
    assert_eq!(["cpu", "memory"].map(|kind| services_in_pyroscopes_chart(&pod, kind)), [["shop/app"], ["shop/app"]]);

    for (key, value, container) in [("container", "migrate", "migrate"), ("port_name", "podspy-pprof", "podspy")] {
        let pod = with_annotations(json!({format!("profiles.grafana.com/cpu.{key}"): value}));
        assert_eq!(scrapes_by_k8s_monitoring(&pod, "cpu"), [(container, EXPOSED_PORT)]);
    }
    for (metadata, service) in [
        (json!({"annotations": {"profiles.grafana.com/service_name": "till"}}), Some("till")),
        (json!({"annotations": {"resource.opentelemetry.io/service.name": "till"}}), None),
        (json!({"annotations": {"pyroscope.io/service_name": "till"}}), None),
        (json!({"labels": {"service_name": "till"}}), None),
    ] {
        assert_eq!(annotation(&admitted(json!({"metadata": metadata})), "service_name"), service);
    }
}

#[test]
fn a_copy_to_debug_has_no_sidecar_and_so_is_no_target() {
    let (cluster, visit) = (Cluster::new(), Visit { container: "app".into(), ..Visit::default() });
    let copy = debug_copy(&admitted(json!({})), &visit, 60, 0, &cluster.namespace, &cluster.config);
    assert!(discovered(&copy, "cpu").is_empty());
    assert_eq!(copy["metadata"]["annotations"].get("parca.dev/scrape"), None);
}
