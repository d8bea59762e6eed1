//! `diagnose`, `top` and crash loops. Every pod here has a secret wherever a pod can have one.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use podspy_api::archive::BROWSE_PORT;
use podspy_api::layout::{CONTAINER, DEFAULT_PORT, PROGRAM};
use podspy_profile::{Profile, StackId, ValueType, pprof};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::running_pod;

const SECRET: &str = "s3cret";
const LIVE: &str = "3n70jtmjxi";
const AT_EXIT: &str = "3n70jvcw30";
const PODS: &str = "/api/v1/namespaces/shop/pods";

fn ago(seconds: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_secs(seconds)
}

fn pod(name: &str, has_sidecar: bool) -> Value {
    let app = json!({
        "name": "app",
        "args": [format!("--token={SECRET}")],
        "env": [{"name": "DATABASE_URL", "value": format!("postgres://shop:{SECRET}@db")}],
        "resources": {"limits": {"memory": "200Mi"}},
    });
    let sidecar = has_sidecar.then(|| json!({"name": CONTAINER, "command": [PROGRAM]}));
    let mut pod = running_pod("shop", name, &Vec::from_iter([app].into_iter().chain(sidecar)));
    pod["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": SECRET});
    pod["status"]["containerStatuses"][0]["ready"] = json!(true);
    pod
}

fn killed(mut pod: Value, state: Value) -> Value {
    let end =
        json!({"reason": "OOMKilled", "exitCode": 137, "message": SECRET, "startedAt": ago(90), "finishedAt": ago(30)});
    pod["status"]["containerStatuses"][0] =
        json!({"name": "app", "restartCount": 4, "state": state, "lastState": {"terminated": end}});
    pod
}

fn looping(name: &str) -> Value {
    killed(pod(name, true), json!({"waiting": {"reason": "CrashLoopBackOff", "message": SECRET}}))
}

fn target() -> Value {
    json!({"pid": 7, "container": "app", "runtime": "ruby", "command": format!("puma --token={SECRET}")})
}

fn record(id: &str, kind: &str, trigger: Value) -> Value {
    json!({
        "id": id, "state": "done", "kind": kind, "settings": {"kind": kind}, "trigger": trigger, "started_at": ago(30),
        "stopped_early": false, "samples": 500, "bytes": 100, "targets": [target()], "notes": [],
    })
}

fn exit_record() -> Value {
    record(AT_EXIT, "growth", json!({"type": "rule", "rule": "exit", "container": "app", "cause": "it ended"}))
}

/// One thread, which has spent 5 of 10 s in `function`, waiting on a socket.
fn profile(function: &str, measure: &str, unit: &str) -> Vec<u8> {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count"), ValueType::new(measure, unit)]);
    profile.duration_nanos = 10_000_000_000;
    profile.comments.push(SECRET.to_owned());
    let frame = profile.intern_named_frame(function, "/app/shop.rb", 7);
    let stack = profile.intern_call(StackId::default(), frame);
    let labels = [("thread", SECRET), ("user", SECRET), ("state", "blocked"), ("remote", "10.96.0.7:80")];
    let labels = labels.map(|(key, value)| profile.text_label(key, value)).to_vec();
    let labels = profile.intern_labels(labels);
    profile.add(stack, labels, &[500, 5_000_000_000]);
    let mut file = Vec::new();
    pprof::write(&profile, &mut file).unwrap();
    file
}

/// The sidecar is of the first release, so it has no vitals. It gives one result for every kind.
fn cluster_with(web: Value) -> Cluster {
    let cluster = Cluster::start();
    cluster.add_object(&format!("{PODS}/web"), web);
    let answer = |path: &str, body: Vec<u8>| cluster.add_answer(DEFAULT_PORT, path, "", body);
    answer("/healthz", "ok".into());
    answer("/v1/targets", json!([target()]).to_string().into());
    answer("/v1/captures", "[]".into());
    answer("POST /v1/captures", record(LIVE, "cpu", json!({"type": "http"})).to_string().into());
    answer(&format!("/v1/captures/{LIVE}/profile"), profile("Shop#pay", "cpu", "nanoseconds"));
    answer(&format!("/v1/captures/{AT_EXIT}/profile"), profile("Shop#remember", "growth", "bytes"));
    cluster
}

fn add_vitals(cluster: &Cluster, throttled: f64) {
    let app = json!({
        "container": "app", "seconds": 10, "cores": 0.05, "cpu_limit": 0.1, "throttled": throttled,
        "throttled_seconds": 8.0 * throttled, "run_queue_seconds": 8.0 * throttled, "memory_bytes": 50 << 20,
    });
    let report = json!({"now": {"at": ago(0), "containers": [app]}, "history": []});
    cluster.add_answer(DEFAULT_PORT, "/v1/vitals", "", report.to_string());
}

