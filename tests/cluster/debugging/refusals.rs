//! What cannot be debugged is explained, before the pod is changed wherever that can be known.

use podspy_tests::manifest::{self, merged};
use podspy_tests::{Namespace, Plugin, assert_contains};
use serde_json::json;

use super::operator;

#[test]
fn a_missing_right_and_a_pod_with_no_go_leave_the_pod_as_it_was() {
    let namespace = Namespace::profiled("debug-no");
    let web = namespace.start(&manifest::sleeper("web"));
    // The pod is ready before its sidecar listens.
    web.sidecar();
    let plugin = Plugin::of(&namespace);
    assert_contains(&plugin.run("debug web --port 0").refusal(), "container app has no Go process. It runs: pid");

    let pod = namespace.start(&merged(operator("operator"), json!({"metadata": {"labels": {"profile": "disabled"}}})));
    let editor = namespace.user_with("editor", &["get,create pods/portforward", "get pods"]);
    let refusal = plugin.run(&format!("debug operator --port 0 {editor}")).refusal();
    assert!(refusal.contains("patch on pods/ephemeralcontainers") && refusal.contains("--copy"), "{refusal}");
    assert_contains(
        &plugin.run(&format!("debug operator --port 0 --copy {editor}")).refusal(),
        "cannot create resource \"pods\"",
    );
    let blind = namespace.user_with("blind", &["get pods", "patch pods/ephemeralcontainers"]);
    assert_contains(&plugin.run(&format!("debug operator --port 0 {blind}")).refusal(), "pods/portforward");
    assert!([web, pod].iter().all(|pod| pod.get()["spec"]["ephemeralContainers"].is_null()));
}

#[test]
fn pod_security_that_refuses_the_debugger_is_quoted() {
    let namespace = Namespace::unlabelled("debug-pss");
    let root = json!({"spec": {"securityContext": {"runAsNonRoot": false, "runAsUser": 0}}});
    let pod = namespace.start(&merged(operator("operator"), root));
    namespace.label(&format!("{}=restricted", manifest::POD_SECURITY_LABEL));
    let refusal = Plugin::of(&namespace).run("debug operator --port 0").refusal();
    assert!(refusal.contains("violates PodSecurity") && refusal.contains("exemption"), "{refusal}");
    assert!(pod.get()["spec"]["ephemeralContainers"].is_null());
}

#[test]
fn of_several_go_processes_the_user_chooses() {
    let namespace = Namespace::unlabelled("debug-two");
    // The app's program is run a second time in its container.
    namespace.start(&operator("operator"));
    let second = ["-n", namespace.name(), "exec", "operator", "--", "/app", "-idle", "-pprof=none", "-listen=:8081"];
    let _second = podspy_tests::Running::program("kubectl", &second);
    let ip = namespace.pod("operator").ip();
    podspy_tests::eventually("the second process", || podspy_tests::curl(&[&format!("http://{ip}:8081/health")]).ok());
    let refusal = Plugin::of(&namespace).run("debug operator --port 0").refusal();
    assert!(refusal.contains("several Go processes: pid 1 (/app") && refusal.contains("--pid"), "{refusal}");
}
