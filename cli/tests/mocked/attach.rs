//! Which sidecar `--attach` takes, what `diagnose` does with and without it, and the JFR recording.

use std::fs;

use jiff::Timestamp;
use podspy_api::layout::DEFAULT_PORT;
use podspy_profile::{Profile, StackId, ValueType, pprof};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::cluster_with_web;

const ID: &str = "3n70jtmjxi";
const COST: &str = "it stalled the app for 40 ms.";

fn jvm(uid: u32, same_user: bool, opted_in: bool) -> Value {
    let access = json!({"uid": uid, "gid": 0, "same_user": same_user, "opted_in": opted_in});
    json!({"pid": 7, "container": "app", "runtime": "jvm", "command": "java", "access": access})
}

/// The sidecar lists `process`, and gives one result for every capture, during which the app is throttled.
/// `recorded` are the PIDs of its recordings.
fn cluster_with(process: Value, recorded: &[u32]) -> Cluster {
    cluster_with_all(&[process], recorded)
}

fn cluster_with_all(processes: &[Value], recorded: &[u32]) -> Cluster {
    let throttled =
        json!({"container": "app", "seconds": 10, "cores": 1, "cpu_limit": 1, "throttled": 0.9, "memory_bytes": 1});
    let cluster = cluster_with_web();
    let recordings: Value = recorded.iter().map(|pid| json!({"pid": pid, "bytes": 3})).collect();
    let record = json!({
        "id": ID, "state": "done", "kind": "cpu", "settings": {"kind": "cpu"}, "trigger": {"type": "http"},
        "started_at": Timestamp::now(), "stopped_early": false, "samples": 500, "bytes": 100, "targets": processes,
        "notes": [{"code": "cost_to_app", "message": COST}], "recordings": recordings, "vitals": [throttled],
    });
    let app = json!({"container": "app", "seconds": 10, "cores": 0.5, "memory_bytes": 50 << 20});
    let vitals = json!({"now": {"at": Timestamp::now(), "containers": [app]}, "history": []});
    let answer = |path: &str, body: Vec<u8>| cluster.add_answer(DEFAULT_PORT, path, "", body);
    answer("/healthz", "ok".into());
    answer("/v1/targets", json!(processes).to_string().into());
    answer("/v1/vitals", vitals.to_string().into());
    answer("/v1/captures", json!([record]).to_string().into());
    answer("POST /v1/captures", record.to_string().into());
    answer(&format!("/v1/captures/{ID}/profile"), profile());
    cluster.add_object("/api/v1/namespaces/shop/pods/web/ephemeralcontainers", json!({}));
    publish(&cluster, json!(true));
    cluster
}

fn profile() -> Vec<u8> {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count"), ValueType::new("cpu", "nanoseconds")]);
    let frame = profile.intern_named_frame("shop.Cart.total", "Cart.java", 7);
    let stack = profile.intern_call(StackId::default(), frame);
    let labels = [("deadlock", "member"), ("thread", "s3cret"), ("held_by", "s3cret")];
    let labels = labels.map(|(key, value)| profile.text_label(key, value)).to_vec();
    let labels = profile.intern_labels(labels);
    profile.add(stack, labels, &[500, 5_000_000_000]);
    let mut file = Vec::new();
    pprof::write(&profile, &mut file).unwrap();
    file
}

fn publish(cluster: &Cluster, allows_attach: Value) {
    let config = json!({"image": "podspy:test", "allowPerf": true, "allowAttach": allows_attach});
    let map = json!({"metadata": {}, "data": {"sidecar.json": config.to_string()}});
    cluster.add_object("/api/v1/namespaces/kube-public/configmaps/podspy", map);
}

/// The query of each capture that was started.
fn started(cluster: &Cluster) -> Vec<String> {
    let query = |head: &String| Some(head.strip_prefix("POST /v1/captures?")?.split(' ').next()?.to_owned());
    cluster.requests_to_pods().iter().filter_map(query).collect()
}

#[test]
fn it_is_refused_where_it_would_have_no_use() {
    let cluster = cluster_with_web();
    for (line, expected) in [
        ("capture web --attach --kind wall", "which have no --kind wall"),
        ("capture web --attach --last 1m", "history never attaches"),
        ("capture apiserver --attach", "works from inside a pod"),
        ("capture web --attach --perf", "cannot be used with"),
        ("capture web --attach --kind threads --format jfr", "for cpu, allocs and mutex"),
        ("capture web --attach -f web.jfr --focus total", "given whole"),
    ] {
        let outcome = cluster.run(line);
        assert!(outcome.status != Some(0) && outcome.stderr.contains(expected), "{outcome:?}");
    }
    assert_eq!(cluster.requests_to_pods(), [""; 0]);
}

#[test]
fn only_the_flag_sends_the_setting_to_a_sidecar_of_the_apps_user() {
    let cluster = cluster_with(jvm(1000, true, false), &[]);
    cluster.ok("capture web -d 1s");
    assert!(cluster.ok("capture web -d 1s --attach").stderr.contains(COST));
    assert_eq!(started(&cluster), ["kind=cpu&duration=1s", "kind=cpu&duration=1s&attach=true"]);
}

