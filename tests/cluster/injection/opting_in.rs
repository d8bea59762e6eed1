//! Which pods get the sidecar, and what it looks like.

use podspy_tests::{Namespace, helm, kubectl, manifest, sidecar_of};
use serde_json::{Value, json};

#[test]
fn the_chart_is_deployed_and_the_webhook_has_published_its_own_ca() {
    let release = helm(&["status", "podspy", "-n", "podspy", "-o", "json"]).json();
    assert_eq!(release["info"]["status"], "deployed");
    assert!(!helm(&["get", "manifest", "podspy", "-n", "podspy"]).ok().contains("caBundle:"));

    let configurations = kubectl(&["get", "mutatingwebhookconfigurations", "-o", "json"]).json();
    let webhooks: Vec<_> = (configurations["items"].as_array().unwrap().iter())
        .flat_map(|configuration| configuration["webhooks"].as_array().unwrap())
        .filter(|webhook| webhook["clientConfig"]["service"]["namespace"] == "podspy")
        .collect();
    assert!(!webhooks.is_empty(), "{configurations:#}");
    for webhook in webhooks {
        assert!(webhook["clientConfig"]["caBundle"].as_str().is_some_and(|bundle| !bundle.is_empty()), "{webhook:#}");
    }
}

#[test]
fn a_pod_in_a_labelled_namespace_gets_a_non_root_sidecar_with_only_sys_ptrace() {
    let namespace = Namespace::profiled("inject");
    let pod = namespace.dry_run(&manifest::rails("web")).json();
    assert_eq!(pod["spec"]["shareProcessNamespace"], true);

    let sidecar = sidecar_of(&pod).expect("a sidecar");
    assert_eq!(sidecar["restartPolicy"], "Always");
    assert_eq!(sidecar["image"], "localhost/podspy:dev");
    let security = &sidecar["securityContext"];
    assert_eq!(security["capabilities"], json!({"add": ["SYS_PTRACE"], "drop": ["ALL"]}));
    assert_eq!(security["readOnlyRootFilesystem"], true);
    for id in ["runAsUser", "runAsGroup"] {
        assert_eq!(security.get(id).unwrap_or(&pod["spec"]["securityContext"][id]), 1000, "{id}");
    }
}

#[test]
fn a_label_on_one_pod_opts_it_in_and_leaves_its_own_container_as_it_was() {
    let namespace = Namespace::unlabelled("opt-in");
    let mut web = manifest::go("web", &[]);
    let plain = namespace.dry_run(&web).json();
    assert_eq!(sidecar_of(&plain), None);
    assert_eq!(plain["spec"]["shareProcessNamespace"], Value::Null);

    web["metadata"]["labels"]["profile"] = json!("enabled");
    let injected = namespace.dry_run(&web).json();
    assert!(sidecar_of(&injected).is_some(), "{injected:#}");
    assert_eq!(injected["spec"]["containers"], plain["spec"]["containers"]);
}

#[test]
fn a_pod_can_opt_out_of_a_labelled_namespace() {
    let namespace = Namespace::profiled("opt-out");
    let mut web = manifest::rails("web");
    web["metadata"]["labels"]["profile"] = json!("disabled");
    let pod = namespace.dry_run(&web).json();
    assert_eq!(sidecar_of(&pod), None);
    assert_eq!(pod["spec"]["shareProcessNamespace"], Value::Null);
}
