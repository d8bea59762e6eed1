//! The CA, its renewal and what may happen to it.

use std::time::Duration;

use podspy_tests::tls::Identity;
use podspy_tests::webhook::{DNS_NAME, NAME, Replica, ca_bundles, decode, encode};
use podspy_tests::{Namespace, eventually, eventually_within, is_ready, kubectl, manifest, run_with_input, sidecar_of};
use serde_json::{Value, json};

use crate::installation::Installation;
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

#[test]
fn a_deleted_secret_rotates_the_ca_and_no_pod_is_rejected_or_missed() {
    let _installation = Installation::take();
    let old = own_ca().unwrap();
    let tally = traffic::during(|| {
        kubectl(&["-n", NAME, "delete", "secret", OWN_SECRET]).ok();
        let new = next_ca(&old);
        assert!(ca_bundles().iter().all(|bundle| bundle.contains(&new) && bundle.contains(&old)));
    });
    tally.assert_all_injected();
}

/// An upgrade finds the Secret as the last release wrote it.
#[test]
fn the_secret_has_format_version_1() {
    let _installation = Installation::take();
    let data = own_secret().unwrap()["data"].take();
    assert_eq!(data.as_object().unwrap().keys().collect::<Vec<_>>(), ["ca.crt", "ca.key", "version"]);
    assert_eq!(decode(&data["version"]), "1");
    assert_eq!(decode(&data["ca.key"]).lines().next(), Some("-----BEGIN PRIVATE KEY-----"));
}

#[test]
fn short_lived_certificates_renew_themselves_and_no_pod_is_missed() {
    let installation = Installation::take();
    installation.change(json!({"certificates": {"caLife": "40s", "certificateLife": "30s"}}));
    let long_lived = own_ca().unwrap();
    let tally = traffic::during(|| {
        // A stored CA keeps the life that it was made with.
        kubectl(&["-n", NAME, "delete", "secret", OWN_SECRET]).ok();
        next_ca(&next_ca(&long_lived));
    });
    tally.assert_all_injected();
    drop(installation);

    // Or the tests that follow would meet this CA's renewal.
    let _installation = Installation::take();
    let short_lived = own_ca().unwrap();
    kubectl(&["-n", NAME, "delete", "secret", OWN_SECRET]).ok();
    next_ca(&short_lived);
}

#[test]
fn an_overwritten_or_removed_ca_bundle_heals() {
    let _installation = Installation::take();
    let (namespace, ca) = (Namespace::profiled("bundle"), own_ca().unwrap());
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
    let installation = Installation::take();
    let [first, second, misnamed] = [DNS_NAME, DNS_NAME, "another.podspy.svc"].map(Identity::new);
    secret.store(&first);
    let old = installation.change(json!({"certificates": {"source": "secret", "secretName": SUPPLIED_SECRET}}));
    assert!(all_serve_under(&first.ca));

    let tally = traffic::during(|| {
        secret.store(&second);
        eventually("the new certificate to be served", || all_serve_under(&second.ca).then_some(()));

        secret.store(&misnamed);
        installation.scale(old.len() + 1).ok();
        let newcomer = eventually("a new replica to complain twice", || {
            let new = Replica::all().into_iter().find(|new| old.iter().all(|old| old.name() != new.name()))?;
            (new.logs().matches("the certificate cannot be served").count() >= 2
                && new.0["status"]["podIP"].is_string())
            .then_some(new)
        });
        assert!(!is_ready(&newcomer.0));
        assert_eq!((newcomer.probe("/healthz"), newcomer.probe("/readyz")), (Some(200), Some(503)));
        assert!(old.iter().all(|replica| replica.connect(&second.ca).is_ok()), "the last good one stays in use");

        secret.store(&second);
        eventually("the new replica to be ready", || (newcomer.probe("/readyz") == Some(200)).then_some(()));
        installation.scale(old.len()).ok();
    });
    tally.assert_all_injected();
}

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
