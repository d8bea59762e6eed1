//! Each way in which a capture can fail has its own code, and says what to do.

use podspy_tests::{assert_contains, eventually, pprof};
use serde_json::json;

use crate::harness::{Pod, Spec};

#[test]
fn a_pod_with_no_supported_process_says_so_in_the_record_the_log_and_pprof() {
    let (pod, sidecar) = Pod::with_app(Spec::command("sleep", &["3600"]));
    let targets = eventually("the app to be listed", || {
        Some(sidecar.targets()).filter(|targets| targets.iter().any(|target| target["command"] == "sleep 3600"))
    });
    assert_eq!(targets.len(), 1, "the sandbox and the sidecar are left out: {targets:#?}");
    assert_eq!(targets[0]["runtime"], json!(null));
    assert_eq!(targets[0]["problem"]["code"], "unsupported_runtime");

    let id = pod.request_capture("1s");
    assert_contains(&sidecar.failed(&id, "no_process"), "Ruby");
    pod.wait_for_sidecar_log(&["capture failed", &id]);
    assert_contains(&pprof(&["-top", &sidecar.url("/debug/pprof/profile?seconds=1")]).refusal(), "Ruby");
}

#[test]
fn bad_settings_and_unknown_ids_are_refused_and_start_nothing() {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar());

    assert_contains(&sidecar.post("/v1/captures?kind=haep").expect(400).problem("bad_setting"), r#""heap""#);
    let soon = sidecar.post_json("/v1/captures", &json!({"duration": "soon"}));
    assert_contains(&soon.expect(400).problem("bad_setting"), "soon");

    assert_contains(&sidecar.get("/v1/captures/zzzzzzzzzz").expect(404).problem("unknown_capture"), "zzzzzzzzzz");
    sidecar.get("/v1/captures/latest/profile").expect(404).problem("unknown_capture");
    assert_eq!(sidecar.get("/v1/captures").expect(200).json(), json!([]));
}

#[test]
fn a_kind_that_the_runtime_lacks_names_those_that_it_has() {
    let (pod, sidecar) = Pod::with_app(Spec::python(&[]));
    assert_contains(&sidecar.failed(&pod.request_capture("heap"), "wrong_kind"), "kind=retained");
}

#[test]
fn one_capture_too_many_is_refused_until_another_ends() {
    let (_pod, sidecar) = Pod::with_app(Spec::ruby(&[]));
    let running: Vec<_> = (0..16).map(|_| sidecar.start_capture("kind=wall&duration=5m")).collect();
    assert_contains(&sidecar.post("/v1/captures").expect(429).problem("too_many_captures"), "16 captures");
    sidecar.stop(&running[0]);
    sidecar.capture("kind=threads");
}

#[test]
fn a_go_app_with_no_pprof_port_is_told_how_to_get_one() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&["-pprof=none", "-idle"]));
    assert_contains(&sidecar.failed(&pod.request_capture("1s"), "no_pprof"), "net/http/pprof");
}

#[test]
fn block_and_mutex_profiles_that_are_switched_off_are_not_passed_off_as_empty() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&["-block-profile=false", "-mutex-profile=false"]));
    assert_contains(&sidecar.failed(&pod.request_capture("kind=block"), "profiling_off"), "SetBlockProfileRate");
    assert_contains(&sidecar.failed(&pod.request_capture("kind=mutex"), "profiling_off"), "SetMutexProfileFraction");
}
