//! The findings that tests/cluster/planted.rs does not plant: Go's, uvloop's, and those about memory.

use std::time::Duration;

use podspy_tests::{Sidecar, assert_contains, eventually, eventually_within, id_of, items};
use serde_json::Value;

use crate::harness::{Interpreter, MEBIBYTE, Pod, Signal, Spec};

/// The message of a record's finding about a container. Others are passed over, since the machine may be crowded.
fn message<'a>(record: &'a Value, code: &str, container: &str) -> Option<&'a str> {
    let found = items(&record["findings"]).iter().find(|it| it["code"] == code && it["container"] == container);
    found?["message"].as_str()
}

/// Repeats a capture until the container `app` has this finding, and returns the record.
#[track_caller]
fn capture_until(sidecar: &Sidecar, query: &str, code: &str) -> Value {
    eventually(&format!("{code} in a capture of {query}"), || {
        let record = sidecar.finished(&sidecar.start_capture(query));
        eprintln!("{query}: {} {}", record["findings"], record["error"]);
        message(&record, code, "app").is_some().then_some(record)
    })
}

/// Go's own file does not say which container it is of, so the pod has a second.
#[test]
fn the_kill_of_a_deadlocked_go_app_names_the_stuck_goroutines() {
    let pod = Pod::new();
    pod.annotate("podspy/when", "exit");
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(2));
    pod.start(Spec::command("sleep", &["3600"]).named("helper"));
    pod.start(Spec::go(&["-idle", "-incident=deadlock"]));
    capture_until(&sidecar, "kind=threads&last=100ms", "threads_stuck");
    pod.stop("app", Signal::TERM);

    let dump = sidecar.taken_by("exit", "goroutine");
    let stuck = message(&dump, "threads_stuck", "app").unwrap_or_else(|| panic!("{dump:#}"));
    for part in ["2 goroutines wait for a mutex", "1 in main.audit (", "1 in main.transfer ("] {
        assert_contains(stuck, part);
    }
}

#[test]
fn a_go_app_whose_memory_limit_leaves_no_room_is_gc_heavy_and_an_ordinary_one_is_not() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&["-idle", "-incident=garbage"]));
    let record = capture_until(&sidecar, "duration=5s", "gc_heavy");
    assert_contains(message(&record, "gc_heavy", "app").unwrap(), "GOMEMLIMIT");
    pod.stop("app", Signal::KILL);

    pod.start(Spec::go(&[]));
    let record = sidecar.record(&sidecar.capture_enough("kind=cpu"));
    assert_eq!(message(&record, "gc_heavy", "app"), None);
}

#[test]
fn a_blocked_uvloop_is_found_however_it_was_started_and_an_idle_one_is_not() {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar());
    let starters = ["uvloop", "aiohttp"];
    for starter in starters {
        pod.start(Spec::uvloop(&[starter, "ill"]).named(starter));
        pod.start(Spec::uvloop(&[starter]).named(&format!("{starter}-twin")));
    }
    let record = eventually("both loops to be found blocked", || {
        let record = sidecar.finished(&sidecar.start_capture("kind=wall&duration=3s&rate=49"));
        eprintln!("{:#}", record["findings"]);
        for starter in starters {
            assert_eq!(message(&record, "loop_blocked", &format!("{starter}-twin")), None);
        }
        let names_both = |message: &str| message.contains("look_up_user") && message.contains("waiting in time.sleep");
        let is_named = |starter| message(&record, "loop_blocked", starter).is_some_and(names_both);
        starters.into_iter().all(is_named).then_some(record)
    });
    // uvloop is written in Cython.
    let folded = sidecar.folded(id_of(&record));
    folded.assert_share_above(0.0, &["uvloop.loop.Loop.run_until_complete", "look_up_user", "time.sleep"]);
}

/// This takes over a minute, since a rise in a container's first minute counts as warming up.
#[test]
fn a_leak_is_found_growing_and_a_full_container_near_its_limit_and_churn_is_neither() {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar());
    let python = Interpreter::newest("python");
    for (name, use_of_memory, limit) in [("churning", "churn", 128), ("full", "fill", 128), ("app", "leak", 512)] {
        pod.start(python.script("memory.py", &[use_of_memory]).named(name).memory(limit * MEBIBYTE));
    }
    let app = pod.container("app");
    eventually_within(Duration::from_secs(120), "the leak to begin", || app.log().contains("leaking").then_some(()));

    let record = capture_until(&sidecar, "kind=growth&duration=8s&rate=20", "memory_growing");
    assert_contains(message(&record, "memory_growing", "app").unwrap(), "it reaches its 512Mi limit in");
    assert_contains(message(&record, "memory_near_limit", "full").unwrap_or_default(), "of its 128Mi memory limit");
    let is_of_memory = |it: &&Value| it["code"].as_str().is_some_and(|code| code.starts_with("memory_"));
    assert_eq!(items(&record["findings"]).iter().filter(is_of_memory).count(), 2, "{record:#}");

    let change = capture_until(&sidecar, "kind=retained&duration=7s&container=app", "memory_growing");
    let growing = message(&change, "memory_growing", "app").unwrap();
    assert!(growing.contains("hoard") && growing.contains(";list;bytes grew by "), "{growing}");
}
