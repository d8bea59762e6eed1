//! Profiling Go, from end to end.

use podspy_tests::manifest::{self, APP_CONTAINER, GO_HOT_FUNCTION, annotated, cpu_limited};
use podspy_tests::{Namespace, assert_contains, pprof};

#[test]
fn a_go_pod_is_profiled_where_its_annotation_points_and_within_the_sidecars_limits() {
    let namespace = Namespace::profiled("go");
    let pod = manifest::go("api", &["-pprof=127.0.0.1:9000", "-pprof-prefix=/internal"]);
    let api = namespace.start(&cpu_limited(annotated(pod, "podspy/pprof", "9000/internal"), "500m"));
    let sidecar = api.sidecar();

    let targets = sidecar.targets();
    assert_eq!(targets.len(), 1, "the sandbox and the sidecar are left out: {targets:#?}");
    assert_eq!(targets[0]["runtime"], "go");
    assert_eq!(targets[0]["container"], APP_CONTAINER);

    let id = sidecar.repeat_until_enough(|seconds| api.request_capture(&format!("{seconds}s")));
    sidecar.folded(&id).assert_share_above(0.5, &["main.repeat", GO_HOT_FUNCTION]);
    assert_contains(&pprof(&["-top", &sidecar.url("/debug/pprof/heap")]).ok(), "main.fillCache");
    api.assert_sidecar_lasted_within_its_default_limits();
}
