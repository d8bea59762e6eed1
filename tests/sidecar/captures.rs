//! The ways to ask for a capture, to end it, and to fetch its result.

use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Folded, assert_contains, eventually, id_of, pprof};
use serde_json::json;

use crate::assert_spinning;
use crate::harness::{Pod, Spec};

#[test]
fn a_request_in_the_annotations_gives_a_flame_graph_and_the_next_gives_another() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]));

    // The graph is fetched at once, as a user would. The sidecar waits for the request and then for the result.
    let first = pod.request_capture("2s");
    let graph = sidecar.get(&format!("/v1/captures/{first}/profile")).expect(200);
    assert_contains(graph.header("content-type"), "image/svg+xml");
    assert_contains(&graph.text(), SPINNING_METHOD);
    assert_contains(&sidecar.get("/v1/captures/latest/profile").expect(200).text(), SPINNING_METHOD);

    let record = sidecar.done("latest");
    assert_eq!(record["id"], first);
    assert_eq!(record["kind"], "cpu");
    assert_eq!(record["stopped_early"], false);
    assert_eq!(record["trigger"], json!({"type": "annotation", "by": Pod::USER}));
    pod.wait_for_sidecar_log(&["capture started", &first, Pod::USER]);
    pod.wait_for_sidecar_log(&["capture done", &first]);

    let second = pod.request_capture("kind=threads");
    sidecar.done(&second);
    assert_eq!(sidecar.records().iter().map(id_of).collect::<Vec<_>>(), [&second, &first], "newest first");
}

#[test]
fn an_annotation_that_the_webhook_did_not_see_is_checked_and_acted_on_once() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[]));
    let wait_for_records = |count| eventually("a record", || Some(sidecar.records()).filter(|all| all.len() == count));

    pod.annotate("podspy/capture", "threads");
    let record = sidecar.done(id_of(&wait_for_records(1)[0]));
    assert_eq!(record["kind"], "threads");
    assert_eq!(record["trigger"], json!({"type": "annotation"}));

    // This makes the sidecar read the file again, with the same value still in it.
    sidecar.done(&pod.request_capture("threads"));
    assert_eq!(sidecar.records().len(), 2);

    pod.annotate("podspy/capture", "kind=haep");
    assert_contains(&sidecar.failed(id_of(&wait_for_records(3)[0]), "bad_setting"), r#"did you mean "heap""#);
}

#[test]
fn a_post_starts_a_capture_that_can_be_stopped_or_deleted() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]));
    let accepted = sidecar.post_json("/v1/captures", &json!({"duration": "5m", "rate": 299})).expect(202);
    let record = accepted.json();
    let kept = id_of(&record);
    assert_eq!(accepted.header("location"), format!("/v1/captures/{kept}"));
    assert_eq!(record["state"], "running");
    assert_eq!(record["trigger"]["type"], "http");

    let deleted = sidecar.start_capture("duration=5m");
    sidecar.wait_for_enough_samples(kept);
    sidecar.delete(&format!("/v1/captures/{deleted}")).expect(204);
    sidecar.get(&format!("/v1/captures/{deleted}")).expect(404).problem("unknown_capture");

    let record = sidecar.stop(kept);
    assert_eq!(record["state"], "done");
    assert_eq!(record["stopped_early"], true);
    assert_spinning(&sidecar.folded(kept));

    eventually("the sampler to end", || pod.sidecar_processes("sample").is_empty().then_some(()));
    eventually("the deleted capture's files to go", || (!pod.store().join("v1").join(&deleted).exists()).then_some(()));
    let metrics = sidecar.get("/metrics").expect(200).text();
    assert_contains(&metrics, r#"podspy_sidecar_captures_total{kind="cpu",trigger="http",outcome="done"} 1"#);
    assert_contains(&metrics, "podspy_sidecar_running_captures 0");
}

#[test]
fn every_format_shows_the_hot_method() {
    let (_pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]));
    let id = sidecar.sample_enough("kind=cpu");

    assert_spinning(&sidecar.folded(&id));
    for (format, media_type) in
        [("svg", "image/svg+xml"), ("html", "text/html"), ("text", "text/plain"), ("speedscope", "application/json")]
    {
        let response = sidecar.profile(&id, format);
        assert_contains(response.header("content-type"), media_type);
        assert!(response.text().contains(SPINNING_METHOD), "{format} lacks the method");
    }
    let profile = sidecar.profile(&id, "pprof");
    assert_contains(&profile.pprof(&["-top", "-cum"]), SPINNING_METHOD);
    assert!(sidecar.profile(&id, "raw").body == profile.body, "the raw format is the stored pprof");

    let misspelt = sidecar.get(&format!("/v1/captures/{id}/profile?format=foldde"));
    assert_contains(&misspelt.expect(400).problem("bad_setting"), r#"did you mean "folded""#);
}

#[test]
fn go_tool_pprof_reads_ruby() {
    let (_pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]));
    assert_contains(&pprof(&["-top", "-cum", &sidecar.url("/debug/pprof/profile?seconds=2")]).ok(), SPINNING_METHOD);
    assert_eq!(sidecar.records()[0]["trigger"]["type"], "pprof");

    let threads = Folded::parse(&sidecar.get("/debug/pprof/threads?format=folded").expect(200).text());
    assert_eq!(threads.share(&[SPINNING_METHOD]), 1.0);
}
