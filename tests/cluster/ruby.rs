//! Profiling Rails.

use podspy_tests::manifest::{self, RAILS_HOT_METHOD};
use podspy_tests::{Namespace, Pod, Sidecar, assert_contains, pprof, requested_id};
use serde_json::json;

use crate::{SPINNING_METHOD, spinning_ruby};

#[test]
fn a_rails_pod_is_reported_idle_and_under_load_shows_its_hot_method_every_way() {
    let namespace = Namespace::profiled("rails");
    let web = namespace.start(&manifest::rails("web"));
    let sidecar = web.sidecar();

    sidecar.failed(&web.request_capture("1s"), "idle");
    namespace.send_load_to(&web);

    both_workers_are_found_and_sampled(&web, &sidecar);
    let first = an_annotation_gives_a_flame_graph(&namespace, &web, &sidecar);
    every_format_shows_the_hot_method(&sidecar, &first);
    the_same_annotation_captures_again(&web, &sidecar, &first);
    a_post_starts_a_capture(&sidecar);
    go_tool_pprof_reads_ruby(&sidecar);
}

#[test]
fn a_sidecar_of_another_uid_reads_ruby_through_its_file_capability() {
    let namespace = Namespace::profiled("other-uid");
    let mut pod = spinning_ruby("worker");
    pod["spec"]["securityContext"] = json!({});
    let worker = namespace.start(&pod);
    let sidecar = worker.sidecar();
    sidecar.folded(&sidecar.capture("duration=2s")).assert_share_above(0.8, &[SPINNING_METHOD]);
}

fn both_workers_are_found_and_sampled(web: &Pod, sidecar: &Sidecar) {
    let workers: Vec<_> = web.processes().into_iter().filter(|it| it.command.contains("cluster worker")).collect();
    assert_eq!(workers.len(), 2, "{workers:?}");
    let targets = sidecar.get("/v1/targets").expect(200).json();
    for worker in workers {
        let target = targets.as_array().unwrap().iter().find(|target| target["pid"] == worker.pid);
        let target = target.unwrap_or_else(|| panic!("{worker:?} is not among {targets:#}"));
        assert_eq!(target["runtime"], "ruby");
        assert_eq!(target["container"], manifest::APP_CONTAINER);
        assert!(target["version"].as_str().unwrap().starts_with("3.1") && target["problem"].is_null(), "{target:#}");

        let id = sidecar.capture(&format!("duration=2s&pid={}", worker.pid));
        sidecar.folded(&id).assert_share_above(0.0, &[RAILS_HOT_METHOD]);
    }
}

fn an_annotation_gives_a_flame_graph(namespace: &Namespace, web: &Pod, sidecar: &Sidecar) -> String {
    let warning = web.annotate("podspy/capture=3s").warnings();
    let id = requested_id(&warning).unwrap_or_else(|| panic!("no id in {warning:?}"));
    assert_contains(&warning, &format!("kubectl -n {} port-forward pod/web 7779", namespace.name()));
    assert_contains(&warning, &format!("localhost:7779/v1/captures/{id}/profile"));

    // Fetched at once, as a user would: the sidecar waits for the request and then for the result.
    let graph = sidecar.get(&format!("/v1/captures/{id}/profile")).expect(200);
    assert_contains(graph.header("content-type"), "image/svg+xml");
    assert_contains(&graph.text(), RAILS_HOT_METHOD);
    assert_contains(&sidecar.get("/v1/captures/latest/profile").expect(200).text(), RAILS_HOT_METHOD);

    let record = sidecar.done("latest");
    assert_eq!(record["id"], id);
    assert_eq!(record["kind"], "cpu");
    assert_eq!(record["stopped_early"], false);
    assert_eq!(record["trigger"]["type"], "annotation");
    assert_eq!(record["trigger"]["by"], "kubernetes-super-admin");
    assert!(record["samples"].as_u64().unwrap() >= 10, "{record:#}");
    web.wait_for_sidecar_log(&["capture started", id]);
    web.wait_for_sidecar_log(&["capture done", id]);
    id.into()
}

fn every_format_shows_the_hot_method(sidecar: &Sidecar, id: &str) {
    // Most of the weight: Puma's sleeping master and the workers' waits are left out.
    sidecar.folded(id).assert_share_above(0.4, &["process_action", "checkout", RAILS_HOT_METHOD]);
    assert_contains(&sidecar.profile(id, "text").text(), RAILS_HOT_METHOD);
    assert_contains(&sidecar.profile(id, "pprof").pprof(&["-top", "-cum"]), RAILS_HOT_METHOD);
    assert!(!sidecar.profile(id, "raw").body.is_empty());
}

fn the_same_annotation_captures_again(web: &Pod, sidecar: &Sidecar, first: &str) {
    let second = web.request_capture("3s");
    assert_ne!(second, first);
    sidecar.folded(&second).assert_share_above(0.4, &[RAILS_HOT_METHOD]);
    let records = sidecar.get("/v1/captures").expect(200).json();
    assert_eq!([&records[0]["id"], &records[1]["id"]], [&second, first], "newest first");
}

fn a_post_starts_a_capture(sidecar: &Sidecar) {
    let accepted = sidecar.post_json("/v1/captures", &json!({"duration": "2s"})).expect(202);
    let record = accepted.json();
    let id = record["id"].as_str().unwrap();
    assert_eq!(accepted.header("location"), format!("/v1/captures/{id}"));
    assert_eq!(record["state"], "running");
    assert_eq!(record["trigger"]["type"], "http");
    sidecar.folded(id).assert_share_above(0.4, &[RAILS_HOT_METHOD]);
}

fn go_tool_pprof_reads_ruby(sidecar: &Sidecar) {
    let top = pprof(&["-top", "-cum", &sidecar.url("/debug/pprof/profile?seconds=2")]).ok();
    assert_contains(&top, RAILS_HOT_METHOD);
}
