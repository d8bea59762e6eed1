//! Profiling Go through its own pprof.

use podspy_profile::{Format, View};
use podspy_tests::manifest::GO_HOT_FUNCTION;
use podspy_tests::{assert_contains, eventually, pprof};

use crate::harness::{MEBIBYTE, Pod, Signal, Spec};

#[test]
fn a_cpu_profile_is_gos_own_and_keeps_its_labels() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&[]));
    let [target] = &sidecar.targets()[..] else { panic!("not one target: {:#?}", sidecar.targets()) };
    assert_eq!(target["runtime"], "go");
    assert_eq!(target["container"], "app");

    let id = sidecar.repeat_until_enough(|seconds| pod.request_capture(&format!("{seconds}s")));
    assert_contains(&sidecar.get(&format!("/v1/captures/{id}/profile")).expect(200).text(), GO_HOT_FUNCTION);
    sidecar.folded(&id).assert_share_above(0.5, &["main.repeat", GO_HOT_FUNCTION]);
    assert_contains(&sidecar.profile(&id, "text").text(), GO_HOT_FUNCTION);

    let profile = sidecar.profile(&id, "pprof");
    assert!(profile.body == sidecar.profile(&id, "raw").body, "the pprof format is Go's own bytes");
    assert_contains(&profile.pprof(&["-tags"]), "acme");
    assert_contains(&profile.pprof(&["-top", "-tagfocus=tenant=acme"]), GO_HOT_FUNCTION);
    pod.wait_for_sidecar_log(&["capture done", &id]);
}

#[test]
fn each_snapshot_shows_its_function() {
    let (_pod, sidecar) = Pod::with_app(Spec::go(&[]));
    // While this runs, the app's goroutines block and contend.
    sidecar.capture("kind=mutex&duration=1s");
    for (kind, function) in [
        ("heap", "main.fillCache"),
        ("allocs", "main.fillCache"),
        ("goroutine", "main.awaitOrders"),
        ("block", "main.updateLedger"),
        ("mutex", "main.updateLedger"),
    ] {
        let id = sidecar.capture(&format!("kind={kind}"));
        assert_eq!(sidecar.record(&id)["kind"], kind);
        sidecar.folded(&id).assert_share_above(0.0, &[function]);
    }
    // Go records next to no stacks for this kind.
    let threads = sidecar.profile(&sidecar.capture("kind=threadcreate"), "pprof");
    assert_contains(&threads.pprof(&["-raw"]), "threadcreate/count");
}

#[test]
fn goroutineleak_has_the_goroutines_that_cannot_wake_and_no_others() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&["-idle"]));
    assert_contains(&sidecar.failed(&pod.request_capture("goroutineleak"), "idle"), "no leaked goroutine");
    pod.stop("app", Signal::KILL);

    pod.start(Spec::go(&[]));
    let leaked = eventually("five goroutines to await orders that nobody can send", || {
        let answer = sidecar.get("/debug/pprof/goroutineleak?format=text");
        Some(answer.text()).filter(|text| answer.status == 200 && text.contains("5 ×"))
    });
    assert!(leaked.contains("main.awaitOrders") && !leaked.contains("main.updateLedger"), "{leaked}");
}

#[test]
fn text_dumps_and_traces_come_as_go_wrote_them() {
    let (_pod, sidecar) = Pod::with_app(Spec::go(&[]));
    let fetch = |query| sidecar.get(&format!("/v1/captures/{}/profile", sidecar.capture(query))).expect(200);

    let trace = fetch("kind=trace&duration=1s").text();
    assert!(trace.starts_with("go 1."), "a trace starts with its format's version");
    assert!(trace.contains("main.updateLedger"), "the trace names the functions that blocked");
    assert_contains(&sidecar.get("/v1/captures/latest/profile?format=svg").problem("wrong_format"), "go tool trace");

    let grouped = fetch("kind=goroutine&debug=1").text();
    assert!(grouped.starts_with("goroutine profile: total"), "{grouped}");
    assert_contains(&grouped, r#"labels: {"tenant":"acme"}"#);

    let each = fetch("kind=goroutine&debug=2").text();
    assert_eq!(each.matches("main.awaitOrders(").count(), 5, "{each}");

    for dump in [grouped, each] {
        let mut folded = Vec::new();
        let profile = podspy_profile::read(dump.clone().into_bytes(), MEBIBYTE).unwrap();
        Format::Folded.write(&profile, &View::default(), &mut folded).unwrap();
        let folded = String::from_utf8(folded).unwrap();
        let waiting = folded.lines().filter(|line| line.contains("main.awaitOrders"));
        let count: u32 = waiting.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u32>().unwrap()).sum();
        assert_eq!(count, 5, "{folded}\n{dump}");
    }
}

