//! When the API server calls the webhook. Counting calls needs a webhook that no other test is using.

use podspy_tests::manifest::{self, annotated, merged};
use podspy_tests::webhook::{NAME, Replica, reviews};
use podspy_tests::{Namespace, run_with_input, sidecar_of};
use serde_json::{Value, json};

use crate::installation;

fn labelled(value: &str) -> Value {
    merged(manifest::sleeper("web"), json!({"metadata": {"labels": {"profile": value}}}))
}

fn calls_during(action: impl FnOnce()) -> f64 {
    let replicas = Replica::all();
    let before = reviews(&replicas, &[]);
    action();
    reviews(&replicas, &[]) - before
}

#[test]
fn it_is_not_called_for_unlabelled_pods_or_in_its_own_namespace_or_kube_system() {
    installation::use_defaults();
    let unlabelled = Namespace::unlabelled("calls");
    let profiled = Namespace::profiled("calls");
    let dry_run = |namespace: &str, pod: Value| {
        let arguments = ["-n", namespace, "create", "--dry-run=server", "-o", "json", "-f", "-"];
        run_with_input("kubectl", &arguments, &pod.to_string()).json()
    };
    for (namespace, pod) in [
        (unlabelled.name(), manifest::sleeper("web")),
        (profiled.name(), labelled("disabled")),
        (NAME, labelled("enabled")),
        ("kube-system", labelled("enabled")),
    ] {
        assert_eq!(calls_during(|| assert_eq!(sidecar_of(&dry_run(namespace, pod)), None)), 0.0, "{namespace}");
    }
    assert_eq!(calls_during(|| drop(dry_run(profiled.name(), labelled("enabled")))), 1.0);
}

#[test]
fn it_is_called_only_for_updates_that_touch_its_annotations() {
    installation::use_defaults();
    let namespace = Namespace::profiled("updates");
    let pod = annotated(manifest::sleeper("web"), "podspy/pprof", "6060");
    // A kubelet's updates could make the API server try one of ours twice.
    namespace.create(&merged(pod, json!({"spec": {"schedulerName": "none"}}))).ok();
    for (command, expected) in [
        ("annotate pod web team=shop", 0.0),
        ("label pod web tier=front", 0.0),
        ("set image pod/web app=another", 0.0),
        ("annotate pod web podspy/capture=1s", 1.0),
        ("annotate pod web team-", 0.0),
        ("annotate pod web --overwrite podspy/pprof=7070", 1.0),
        ("annotate pod web podspy/pprof-", 1.0),
        ("delete pod web", 0.0),
    ] {
        let calls = calls_during(|| drop(namespace.kubectl(&command.split(' ').collect::<Vec<_>>()).ok()));
        assert_eq!(calls, expected, "{command}");
    }
}
