//! Profiling Go through its own pprof.

use podspy_tests::manifest::{self, GO_HOT_FUNCTION};
use podspy_tests::{Namespace, Pod, Sidecar, assert_contains, pprof};
use serde_json::json;

#[test]
fn a_go_pod_gives_every_kind_of_profile() {
    let namespace = Namespace::profiled("go");
    let api = namespace.start(&manifest::go("api", &[]));
    let sidecar = api.sidecar();

    let targets = sidecar.get("/v1/targets").expect(200).json();
    assert_eq!(targets.as_array().unwrap().len(), 1, "{targets:#}");
    assert_eq!(targets[0]["runtime"], "go");
    assert_eq!(targets[0]["container"], manifest::APP_CONTAINER);

    a_cpu_profile_keeps_its_labels(&api, &sidecar);
    each_snapshot_shows_its_function(&sidecar);
    text_dumps_and_traces_come_as_go_wrote_them(&sidecar);
    go_tool_pprof_reads_through_the_sidecar(&sidecar);
}

#[test]
fn pprof_is_found_on_a_port_that_the_pod_does_not_declare() {
    let namespace = Namespace::profiled("go-port");
    let api = namespace.start(&manifest::go("api", &["-pprof=127.0.0.1:41234"]));
    let sidecar = api.sidecar();
    sidecar.folded(&sidecar.capture("duration=2s")).assert_share_above(0.5, &[GO_HOT_FUNCTION]);
}

#[test]
fn an_annotation_points_to_pprof_behind_a_path_prefix() {
    let namespace = Namespace::profiled("go-prefix");
    let mut pod = manifest::go("api", &["-pprof=127.0.0.1:9000", "-pprof-prefix=/internal"]);
    pod["metadata"]["annotations"]["podspy/pprof"] = json!("9000/internal");
    let api = namespace.start(&pod);
    let sidecar = api.sidecar();
    sidecar.folded(&sidecar.capture("kind=goroutine")).assert_share_above(0.0, &["main.awaitOrders"]);
}

fn a_cpu_profile_keeps_its_labels(api: &Pod, sidecar: &Sidecar) {
    let id = api.request_capture("2s");
    assert_contains(&sidecar.get(&format!("/v1/captures/{id}/profile")).expect(200).text(), GO_HOT_FUNCTION);
    sidecar.folded(&id).assert_share_above(0.5, &["main.repeat", GO_HOT_FUNCTION]);
    assert_contains(&sidecar.profile(&id, "text").text(), GO_HOT_FUNCTION);

    let profile = sidecar.profile(&id, "pprof");
    assert!(profile.body == sidecar.profile(&id, "raw").body, "the pprof format is Go's own bytes");
    assert_contains(&profile.pprof(&["-tags"]), "acme");
    assert_contains(&profile.pprof(&["-top", "-tagfocus=tenant=acme"]), GO_HOT_FUNCTION);
    api.wait_for_sidecar_log(&["capture done", &id]);
}

fn each_snapshot_shows_its_function(sidecar: &Sidecar) {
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

fn text_dumps_and_traces_come_as_go_wrote_them(sidecar: &Sidecar) {
    let fetch = |query| sidecar.get(&format!("/v1/captures/{}/profile", sidecar.capture(query))).expect(200);

    let grouped = fetch("kind=goroutine&debug=1").text();
    assert!(grouped.starts_with("goroutine profile: total"), "{grouped}");
    assert_contains(&grouped, r#"labels: {"tenant":"acme"}"#);

    let each = fetch("kind=goroutine&debug=2").text();
    assert_eq!(each.matches("main.awaitOrders(").count(), 5, "{each}");

    let trace = fetch("kind=trace&duration=1s").text();
    assert!(trace.starts_with("go 1."), "a trace starts with its format's version");
    assert!(trace.contains("main.updateLedger"), "the trace names the functions that blocked");
}

fn go_tool_pprof_reads_through_the_sidecar(sidecar: &Sidecar) {
    assert_contains(&pprof(&["-top", &sidecar.url("/debug/pprof/profile?seconds=2")]).ok(), GO_HOT_FUNCTION);
    assert_contains(&pprof(&["-top", &sidecar.url("/debug/pprof/heap")]).ok(), "main.fillCache");
}

#[test]
fn a_pprof_that_hangs_redirects_or_never_ends_and_a_full_store_cost_only_that_capture() {
    let namespace = Namespace::profiled("bad-pprof");
    let api = namespace.start(&manifest::burstable(manifest::go("api", &["-misbehave", "-idle"])));
    let sidecar = api.sidecar();
    let hung = sidecar.start_capture("kind=heap");
    assert_contains(&sidecar.failed(&sidecar.start_capture("kind=allocs"), "pprof_failed"), "follows no redirect");
    assert_contains(&sidecar.failed(&sidecar.start_capture("kind=threadcreate"), "too_large"), "32 MiB");

    let dumps: Vec<_> = (0..7).map(|_| sidecar.capture("kind=goroutine&debug=2")).collect();
    dumps[..2].iter().for_each(|id| _ = sidecar.get(&format!("/v1/captures/{id}")).problem("unknown_capture"));
    dumps[2..].iter().for_each(|id| assert_eq!(sidecar.profile(id, "raw").body.len(), 12 << 20));
    assert_contains(&sidecar.failed(&hung, "pprof_failed"), "not frozen");
    api.assert_sidecar_lasted_within_its_default_limits();
    assert_eq!(api.get()["status"]["containerStatuses"][0]["restartCount"], 0);
}
