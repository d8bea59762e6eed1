//! Two revisions of a Deployment: compared, or merged by one capture.

use podspy_api::archive::BROWSE_PORT;
use podspy_profile::{LabelsId, Profile, StackId, ValueType, pprof};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::running_pod;

const OLD: &str = "web-6b9cc7b946";
const NEW: &str = "web-5d8f7c6b45";
const PODS: &str = "/api/v1/namespaces/shop/pods";
const REPLICA_SETS: &str = "/apis/apps/v1/namespaces/shop/replicasets";

/// Ten seconds of CPU, from functions and their numbers of samples.
fn profile(functions: &[(&str, i64)]) -> Vec<u8> {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count"), ValueType::new("cpu", "nanoseconds")]);
    profile.duration_nanos = 10_000_000_000;
    for &(name, samples) in functions {
        let frame = profile.intern_named_frame(name, "main.go", 1);
        let stack = profile.intern_call(StackId::default(), frame);
        profile.add(stack, LabelsId::default(), &[samples, samples * 10_000_000]);
    }
    let mut file = Vec::new();
    pprof::write(&profile, &mut file).unwrap();
    file
}

/// A pod that serves Go's pprof on a port that is its revision's own.
fn pod(replica_set: &str, suffix: &str) -> Value {
    let (port, created) =
        if replica_set == OLD { (7001, "2027-03-01T00:00:00Z") } else { (7002, "2027-03-02T00:00:00Z") };
    let container = json!({"name": "app", "ports": [{"containerPort": port, "protocol": "TCP"}]});
    let mut pod = running_pod("shop", &format!("{replica_set}-{suffix}"), &[container]);
    pod["metadata"]["creationTimestamp"] = json!(created);
    pod["metadata"]["labels"] = json!({"pod-template-hash": replica_set.strip_prefix("web-")});
    pod["metadata"]["ownerReferences"] = json!([{"kind": "ReplicaSet", "name": replica_set}]);
    pod
}

/// The Deployment `web`, whose new revision has twice the CPU of its old one. Another's ReplicaSet is beside them.
fn cluster(pods: &[Value]) -> Cluster {
    let cluster = Cluster::start();
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}});
    let deployment = json!({"metadata": {"name": "web", "uid": "1"}, "spec": spec});
    cluster.add_object("/apis/apps/v1/namespaces/shop/deployments/web", deployment);
    let mut replica_sets = Vec::new();
    for (name, owner, revision) in [(NEW, "1", "10"), ("web-first", "1", "2"), (OLD, "1", "9"), ("api-x", "2", "11")] {
        let annotations = json!({"deployment.kubernetes.io/revision": revision});
        let metadata = json!({"name": name, "annotations": annotations, "ownerReferences": [{"uid": owner}]});
        replica_sets.push(json!({"metadata": metadata, "spec": spec}));
        cluster.add_object(&format!("{REPLICA_SETS}/{name}"), json!({"spec": spec}));
    }
    cluster.add_object(REPLICA_SETS, json!({"items": replica_sets}));
    cluster.add_object(PODS, json!({"items": pods}));
    for (port, functions) in [(7001, &[("main.quote", 200)][..]), (7002, &[("main.quote", 205), ("main.check", 195)])] {
        cluster.add_answer(port, "/debug/pprof/threadcreate", "", "threadcreate profile: total 1");
        cluster.add_answer(port, "/debug/pprof/profile", "", profile(functions));
    }
    cluster
}

#[test]
fn a_deployment_is_compared_by_its_last_two_revisions() {
    let cluster = cluster(&[pod(OLD, "bbbbb"), pod(NEW, "bbbbb"), pod(NEW, "ccccc")]);
    let text = cluster.ok("diff deploy/web -d 1s").stdout;
    let start =
        format!("rs/{NEW} against rs/{OLD}\nTotal cpu: 0.20 to 0.40 cores for each pod, +100%.\nVerdict: it rose");
    assert!(text.starts_with(&start) && text.contains("Look first at main.check."), "{text}");

    let json: Value =
        serde_json::from_str(&cluster.ok(&format!("diff rs/{NEW} rs/{OLD} -d 1s -o json")).stdout).unwrap();
    assert_eq!((&json["verdict"], json["base"]["pods"].as_array().unwrap().len()), (&json!("fell"), 2));
    assert_eq!(
        [&json["functions"][1]["function"], &json["functions"][1]["is_noise"]],
        [&json!("main.quote"), &json!(true)]
    );
}

