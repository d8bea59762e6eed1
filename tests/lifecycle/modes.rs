//! The chart's settings for the sidecar. An upgrade takes a while, so one serves them all.

use podspy_tests::manifest::{self, SPINNING_METHOD, copy_of, cpu_limited, merged, spinning_ruby, with_app};
use podspy_tests::webhook::{Replica, reviews};
use podspy_tests::{Namespace, assert_contains, eventually, sidecar_of};
use serde_json::{Value, json};

use crate::installation;

#[test]
fn the_charts_values_choose_classic_mode_root_pull_secrets_and_the_default_level() {
    installation::use_values(json!({
        "sidecar": {"mode": "classic", "runAsRoot": true, "pullSecrets": ["mirror"], "resources": {"limits": null}},
        "podSecurity": {"defaultLevel": "baseline"},
    }));
    let labels = json!({"labels": {manifest::POD_SECURITY_LABEL: "privileged"}});
    let privileged = Namespace::profiled_with("modes", labels);

    a_namespace_with_no_level_gets_neither_the_capability_nor_root();
    a_root_sidecar_reads_ruby_without_its_file_capability(&privileged);
    a_classic_sidecar_stays_out_of_a_pod_that_must_finish(&privileged);
    a_sidecar_whose_port_is_taken_takes_the_next(&privileged);
    a_sidecar_with_no_limits_configured_still_passes_a_quota(&privileged);
}

fn a_namespace_with_no_level_gets_neither_the_capability_nor_root() {
    let pod = Namespace::profiled("default-level").dry_run(&manifest::sleeper("web")).json();
    let security = &sidecar_of(&pod).unwrap()["securityContext"];
    assert_eq!(security["capabilities"], json!({"drop": ["ALL"]}));
    assert_eq!(security["runAsUser"], 1000);
    assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "mirror"}]));
}

fn a_root_sidecar_reads_ruby_without_its_file_capability(namespace: &Namespace) {
    let mut pod = copy_of(&namespace.dry_run(&cpu_limited(spinning_ruby("worker"), "300m")).json(), "worker");
    assert_eq!(pod["spec"]["initContainers"], Value::Null);
    let sidecar = &mut pod["spec"]["containers"][1];
    assert_eq!(sidecar["securityContext"]["runAsUser"], 0);
    sidecar["image"] = json!(manifest::IMAGE_WITHOUT_FILE_CAPABILITY);
    let worker = namespace.start(&pod);
    let sidecar = worker.sidecar();
    sidecar.folded(&sidecar.sample_few("kind=cpu")).assert_share_above(0.8, &[SPINNING_METHOD]);
    assert_eq!(namespace.kubectl(&["exec", "worker", "--", "id", "-u"]).warnings(), "");
}

fn a_classic_sidecar_stays_out_of_a_pod_that_must_finish(namespace: &Namespace) {
    let outcome = namespace.dry_run(&merged(manifest::sleeper("job"), json!({"spec": {"restartPolicy": "Never"}})));
    assert_contains(&outcome.stderr, "(would_not_finish)");
    assert_eq!(outcome.json()["metadata"]["annotations"]["podspy/skipped"], "would_not_finish");
    assert_eq!(reviews(&Replica::all(), &[r#"reason="would_not_finish""#]), 1.0);
}

fn a_sidecar_whose_port_is_taken_takes_the_next(namespace: &Namespace) {
    // The sum hides the number from the webhook. The kubelet starts the next container once the hook has ended.
    let script = r#"require "socket"; server = TCPServer.new(7000 + 779); File.write("/tmp/bound", ""); sleep"#;
    let hook = json!({"exec": {"command": ["sh", "-c", "until [ -e /tmp/bound ]; do sleep 0.1; done"]}});
    let pod = with_app(manifest::command("taken", &["ruby", "-e", script]), json!({"lifecycle": {"postStart": hook}}));
    let web = namespace.start(&pod);
    web.wait_for_sidecar_log(&["cannot listen on port 7779", "podspy/port"]);
    web.sidecar_on(7780).get("/v1/targets").expect(200);
}

fn a_sidecar_with_no_limits_configured_still_passes_a_quota(namespace: &Namespace) {
    namespace.set_quota(json!({"hard": {"limits.memory": "9Gi"}}));
    eventually("the quota to be enforced", || (!namespace.dry_run(&manifest::sleeper("web")).succeeded).then_some(()));
    let pod = with_app(manifest::sleeper("web"), json!({"resources": {"limits": {"memory": "1Gi"}}}));
    let admitted = namespace.dry_run(&pod).json();
    assert_eq!(sidecar_of(&admitted).unwrap()["resources"]["limits"], json!({"memory": "128Mi"}));
}
