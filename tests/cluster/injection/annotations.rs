//! Who may write `podspy/` annotations, and when they count.

use podspy_tests::manifest::{self, annotated};
use podspy_tests::{Namespace, Pod, assert_contains, items, requested_id};
use serde_json::{Value, json};

use super::{sidecar, sleeper_with};

const FORGED: &str = r#"[{"id":"0000000001","at":"2027-01-01T00:00:00Z","by":"the-boss","settings":"1s"}]"#;

/// Creates a pod that never runs, which costs nothing and is admitted like any other.
fn pending(namespace: &Namespace) -> Pod<'_> {
    namespace.create(&sleeper_with(json!({"spec": {"schedulerName": "none"}}))).ok();
    namespace.pod("web")
}

fn annotation(pod: &Pod, key: &str) -> Value {
    pod.get()["metadata"]["annotations"][key].clone()
}

#[test]
fn a_new_pod_loses_its_capture_with_a_warning_and_its_requests() {
    let namespace = Namespace::profiled("new-capture");
    let pod = annotated(annotated(manifest::sleeper("web"), "podspy/capture", "30s"), "podspy/requests", FORGED);
    let outcome = namespace.dry_run(&pod);
    assert_contains(&outcome.stderr, "podspy/capture is for a running pod");
    let admitted = outcome.json();
    assert_eq!(sidecar(&admitted)["restartPolicy"], "Always");
    for key in ["podspy/capture", "podspy/requests"] {
        assert_eq!(admitted["metadata"]["annotations"][key], Value::Null, "{key}");
    }
}

#[test]
fn requests_cannot_be_forged_changed_or_removed() {
    let namespace = Namespace::profiled("forge");
    let web = pending(&namespace);
    let forge = || namespace.kubectl(&["annotate", "--overwrite", "pod", "web", &format!("podspy/requests={FORGED}")]);
    forge().ok();
    assert_eq!(annotation(&web, "podspy/requests"), Value::Null);

    let id = web.request_capture("1s");
    let stamped = annotation(&web, "podspy/requests");
    let requests: Value = serde_json::from_str(stamped.as_str().unwrap()).unwrap();
    assert!(matches!(items(&requests), [only] if only["id"] == id && only["by"] == "kubernetes-super-admin"));
    forge().ok();
    assert_eq!(annotation(&web, "podspy/requests"), stamped);
    web.annotate("podspy/requests-").ok();
    assert_eq!(annotation(&web, "podspy/requests"), stamped);
}

#[test]
fn a_dry_run_checks_a_capture_and_changes_nothing() {
    let namespace = Namespace::profiled("dry-annotate");
    let web = pending(&namespace);
    let before = web.get();
    let dry_run = |value| namespace.kubectl(&["annotate", "--dry-run=server", "pod", "web", value]);
    let warnings = dry_run("podspy/capture=1s").warnings();
    assert_contains(&warnings, "this is a dry run");
    assert_eq!(requested_id(&warnings), None);
    assert_contains(&dry_run("podspy/capture=kind=haep").refusal(), r#"did you mean "heap""#);
    assert_eq!(web.get(), before);
}

#[test]
fn a_bad_setting_is_accepted_on_a_new_pod_and_rejected_only_in_the_update_that_sets_it() {
    let namespace = Namespace::profiled("bad-setting");
    let pod = annotated(sleeper_with(json!({"spec": {"schedulerName": "none"}})), "podspy/port", "http");
    assert_contains(&namespace.create(&pod).warnings(), "the pod's podspy/port is not valid");
    let web = namespace.pod("web");
    web.request_capture("1s");
    assert_contains(&web.annotate("podspy/pprof=elsewhere:80").refusal(), "is not a port of this pod");
}

#[test]
fn a_pod_with_no_room_for_another_annotation_is_not_promised_a_capture() {
    let namespace = Namespace::profiled("full");
    let notes = "x".repeat((256 << 10) - 40);
    namespace.create(&annotated(sleeper_with(json!({"spec": {"schedulerName": "none"}})), "notes", &notes)).ok();
    let warnings = namespace.pod("web").annotate("podspy/capture=1s").warnings();
    assert_contains(&warnings, "nothing is captured, because this pod's annotations are full");
}
