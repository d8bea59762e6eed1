//! A worker that leaks until the kernel kills it.

use podspy_tests::manifest::annotated;
use podspy_tests::{Plugin, assert_contains, eventually, id_of};

use crate::planted::{app, namespace_with_programs, with_resources};

#[test]
fn a_worker_that_leaks_until_it_is_killed_leaves_a_capture_that_names_the_holder() {
    const HOLDER: &str = "AuditTrail.SEEN;list;bytes";
    let namespace = namespace_with_programs();
    let pod = with_resources(app("leak", "leaking_worker.py"), "limits", "memory", "96Mi");
    let sidecar = namespace.start(&annotated(pod, "podspy/when", "memory>40%; exit")).sidecar();
    let exit = sidecar.taken_by("exit", "growth");
    assert_contains(exit["trigger"]["cause"].as_str().unwrap(), "OOM kill");

    let walk = sidecar.taken_by("memory>40%", "retained");
    assert_contains(&sidecar.profile(id_of(&walk), "text").text(), HOLDER);
    let diagnosis = eventually("a diagnosis that begins with the kill", || {
        let diagnosis = Plugin::of(&namespace).run("diagnose leak -d 1s -o json").json();
        (diagnosis["findings"][0]["code"] == "oom_killed").then_some(diagnosis)
    });
    let finding = diagnosis["findings"][0]["message"].as_str().unwrap();
    assert!(finding.contains(&format!("{HOLDER} held ")) && !finding.contains("A capture of retained"), "{finding}");
    assert_contains(diagnosis["pods"][0]["last_walk"]["paths"][0]["path"].as_str().unwrap(), HOLDER);
}
