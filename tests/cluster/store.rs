//! The store's volume, when the kubelet restarts the sidecar.

use podspy_tests::Namespace;
use podspy_tests::manifest::{SPINNING_METHOD, cpu_limited, spinning_ruby};

#[test]
fn a_result_outlives_a_restart_of_the_sidecar_and_the_app_carries_on() {
    let namespace = Namespace::profiled("restart");
    let worker = namespace.start(&cpu_limited(spinning_ruby("worker"), "200m"));
    let id = worker.request_capture("threads");
    let record = worker.sidecar().done(&id);

    worker.kill_sidecar();

    // Once a later request has been served, the sidecar has seen the old one again, and must not have repeated it.
    let sidecar = worker.sidecar();
    sidecar.done(&worker.request_capture("threads"));
    assert_eq!(sidecar.records().len(), 2);
    assert_eq!(sidecar.record(&id), record);
    assert_eq!(sidecar.folded(&id).share(&[SPINNING_METHOD]), 1.0);
}
