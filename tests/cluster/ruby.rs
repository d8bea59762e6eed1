//! Profiling Rails, from end to end.

use podspy_tests::manifest::{self, RAILS_HOT_METHOD};
use podspy_tests::{Namespace, Pod, Sidecar, assert_contains, requested_id};

#[test]
fn a_rails_pod_is_reported_idle_and_under_load_shows_its_hot_method() {
    let namespace = Namespace::for_many_samples("rails");
    let web = namespace.start(&manifest::burstable(manifest::rails("web")));
    let sidecar = web.sidecar();

    sidecar.failed(&web.request_capture("1s"), "idle");
    namespace.send_load_to(&web);

    both_workers_are_found_and_sampled(&web, &sidecar);
    let first = an_annotation_gives_a_flame_graph(&namespace, &web, &sidecar);
    let second = web.request_capture("5m");
    assert_ne!(second, first, "the same annotation captures again");
    sidecar.stop_after(&second, 1);

    // Puma's sleeping master and the workers' waits are left out, so the method has most of the weight.
    let folded =
        sidecar.folded(&sidecar.repeat_until_enough(|seconds| web.request_capture(&format!("{seconds}s,rate=299"))));
    folded.assert_share_above(0.4, &["process_action", "checkout", RAILS_HOT_METHOD]);
    folded.assert_unsampled_below(0.15);
}

fn both_workers_are_found_and_sampled(web: &Pod, sidecar: &Sidecar) {
    let workers: Vec<_> = web.processes().into_iter().filter(|it| it.command.contains("cluster worker")).collect();
    assert_eq!(workers.len(), 2, "{workers:?}");
    let targets = sidecar.targets();
    let mut captures = Vec::new();
    for worker in workers {
        let target = targets.iter().find(|target| target["pid"] == worker.pid);
        let target = target.unwrap_or_else(|| panic!("{worker:?} is not among {targets:#?}"));
        assert_eq!(target["runtime"], "ruby");
        assert_eq!(target["container"], manifest::APP_CONTAINER);
        assert!(target["version"].as_str().unwrap().starts_with("3.1") && target["problem"].is_null(), "{target:#}");
        captures.push(sidecar.start_capture(&format!("duration=5m&rate=299&pid={}", worker.pid)));
    }
    for id in captures {
        sidecar.stop_after(&id, Sidecar::FEW_SAMPLES);
        sidecar.folded(&id).assert_share_above(0.0, &[RAILS_HOT_METHOD]);
    }
}

fn an_annotation_gives_a_flame_graph(namespace: &Namespace, web: &Pod, sidecar: &Sidecar) -> String {
    let warning = web.annotate("podspy/capture=5m").warnings();
    let id = requested_id(&warning).unwrap_or_else(|| panic!("no id in {warning:?}"));
    assert_contains(&warning, &format!("kubectl -n {} port-forward pod/web 7779", namespace.name()));
    assert_contains(&warning, &format!("localhost:7779/v1/captures/{id}/profile"));

    // The graph is fetched at once, as a user would. The sidecar waits for the request and then for the result.
    std::thread::scope(|scope| {
        let graph = scope.spawn(|| sidecar.profile(id, "svg").text());
        sidecar.stop_after(id, Sidecar::FEW_SAMPLES);
        assert_contains(&graph.join().unwrap(), RAILS_HOT_METHOD);
    });
    let record = sidecar.done("latest");
    assert_eq!(record["id"], id);
    assert_eq!(record["trigger"]["type"], "annotation");
    assert_eq!(record["trigger"]["by"], "kubernetes-super-admin");
    web.wait_for_sidecar_log(&["capture done", id]);
    id.into()
}