#[test]
fn a_pod_that_is_not_ready_counts_only_if_its_revision_has_no_other() {
    let mut booting = pod(NEW, "ccccc");
    booting["status"]["conditions"] = json!([{"type": "Ready", "status": "False"}]);
    let cluster = cluster(&[pod(OLD, "bbbbb"), pod(NEW, "bbbbb"), booting.clone()]);
    let text = cluster.ok("diff deploy/web -d 1s").stdout;
    assert!(text.contains(&format!("without 1 of its 2 pods, as not Ready: {NEW}-ccccc.")), "{text}");
    assert!(text.contains("0.20 to 0.40 cores, +100%") && !text.contains(&format!("new   {NEW}-ccccc")), "{text}");

    cluster.add_object(PODS, json!({"items": [pod(OLD, "bbbbb"), booting]}));
    let text = cluster.ok("diff deploy/web -d 1s").stdout;
    assert!(text.contains(&format!("main.check.\nWarning: no pod of rs/{NEW} is Ready")), "{text}");
}

#[test]
fn a_revision_with_no_pods_comes_from_the_archive_and_not_from_a_rules_capture() {
    let cluster = cluster(&[pod(NEW, "bbbbb")]);
    let refused = cluster.run("diff deploy/web -d 1s");
    assert!(
        refused.stderr.contains(&format!("rs/{OLD} has no pods in namespace shop, and there is no archive")),
        "{refused:?}"
    );
    assert_eq!(cluster.requests_to_pods(), [""; 0], "nothing is sampled in vain");

    let config = json!({"image": "podspy", "collector": {"namespace": "podspy", "name": "archive"}});
    let published = json!({"data": {"sidecar.json": config.to_string()}});
    cluster.add_object("/api/v1/namespaces/kube-public/configmaps/podspy", published);
    let collector = running_pod("podspy", "archive-0", &[json!({"name": "collector"})]);
    cluster.add_object("/api/v1/namespaces/podspy/pods", json!({"items": [collector]}));
    let entry = |pod: String, at: &str, trigger: Value| {
        let record = json!({
            "id": "3n70jtmjxi", "state": "done", "kind": "cpu", "settings": {"kind": "cpu"}, "trigger": trigger,
            "started_at": at, "stopped_early": false, "samples": 100, "bytes": 1, "targets": [], "notes": [],
        });
        json!({"namespace": "shop", "workload": "web", "pod": pod, "pod_uid": pod, "received_at": at, "record": record})
    };
    let rule = json!({"type": "rule", "rule": "cpu>80%", "container": "app", "cause": "it was busy"});
    let entries = [
        entry(format!("{NEW}-ddddd"), "2027-03-03T00:00:00Z", json!({"type": "http"})),
        entry(format!("{OLD}-ccccc"), "2027-03-02T00:00:00Z", rule),
        entry(format!("{OLD}-bbbbb"), "2027-03-01T00:00:00Z", json!({"type": "http"})),
    ];
    cluster.add_answer(BROWSE_PORT, "/v1/archive", "", json!(entries).to_string());
    cluster.add_answer(BROWSE_PORT, "/v1/archive/result", "", profile(&[("main.quote", 100)]));
    let text = cluster.ok("diff deploy/web -d 1s").stdout;
    assert!(text.contains("0.10 to 0.40 cores") && text.contains(&format!("base  {OLD}-bbbbb")), "{text}");
    assert!(text.contains("is from the archive, at 2027-03-01T00:00:00Z") && !text.contains("-ccccc"), "{text}");
}

#[test]
fn a_capture_of_two_revisions_says_so_and_gives_each_pods_cores() {
    let cluster = cluster(&[pod(NEW, "bbbbb"), pod(OLD, "bbbbb")]);
    let captured = cluster.ok("capture deploy/web -d 1s -f both.pb.gz");
    assert!(captured.stderr.contains(&format!("kubectl podspy diff rs/{OLD} rs/{NEW} compares them")), "{captured:?}");
    assert!(captured.stdout.contains(&format!("0.40  {NEW}-bbbbb  main.quote")), "{captured:?}");
    let report = cluster.ok("report both.pb.gz --by revision").stdout;
    assert!(report.starts_with("cpu of deploy/web at 2") && report.contains(&format!("0.20  rs/{OLD}")), "{report}");

    cluster.add_object(PODS, json!({"items": [pod(NEW, "bbbbb"), pod(NEW, "ccccc")]}));
    assert!(!cluster.ok("capture deploy/web -d 1s").stderr.contains("revisions"));
}
