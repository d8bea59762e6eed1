//! Sidecars and collectors of other releases. A newer one has runtimes, kinds and engines that the plugin lacks.

use std::fs;

use podspy_api::archive::{BROWSE_PORT, UNREADABLE_HEADER};
use podspy_api::layout::DEFAULT_PORT;
use podspy_profile::pprof;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::{cluster_with_web, running_pod};

const CPU: &str = "3n70jtmjxi";
/// The capture of a newer kind whose result is pprof.
const NEWER_PROFILE: &str = "3n70jvcw30";
/// The capture of a newer kind whose result is not.
const NEWER_DUMP: &str = "3n70jw84t1";
const DUMP: &[u8] = b"\x00\x01 a format of the future";
const FOLDED: &str = "main;work 3\n";

fn target() -> Value {
    json!({"pid": 7, "container": "app", "runtime": "cobol", "version": "85", "command": "ledger"})
}

fn record(id: &str, kind: &str) -> Value {
    json!({
        "id": id,
        "state": "done",
        "kind": kind,
        "settings": {"kind": kind, "seconds": 1.0, "engine": "punch-card"},
        "trigger": {"type": "http"},
        "started_at": "2027-03-01T00:00:00Z",
        "stopped_early": false,
        "samples": 3,
        "bytes": 100,
        "targets": [target()],
        "notes": [],
        "a_newer_field": {},
    })
}

fn records() -> [Value; 3] {
    [record(CPU, "cpu"), record(NEWER_PROFILE, "punches"), record(NEWER_DUMP, "core-dump")]
}

fn entry(record: Value) -> Value {
    json!({
        "namespace": "shop",
        "workload": "gone",
        "pod": "gone",
        "pod_uid": "1",
        "received_at": "2027-03-01T00:00:02Z",
        "record": record,
    })
}

fn profile() -> Vec<u8> {
    let mut file = Vec::new();
    pprof::write(&podspy_profile::read(FOLDED.into(), 1 << 20).unwrap(), &mut file).unwrap();
    file
}

/// A cluster with the pod `web`, whose sidecar holds the [`records`], and with a collector that has archived them.
fn newer_cluster() -> Cluster {
    let cluster = cluster_with_web();
    cluster.add_answer(DEFAULT_PORT, "/healthz", "", "ok");
    cluster.add_answer(DEFAULT_PORT, "/v1/targets", "", json!([target()]).to_string());
    cluster.add_answer(DEFAULT_PORT, "/v1/captures", "", json!(records()).to_string());
    for (id, result) in [(CPU, profile()), (NEWER_PROFILE, profile()), (NEWER_DUMP, DUMP.to_vec())] {
        cluster.add_answer(DEFAULT_PORT, &format!("/v1/captures/{id}/profile"), "", result);
    }

    let config = json!({"image": "podspy", "collector": {"namespace": "podspy", "name": "archive"}});
    let published = json!({"data": {"sidecar.json": config.to_string()}});
    cluster.add_object("/api/v1/namespaces/kube-public/configmaps/podspy", published);
    let collector = running_pod("podspy", "archive-0", &[json!({"name": "collector"})]);
    cluster.add_object("/api/v1/namespaces/podspy/pods", json!({"items": [collector]}));
    cluster.add_answer(BROWSE_PORT, "/v1/archive", "", json!(records().map(entry)).to_string());
    cluster
}

/// Gives the pod `web` a stored capture, and returns its id.
pub fn store_capture(cluster: &Cluster) -> &'static str {
    cluster.add_answer(DEFAULT_PORT, "/v1/captures", "", json!([record(CPU, "cpu")]).to_string());
    cluster.add_answer(DEFAULT_PORT, &format!("/v1/captures/{CPU}/profile"), "", profile());
    CPU
}

fn kinds(table: &str) -> Vec<&str> {
    table.lines().skip(1).map(|row| row.split_whitespace().nth(2).unwrap()).collect()
}

#[test]
fn the_first_releases_captures_are_all_listed() {
    let captures = include_str!("../../../api/fixtures/6aef954/captures.json");
    let cluster = cluster_with_web();
    cluster.add_answer(DEFAULT_PORT, "/healthz", "", "ok");
    cluster.add_answer(DEFAULT_PORT, "/v1/captures", "", captures);
    let listed = cluster.ok("list web");
    assert_eq!(listed.stderr, "");
    let records: Vec<Value> = serde_json::from_str(captures).unwrap();
    assert_eq!(kinds(&listed.stdout).len(), records.len());
    assert!(records.iter().all(|record| listed.stdout.contains(record["id"].as_str().unwrap())), "{listed:?}");
}

#[test]
fn a_sidecar_that_cannot_read_gos_memory_is_said_to_be_too_old_only_where_a_newer_one_could() {
    let refusal = |kind: &str, code: &str, message: &str, is_old: bool| {
        let cluster = cluster_with_web();
        let mut failed = record(CPU, kind);
        failed["state"] = json!("failed");
        failed["error"] = json!({"code": code, "message": message});
        cluster.add_answer(DEFAULT_PORT, "/healthz", "", "ok");
        cluster.add_answer(DEFAULT_PORT, "POST /v1/captures", "", failed.to_string());
        if !is_old {
            cluster.add_answer(DEFAULT_PORT, "/v1/vitals", "", "{}");
        }
        let said = cluster.run(&format!("capture web --kind {kind}")).stderr;
        assert!(said.contains(message), "{said}");
        said.contains("too old to read that from Go's memory. Add --engine go-memory")
    };
    assert!(refusal("goroutine", "no_pprof", "pid 7 serves no pprof.", true));
    assert!(refusal("wall", "wrong_kind", "kind=wall is not for go, which has: cpu.", true));
    assert!(!refusal("goroutine", "no_pprof", "pid 7 serves no pprof.", false));
    assert!(!refusal("mutex", "no_pprof", "pid 7 serves no pprof.", true));
    assert!(!refusal("heap", "wrong_kind", "kind=heap is not for ruby, which has: cpu.", true));
}

