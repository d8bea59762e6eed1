//! Pictures that rest on little: each says so, and names no code that it cannot support.

use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Sidecar, assert_contains, assert_note, id_of, items};
use serde_json::Value;

use crate::harness::{Interpreter, MEBIBYTE, Pod, Spec};
use crate::history::cut_until_followed;

const UNEXPLAINED: [&str; 2] = ["[between samples]", "[just after a rise]"];

fn is_thin(record: &Value) -> bool {
    items(&record["notes"]).iter().any(|note| note["code"] == "thin_picture")
}

#[test]
fn few_samples_get_a_note_and_enough_get_none_and_a_stop_is_not_idleness() {
    for app in [Spec::ruby(&[SPINNING_METHOD]), Spec::go(&[])] {
        let (_pod, sidecar) = Pod::with_app(app);
        let id = sidecar.start_capture("duration=5m&rate=1");
        let stopped = sidecar.stop(&id);
        assert!(stopped["error"]["code"] == "interrupted" || is_thin(&stopped), "{stopped:#}");

        // Samples that a loaded machine makes unequal are worth less than their number.
        let loses_the_note = [4, 10, 30].into_iter().any(|seconds| {
            let record = sidecar.done(&sidecar.start_capture(&format!("duration={seconds}s&rate=199")));
            let samples = record["samples"].as_u64().unwrap();
            assert!(samples >= Sidecar::ENOUGH_SAMPLES || is_thin(&record), "{record:#}");
            !is_thin(&record)
        });
        assert!(loses_the_note, "{:#?}", sidecar.records());
    }
}

#[test]
fn a_handful_of_gos_samples_gets_a_note() {
    let (_pod, sidecar) = Pod::with_app(Spec::go(&[]).cores(0.2));
    assert_note(&sidecar.done(&sidecar.start_capture("duration=2s")), "thin_picture", "this rests on only");
}

/// Leaks until the OOM kill, and checks a live capture and that of the `exit` rule.
fn assert_no_false_culprit(runtime: &'static str, script: &str, leak: &[&str], cores: f64) {
    let pod = Pod::new();
    pod.annotate("podspy/when", "exit");
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(1));
    let app = pod.start(Interpreter::newest(runtime).script(script, leak).memory(32 * MEBIBYTE).cores(cores));
    cut_until_followed(&sidecar, app.pid());
    // History is alone at first. A live capture would lend it its faster samples.
    app.tell("leak");
    app.wait_for_exit();
    let past = sidecar.taken_by("exit", "growth");

    let app = pod.start(Interpreter::newest(runtime).script(script, leak).memory(32 * MEBIBYTE).cores(cores));
    let id = sidecar.start_capture("kind=growth&duration=5m");
    sidecar.wait_for_record(&id, "a checkpoint", |record| record["quality"].is_object());
    app.tell("leak");
    for record in [past, sidecar.done(&id)] {
        let text = sidecar.profile(id_of(&record), "text").text();
        eprintln!("{script} {leak:?} at {cores} cores\n{text}");
        assert_contains(&text, "need not be the code that keeps it");
        let folded = sidecar.folded(id_of(&record));
        assert!(folded.total() > 15 * MEBIBYTE, "{text}");
        let unexplained: f64 = UNEXPLAINED.iter().map(|frame| folded.share(&[frame])).sum();
        assert_eq!(text.contains("this cannot tell its cause"), unexplained >= 0.2, "{text}");
        if leak == ["then_compute"] {
            let blamed = folded.share(&["compute"]) - folded.share(&["compute", "[just after a rise]"]);
            assert!(blamed < 0.2, "a method that allocates nothing is blamed:\n{text}");
        }
    }
}

#[test]
fn code_that_only_runs_after_a_leak_is_not_blamed() {
    assert_no_false_culprit("ruby", "leaks.rb", &["then_compute"], 1.0);
}

#[test]
fn nor_is_it_when_the_app_is_throttled() {
    assert_no_false_culprit("ruby", "leaks.rb", &["then_compute"], 0.4);
}

#[test]
fn a_leak_between_naps_says_what_it_cannot_tell() {
    assert_no_false_culprit("ruby", "leaks.rb", &["then_sleep"], 1.0);
}

#[test]
fn a_leak_beside_garbage_says_what_it_cannot_tell() {
    assert_no_false_culprit("ruby", "leaks.rb", &["beside_garbage"], 0.3);
}

#[test]
fn a_leak_of_what_other_code_allocated_says_what_it_cannot_tell() {
    assert_no_false_culprit("python", "leaks.py", &[], 0.5);
}