fn json_of(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&cluster.ok(&format!("{line} -o json")).stdout).unwrap()
}

fn fields<'a>(list: &'a Value, name: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[name].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

#[test]
fn a_diagnosis_joins_the_status_the_present_and_the_last_exit_and_holds_no_secret() {
    let cluster = cluster_with(killed(pod("web", true), json!({"running": {}})));
    add_vitals(&cluster, 0.8);
    cluster.add_answer(DEFAULT_PORT, "/v1/captures", "", json!([exit_record()]).to_string());
    let event = |reason: &str, message: String| json!({"metadata": {}, "involvedObject": {}, "source": {"component": "kubelet"}, "reason": reason, "message": message});
    let events = [
        event("Unhealthy", format!("Liveness probe failed: Get \"http://web/up?key={SECRET}\": connection refused")),
        event("FailedPreStopHook", format!("[logout {SECRET}] failed")),
    ];
    cluster.add_object("/api/v1/namespaces/shop/events", json!({"items": events}));
    let rates = json!({"metadata": {"name": "rates", "namespace": "shop"}, "spec": {"clusterIPs": ["10.96.0.7"]}});
    cluster.add_object("/api/v1/namespaces/shop/services", json!({"items": [rates]}));

    let described = json_of(&cluster, "diagnose web");
    assert_eq!(fields(&described["findings"], "code")[..3], ["oom_killed", "crash_loop", "cpu_throttled"]);
    let printed = cluster.ok("diagnose web -f web.html");
    let file = fs::read_to_string(cluster.file("web.html")).unwrap();
    for text in [&printed.stdout, &file] {
        assert_has(text, &["limit is 200Mi", "Shop#pay", "Shop#remember", "on 10.96.0.7:80 (svc/rates)"]);
        assert_has(text, &["Liveness probe failed: connection refused", "FailedPreStopHook"]);
    }
    assert!(printed.stdout.starts_with("Finding 1: oom_killed in pod web\n"), "{printed:?}");
    for text in [printed.stdout, printed.stderr, file, described.to_string()] {
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[test]
fn a_failed_captures_findings_come_before_its_error() {
    let mut failed = record(LIVE, "cpu", json!({"type": "http"}));
    failed["state"] = json!("failed");
    failed["error"] = json!({"code": "target_exited", "message": "pid 7 exited."});
    failed["findings"] = json!([
        {"code": "oom_killed", "message": "It was OOM-killed."},
        {"code": "cpu_throttled", "message": "It was\nthrottled."},
    ]);
    let restarted = killed(pod("web", true), json!({"running": {}}));
    for (web, line, subject, cause) in [
        (pod("web", true), "capture web", "", "pid 7 exited."),
        (pod("web", true), "get web", "", "pid 7 exited."),
        (pod("web", true), "capture -l app=web", "web: ", "pid 7 exited."),
        (restarted, "capture web", "", "container app is in a crash loop"),
    ] {
        let cluster = cluster_with(web.clone());
        cluster.add_object(PODS, json!({"items": [web]}));
        cluster.add_answer(DEFAULT_PORT, "POST /v1/captures", "", failed.to_string());
        cluster.add_answer(DEFAULT_PORT, "/v1/captures", "", json!([failed]).to_string());
        let said = cluster.run(line).stderr;
        let expected = format!(
            "Finding: {subject}It was OOM-killed.\nFinding: {subject}It was throttled.\n\
             error (target_exited): {subject}{cause}"
        );
        assert!(said.contains(&expected) && said.matches("Finding").count() == 2, "{line}: {said}");
    }
}

#[test]
fn what_could_not_be_checked_is_said_and_a_pod_that_was_not_seen_is_not_called_well() {
    let cluster = cluster_with(pod("web", true));
    let old = cluster.ok("diagnose web").stdout;
    assert!(old.starts_with("Found nothing wrong with web, in what could be checked.\n"), "{old}");
    assert_has(&old, &["Not checked: throttling, waiting for a core and memory, since the sidecar is too old"]);
    assert_has(&old, &["Not checked: Events", "Shop#pay"]);

    add_vitals(&cluster, 0.0);
    cluster.add_object("/api/v1/namespaces/shop/events", json!({"items": []}));
    assert_has(&cluster.ok("diagnose web").stdout, &["Found nothing wrong with web. ", "Checked: throttling,"]);

    cluster.add_object(&format!("{PODS}/bare"), pod("bare", false));
    let unseen = cluster.run("diagnose bare --no-ephemeral");
    assert!(unseen.status == Some(3) && unseen.stdout.starts_with("Could not tell"), "{unseen:?}");
    assert_has(&cluster.run("diagnose web -f web.svg").stderr, &["End the file in .html"]);
    assert_has(&cluster.run("diagnose web -c ap").stderr, &["did you mean \"app\""]);
}

#[test]
fn of_many_pods_those_in_most_trouble_are_examined_and_the_rest_are_named() {
    let cluster = cluster_with(pod("web", true));
    add_vitals(&cluster, 0.0);
    cluster.add_object(PODS, json!({"items": [pod("bare", false), pod("web", true), looping("dying")]}));
    let described = json_of(&cluster, "diagnose -l app=web --max-pods 2");
    assert_eq!(fields(&described["pods"], "name"), ["dying", "web"]);
    assert_eq!(fields(&described["findings"], "pod"), ["dying", "dying"]);
    assert_eq!(described["left_out"], json!(["bare"]));
}

#[test]
fn a_deleted_pod_is_diagnosed_from_the_archive() {
    let cluster = Cluster::start();
    assert_has(&cluster.run("diagnose gone").stderr, &["error (not_found)"]);
    let config = json!({"image": "podspy", "collector": {"namespace": "podspy", "name": "archive"}});
    let published = json!({"data": {"sidecar.json": config.to_string()}});
    cluster.add_object("/api/v1/namespaces/kube-public/configmaps/podspy", published);
    let collector = running_pod("podspy", "archive-0", &[json!({"name": "collector"})]);
    cluster.add_object("/api/v1/namespaces/podspy/pods", json!({"items": [collector]}));
    let mut record = exit_record();
    record["vitals"] = json!([{"container": "app", "seconds": 60, "oom_kills": 1}]);
    record["findings"] = json!([{"code": "threads_stuck", "container": "app", "message": "Two threads are stuck."}]);
    let entry = json!({
        "namespace": "shop", "workload": "gone", "pod": "gone", "pod_uid": "1", "received_at": ago(9), "record": record,
    });
    cluster.add_answer(BROWSE_PORT, "/v1/archive", "", json!([entry]).to_string());
    cluster.add_answer(BROWSE_PORT, "/v1/archive/result", "", profile("Shop#remember", "growth", "bytes"));
    assert_has(
        &cluster.ok("diagnose gone").stdout,
        &["Finding 1: oom_killed", "Finding 2: threads_stuck", "Shop#remember", "no longer exists"],
    );
}

#[test]
fn capture_and_check_name_a_crash_loop_and_what_it_left_and_get_names_the_kinds_that_are_there() {
    let cluster = cluster_with(looping("web"));
    let mut failed = record(LIVE, "cpu", json!({"type": "http"}));
    failed["state"] = json!("failed");
    failed["error"] = json!({"code": "no_process", "message": "there is no process."});
    cluster.add_answer(DEFAULT_PORT, "POST /v1/captures", "", failed.to_string());
    cluster.add_answer(DEFAULT_PORT, "/v1/targets", "", "[]");
    assert_has(&cluster.run("capture web").stderr, &["crash loop", "add exit to the annotation podspy/when"]);

    cluster.add_answer(DEFAULT_PORT, "/v1/captures", "", json!([exit_record()]).to_string());
    for printed in [cluster.run("capture web").stderr, cluster.run("check web").stdout] {
        assert_has(&printed, &["is in a crash loop: it has restarted 4 times", "OOMKilled", "3n70jvcw30 (growth)"]);
    }
    assert_has(&cluster.run("get web -k threads").stderr, &["web holds no threads capture, only growth."]);
}

#[test]
fn top_starts_no_stored_capture_and_says_which_pods_it_could_not_read() {
    let cluster = cluster_with(pod("web", true));
    cluster.add_object(PODS, json!({"items": [pod("bare", false), pod("web", true)]}));
    let mut process = target();
    process["cpu_seconds"] = json!(3);
    cluster.add_answer(DEFAULT_PORT, "/v1/targets", "", json!([process]).to_string());
    let old = cluster.ok("top -d 1");
    assert_has(&old.stdout, &["web 0m - - 0 (old sidecar)"]);
    assert_has(&old.stderr, &["Note: web: the sidecar is too old", "Not read: bare: there is no sidecar"]);

    add_vitals(&cluster, 0.8);
    cluster.add_answer(DEFAULT_PORT, "POST /v1/scrape", "", profile("Shop#pay", "cpu", "nanoseconds"));
    cluster.add_object(PODS, json!({"items": [looping("dying"), pod("web", true)]}));
    let partial = cluster.run("top");
    assert_has(&partial.stdout, &["web 50m of 100m 80% 50Mi 0 100% Shop#pay"]);
    assert_has(&partial.stderr, &["Not read: dying: container app is not running (CrashLoopBackOff)"]);
    assert_eq!(partial.status, Some(3));
    assert!(!cluster.requests_to_pods().iter().any(|request| request.contains("/v1/captures")));
}
