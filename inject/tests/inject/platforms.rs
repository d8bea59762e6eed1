//! Pods as each platform shows them to the webhook. The platforms' rules were read, since no test can run them.

use podspy_api::quantity::Quantity;
use podspy_api::visit::{self, Visit};
use podspy_inject::{EphemeralRequest, Namespace, Role, debug_copy};
use serde_json::{Value, json};

use crate::{Cluster, items, merge, pod, pod_with_app};

const FIRST_UID: u64 = 1_000_650_000;

fn visit() -> Visit {
    Visit { container: "app".into(), ..Visit::default() }
}

fn ephemeral(cluster: &Cluster, pod: &Value, role: Role) -> Value {
    let request = EphemeralRequest { role, visit: visit(), ptrace_refused: None, user: None };
    request.design(pod, &cluster.namespace, &cluster.config).unwrap()
}

fn copy(cluster: &Cluster, pod: &Value) -> Value {
    debug_copy(pod, &visit(), 60, 0, &cluster.namespace, &cluster.config)
}

fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    items(&container["env"]).iter().find(|variable| variable["name"] == name)?["value"].as_str()
}

/// The UID, and the reason for having no `SYS_PTRACE`, on which the sidecar and both ephemeral containers must agree.
#[track_caller]
fn privileges(cluster: &Cluster, pod: &Value) -> (u64, Option<String>) {
    let of = |container: &Value| {
        let (context, reason) = (&container["securityContext"], variable(container, "PODSPY_NO_PTRACE"));
        assert_eq!(context["capabilities"]["add"].is_null(), reason.is_some(), "{container}");
        (context["runAsUser"].as_u64().unwrap(), reason.map(str::to_owned))
    };
    let chosen = of(cluster.admit(pod).sidecar());
    for role in [Role::Sidecar, Role::Debugger] {
        assert_eq!(of(&ephemeral(cluster, pod, role)), chosen, "{role:?}");
    }
    chosen
}

fn openshift() -> Cluster {
    let mut cluster = Cluster::with_namespace(&[], &[("openshift.io/sa.scc.uid-range", "1000650000/10000")]);
    cluster.config.scc_namespaces = vec!["shop".into()];
    cluster.config.scc_name = "trial-podspy".into();
    cluster.config.run_as_root = true;
    cluster
}

fn admitted_by(scc: &str, uid: Option<u64>) -> Value {
    let mut pod = pod_with_app(json!({"securityContext": {"runAsUser": uid}}));
    pod["metadata"]["annotations"]["openshift.io/scc"] = scc.into();
    pod
}

fn with_annotation(mut pod: Value, key: &str, value: &str) -> Value {
    pod["metadata"]["annotations"][key] = value.into();
    pod
}

fn autopilot() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.config.autopilot = true;
    cluster
}

#[test]
fn on_fargate_nothing_has_the_capability_and_a_copy_is_left_to_find_its_own_scheduler() {
    let mut cluster = Cluster::new();
    cluster.config.run_as_root = true;
    let scheduled = pod(json!({"spec": {"schedulerName": "fargate-scheduler"}}));
    let labelled = pod(json!({"metadata": {"labels": {"eks.amazonaws.com/fargate-profile": "shop"}}}));
    for pod in [scheduled.clone(), labelled, with_annotation(scheduled.clone(), "podspy/ptrace", "true")] {
        assert_eq!(privileges(&cluster, &pod), (65532, Some("EKS Fargate runs no pod that has it".to_owned())));
    }
    assert_eq!(copy(&cluster, &scheduled)["spec"]["schedulerName"], Value::Null);

    let elsewhere = pod(json!({"spec": {"schedulerName": "volcano"}}));
    assert_eq!(privileges(&Cluster::new(), &elsewhere), (65532, None));
    assert_eq!(copy(&cluster, &elsewhere)["spec"]["schedulerName"], "volcano");
}

