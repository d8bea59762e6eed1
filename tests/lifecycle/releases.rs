//! A release from its install to its uninstall.

use podspy_tests::manifest::{self, merged};
use podspy_tests::webhook::NAME;
use podspy_tests::{Namespace, assert_contains, eventually, kubectl, run, sidecar_of};
use serde_json::{Value, json};

use crate::installation::{self, deploy};
use crate::traffic;

#[test]
fn helm_3_and_4_install_under_restricted_upgrade_roll_back_test_and_uninstall_without_a_trace() {
    installation::uninstall();
    for program in ["helm3", "helm"] {
        one_release(program, &installation::default_values());
    }
}

fn one_release(program: &str, values: &Value) {
    let labels = json!({"labels": {manifest::POD_SECURITY_LABEL: "restricted"}});
    let home = Namespace::profiled_with("home", labels);
    let shop = Namespace::profiled("shop");
    let release = Release { program, namespace: home.name() };
    let wait_for_port = |port: &str| {
        eventually(&format!("sidecars to get port {port}"), || {
            let pod = shop.dry_run(&manifest::sleeper("web")).json();
            (sidecar_of(&pod)?["env"][0]["value"] == port).then_some(())
        });
    };

    let installed = deploy(program, home.name(), values);
    assert!(!installed.stderr.contains("PodSecurity"), "{}", installed.stderr);
    assert_contains(&installed.ok(), "kubectl label namespace");
    assert!(sidecar_of(&shop.create(&manifest::go("api", &["-idle"])).json()).is_some(), "the first pod was missed");

    let admissions = traffic::during(|| {
        deploy(program, home.name(), &merged(values.clone(), json!({"sidecar": {"port": 7100}}))).ok();
        wait_for_port("7100");
        release.run(&["rollback", NAME, "1", "--wait"]);
        wait_for_port("7779");
    });
    admissions.assert_all_injected();
    assert_contains(&release.run(&["test", NAME]), "Succeeded");

    release.run(&["uninstall", NAME, "--wait"]);
    eventually("the release's objects to go", || leftovers(&home).is_empty().then_some(()));
    assert_eq!(sidecar_of(&shop.dry_run(&manifest::sleeper("web")).json()), None);

    let api = shop.pod("api");
    api.wait_ready();
    let sidecar = api.sidecar();
    api.annotate("podspy/capture=kind=heap").ok();
    let record = eventually("a capture", || sidecar.get("/v1/captures").expect(200).json().get(0).cloned());
    sidecar.done(record["id"].as_str().unwrap());
    sidecar.capture("kind=goroutine");
}

fn leftovers(home: &Namespace) -> Vec<String> {
    let namespaced = "all,secrets,configmaps,serviceaccounts,roles,rolebindings,poddisruptionbudgets,leases";
    let mut names = home.kubectl(&["get", namespaced, "-o", "name"]).ok();
    let cluster_wide = "clusterroles,clusterrolebindings,mutatingwebhookconfigurations";
    names += &kubectl(&["get", cluster_wide, "-l", "app.kubernetes.io/name=podspy", "-o", "name"]).ok();
    names +=
        &kubectl(&["get", namespaced, "-n", "kube-public", "-l", "app.kubernetes.io/name=podspy", "-o", "name"]).ok();
    let of_every_namespace = ["configmap/kube-root-ca.crt", "serviceaccount/default"];
    names.lines().filter(|name| !of_every_namespace.contains(name)).map(String::from).collect()
}

/// The release is uninstalled when this is dropped, since a failed test's cluster-wide objects would keep the default release out.
struct Release<'a> {
    program: &'a str,
    namespace: &'a str,
}

impl Release<'_> {
    #[track_caller]
    fn run(&self, arguments: &[&str]) -> String {
        run(self.program, &[arguments, &["-n", self.namespace]].concat()).ok()
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        let _ = run(self.program, &["uninstall", NAME, "-n", self.namespace, "--ignore-not-found"]);
    }
}
