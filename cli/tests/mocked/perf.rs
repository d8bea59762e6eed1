//! Which sidecar `--perf` takes, and when it is refused before any pod is changed.

use podspy_api::layout::{CONTAINER, DEFAULT_PORT, PROGRAM};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::{cluster_with_web, running_pod};

const WEB: &str = "/api/v1/namespaces/shop/pods/web";

fn publish(cluster: &Cluster, config: Value) {
    let map = json!({"metadata": {}, "data": {"sidecar.json": config.to_string()}});
    cluster.add_object("/api/v1/namespaces/kube-public/configmaps/podspy", map);
}

fn has_started_a_capture(cluster: &Cluster) -> bool {
    cluster.requests_to_pods().iter().any(|request| request.starts_with("POST /v1/captures"))
}

#[test]
fn it_is_refused_where_the_capability_would_have_no_use() {
    let cluster = cluster_with_web();
    for (line, expected) in [
        ("capture web --perf --kind heap", "--kind heap has no use for it"),
        ("capture web --perf --last 1m", "podspy/perf=true"),
        ("capture apiserver --perf", "works from inside a pod"),
        ("capture web --perf --pprof 6060", "cannot be used with"),
    ] {
        let outcome = cluster.run(line);
        assert!(outcome.status != Some(0) && outcome.stderr.contains(expected), "{outcome:?}");
    }
    assert_eq!(cluster.requests_to_pods(), [""; 0]);
}

#[test]
fn a_sidecar_is_taken_only_if_it_has_the_capability() {
    let cluster = cluster_with_web();
    cluster.add_answer(DEFAULT_PORT, "/healthz", "", "ok");
    let refused = cluster.run("capture web --perf --no-ephemeral");
    assert!(refused.stderr.contains("error (no_perf): the pod has no sidecar with PERFMON"), "{refused:?}");
    assert!(!has_started_a_capture(&cluster));

    let sidecar = json!({
        "name": CONTAINER,
        "command": [PROGRAM],
        "env": [{"name": "PODSPY_PERF", "value": "true"}],
        "securityContext": {"capabilities": {"add": ["SYS_PTRACE", "PERFMON"]}},
    });
    cluster.add_object(WEB, running_pod("shop", "web", &[json!({"name": "app"}), sidecar]));
    cluster.run("capture web --perf --no-ephemeral");
    assert!(has_started_a_capture(&cluster));
}

#[test]
fn beside_an_older_sidecar_the_chart_decides_what_an_ephemeral_container_gets() {
    let cluster = cluster_with_web();
    cluster.add_answer(DEFAULT_PORT, "/healthz", "", "ok");
    cluster.add_object(&format!("{WEB}/ephemeralcontainers"), json!({}));
    for (allowed, expected) in [
        (json!(true), "as UID 65532 with SYS_PTRACE and PERFMON"),
        (json!(false), "no PERFMON, because the chart's sidecar.allowPerf is false"),
        (json!(null), "too old for --perf"),
    ] {
        publish(&cluster, json!({"image": "podspy:test", "allowPerf": allowed}));
        let checked = cluster.run("check web --perf");
        assert!(checked.stdout.contains(expected), "{checked:?}");
    }
}

#[test]
fn the_flag_is_named_where_a_sidecar_of_the_first_release_finds_nothing_to_profile() {
    let cluster = cluster_with_web();
    let records: Value = serde_json::from_str(include_str!("../../../api/fixtures/6aef954/captures.json")).unwrap();
    let mut record = records[0].clone();
    record["state"] = json!("failed");
    record["error"] = json!({"code": "no_process", "message": "there is no process to profile."});
    cluster.add_answer(DEFAULT_PORT, "/healthz", "", "ok");
    for path in ["POST /v1/captures".to_owned(), format!("/v1/captures/{}", record["id"].as_str().unwrap())] {
        cluster.add_answer(DEFAULT_PORT, &path, "", record.to_string());
    }
    let outcome = cluster.run("capture web");
    assert!(outcome.stderr.contains("to profile. For native code, or Go without pprof, add --perf"), "{outcome:?}");
}
