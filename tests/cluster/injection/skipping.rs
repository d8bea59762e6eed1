//! Pods that podspy stays out of.

use podspy_tests::manifest::{self, annotated, with_app};
use podspy_tests::webhook::{Replica, reviews};
use podspy_tests::{Namespace, assert_contains, sidecar_of};
use serde_json::{Value, json};

use super::{opted_out, sidecar, sleeper_with};

fn init_system() -> Value {
    manifest::command("web", &["/sbin/init"])
}

#[test]
fn each_skipped_pod_is_accepted_as_it_came_with_a_code_a_warning_and_a_metric() {
    let namespace = Namespace::profiled("skip");
    let replicas = Replica::all();
    let spec = |spec: Value| sleeper_with(json!({"spec": spec}));
    let windows = json!({"os": {"name": "windows"}, "containers": [{"name": "app", "image": "app"}]});
    for (code, mut pod) in [
        ("mirror_pod", annotated(spec(json!({"nodeName": "elsewhere"})), "kubernetes.io/config.mirror", "hash")),
        ("windows", manifest::object("Pod", "web", windows)),
        ("windows", spec(json!({"nodeSelector": {"kubernetes.io/os": "windows"}}))),
        ("host_pid", spec(json!({"hostPID": true}))),
        ("host_network", spec(json!({"hostNetwork": true}))),
        ("process_namespace_not_shared", spec(json!({"shareProcessNamespace": false}))),
        ("name_taken", with_app(manifest::sleeper("web"), json!({"name": "podspy"}))),
        ("needs_pid_1", init_system()),
        ("needs_pid_1", manifest::command("web", &["sh", "-c", "cron > /proc/1/fd/1"])),
        ("no_room", spec(json!({"resources": {"limits": {"memory": "20Mi"}}}))),
    ] {
        // The token's volume has a new name each time.
        pod["spec"]["automountServiceAccountToken"] = json!(false);
        let count = || reviews(&replicas, &[r#"outcome="skipped""#, &format!(r#"reason="{code}""#)]);
        let before = count();
        let outcome = namespace.dry_run(&pod);
        assert_contains(&outcome.stderr, &format!("Warning: podspy: this pod gets no sidecar ({code}): "));
        let admitted = outcome.json();
        assert_eq!(admitted["metadata"]["annotations"]["podspy/skipped"], code);
        assert_eq!(admitted["spec"], namespace.dry_run(&opted_out(&pod)).json()["spec"], "{code}");
        assert!(count() > before, "{code} was not counted");
    }
}

#[test]
fn a_pod_that_seems_to_need_pid_1_can_be_forced_but_one_on_the_hosts_pids_cannot() {
    let namespace = Namespace::profiled("force");
    let forced = |pod| namespace.dry_run(&annotated(pod, "podspy/force", "true")).json();
    assert_eq!(sidecar(&forced(init_system()))["restartPolicy"], "Always");
    assert_eq!(sidecar_of(&forced(sleeper_with(json!({"spec": {"hostPID": true}})))), None);
}

#[test]
fn asking_a_skipped_pod_for_a_capture_says_why_there_will_be_none() {
    let namespace = Namespace::profiled("skip-capture");
    let unscheduled = json!({"spec": {"shareProcessNamespace": false, "schedulerName": "none"}});
    namespace.create(&sleeper_with(unscheduled)).ok();
    let warnings = namespace.pod("web").annotate("podspy/capture=1s").warnings();
    assert_contains(&warnings, r#"it was skipped as "process_namespace_not_shared""#);
}
