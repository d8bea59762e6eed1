//! The failures that the webhook and the pod's privileges decide.

use podspy_tests::manifest::{self, annotated, cpu_limited, spinning_ruby};
use podspy_tests::{Namespace, assert_contains};
use serde_json::json;

#[test]
fn kubectl_refuses_a_bad_annotation_and_the_sidecar_starts_nothing() {
    let namespace = Namespace::profiled("bad-input");
    let pod = namespace.start(&manifest::sleeper("sleeper"));
    assert_contains(&pod.annotate("podspy/capture=kind=haep").refusal(), r#"did you mean "heap""#);
    assert_contains(&pod.annotate("podspy/when=cpu>80").refusal(), "Write cpu>80%");
    assert_contains(&pod.annotate("podspy/history=5").refusal(), "too short");

    // A later request shows that the sidecar has read the annotations since.
    let sidecar = pod.sidecar();
    sidecar.failed(&pod.request_capture("1s"), "no_process");
    assert_eq!(sidecar.records().len(), 1);
}

#[test]
fn a_sidecar_with_neither_the_capability_nor_the_uid_names_both() {
    let namespace = Namespace::profiled("no-privilege");
    let mut pod = cpu_limited(annotated(spinning_ruby("worker"), "podspy/ptrace", "false"), "200m");
    // The app now runs as its image's user, which the webhook cannot know.
    pod["spec"]["securityContext"] = json!({});
    let worker = namespace.start(&pod);

    let message = worker.sidecar().failed(&worker.request_capture("1s"), "no_privilege");
    assert_contains(&message, "SYS_PTRACE");
    assert_contains(&message, "runAsUser");
}
