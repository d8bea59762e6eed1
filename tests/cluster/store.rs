//! What happens to results after the capture.

use podspy_tests::Namespace;

use crate::{SPINNING_METHOD, spinning_ruby};

#[test]
fn a_result_outlives_a_restart_of_the_sidecar_and_stays_until_deleted() {
    let namespace = Namespace::profiled("restart");
    let worker = namespace.start(&spinning_ruby("worker"));
    let id = worker.request_capture("2s");
    let record = worker.sidecar().done(&id);

    let processes = worker.processes();
    let supervisor = processes.iter().find(|process| process.command == "/podspy-sidecar");
    let supervisor = supervisor.unwrap_or_else(|| panic!("no supervisor among {processes:#?}"));
    worker.exec(&["kill", "-KILL", &supervisor.pid.to_string()]).ok();
    let pod = worker.wait_until("a new sidecar is running", |pod| {
        let sidecar = &pod["status"]["initContainerStatuses"][0];
        sidecar["restartCount"] == 1 && sidecar["state"]["running"].is_object()
    });
    assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "the app carries on");

    let sidecar = worker.sidecar();
    assert_eq!(sidecar.record(&id), record);
    sidecar.folded(&id).assert_share_above(0.8, &[SPINNING_METHOD]);

    // Once a later request has been served, the sidecar has seen the old one again, and must not have repeated it.
    let later = worker.request_capture("1s");
    sidecar.done(&later);
    assert_eq!(sidecar.record(&id), record);
    assert_eq!(sidecar.get("/v1/captures").expect(200).json().as_array().unwrap().len(), 2);

    let deleted = sidecar.delete(&format!("/v1/captures/{id}"));
    assert!((200..300).contains(&deleted.status), "{}", deleted.text());
    sidecar.get(&format!("/v1/captures/{id}/profile")).expect(404).problem("unknown_capture");
}
