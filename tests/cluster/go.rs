//! Profiling Go, from end to end.

use podspy_tests::manifest::{self, APP_CONTAINER, GO_HOT_FUNCTION, annotated, cpu_limited, with_app};
use podspy_tests::{Namespace, Plugin, assert_contains, pprof};
use serde_json::json;

#[test]
fn a_go_pod_is_profiled_where_its_annotation_points_and_within_the_sidecars_limits() {
    let namespace = Namespace::profiled("go");
    namespace
        .kubectl(&[
            "create",
            "secret",
            "generic",
            "login",
            "--from-literal=username=ann",
            "--from-literal=password=sesame",
        ])
        .ok();
    let login = json!({"env": [{"name": "LOGIN", "value": "ann:sesame"}]});
    let pod = with_app(manifest::go("api", &["-pprof=127.0.0.1:9000", "-pprof-login"]), login);
    let pod = annotated(annotated(pod, "podspy/pprof", "9000/admin/pprof"), "podspy/pprof-secret", "login");
    // A Secret that does not exist holds up no pod.
    namespace.create(&annotated(manifest::sleeper("unrelated"), "podspy/pprof-secret", "missing")).ok();
    let api = namespace.start(&cpu_limited(pod, "500m"));
    namespace.pod("unrelated").wait_ready();
    let sidecar = api.sidecar();

    let targets = sidecar.targets();
    assert_eq!(targets.len(), 1, "the sandbox and the sidecar are left out: {targets:#?}");
    assert_eq!(targets[0]["runtime"], "go");
    assert_eq!(targets[0]["container"], APP_CONTAINER);

    let id = sidecar.repeat_until_enough(|seconds| api.request_capture(&format!("{seconds}s")));
    sidecar.folded(&id).assert_share_above(0.5, &["main.repeat", GO_HOT_FUNCTION]);
    assert_contains(&pprof(&["-top", &sidecar.url("/debug/pprof/heap")]).ok(), "main.fillCache");
    // Only Go's own pprof has this kind.
    sidecar.capture("kind=mutex");
    let by_plugin = "capture api --kind mutex --pprof 9000/admin/pprof --pprof-user ann:sesame -o json";
    assert_eq!(Plugin::of(&namespace).run(by_plugin).json()["sources"][0]["via"], "pprof");
    api.assert_sidecar_lasted_within_its_default_limits();
}
