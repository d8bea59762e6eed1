//! Each way in which a capture can fail has its own code, and says what to do.

use podspy_tests::{Namespace, Pod, assert_contains, eventually, manifest, pprof};
use serde_json::json;

use crate::{SPINNING_METHOD, spinning_ruby};

#[test]
fn a_pod_with_no_supported_process_says_so_in_the_record_the_log_and_pprof() {
    let namespace = Namespace::profiled("no-process");
    let pod = namespace.start(&manifest::sleeper("sleeper"));
    let sidecar = pod.sidecar();
    let targets = sidecar.get("/v1/targets").expect(200).json();
    assert_eq!(targets.as_array().unwrap().len(), 1, "the sandbox and the sidecar are left out: {targets:#}");
    assert_eq!((&targets[0]["command"], &targets[0]["runtime"]), (&json!("sleep 3600"), &json!(null)));
    assert_eq!(targets[0]["problem"]["code"], "unsupported_runtime");

    let id = pod.request_capture("1s");
    assert_contains(&sidecar.failed(&id, "no_process"), "Ruby");
    pod.wait_for_sidecar_log(&["capture failed", &id]);
    assert_contains(&pprof(&["-top", &sidecar.url("/debug/pprof/profile?seconds=1")]).refusal(), "Ruby");
}

#[test]
fn bad_settings_and_unknown_ids_are_refused_and_start_nothing() {
    let namespace = Namespace::profiled("bad-input");
    let pod = namespace.start(&manifest::sleeper("sleeper"));
    let sidecar = pod.sidecar();

    assert_contains(&pod.annotate("podspy/capture=kind=haep").refusal(), r#"did you mean "heap""#);
    assert_contains(&sidecar.post("/v1/captures?kind=haep").expect(400).problem("bad_setting"), r#""heap""#);
    let soon = sidecar.post_json("/v1/captures", &json!({"duration": "soon"}));
    assert_contains(&soon.expect(400).problem("bad_setting"), "soon");

    assert_contains(&sidecar.get("/v1/captures/zzzzzzzzzz").expect(404).problem("unknown_capture"), "zzzzzzzzzz");
    sidecar.get("/v1/captures/latest/profile").expect(404).problem("unknown_capture");
    assert_eq!(sidecar.get("/v1/captures").expect(200).json(), json!([]));
}

#[test]
fn a_target_that_exits_half_way_leaves_what_was_sampled() {
    let namespace = Namespace::profiled("exits");
    let worker = namespace.start(&spinning_ruby("worker"));
    let sidecar = worker.sidecar();
    let pid = worker.exec(&["cat", "/tmp/pid"]).ok();

    let id = sidecar.start_capture("duration=2m");
    worker.wait_for_sidecar_log(&["capture started", &id]);
    let at_start = cpu_ticks(&worker, &pid);
    eventually("a second of work to sample", || (cpu_ticks(&worker, &pid) >= at_start + 100).then_some(()));
    worker.exec(&["kill", "-KILL", &pid]).ok();

    let record = sidecar.done(&id);
    assert_eq!(record["stopped_early"], true, "{record:#}");
    assert!(record["notes"].as_array().unwrap().iter().any(|note| note["code"] == "target_exited"), "{record:#}");
    sidecar.folded(&id).assert_share_above(0.8, &[SPINNING_METHOD]);
}

#[test]
fn a_sidecar_with_neither_the_capability_nor_the_uid_names_both() {
    let namespace = Namespace::profiled("no-privilege");
    let mut pod = spinning_ruby("worker");
    pod["metadata"]["annotations"]["podspy/ptrace"] = json!("false");
    // The app now runs as its image's user, which the webhook cannot know.
    pod["spec"]["securityContext"] = json!({});
    let worker = namespace.start(&pod);

    let message = worker.sidecar().failed(&worker.request_capture("1s"), "no_privilege");
    assert_contains(&message, "SYS_PTRACE");
    assert_contains(&message, "runAsUser");
}

#[test]
fn a_go_app_with_no_pprof_port_is_told_how_to_get_one() {
    let namespace = Namespace::profiled("no-pprof");
    let api = namespace.start(&manifest::go("api", &["-pprof=none", "-idle"]));
    assert_contains(&api.sidecar().failed(&api.request_capture("1s"), "no_pprof"), "net/http/pprof");
}

#[test]
fn block_and_mutex_profiles_that_are_switched_off_are_not_passed_off_as_empty() {
    let namespace = Namespace::profiled("profiling-off");
    let api = namespace.start(&manifest::go("api", &["-block-profile=false", "-mutex-profile=false"]));
    let sidecar = api.sidecar();
    assert_contains(&sidecar.failed(&api.request_capture("kind=block"), "profiling_off"), "SetBlockProfileRate");
    assert_contains(&sidecar.failed(&api.request_capture("kind=mutex"), "profiling_off"), "SetMutexProfileFraction");
}

/// A process's time in user mode, in hundredths of a second.
fn cpu_ticks(pod: &Pod, pid: &str) -> u64 {
    let stat = pod.exec(&["cat", &format!("/proc/{pid}/stat")]).ok();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    after_name.split(' ').nth(11).unwrap().parse().unwrap()
}
