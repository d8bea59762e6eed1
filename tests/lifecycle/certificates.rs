//! The CA, its renewal and what may happen to it.

use std::time::Duration;

use podspy_tests::tls::Identity;
use podspy_tests::webhook::{DNS_NAME, NAME, Replica, ca_bundles, decode, encode};
use podspy_tests::{Namespace, eventually, eventually_within, is_ready, kubectl, manifest, run_with_input, sidecar_of};
use serde_json::{Value, json};

use crate::installation;
use crate::traffic;

const OWN_SECRET: &str = "podspy-ca";
const SUPPLIED_SECRET: &str = "supplied";

fn own_secret() -> Option<Value> {
    serde_json::from_str(&kubectl(&["-n", NAME, "get", "secret", OWN_SECRET, "-o", "json"]).stdout).ok()
}

fn own_ca() -> Option<String> {
    own_secret().map(|secret| decode(&secret["data"]["ca.crt"]))
}

fn all_serve_under(ca: &str) -> bool {
    Replica::all().iter().all(|replica| replica.connect(ca).is_ok())
}

/// Waits until every replica serves under a CA other than `old`, and returns it.
fn next_ca(old: &str) -> String {
    eventually_within(Duration::from_secs(120), "a new CA to be in use", || {
        own_ca().filter(|ca| ca != old && all_serve_under(ca))
    })
}

/// Deletes the stored CA, waits until every replica serves under a new one, and returns that.
pub fn replace_ca() -> String {
    let old = own_ca().unwrap();
    kubectl(&["-n", NAME, "delete", "secret", OWN_SECRET]).ok();
    next_ca(&old)
}

#[test]
fn a_deleted_secret_rotates_the_ca_and_no_pod_is_rejected_or_missed() {
    installation::use_defaults();
    let old = own_ca().unwrap();
    let admissions = traffic::during(|| {
        let new = replace_ca();
        assert!(ca_bundles().iter().all(|bundle| bundle.contains(&new) && bundle.contains(&old)));
    });
    admissions.assert_all_injected();
}

/// An upgrade finds the Secret as the last release wrote it.
#[test]
fn the_secret_has_format_version_1() {
    installation::use_defaults();
    let data = own_secret().unwrap()["data"].take();
    assert_eq!(data.as_object().unwrap().keys().collect::<Vec<_>>(), ["ca.crt", "ca.key", "version"]);
    assert_eq!(decode(&data["version"]), "1");
    assert_eq!(decode(&data["ca.key"]).lines().next(), Some("-----BEGIN PRIVATE KEY-----"));
}

#[test]
fn short_lived_certificates_renew_themselves_and_no_pod_is_missed() {
    installation::use_values(json!({"certificates": {"caLife": "40s", "certificateLife": "30s"}}));
    let admissions = traffic::during(|| {
        // The stored CA keeps the long life that it was made with.
        let short_lived = replace_ca();
        next_ca(&short_lived);
    });
    admissions.assert_all_injected();
}

#[test]
fn an_overwritten_or_removed_ca_bundle_heals() {
    installation::use_defaults();
    let namespace = Namespace::profiled("bundle");
    let ca = own_ca().unwrap();
    for value in [encode(&Identity::new(DNS_NAME).ca), encode("not a certificate"), Value::Null] {
        let replace =
            |n| json!({"op": "replace", "path": format!("/webhooks/{n}/clientConfig/caBundle"), "value": value});
        let patch = Value::from_iter((0..ca_bundles().len()).map(replace)).to_string();
        kubectl(&["patch", "mutatingwebhookconfiguration", NAME, "--type=json", "-p", &patch]).ok();
        eventually("the bundle to heal", || ca_bundles().iter().all(|bundle| bundle.contains(&ca)).then_some(()));
        eventually("injection", || sidecar_of(&namespace.dry_run(&manifest::sleeper("web")).json()).map(drop));
    }
}

#[test]
fn a_supplied_secret_is_served_and_can_be_replaced_and_an_unusable_one_makes_no_replica_ready() {
    let secret = SuppliedSecret;
    let [first, second, misnamed] = [DNS_NAME, DNS_NAME, "another.podspy.svc"].map(Identity::new);
    secret.store(&first);
    let old = installation::use_values(json!({"certificates": {"source": "secret", "secretName": SUPPLIED_SECRET}}));
    assert!(all_serve_under(&first.ca));

    let admissions = traffic::during(|| {
        secret.store(&second);
        eventually("the new certificate to be served", || all_serve_under(&second.ca).then_some(()));

        secret.store(&misnamed);
        installation::scale(old.len() + 1);
        let newcomer = eventually("a new replica to complain twice", || {
            let new = Replica::all().into_iter().find(|new| old.iter().all(|old| old.name() != new.name()))?;
            let complaints = new.logs().matches("the certificate cannot be served").count();
            let has_address = new.0["status"]["podIP"].is_string();
            (complaints >= 2 && has_address).then_some(new)
        });
        assert!(!is_ready(&newcomer.0));
        assert_eq!((newcomer.probe("/healthz"), newcomer.probe("/readyz")), (Some(200), Some(503)));
        assert!(old.iter().all(|replica| replica.connect(&second.ca).is_ok()), "the last good one stays in use");

        secret.store(&second);
        eventually("the new replica to be ready", || (newcomer.probe("/readyz") == Some(200)).then_some(()));
        installation::scale(old.len());
    });
    admissions.assert_all_injected();
}

/// The Secret with a certificate from elsewhere. It is deleted when this is dropped.
struct SuppliedSecret;

impl SuppliedSecret {
    fn store(&self, identity: &Identity) {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "kubernetes.io/tls",
            "metadata": {"name": SUPPLIED_SECRET},
            "stringData": {"ca.crt": identity.ca, "tls.crt": identity.certificate, "tls.key": identity.key},
        });
        run_with_input("kubectl", &["-n", NAME, "apply", "--server-side", "-f", "-"], &secret.to_string()).ok();
    }
}

impl Drop for SuppliedSecret {
    fn drop(&mut self) {
        let _ = kubectl(&["-n", NAME, "delete", "secret", SUPPLIED_SECRET]);
    }
}
