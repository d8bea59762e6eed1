//! Replicas that restart, die or are all away.

use podspy_tests::webhook::{NAME, Replica};
use podspy_tests::{Namespace, assert_contains, eventually, is_ready, items, kubectl, manifest, run, sidecar_of};

use crate::installation;
use crate::traffic;

#[test]
fn a_rolling_restart_rejects_no_pod_and_misses_none() {
    let old = installation::use_defaults();
    let admissions = traffic::during(|| {
        kubectl(&["-n", NAME, "rollout", "restart", "deployment", NAME]).ok();
        assert!(Replica::settled().iter().all(|new| old.iter().all(|old| old.name() != new.name())));
    });
    admissions.assert_all_injected();
}

#[test]
fn a_killed_replica_rejects_no_pod_and_comes_back() {
    let victim = installation::use_defaults().remove(0);
    let restarts = |replica: &Replica| replica.0["status"]["containerStatuses"][0]["restartCount"].as_u64();
    let admissions = traffic::during(|| {
        run("sh", &["-c", r#"kill -KILL "$0""#, &victim.pid().to_string()]).ok();
        eventually("the replica to be ready again", || {
            let now = Replica::all().into_iter().find(|replica| replica.name() == victim.name())?;
            (restarts(&now) > restarts(&victim) && is_ready(&now.0)).then_some(())
        });
    });
    assert_eq!(admissions.rejected, 0, "{admissions:?}");
    traffic::during(|| ()).assert_all_injected();
}

#[test]
fn with_the_webhook_down_pods_are_accepted_and_a_capture_is_taken_exactly_once() {
    installation::use_defaults();
    let namespace = Namespace::profiled("down");
    let api = namespace.start(&manifest::go("api", &["-idle"]));
    let sidecar = api.sidecar();
    let captures = || items(&sidecar.get("/v1/captures").expect(200).json()).to_vec();
    let is_injected = || sidecar_of(&namespace.dry_run(&manifest::sleeper("web")).json()).is_some();

    installation::scale(0);
    eventually("the webhook to be gone", || (!is_injected()).then_some(()));
    assert!(Replica::settled().is_empty());
    assert_eq!(api.annotate("podspy/capture=kind=heap").warnings(), "");
    let raw = eventually("the sidecar to act on the raw value", || captures().pop());
    assert_eq!(sidecar.done(raw["id"].as_str().unwrap())["kind"], "heap");

    installation::scale(1);
    eventually("the webhook to be back", || is_injected().then_some(()));
    assert_contains(&api.annotate("team=shop").warnings(), "was set while the webhook was away");
    assert!(api.get()["metadata"]["annotations"]["podspy/capture"].is_null());
    // Once a later request is served, the sidecar has seen all that came before it.
    sidecar.done(&api.request_capture("kind=goroutine"));
    let kinds: Vec<_> = captures().iter().map(|record| record["kind"].clone()).collect();
    assert_eq!(kinds, ["goroutine", "heap"]);
}
