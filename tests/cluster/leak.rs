//! `diagnose` names what holds the memory, of a worker that was killed for it and of an app that is about to be.

use podspy_tests::manifest::annotated;
use podspy_tests::{Plugin, assert_contains, eventually, id_of, items};

use crate::planted::{app, namespace_with_programs, with_resources};

#[test]
fn a_worker_that_leaks_until_it_is_killed_leaves_a_capture_that_names_the_holder() {
    const HOLDER: &str = "AuditTrail.SEEN;list;bytes";
    let namespace = namespace_with_programs();
    let pod = with_resources(app("leak", "leaking_worker.py"), "limits", "memory", "96Mi");
    let leak = namespace.start(&annotated(pod, "podspy/when", "memory>40%; exit"));
    let sidecar = leak.sidecar();
    let walk = sidecar.taken_by("memory>40%", "retained");
    leak.exec(&["sh", "-c", ": >/tmp/walked"]).ok();
    let exit = sidecar.taken_by("exit", "growth");
    assert_contains(exit["trigger"]["cause"].as_str().unwrap(), "OOM kill");

    assert_contains(&sidecar.profile(id_of(&walk), "text").text(), HOLDER);
    let diagnosis = eventually("a diagnosis that begins with the kill", || {
        let diagnosis = Plugin::of(&namespace).run("diagnose leak -d 1s -o json").json();
        (diagnosis["findings"][0]["code"] == "oom_killed").then_some(diagnosis)
    });
    let finding = diagnosis["findings"][0]["message"].as_str().unwrap();
    assert!(finding.contains(&format!("{HOLDER} held ")) && !finding.contains("A capture of retained"), "{finding}");
    assert_contains(diagnosis["pods"][0]["last_walk"]["paths"][0]["path"].as_str().unwrap(), HOLDER);
}

#[test]
fn diagnose_walks_the_heap_of_an_app_that_is_near_its_limit() {
    const HOLDER: &str = "__main__.CACHE;list;bytes";
    let namespace = namespace_with_programs();
    namespace.start(&with_resources(app("full", "full.py"), "limits", "memory", "128Mi"));
    let diagnosis = Plugin::of(&namespace).run("diagnose full -d 1s -o json").json();
    let finding = items(&diagnosis["findings"]).iter().find(|finding| finding["code"] == "memory_near_limit");
    let message = finding.and_then(|finding| finding["message"].as_str()).unwrap_or_else(|| panic!("{diagnosis:#}"));
    assert_contains(message, &format!("{HOLDER} held "));
    assert_eq!(diagnosis["pods"][0]["holders"]["paths"][0]["path"], HOLDER);
}