#[test]
fn newer_kinds_runtimes_and_engines_are_listed_by_their_own_words() {
    let cluster = newer_cluster();
    for list in ["list web", "list --archive"] {
        let listed = cluster.ok(list);
        assert_eq!(kinds(&listed.stdout), ["cpu", "punches", "core-dump"]);
        assert_eq!(listed.stderr, "");
        let rows: Value = serde_json::from_str(&cluster.ok(&format!("{list} -o json")).stdout).unwrap();
        assert_eq!(rows[1]["record"]["settings"], json!({"kind": "punches", "seconds": 1.0, "engine": "punch-card"}));
        assert_eq!(rows[1]["record"]["targets"], json!([target()]));
    }
    assert!(cluster.ok("check web").stdout.contains("which sees pid 7 (cobol, container app)"));
}

#[test]
fn a_newer_kind_is_drawn_if_it_is_a_profile() {
    let cluster = newer_cluster();
    assert_eq!(cluster.ok(&format!("get web {NEWER_PROFILE} --format folded -f -")).stdout, FOLDED);
    let saved = cluster.ok(&format!("get web {NEWER_PROFILE}"));
    assert!(saved.stderr.contains("3 samples of pid 7 (cobol, container app)"), "{saved:?}");
    let picture = fs::read_to_string(cluster.file("web-punches-20270301-000000.svg")).unwrap();
    assert!(picture.contains("punches of web"));
}

#[test]
fn a_newer_kind_that_is_no_profile_is_saved_as_it_came() {
    let cluster = newer_cluster();
    cluster.ok(&format!("get web {NEWER_DUMP}"));
    assert_eq!(fs::read(cluster.file("web-core-dump-20270301-000000.bin")).unwrap(), DUMP);
    let refusal = cluster.run(&format!("get web {NEWER_DUMP} -f dump.svg"));
    assert!(refusal.status == Some(1) && refusal.stderr.contains("only save a core-dump capture"), "{refusal:?}");

    cluster.add_answer(BROWSE_PORT, "/v1/archive", "", json!([entry(record(NEWER_DUMP, "core-dump"))]).to_string());
    cluster.add_answer(BROWSE_PORT, "/v1/archive/result", "", DUMP);
    cluster.ok("get gone --format raw -f archived");
    assert_eq!(fs::read(cluster.file("archived")).unwrap(), DUMP);
}

#[test]
fn a_text_dump_of_a_newer_kind_is_saved_as_text() {
    let cluster = newer_cluster();
    let mut dump = record(NEWER_DUMP, "leaks");
    dump["settings"] = json!({"kind": "leaks", "debug": 1});
    cluster.add_answer(DEFAULT_PORT, "/v1/captures", "", json!([dump]).to_string());
    cluster.ok("get web");
    assert_eq!(fs::read(cluster.file("web-leaks-20270301-000000.txt")).unwrap(), DUMP);
}

#[test]
fn an_entry_that_cannot_be_read_is_reported_and_the_rest_are_listed() {
    let cluster = newer_cluster();
    let mut strange = record(NEWER_PROFILE, "cpu");
    strange["state"] = "paused".into();
    let records = [strange, record(CPU, "cpu")];
    cluster.add_answer(DEFAULT_PORT, "/v1/captures", "", json!(records).to_string());
    let header = format!("{UNREADABLE_HEADER}: 2\r\n");
    cluster.add_answer(BROWSE_PORT, "/v1/archive", &header, json!(records.map(entry)).to_string());

    let in_pod = cluster.run("list web");
    assert_eq!(kinds(&in_pod.stdout), ["cpu"]);
    assert!(in_pod.stderr.contains("this plugin left out 1 entry from web"), "{in_pod:?}");
    let archived = cluster.run("list --archive");
    assert_eq!(kinds(&archived.stdout), ["cpu"]);
    for note in ["this plugin left out 1 entry", "collector left out 2 entries", "kubectl logs -n podspy archive-0"] {
        assert!(archived.stderr.contains(note), "{archived:?}");
    }

    // What cannot be read may be the newest, so a script must not take the answer for whole.
    cluster.add_answer(BROWSE_PORT, "/v1/archive/result", "", profile());
    let newest = ["get web -f a.svg", "get gone --archive -f b.svg"].map(|line| cluster.run(line));
    assert!(newest[1].stderr.contains("may not be the newest"), "{newest:?}");
    for outcome in [in_pod, archived].into_iter().chain(newest) {
        assert_eq!(outcome.status, Some(3), "{outcome:?}");
    }
    cluster.ok(&format!("get web {CPU} -f c.svg"));
}

#[test]
fn every_request_says_that_it_is_from_this_plugin() {
    let cluster = newer_cluster();
    cluster.ok("check web");
    cluster.ok("list --archive");
    cluster.add_answer(DEFAULT_PORT, "/v1/captures", "", record(CPU, "cpu").to_string());
    cluster.ok("capture web -d 1");

    let requests = cluster.requests_to_pods();
    for start in ["GET /healthz", "GET /v1/targets", "GET /v1/archive", "POST /v1/captures", "GET /v1/captures/"] {
        assert!(requests.iter().any(|request| request.starts_with(start)), "no {start} in {requests:?}");
    }
    let header = format!("\r\nuser-agent: kubectl-podspy/{}\r\n", env!("CARGO_PKG_VERSION"));
    assert!(requests.iter().all(|request| request.contains(&header)), "{requests:?}");
}