#[test]
fn go_tool_pprof_reads_through_the_sidecar() {
    let (_pod, sidecar) = Pod::with_app(Spec::go(&[]));
    assert_contains(&pprof(&["-top", &sidecar.url("/debug/pprof/profile?seconds=2")]).ok(), GO_HOT_FUNCTION);
    assert_contains(&pprof(&["-top", &sidecar.url("/debug/pprof/heap")]).ok(), "main.fillCache");
}

#[test]
fn pprof_is_found_on_an_unusual_port() {
    let (_pod, sidecar) = Pod::with_app(Spec::go(&["-pprof=127.0.0.1:31234"]));
    sidecar.folded(&sidecar.capture_enough("kind=cpu")).assert_share_above(0.5, &[GO_HOT_FUNCTION]);
}

#[test]
fn an_annotation_points_to_pprof_behind_a_path_prefix() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&["-pprof=127.0.0.1:9000", "-pprof-prefix=/internal"]));
    assert_contains(&sidecar.failed(&pod.request_capture("goroutine,debug=1"), "no_pprof"), "podspy/pprof=");
    pod.annotate("podspy/pprof", "9000/internal");
    let id = pod.request_capture("goroutine,debug=1");
    sidecar.done(&id);
    assert_contains(&sidecar.profile(&id, "raw").text(), "main.awaitOrders");
}

#[test]
fn stopping_a_go_profile_keeps_what_it_has() {
    let (_pod, sidecar) = Pod::with_app(Spec::go(&[]));
    let id = sidecar.repeat_until_enough(|seconds| {
        let id = sidecar.start_capture("duration=10m");
        // Go sends nothing before the end, so another capture marks the time.
        sidecar.capture(&format!("kind=allocs&duration={seconds}s"));
        assert_eq!(sidecar.stop(&id)["stopped_early"], true);
        id
    });
    sidecar.folded(&id).assert_share_above(0.5, &[GO_HOT_FUNCTION]);
}

#[test]
fn a_go_app_that_exits_during_a_profile_is_said_to_have_left_nothing() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&[]));
    let id = sidecar.start_capture("duration=10m");
    sidecar.capture("kind=mutex&duration=1s");
    pod.stop("app", Signal::KILL);
    assert_contains(&sidecar.failed(&id, "target_exited"), "Take shorter captures");
}

#[test]
fn a_pprof_that_hangs_redirects_or_never_ends_and_a_full_store_cost_only_that_capture() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&["-misbehave", "-idle"]));
    let hung = sidecar.start_capture("kind=heap");
    assert_contains(&sidecar.failed(&sidecar.start_capture("kind=allocs"), "pprof_failed"), "follows no redirect");
    assert_contains(&sidecar.failed(&sidecar.start_capture("kind=threadcreate"), "too_large"), "32 MiB");

    // The store holds 64 MiB, which is five of these dumps. The capture that hangs is older, but is still running.
    let dumps: Vec<_> = (0..7).map(|_| sidecar.capture("kind=goroutine&debug=2")).collect();
    for dropped in &dumps[..2] {
        sidecar.get(&format!("/v1/captures/{dropped}")).problem("unknown_capture");
    }
    for kept in &dumps[2..] {
        assert_eq!(sidecar.profile(kept, "raw").body.len() as u64, 12 * MEBIBYTE);
    }
    assert_contains(&sidecar.failed(&hung, "pprof_failed"), "not frozen");
    assert_eq!(pod.container("app").exit_status(), None);
    assert!(!pod.container("podspy").log().contains("the server ended"));
}
