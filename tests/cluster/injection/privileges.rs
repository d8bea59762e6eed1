//! Where the sidecar goes in without `SYS_PTRACE`, and what it can do there.

use podspy_tests::manifest::{
    self, GO_HOT_FUNCTION, SPINNING_METHOD, annotated, copy_of, cpu_limited, merged, spinning_ruby,
};
use podspy_tests::{Namespace, assert_contains};
use serde_json::{Value, json};

use super::{enforcing, has_ptrace, limit_range, sidecar, sleeper_with};

/// Takes the user out of a pod's spec. The app then runs as its image's user, which the webhook cannot know.
fn without_user(mut pod: Value) -> Value {
    pod["spec"]["securityContext"] = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    pod
}

#[test]
fn pod_security_accepts_the_sidecar_at_every_level_and_would_reject_the_capability() {
    let capable = enforcing("privileged").dry_run(&manifest::sleeper("web")).json();
    assert!(has_ptrace(&capable));
    for level in ["baseline", "restricted"] {
        let namespace = enforcing(level);
        let outcome = namespace.dry_run(&manifest::sleeper("web"));
        assert_eq!(outcome.stderr, "");
        assert!(!has_ptrace(&outcome.json()));
        assert_contains(&namespace.dry_run(&copy_of(&capable, "web")).refusal(), "SYS_PTRACE");
    }
}

#[test]
fn a_level_that_is_set_on_a_namespace_in_use_is_followed() {
    let namespace = Namespace::profiled("tightened");
    assert!(has_ptrace(&namespace.dry_run(&manifest::sleeper("web")).json()));
    namespace.label(&format!("{}=restricted", manifest::POD_SECURITY_LABEL));
    assert!(!has_ptrace(&namespace.dry_run(&manifest::sleeper("web")).json()));
}

#[test]
fn a_pod_that_comes_in_one_file_with_its_namespace_and_limit_range_is_accepted_and_fitted() {
    for _ in 0..5 {
        let namespace = Namespace::reserved("fresh");
        let created = namespace.create(&manifest::list([
            manifest::namespace(namespace.name(), json!({"labels": {manifest::POD_SECURITY_LABEL: "restricted"}})),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "web"}}),
            limit_range("limits", json!([{"type": "Container", "max": {"cpu": "200m", "memory": "100Mi"}}])),
            sleeper_with(json!({"spec": {"serviceAccountName": "web", "schedulerName": "none"}})),
        ]));
        let objects = created.objects();
        created.ok();
        assert!(!has_ptrace(&objects[3]));
        assert_eq!(sidecar(&objects[3])["resources"]["limits"], json!({"cpu": "100m", "memory": "100Mi"}));
    }
}

#[test]
fn without_the_capability_go_works_fully_even_under_another_uid() {
    let namespace = Namespace::profiled("go-no-ptrace");
    let same_user = cpu_limited(manifest::go("same", &["-pprof=127.0.0.1:41234"]), "300m");
    let other_user = without_user(cpu_limited(manifest::go("other", &["-pprof=127.0.0.1:41234"]), "300m"));
    for (pod, uid) in [(same_user, 1000), (other_user, 65532)] {
        let api = namespace.start(&annotated(pod, "podspy/ptrace", "false"));
        let admitted = api.get();
        assert!(!has_ptrace(&admitted));
        assert_eq!(sidecar(&admitted)["securityContext"]["runAsUser"], uid);

        let http = api.sidecar();
        let targets = http.get("/v1/targets").expect(200).json();
        assert!(targets[0]["runtime"] == "go" && targets[0]["container"] == "app", "{targets:#}");
        assert_eq!(targets[0]["problem"], Value::Null);
        let id = http.repeat_until_enough(|seconds| api.request_capture(&format!("{seconds}s")));
        http.folded(&id).assert_share_above(0.5, &[GO_HOT_FUNCTION]);
        http.folded(&http.capture("kind=heap")).assert_share_above(0.0, &["main.fillCache"]);
    }
}

#[test]
fn under_restricted_ruby_of_the_same_user_is_read_unless_yama_is_named_as_the_obstacle() {
    let namespace = enforcing("restricted");
    let worker = namespace.start(&cpu_limited(spinning_ruby("worker"), "300m"));
    let http = worker.sidecar();
    // A kernel without Yama has no such file.
    match std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").as_deref().map_or("0", str::trim) {
        "0" => http.folded(&http.sample_few("kind=cpu")).assert_share_above(0.8, &[SPINNING_METHOD]),
        scope => assert_contains(
            &http.failed(&worker.request_capture("1s"), "no_privilege"),
            &format!("ptrace_scope={scope}"),
        ),
    }
}

#[test]
fn a_group_that_differs_is_named_as_the_obstacle() {
    let namespace = enforcing("baseline");
    // The image has no such user, so the runtime gives it group 0.
    let user = json!({"spec": {"securityContext": {"runAsUser": 4321, "runAsGroup": null}}});
    let worker = namespace.start(&merged(cpu_limited(spinning_ruby("worker"), "300m"), user));
    let message = worker.sidecar().failed(&worker.request_capture("1s"), "no_privilege");
    assert_contains(&message, r#"enforces Pod Security "baseline""#);
    assert_contains(&message, "GID 4321, not 0. Set runAsGroup: 0");
}

#[test]
fn a_lost_file_capability_is_named_as_the_obstacle() {
    let namespace = Namespace::profiled("lost-capability");
    let mut pod =
        copy_of(&namespace.dry_run(&without_user(cpu_limited(spinning_ruby("worker"), "300m"))).json(), "worker");
    pod["spec"]["initContainers"][0]["image"] = json!(manifest::IMAGE_WITHOUT_FILE_CAPABILITY);
    let worker = namespace.start(&pod);
    let message = worker.sidecar().failed(&worker.request_capture("1s"), "no_privilege");
    assert_contains(&message, "lost its file capability");
    assert_contains(&message, "sidecar.runAsRoot");
}

#[test]
fn in_a_namespace_with_an_openshift_uid_range_the_sidecar_takes_the_apps_uid_or_else_the_first() {
    let range = json!({"annotations": {"openshift.io/sa.scc.uid-range": "1000650000/10000"}});
    let namespace = Namespace::profiled_with("openshift", range);
    for (app_uid, expected) in [(json!(1000650007), 1000650007), (json!(1000), 1000), (json!(null), 1000650000)] {
        let pod = namespace.dry_run(&sleeper_with(json!({"spec": {"securityContext": {"runAsUser": app_uid}}}))).json();
        assert_eq!(sidecar(&pod)["securityContext"]["runAsUser"], expected);
        assert!(!has_ptrace(&pod), "no SCC allows it there");
    }
}
