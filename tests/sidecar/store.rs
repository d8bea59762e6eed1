//! What becomes of captures when the sidecar, or its server, starts again.

use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Sidecar, assert_note};

use crate::assert_spinning;
use crate::harness::{Pod, Signal, Spec};

#[test]
fn a_result_outlives_a_restart_of_the_sidecar_and_stays_until_deleted() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]));
    let id = sidecar.repeat_until_enough(|seconds| pod.request_capture(&format!("{seconds}s,rate=299")));
    let record = sidecar.record(&id);
    let deleted = pod.request_capture("threads");
    sidecar.done(&deleted);
    sidecar.delete(&format!("/v1/captures/{deleted}")).expect(204);
    let count = sidecar.records().len();

    pod.stop("podspy", Signal::KILL);
    let sidecar = pod.start_sidecar(Spec::sidecar());
    assert_eq!(sidecar.record(&id), record);
    assert_spinning(&sidecar.folded(&id));

    // Once a later request has been served, the sidecar has seen the old ones again, and must have repeated none.
    sidecar.done(&pod.request_capture("threads"));
    assert_eq!(sidecar.record(&id), record);
    assert_eq!(sidecar.records().len(), count + 1);

    sidecar.delete(&format!("/v1/captures/{id}")).expect(204);
    sidecar.get(&format!("/v1/captures/{id}/profile")).expect(404).problem("unknown_capture");
}

#[test]
fn a_server_that_is_killed_comes_back_with_the_last_checkpoint_and_the_container_lasts() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]));
    let id = sidecar.start_capture("duration=5m&rate=299");
    pod.wait_until_stored(&id, |record| record["samples"].as_u64() >= Some(Sidecar::ENOUGH_SAMPLES));
    pod.kill_sidecar_process("serve");

    let sidecar = Sidecar::on_loopback();
    let record = sidecar.done(&id);
    assert_eq!(record["stopped_early"], true);
    assert_note(&record, "interrupted", "the sidecar restarted during the capture");
    assert_spinning(&sidecar.folded(&id));
    sidecar.capture("kind=threads");
    assert_eq!(pod.container("podspy").exit_status(), None);
}

#[test]
fn sigterm_ends_a_running_capture_with_what_it_has_and_an_apps_sighup_ends_nothing() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]));
    let id = sidecar.start_capture("duration=5m&rate=299");
    pod.signal(pod.container("podspy").pid(), Signal::HUP);
    sidecar.wait_for_enough_samples(&id);
    assert!(pod.stop("podspy", Signal::TERM).success());
    pod.wait_for_sidecar_log(&["capture done", &id, "stopped early"]);

    let sidecar = pod.start_sidecar(Spec::sidecar());
    assert_eq!(sidecar.done(&id)["stopped_early"], true);
    assert_spinning(&sidecar.folded(&id));
}
