//! `kind=tasks` in a sidecar with its default limits.

use podspy_tests::{assert_contains, assert_note, items};

use crate::harness::{Interpreter, Pod, Spec};

#[test]
fn fifty_thousand_tasks_are_one_line_and_are_read_in_slices_beside_another_capture() {
    // The oldest has its tasks in a set, and the newest in a list.
    for python in [Interpreter::oldest("python"), Interpreter::newest("python")] {
        let (_pod, sidecar) = Pod::with_app(python.script("tasks.py", &["50000"]));
        let wall = sidecar.start_capture("kind=wall&duration=10m");
        sidecar.wait_for_record(&wall, "a sample", |record| record["samples"].as_u64() > Some(0));

        let id = sidecar.capture("kind=tasks");
        let record = sidecar.record(&id);
        eprintln!("{python}: {} {}", record["quality"], record["cost"]);
        assert!(record["samples"] == 50_001 && items(&record["notes"]).is_empty(), "{record:#}");
        let text = sidecar.profile(&id, "text").text();
        let group = text.split("\n\n").find(|group| group.starts_with("50000 ×")).unwrap_or_else(|| panic!("{text}"));
        for part in ["[awaiting Future]", "acquire_connection", "send_webhook", "thread=MainThread"] {
            assert_contains(group, part);
        }
        assert_contains(&sidecar.profile(&id, "svg").text(), "acquire_connection");
        // Each slice is a tick of the sampler, at which the other capture gets its sample if one is due.
        let [seconds, rate] = ["seconds", "rate"].map(|field| record["quality"][field].as_f64().unwrap());
        assert!(seconds * rate >= 5.0, "{record:#}");
        assert_note(&sidecar.stop(&wall), "waits_left_out", "Take kind=tasks");

        // The first release's plugin would fail on the whole list.
        let listed = sidecar.request("/v1/captures", &["-H", "User-Agent:"]).json();
        assert_eq!(Vec::from_iter(items(&listed).iter().map(|record| &record["kind"])), ["wall"]);
    }
}

#[test]
fn an_app_without_tasks_is_told_which_kind_to_take() {
    for (app, code) in [(Spec::python(&[]), "idle"), (Spec::ruby(&[]), "wrong_kind")] {
        let (_pod, sidecar) = Pod::with_app(app);
        assert_contains(&sidecar.failed(&sidecar.start_capture("kind=tasks"), code), "ake kind=threads");
    }
}
