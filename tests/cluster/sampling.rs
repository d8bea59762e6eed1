//! The sampler as a pod's user meets it. sampler/tests holds what it makes of each interpreter.

use std::collections::BTreeSet;

use podspy_tests::manifest::{self, GO_HOT_FUNCTION, PYTHON_HOT_FUNCTION};
use podspy_tests::{Namespace, assert_contains, eventually};
use serde_json::{Value, json};

use crate::{SPINNING_METHOD, spinning_ruby};

fn container_of(pod: Value, name: &str) -> Value {
    let mut container = pod["spec"]["containers"][0].clone();
    container["name"] = json!(name);
    container
}

fn pids(record: &Value) -> BTreeSet<u64> {
    record["targets"].as_array().unwrap().iter().map(|target| target["pid"].as_u64().unwrap()).collect()
}

#[test]
fn gunicorns_workers_are_followed_as_they_are_replaced_and_give_every_kind() {
    let namespace = Namespace::profiled("python");
    let mut pod = manifest::python("search");
    pod["spec"]["containers"][0]["env"] = json!([{"name": "GUNICORN_CMD_ARGS", "value": "--max-requests=40"}]);
    let search = namespace.start(&pod);
    let sidecar = search.sidecar();
    sidecar.failed(&search.request_capture("heap"), "wrong_kind");
    let dump = sidecar.profile(&sidecar.capture("kind=threads"), "text").text();
    assert_eq!(dump.matches("state=blocked thread=MainThread").count(), 3, "{dump}");
    assert_eq!(sidecar.folded(&sidecar.capture("kind=wall&duration=1s")).share(&[PYTHON_HOT_FUNCTION]), 0.0);

    namespace.send_load_to(&search);
    let id = sidecar.start_capture("duration=5m");
    eventually("a new worker to be sampled", || (pids(&sidecar.record(&id)).len() > 3).then_some(()));
    let record = sidecar.post(&format!("/v1/captures/{id}/stop")).expect(200).json();
    assert!(record["notes"].as_array().unwrap().iter().any(|note| note["code"] == "target_exited"), "{record:#}");
    assert!(
        record["quality"]["rate"].as_f64() > Some(0.0) && record["cost"]["cpu_seconds"].as_f64() > Some(0.0),
        "{record:#}"
    );
    // A worker's exit takes as much CPU as dozens of requests, and runs no Python.
    let folded = sidecar.folded(&id);
    let running = 1.0 - folded.share(&["[no Python code]"]) - folded.share(&["[between samples]"]);
    folded.assert_share_above(0.5 * running, &["handle_request", PYTHON_HOT_FUNCTION]);
}

#[test]
fn a_pod_of_several_runtimes_gives_one_capture_and_overlapping_ones_all_succeed() {
    let namespace = Namespace::profiled("mixed");
    let mut pod = spinning_ruby("mixed");
    pod["spec"]["containers"].as_array_mut().unwrap().push(container_of(manifest::go("api", &[]), "api"));
    let mixed = namespace.start(&pod);
    let sidecar = mixed.sidecar();

    // Go runs one CPU profile at a time, so the second of these waits for the first.
    let [first, second, long] =
        ["duration=2s", "duration=2s", "kind=wall&duration=5m"].map(|query| sidecar.start_capture(query));
    for id in [&first, &second] {
        let folded = sidecar.folded(id);
        folded.assert_share_above(0.05, &[SPINNING_METHOD]);
        folded.assert_share_above(0.05, &[GO_HOT_FUNCTION]);
    }
    let tags = sidecar.profile(&first, "pprof").pprof(&["-tags"]);
    ["container:", "api", "app", "pid:", "thread:", "tenant:"].iter().for_each(|tag| assert_contains(&tags, tag));

    let other = sidecar.start_capture("container=app&duration=5m");
    eventually("both to have samples", || {
        [&long, &other].iter().all(|id| sidecar.record(id)["samples"] != 0).then_some(())
    });
    assert_eq!(
        mixed.processes().iter().filter(|process| process.command.ends_with("podspy-sidecar sample")).count(),
        1
    );
    sidecar.delete(&format!("/v1/captures/{other}")).expect(204);
    assert_eq!(sidecar.post(&format!("/v1/captures/{long}/stop")).expect(200).json()["stopped_early"], true);
    sidecar.folded(&long).assert_share_above(0.9, &[SPINNING_METHOD]);
    assert_contains(&sidecar.profile(&long, "speedscope").json()["profiles"][0]["name"].to_string(), "thread=main");
}

#[test]
fn stopping_a_go_profile_keeps_what_it_has() {
    let namespace = Namespace::profiled("go-stop");
    let api = namespace.start(&manifest::go("api", &[]));
    let sidecar = api.sidecar();
    let id = sidecar.start_capture("duration=10m");
    // Long enough for the profile to have begun and taken samples.
    sidecar.capture("kind=allocs&duration=2s");
    assert_eq!(sidecar.post(&format!("/v1/captures/{id}/stop")).expect(200).json()["stopped_early"], true);
    sidecar.folded(&id).assert_share_above(0.3, &[GO_HOT_FUNCTION]);
}

#[test]
fn a_library_in_a_home_that_the_sidecar_cannot_enter_is_read_from_memory() {
    let namespace = Namespace::profiled("closed-home");
    let mut pod = spinning_ruby("worker");
    pod["spec"]["securityContext"] = json!({});
    pod["spec"]["containers"][0]["command"][2] = json!(
        r#"busybox mkdir -m 700 /tmp/home; busybox cp /usr/lib/*/libruby-3.1.so.3.1 /tmp/home; LD_LIBRARY_PATH=/tmp/home exec ruby -e "$0""#
    );
    let worker = namespace.start(&pod);
    assert_contains(&worker.exec(&["sh", "-c", "cat /proc/$(cat /tmp/pid)/maps"]).ok(), "/tmp/home/libruby");
    let sidecar = worker.sidecar();
    sidecar
        .folded(&sidecar.capture("duration=2s"))
        .assert_share_above(0.8, &[&format!("Object#{SPINNING_METHOD}"), "Integer#times"]);
}

#[test]
fn a_sampler_that_is_killed_leaves_its_last_checkpoint_and_the_next_capture_works() {
    let namespace = Namespace::profiled("killed-sampler");
    let worker = namespace.start(&spinning_ruby("worker"));
    let sidecar = worker.sidecar();
    let id = sidecar.start_capture("duration=5m");
    eventually("a checkpoint", || (sidecar.record(&id)["samples"] != 0).then_some(()));
    let sampler =
        worker.processes().into_iter().find(|process| process.command.ends_with("podspy-sidecar sample")).unwrap();
    worker.exec(&["kill", "-KILL", &sampler.pid.to_string()]).ok();

    let record = sidecar.done(&id);
    assert!(record["notes"].as_array().unwrap().iter().any(|note| note["code"] == "out_of_memory"), "{record:#}");
    sidecar.folded(&id).assert_share_above(0.8, &[SPINNING_METHOD]);
    sidecar.folded(&sidecar.capture("duration=2s&engine=rbspy")).assert_share_above(0.8, &[SPINNING_METHOD]);
    assert_eq!(worker.get()["status"]["initContainerStatuses"][0]["restartCount"], 0);
}
