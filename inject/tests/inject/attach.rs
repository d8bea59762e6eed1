//! What a sidecar is told about attaching, and which user an ephemeral container takes for it.

use podspy_api::visit::Visit;
use podspy_inject::{EphemeralRequest, Role};
use serde_json::{Value, json};

use crate::{Cluster, annotated, items, merge, pod, pod_with_app};

fn design(cluster: &Cluster, pod: &Value, attaches: bool, user: Option<(u32, u32)>) -> Value {
    let visit = Visit { container: "app".into(), attaches, ..Visit::default() };
    let request = EphemeralRequest { role: Role::Sidecar, visit, ptrace_refused: None, user };
    request.design(pod, &cluster.namespace, &cluster.config).unwrap()
}

fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    items(&container["env"]).iter().find(|variable| variable["name"] == name)?["value"].as_str()
}

#[test]
fn the_default_comes_from_the_namespace_or_else_the_chart_and_gives_no_privilege() {
    let plain = Cluster::new().admit(&pod(json!({})));
    for (of_namespace, of_chart, expected) in [
        (None, false, None),
        (Some("true"), false, Some("true")),
        (None, true, Some("true")),
        (Some("false"), true, None),
        (Some("flase"), true, None),
    ] {
        let mut cluster = Cluster::with_namespace(&[], &Vec::from_iter(of_namespace.map(|it| ("podspy/attach", it))));
        cluster.config.attach = of_chart;
        let admitted = cluster.admit(&pod(json!({})));
        assert_eq!(admitted.variable("PODSPY_ATTACH"), expected, "{of_namespace:?} {of_chart}");
        assert_eq!(admitted.sidecar()["securityContext"], plain.sidecar()["securityContext"]);
    }
}

#[test]
fn only_an_ephemeral_container_is_given_the_pods_own_annotation_since_it_cannot_read_that() {
    let asking = annotated(json!({"podspy/attach": "true"}));
    assert_eq!(Cluster::new().admit(&asking).variable("PODSPY_ATTACH"), None);
    assert_eq!(variable(&design(&Cluster::new(), &asking, false, None), "PODSPY_ATTACH"), Some("true"));
}

#[test]
fn a_chart_that_forbids_it_tells_each_container_and_warns_a_pod_that_asks() {
    let mut cluster = Cluster::new();
    cluster.config.allow_attach = Some(false);
    let asking = annotated(json!({"podspy/attach": "true"}));
    let admitted = cluster.admit(&asking);
    for container in [admitted.sidecar(), &design(&cluster, &asking, true, None)] {
        assert_eq!(variable(container, "PODSPY_NO_ATTACH"), Some("the chart's sidecar.allowAttach is false"));
    }
    assert!(admitted.warnings.concat().contains("podspy/attach is not applied"), "{:?}", admitted.warnings);
    assert_eq!(cluster.admit(&pod(json!({}))).warnings, [""; 0]);
}

#[test]
fn each_container_is_listed_with_the_shortest_timeout_of_its_lasting_probes() {
    let probe = |seconds: Value| json!({"tcpSocket": {"port": 80}, "timeoutSeconds": seconds});
    let pod = pod(json!({"spec": {"containers": [
        {"name": "app", "livenessProbe": probe(json!(10)), "readinessProbe": probe(json!(3))},
        {"name": "batch", "startupProbe": probe(json!(1))},
        {"name": "cache", "livenessProbe": probe(Value::Null)},
    ]}}));
    for container in [Cluster::new().admit(&pod).sidecar(), &design(&Cluster::new(), &pod, true, None)] {
        assert_eq!(variable(container, "PODSPY_PROBE_TIMEOUTS"), Some("app=3,cache=1"));
    }
}

#[test]
fn an_ephemeral_container_is_root_only_to_attach_to_root_and_then_has_the_least_that_works() {
    let mut of_root = pod_with_app(json!({"securityContext": {"capabilities": {"drop": ["NET_RAW"]}}}));
    let status = json!({"name": "app", "user": {"linux": {"uid": 0, "gid": 0}}});
    merge(&mut of_root, &json!({"status": {"containerStatuses": [status]}}));
    let context =
        |cluster: &Cluster, attaches, user| design(cluster, &of_root, attaches, user)["securityContext"].clone();

    let open = Cluster::new();
    assert_eq!(context(&open, false, None)["runAsUser"], 65532);
    assert_eq!(context(&open, true, Some((1000, 0)))["runAsUser"], 1000);
    let root = context(&open, true, None);
    assert_eq!(
        (&root["runAsUser"], &root["capabilities"]),
        (&json!(0), &json!({"drop": ["ALL"], "add": ["SYS_PTRACE"]}))
    );

    let baseline = Cluster::with_namespace(&[("pod-security.kubernetes.io/enforce", "baseline")], &[]);
    assert_eq!(context(&baseline, true, None)["capabilities"], json!({"add": [], "drop": ["NET_RAW"]}));
    assert_eq!(context(&baseline, true, Some((1000, 0)))["capabilities"], json!({"drop": ["ALL"]}));
}

#[test]
fn without_sys_ptrace_root_is_never_given_more_than_the_default_capabilities() {
    let mut cluster = Cluster::new();
    cluster.config.ptrace = false;
    let design = |context: Value| {
        let visit = Visit { container: "app".into(), attaches: true, ..Visit::default() };
        let request = EphemeralRequest { role: Role::Sidecar, visit, ptrace_refused: None, user: Some((0, 0)) };
        request.design(&pod_with_app(json!({"securityContext": context})), &cluster.namespace, &cluster.config)
    };
    for name in ["ALL", "SYS_ADMIN", "CAP_SYS_PTRACE", "PERFMON"] {
        let message = design(json!({"capabilities": {"add": ["CHOWN", name]}})).unwrap_err().message;
        assert!(message.contains(name) && message.contains("sidecar.ptrace is false"), "{message}");
    }
    assert!(design(json!({"privileged": true})).unwrap_err().message.contains("is privileged"));
    let few = json!({"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]});
    assert_eq!(design(json!({"capabilities": few})).unwrap()["securityContext"]["capabilities"], few);
}
