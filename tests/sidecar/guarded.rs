//! Go's pprof behind TLS, and a password or a token.

use std::fs;

use podspy_tests::manifest::GO_HOT_FUNCTION;
use podspy_tests::{Sidecar, assert_contains};
use tempfile::TempDir;

use crate::harness::{Pod, Spec};

/// Returns the folder that stands for the Secret's volume too.
fn start(app: Spec) -> (Pod, Sidecar, TempDir) {
    let (pod, secret) = (Pod::new(), tempfile::tempdir().unwrap());
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_PPROF_SECRET_DIR", secret.path()));
    pod.start(app);
    (pod, sidecar, secret)
}

#[test]
fn a_password_opens_pprof_at_a_path_of_its_own_and_is_stored_nowhere() {
    let (pod, sidecar, secret) = start(Spec::go(&["-pprof=:8443", "-pprof-login"]).env("LOGIN", "ann:open sesame"));
    pod.annotate("podspy/pprof", "https://localhost:8443/admin/pprof/");
    let refusal = || sidecar.failed(&pod.request_capture("mutex"), "no_pprof");
    assert_contains(&refusal(), "401 Unauthorized (podspy/pprof-secret must name a Secret");
    fs::write(secret.path().join("username"), "ann\n").unwrap();
    fs::write(secret.path().join("password"), "stale sesame").unwrap();
    assert_contains(&refusal(), "401 Unauthorized to the credentials in the Secret");

    fs::write(secret.path().join("password"), "open sesame\r\n").unwrap();
    sidecar.folded(&sidecar.capture("kind=mutex")).assert_share_above(0.0, &["main.updateLedger"]);
    let stopped = sidecar.repeat_until_enough(|seconds| {
        let id = sidecar.start_capture("duration=10m");
        sidecar.capture(&format!("kind=mutex&duration={seconds}s"));
        assert_eq!(sidecar.stop(&id)["stopped_early"], true);
        id
    });
    sidecar.folded(&stopped).assert_share_above(0.5, &[GO_HOT_FUNCTION]);
    sidecar.finished(&sidecar.start_capture("kind=allocs&debug=1"));

    let all_that_is_said = format!("{:?} {}", sidecar.records(), pod.container("podspy").log());
    assert_contains(&all_that_is_said, "answered 401 Unauthorized. Check the password");
    assert!(!all_that_is_said.contains("sesame") && !all_that_is_said.contains("YW5uO"), "{all_that_is_said}");
}

#[test]
fn a_token_goes_only_to_the_port_that_is_named() {
    let (pod, sidecar, secret) = start(Spec::go(&["-pprof=:8443", "-pprof-token=sesame"]));
    fs::write(secret.path().join("token"), "sesame\n").unwrap();
    let refusal = sidecar.failed(&pod.request_capture("mutex"), "no_pprof");
    assert_contains(&refusal, "8443 answers 401 Unauthorized (it is sent the password only if podspy/pprof names it)");
    pod.annotate("podspy/pprof", "8443");
    sidecar.done(&pod.request_capture("mutex"));
}
