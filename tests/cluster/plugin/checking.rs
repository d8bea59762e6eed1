//! The plugin's `check` and `inject`, and its completion in a shell.

use std::fs;

use podspy_tests::manifest::{self, merged, sleeper};
use podspy_tests::{Namespace, Plugin, assert_contains, eventually, items, kubectl, run, run_with_input, sidecar_of};
use serde_json::{Value, json};

/// Makes a pod that is never scheduled, and so costs nothing.
fn pending(name: &str) -> Value {
    merged(sleeper(name), json!({"spec": {"nodeSelector": {"no": "such-node"}}}))
}

#[test]
fn check_says_why_each_labelled_pod_lacks_the_sidecar_and_shows_other_policies() {
    let namespace = Namespace::unlabelled("check");
    namespace.create(&pending("old")).ok();
    namespace.label("profile=enabled");
    namespace.create(&pending("new")).ok();
    namespace.create(&merged(pending("apart"), json!({"spec": {"shareProcessNamespace": false}}))).ok();
    let plugin = Plugin::of(&namespace);
    let finding = |subject: &str| {
        let findings: Value = serde_json::from_str(&plugin.run("check -o json").stdout).unwrap();
        let found = items(&findings).iter().find(|finding| finding["subject"] == subject);
        found.map_or_else(|| panic!("no {subject} in {findings:#}"), |it| format!("{} {}", it["status"], it["message"]))
    };
    assert_contains(&finding("webhook"), "\"ok\"");
    assert_contains(&finding("old"), "\"problem\" \"it has no sidecar, as it is older than its label");
    assert_contains(&finding("apart"), "(process_namespace_not_shared): it sets shareProcessNamespace: false");
    assert_contains(&finding("pods"), "3 of 3 are labelled, and 1 of those have the sidecar");
    plugin.run("check").refusal();

    let policy = Policy::against_shared_processes(&namespace);
    eventually("the policy to show", || finding("old").contains("would be rejected").then_some(()));
    assert_contains(&finding("webhook"), "no shared processes here");
    drop(policy);

    let link = plugin.file("kubectl_complete-podspy");
    std::os::unix::fs::symlink(run("sh", &["-c", "command -v kubectl-podspy"]).ok().trim(), &link).unwrap();
    let path = format!("PATH={}:{}", link.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let complete = |words: &[&str]| run("env", &[&[&path, "kubectl", "__complete", "podspy"], words].concat()).ok();
    assert_eq!(complete(&["capture", "-n", namespace.name(), "o"]), "old\n:4\n");
    assert_eq!(complete(&["capture", "--kind", "gr"]), "growth\n:4\n");
}

struct Policy(String);

impl Policy {
    fn against_shared_processes(namespace: &Namespace) -> Self {
        let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": namespace.name()}, "spec": spec});
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
        let validation =
            json!({"expression": "!has(object.spec.shareProcessNamespace)", "message": "no shared processes here"});
        let scope = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name()}}});
        let objects = [
            object(
                "ValidatingAdmissionPolicy",
                json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
            ),
            object(
                "ValidatingAdmissionPolicyBinding",
                json!({"policyName": namespace.name(), "validationActions": ["Deny"], "matchResources": scope}),
            ),
        ];
        namespace.create(&manifest::list(objects)).ok();
        Self(namespace.name().into())
    }
}

impl Drop for Policy {
    fn drop(&mut self) {
        let _ = kubectl(&["delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", &self.0]);
    }
}

#[test]
fn inject_prints_what_the_webhook_would_do_and_kubectl_reads_it_back_unchanged() {
    let namespace = Namespace::profiled_with("inject", json!({"labels": {manifest::POD_SECURITY_LABEL: "baseline"}}));
    let limits = json!({"limits": [{"type": "Container", "default": {"cpu": "200m", "memory": "100Mi"}, "max": {"memory": "110Mi"}}]});
    namespace.create(&manifest::object("LimitRange", "limits", limits)).ok();
    let awkward = [
        "yes",
        "off",
        "0644",
        "1e3",
        "1_000",
        "0x1f",
        "12:30",
        "~",
        "2027-01-01",
        "a: b",
        " x",
        "two\nlines\n",
        "",
        "=",
        "<<",
    ];
    let pod = manifest::with_app(sleeper("web"), json!({"args": awkward}));
    let plugin = Plugin::of(&namespace);
    fs::write(plugin.file("pod.json"), pod.to_string()).unwrap();
    let yaml = plugin.run("inject -f pod.json").ok();

    let dry_run = ["-n", namespace.name(), "create", "--dry-run=server", "-o", "json", "-f", "-"];
    eventually("the webhook to know of the LimitRange", || {
        let ours = run_with_input("kubectl", &dry_run, &yaml).json();
        let admitted = namespace.dry_run(&pod);
        assert_eq!(ours["spec"]["containers"][0]["args"], json!(awkward), "{yaml}");
        let admitted = Some(admitted).filter(|outcome| outcome.succeeded)?.json();
        (sidecar_of(&ours).unwrap() == sidecar_of(&admitted).unwrap()).then_some(())
    });
    assert_contains(&yaml, "/podspy-sidecar");
}
