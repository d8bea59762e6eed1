//! Who gets `PERFMON`, and why the others do not.

use podspy_api::visit::Visit;
use podspy_inject::{EphemeralRequest, Perf, PodSecurity, Role};
use serde_json::{Value, json};

use crate::{Cluster, annotated, items, merge, pod};

fn asking() -> Value {
    annotated(json!({"podspy/perf": "true"}))
}

fn asking_with(changes: Value) -> Value {
    let mut pod = asking();
    merge(&mut pod, &changes);
    pod
}

fn request() -> EphemeralRequest {
    let visit = Visit { container: "app".into(), ..Visit::default() };
    EphemeralRequest { role: Role::Sidecar, visit, ptrace_refused: None, user: None }
}

fn has_perfmon(container: &Value) -> bool {
    items(&container["securityContext"]["capabilities"]["add"]).contains(&json!("PERFMON"))
}

fn changed(mut cluster: Cluster, change: fn(&mut Cluster)) -> Cluster {
    change(&mut cluster);
    cluster
}

fn openshift() -> Cluster {
    let cluster = Cluster::with_namespace(&[], &[("openshift.io/sa.scc.uid-range", "1000650000/10000")]);
    changed(cluster, |it| it.config.scc_namespaces = vec!["shop".into()])
}

fn asking_under(scc: &str) -> Value {
    asking_with(json!({"metadata": {"annotations": {"openshift.io/scc": scc}}}))
}

#[test]
fn only_an_opt_in_gives_the_capability_and_the_nearest_one_decides() {
    let namespace = || Cluster::with_namespace(&[], &[("podspy/perf", "true")]);
    let chart = |cluster| changed(cluster, |it| it.config.perf = true);
    let plain = pod(json!({}));
    for (cluster, pod, is_granted) in [
        (Cluster::new(), plain.clone(), false),
        (Cluster::new(), asking(), true),
        (namespace(), plain.clone(), true),
        (chart(Cluster::new()), plain.clone(), true),
        (openshift(), asking_under("privileged"), true),
        (namespace(), annotated(json!({"podspy/perf": "false"})), false),
        (namespace(), annotated(json!({"podspy/perf": "flase"})), false),
        (chart(Cluster::with_namespace(&[], &[("podspy/perf", "false")])), plain, false),
    ] {
        let admitted = cluster.admit(&pod);
        let added = if is_granted { json!(["SYS_PTRACE", "PERFMON"]) } else { json!(["SYS_PTRACE"]) };
        assert_eq!(admitted.sidecar()["securityContext"]["capabilities"], json!({"drop": ["ALL"], "add": added}));
        assert_eq!(admitted.variable("PODSPY_PERF").is_some(), is_granted, "{pod}");
        assert_eq!(admitted.variable("PODSPY_NO_PERF"), None);
        assert_eq!(cluster.admit(&admitted.pod).patch.0, []);
    }
}

#[test]
fn wherever_a_policy_would_reject_it_the_sidecar_and_an_ephemeral_container_go_without_and_say_why() {
    let level = |level| Cluster::with_namespace(&[("pod-security.kubernetes.io/enforce", level)], &[]);
    let configured = |change| changed(Cluster::new(), change);
    let annotations = |annotations: Value| asking_with(json!({"metadata": {"annotations": annotations}}));
    let required = json!({"openshift.io/scc": "privileged", "openshift.io/required-scc": "podspy"});
    for (cluster, pod, expected) in [
        (level("baseline"), asking(), r#"enforces Pod Security "baseline""#),
        (level("restricted"), asking(), r#"enforces Pod Security "restricted""#),
        (configured(|it| it.config.default_pod_security = PodSecurity::Baseline), asking(), "the cluster's default"),
        (configured(|it| it.config.allow_perf = Some(false)), asking(), "the chart's sidecar.allowPerf is false"),
        (configured(|it| it.config.autopilot = true), asking(), "GKE Autopilot"),
        (configured(|it| it.config.ptrace = false), asking(), "sidecar.ptrace is false"),
        (Cluster::new(), annotations(json!({"podspy/ptrace": "false"})), "podspy/ptrace is false"),
        (Cluster::new(), asking_with(json!({"spec": {"schedulerName": "fargate-scheduler"}})), "EKS Fargate"),
        (openshift(), asking_under("restricted-v2"), "on OpenShift"),
        (openshift(), asking_under("podspy"), "on OpenShift"),
        (openshift(), annotations(required), "on OpenShift"),
        (openshift(), annotations(json!({"openshift.io/scc": "our-own", "podspy/ptrace": "true"})), "on OpenShift"),
    ] {
        let admitted = cluster.admit(&pod);
        let reason = admitted.variable("PODSPY_NO_PERF").unwrap_or_else(|| panic!("no reason like {expected}"));
        assert!(reason.contains(expected), "{reason}");
        assert_eq!(admitted.warnings, [format!("podspy/perf gives this pod's sidecar no PERFMON, because {reason}.")]);

        let visitor = request().design_with(&pod, &cluster.namespace, &cluster.config, &Perf::Granted).unwrap();
        for container in [admitted.sidecar(), &visitor] {
            assert!(!has_perfmon(container), "{container}");
            assert_eq!(Perf::of_container(container), Perf::Withheld(reason.to_owned()));
        }
    }
}

#[test]
fn the_charts_default_is_withheld_without_a_warning() {
    let cluster = Cluster::with_namespace(&[("pod-security.kubernetes.io/enforce", "baseline")], &[]);
    let admitted = changed(cluster, |it| it.config.perf = true).admit(&pod(json!({})));
    assert!(admitted.variable("PODSPY_NO_PERF").is_some() && !has_perfmon(admitted.sidecar()));
    assert_eq!(admitted.warnings, [""; 0]);
}

#[test]
fn an_ephemeral_container_gets_it_from_its_user_and_from_no_setting() {
    let Cluster { namespace, config, .. } = changed(Cluster::new(), |it| it.config.perf = true);
    let unasked = request().design(&asking(), &namespace, &config).unwrap();
    assert!(!has_perfmon(&unasked) && Perf::of_container(&unasked) == Perf::NotAsked);
    assert!(has_perfmon(&request().design_with(&pod(json!({})), &namespace, &config, &Perf::Granted).unwrap()));
}