#[test]
fn on_openshift_each_container_of_ours_has_the_uid_that_the_pods_scc_has_admitted() {
    for (scc, uid, expected) in [
        ("restricted-v2", Some(FIRST_UID + 5), FIRST_UID + 5),
        ("restricted-v3", Some(1000), 1000),
        ("nonroot-v2", Some(1001), 1001),
        ("anyuid", None, FIRST_UID),
    ] {
        let pod = admitted_by(scc, uid);
        assert_eq!(privileges(&openshift(), &pod).0, expected, "{scc}");
        assert_eq!(copy(&openshift(), &pod)["spec"]["initContainers"][0]["securityContext"]["runAsUser"], expected);
    }
    let of_root = openshift().admit(&admitted_by("anyuid", Some(0)));
    assert_eq!(of_root.sidecar()["securityContext"]["runAsUser"], FIRST_UID);
}

#[test]
fn on_openshift_the_capability_never_takes_a_pod_from_an_scc_that_it_needs() {
    let reason = |pod: &Value| privileges(&openshift(), pod).1;
    let required = |scc| with_annotation(admitted_by(scc, Some(FIRST_UID)), "openshift.io/required-scc", scc);
    for scc in ["restricted-v2", "trial-podspy", "privileged"] {
        assert_eq!(reason(&admitted_by(scc, Some(FIRST_UID))), None, "{scc}");
    }
    for scc in ["anyuid", "nonroot-v2", "restricted-v3", "restricted", "podspy"] {
        assert!(reason(&admitted_by(scc, Some(1000))).unwrap().contains(&format!("keeps its SCC \"{scc}\"")));
    }
    assert_eq!(reason(&required("trial-podspy")), None);
    assert!(reason(&required("restricted-v2")).unwrap().contains("keeps its SCC \"restricted-v2\""));

    let insisting = |pod| with_annotation(pod, "podspy/ptrace", "true");
    assert_eq!(reason(&insisting(required("our-own"))), None);
    assert!(reason(&insisting(required("restricted-v2"))).is_some());

    let mut unlisted = openshift();
    unlisted.config.scc_namespaces.clear();
    assert!(privileges(&unlisted, &required("privileged")).1.unwrap().contains("openshift.scc.namespaces"));
}

#[test]
fn a_plugin_that_may_not_read_the_namespace_knows_openshift_by_the_pod() {
    let mut cluster = openshift();
    cluster.namespace = Namespace { name: "shop".into(), ..Namespace::default() };
    let context = &ephemeral(&cluster, &admitted_by("anyuid", Some(1001)), Role::Sidecar)["securityContext"];
    assert_eq!(context["runAsUser"], 1001);
    // anyuid allows no seccomp profile and no capability, and the group is the platform's to choose.
    let unwanted = [&context["seccompProfile"], &context["capabilities"]["add"], &context["runAsGroup"]];
    assert_eq!(unwanted, [&Value::Null; 3]);
}

#[test]
fn on_autopilot_the_sidecar_leaves_no_request_to_a_default_and_could_live_within_each() {
    let resources =
        |app: Value| autopilot().admit(&pod_with_app(json!({"resources": app}))).sidecar()["resources"].clone();
    let amounts = |cpu, memory| json!({"cpu": cpu, "memory": memory, "ephemeral-storage": "128Mi"});
    let burstable = json!({"requests": amounts("20m", "48Mi"), "limits": amounts("500m", "128Mi")});
    // A bare pod comes as it was written, and a Deployment's with the defaults that its template was given.
    let defaults = json!({"cpu": "500m", "memory": "2Gi", "ephemeral-storage": "1Gi"});
    assert_eq!(resources(json!({})), burstable);
    assert_eq!(resources(json!({"requests": defaults, "limits": {"ephemeral-storage": "1Gi"}})), burstable);
    assert_eq!(
        resources(json!({"requests": defaults, "limits": defaults})),
        json!({"requests": amounts("100m", "128Mi"), "limits": amounts("100m", "128Mi")})
    );
}