#[test]
fn a_sidecar_of_another_user_gives_way_to_an_ephemeral_container_of_the_apps() {
    for (uid, container, remedy) in [
        (1000, "as UID 1000", "podspy/user=1000:0"),
        (0, "as root like the app, with no capability but SYS_PTRACE", "another user than root"),
    ] {
        let cluster = cluster_with(jvm(uid, false, false), &[]);
        let checked = cluster.run("check web --attach");
        assert!(checked.stdout.contains(container), "{checked:?}");
        let refused = cluster.run("capture web --attach --no-ephemeral");
        assert!(refused.stderr.contains("error (no_attach)") && refused.stderr.contains(remedy), "{refused:?}");
        assert_eq!(started(&cluster), [""; 0]);
    }
}

#[test]
fn beside_an_older_sidecar_the_chart_decides_whether_a_container_is_added() {
    let cluster = cluster_with(json!({"pid": 7, "container": "app", "runtime": null, "command": "java"}), &[]);
    for (allowed, expected) in [
        (json!(true), "would add an ephemeral container"),
        (json!(false), "sidecar.allowAttach is false"),
        (json!(null), "too old for --attach"),
    ] {
        publish(&cluster, allowed);
        let checked = cluster.run("check web --attach");
        assert!(checked.stdout.contains(expected), "{checked:?}");
    }
}

#[test]
fn a_diagnosis_attaches_only_after_an_opt_in_and_then_takes_the_dump_first() {
    let cluster = cluster_with(jvm(1000, true, false), &[]);
    let without = cluster.ok("diagnose web").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(without.contains("Vitals over 10 s") && without.contains("the plugin's --attach"), "{without}");
    assert_eq!(started(&cluster), [""; 0]);

    let with = cluster.ok("diagnose web --attach").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(with.matches(COST).count() == 2 && with.contains("deadlocks in Java"), "{with}");
    assert!(with.contains("one waits in shop.Cart.total") && !with.contains("s3cret"), "{with}");
    assert_eq!(started(&cluster), ["kind=threads&attach=true", "kind=cpu&duration=10s&attach=true"]);

    let annotated = cluster_with(jvm(1000, true, true), &[]);
    annotated.ok("diagnose web");
    assert_eq!(started(&annotated), ["kind=threads", "kind=cpu&duration=10s"]);
}

#[test]
fn a_diagnosis_does_not_blame_the_app_for_the_throttling_that_attaching_caused() {
    let cluster = cluster_with(jvm(1000, true, false), &[]);
    let printed = cluster.ok("diagnose web --attach -o json").stdout;
    assert!(!printed.contains("cpu_throttled") && printed.contains("slow downstreams in Java"), "{printed}");
    let requests = cluster.requests_to_pods();
    let position = |start: &str| requests.iter().position(|head| head.starts_with(start)).unwrap();
    assert!(position("GET /v1/vitals") < position("POST /v1/captures?kind=cpu"), "{requests:#?}");
}

#[test]
fn a_helper_that_can_be_read_does_not_pass_for_the_app_that_cannot() {
    let closed = json!({"code": "no_privilege", "message": "its workers are closed."});
    let app = json!({"pid": 9, "container": "app", "runtime": "php", "command": "php-fpm", "problem": closed});
    let helper = json!({"pid": 7, "container": "app", "runtime": "python", "command": "supervisord"});
    let printed = cluster_with_all(&[helper, app], &[]).ok("diagnose web -o json").stdout;
    assert!(printed.contains("the code of pid 9 (php, container app)"), "{printed}");
}

#[test]
fn top_gives_no_hottest_function_of_what_it_would_have_to_attach_to() {
    let alone = cluster_with(jvm(1000, true, true), &[]);
    assert!(alone.ok("top web").stdout.contains("(top never attaches)"));
    assert!(!alone.requests_to_pods().iter().any(|head| head.starts_with("POST")));

    let helper = json!({"pid": 9, "container": "app", "runtime": "python", "command": "supervisord"});
    let mixed = cluster_with_all(&[jvm(1000, true, false), helper], &[]);
    mixed.add_answer(DEFAULT_PORT, "POST /v1/scrape", "", profile());
    let outcome = mixed.ok("top web");
    assert!((outcome.stdout + &outcome.stderr).contains("HOTTEST leaves out the code of pid 7 (jvm"));
}

#[test]
fn a_diagnosis_that_cannot_attach_says_why_and_still_has_the_vitals() {
    let cluster = cluster_with(jvm(1000, false, false), &[]);
    let printed = cluster.ok("diagnose web --attach --no-ephemeral").stdout;
    assert!(printed.contains("Vitals over 10 s") && printed.contains("podspy/user=1000:0"), "{printed}");
}

#[test]
fn a_recording_is_saved_as_it_came_and_one_of_several_must_be_chosen() {
    let cluster = cluster_with(jvm(1000, true, false), &[7, 9]);
    let unchosen = cluster.run("get web --format jfr");
    assert!(unchosen.stderr.contains("recordings of pid 7 and 9"), "{unchosen:?}");

    cluster.ok("capture web --attach -f web.jfr --only pid=9");
    assert_eq!(fs::read(cluster.file("web.jfr")).unwrap(), profile());
    assert!(cluster.requests_to_pods().last().unwrap().contains("profile?format=jfr&only=pid=9 "));

    let of_node = cluster_with(jvm(1000, true, false), &[]).run("get web -f web.jfr");
    assert!(of_node.stderr.contains("has no JFR recording"), "{of_node:?}");
}