#[test]
fn on_autopilot_the_sidecar_never_takes_a_pod_over_the_maximum_of_disk() {
    let admit = |disk: &str, others: usize| {
        let mut pod = pod_with_app(json!({"resources": {"requests": {"ephemeral-storage": disk}}}));
        let list = pod["spec"]["containers"].as_array_mut().unwrap();
        list.extend((0..others).map(|number| json!({"name": format!("other-{number}")})));
        autopilot().admit(&pod)
    };
    let tight = admit("10200Mi", 0);
    assert_eq!(tight.sidecar()["resources"]["requests"]["ephemeral-storage"], "40Mi");
    assert_eq!(tight.variable("PODSPY_STORE_BYTES"), Some("20971520"));
    assert_eq!([admit("10Gi", 0).skipped(), admit("9Gi", 1).skipped()], [Some("no_room"); 2]);
    assert!(admit("10Gi", 0).warnings[0].contains("GKE Autopilot's 10Gi"));
    // This pod is of a compute class with a higher maximum, or is rejected with or without us.
    assert_eq!(admit("100Gi", 0).sidecar()["resources"]["limits"]["ephemeral-storage"], "128Mi");
}

#[test]
fn when_a_later_webhook_gives_the_app_requests_the_sidecar_gets_its_own() {
    let amounts = json!({"cpu": "250m", "memory": "256Mi"});
    for resources in [json!({"requests": amounts}), json!({"requests": amounts, "limits": amounts})] {
        let mut changed = Cluster::new().admit(&pod(json!({}))).pod;
        changed["spec"]["containers"][0]["resources"] = resources.clone();
        let from_the_start = Cluster::new().admit(&pod_with_app(json!({"resources": resources})));
        assert_eq!(Cluster::new().admit(&changed).pod, from_the_start.pod);
    }
}

#[test]
fn an_ephemeral_container_goes_by_the_lower_limit_while_a_resize_is_pending() {
    let terms = |wanted: &str, in_force: &str, spec: Value| -> Visit {
        let mut pod = pod_with_app(json!({"resources": {"limits": {"memory": wanted}}}));
        let status = json!({"name": "app", "resources": {"limits": {"memory": in_force}}});
        merge(&mut pod, &json!({"spec": spec, "status": {"containerStatuses": [status]}}));
        serde_json::from_str(variable(&ephemeral(&Cluster::new(), &pod, Role::Sidecar), visit::ENV).unwrap()).unwrap()
    };
    for terms in [terms("1Gi", "128Mi", json!({})), terms("128Mi", "1Gi", json!({}))] {
        assert_eq!((terms.memory_bytes, terms.memory_follows_app), (Some(128 << 20), true));
    }
    let of_pod = terms("128Mi", "128Mi", json!({"resources": {"limits": {"memory": "1Gi"}}}));
    assert_eq!((of_pod.memory_bytes, of_pod.memory_follows_app), (Some(1 << 30), false));
}

#[test]
fn the_manual_says_how_much_lower_an_hpa_reads() {
    let manual = include_str!("../../../docs/injection.md").replace('\n', " ");
    for (kind, millis, sentence) in [
        ("requests", 1000.0, "% lower for an app that requests a core"),
        ("requests", 100.0, "% lower for one that requests 100m"),
        ("limits", 250.0, "% lower in a Guaranteed pod of 250m"),
    ] {
        let pod = pod_with_app(json!({"resources": {kind: {"cpu": format!("{millis}m"), "memory": "1Gi"}}}));
        let admitted = Cluster::new().admit(&pod);
        let ours: Quantity = admitted.sidecar()["resources"]["requests"]["cpu"].as_str().unwrap().parse().unwrap();
        let claim = format!(" {:.0}{sentence}", 100.0 * ours.millis as f64 / (millis + ours.millis as f64));
        assert!(manual.contains(&claim), "docs/injection.md should say:{claim}");
    }
}
