//! History: what `podspy/history` keeps, and what `last=` takes from it.

use std::time::Instant;

use podspy_tests::manifest::{GO_HOT_FUNCTION, SPINNING_METHOD};
use podspy_tests::{Sidecar, assert_contains, assert_note, eventually, id_of, items};
use serde_json::{Value, json};

use crate::assert_spinning;
use crate::harness::{Interpreter, Pod, Spec};

fn status(sidecar: &Sidecar) -> Value {
    sidecar.get("/v1/history").expect(200).json()
}

/// Waits until history has a process. Whatever that does from then on is sampled.
#[track_caller]
pub fn wait_until_followed(sidecar: &Sidecar, pid: u32) {
    eventually("history to follow the app", || {
        items(&status(sidecar)["targets"]).iter().any(|target| target["pid"] == pid).then_some(())
    });
}

/// Takes `query` from history again and again, until `holds` is true of the record.
#[track_caller]
fn recall_until(sidecar: &Sidecar, query: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("history to have {what}"), || {
        Some(sidecar.finished(&sidecar.start_capture(query))).filter(&holds)
    })
}

#[track_caller]
fn recall_enough(sidecar: &Sidecar, query: &str) -> Value {
    recall_until(sidecar, query, "enough samples", |record| record["samples"].as_u64() >= Some(Sidecar::ENOUGH_SAMPLES))
}

#[test]
fn history_is_switched_on_and_off_in_a_running_pod() {
    for interpreter in Interpreter::newest_of_each() {
        eprintln!("{interpreter}");
        let (pod, sidecar) = Pod::with_app(interpreter.worker(&[SPINNING_METHOD]));
        assert_contains(&sidecar.failed(&pod.request_capture("last=60s"), "no_history"), "podspy/history=5m");

        pod.annotate("podspy/history", "5m,rate=49");
        eventually("a segment to end by itself", || (status(&sidecar)["bytes"].as_u64() > Some(0)).then_some(()));
        assert_eq!(status(&sidecar)["settings"], json!({"seconds": 300, "rate": 49, "go_cpu": false}));
        let past = recall_enough(&sidecar, "last=4m");
        assert!(past["quality"]["seconds"].as_f64() >= Some(1.0), "it has a whole segment: {past:#}");
        assert!(past["settings"]["seconds"].is_null(), "it has no live part: {past:#}");
        assert_note(&past, "approximate", "history went back only");
        assert_spinning(&sidecar.folded(id_of(&past)));

        pod.remove_annotation("podspy/history");
        sidecar.failed(&pod.request_capture("last=60s"), "no_history");
        eventually("the sampler to end", || pod.sidecar_processes("sample").is_empty().then_some(()));
        assert_eq!(status(&sidecar), json!({"settings": null, "seconds": 0, "bytes": 0, "targets": []}));
        assert_spinning(&sidecar.folded(id_of(&past)));
    }
}

#[test]
fn last_takes_only_that_span_and_with_a_duration_the_present_too() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[]));
    let app = pod.container("app");
    pod.annotate("podspy/history", "5m,rate=99");
    wait_until_followed(&sidecar, app.pid());

    app.perform("serve 1");
    // Taking from history also ends its running segment, so none holds both methods.
    sidecar.folded(&sidecar.capture("last=5m")).assert_share_above(0.9, &["serve"]);
    let since_serving = Instant::now();
    app.perform("last_words 3");
    let recent = sidecar.folded(&sidecar.capture(&format!("last={}ms", since_serving.elapsed().as_millis())));
    assert_eq!(recent.share(&["serve"]), 0.0);
    recent.assert_share_above(0.9, &["last_words"]);

    let id = sidecar.start_capture("last=5m&duration=5m");
    sidecar.wait_for_record(&id, "a checkpoint", |record| record["quality"].is_object());
    app.perform("recycle_workers 1");
    sidecar.stop(&id);
    let whole = sidecar.folded(&id);
    whole.assert_share_near(0.6, 0.1, &["last_words"]);
    whole.assert_share_near(0.2, 0.1, &["recycle_workers"]);
    whole.assert_unsampled_below(0.1);
}

#[test]
fn what_is_older_than_historys_length_is_dropped() {
    let (pod, sidecar) = Pod::with_app(Spec::python(&[]));
    let app = pod.container("app");
    pod.annotate("podspy/history", "10s,rate=49");
    wait_until_followed(&sidecar, app.pid());
    app.perform("serve 1");
    sidecar.folded(&sidecar.capture("last=1h")).assert_share_above(0.9, &["serve"]);

    eventually("the segments to age", || (status(&sidecar)["bytes"] == 0).then_some(()));
    assert_contains(&sidecar.failed(&sidecar.start_capture("last=1h"), "idle"), "used no CPU in that time");
}

#[test]
fn a_sampler_that_is_killed_leaves_a_gap_that_is_named_and_history_goes_on() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[]));
    let app = pod.container("app");
    pod.annotate("podspy/history", "5m,rate=49");
    wait_until_followed(&sidecar, app.pid());
    app.perform("serve 1");
    sidecar.capture("last=5m");

    pod.kill_sidecar_process("sample");
    app.tell(SPINNING_METHOD);
    let past = recall_until(&sidecar, "last=5m", "the time after the gap", |record| {
        sidecar.folded(id_of(record)).share(&[SPINNING_METHOD]) > 0.0
    });
    assert_note(&past, "out_of_memory", "history has a gap");
    sidecar.folded(id_of(&past)).assert_share_above(0.0, &["serve"]);
}

#[test]
fn a_pods_own_setting_wins_over_its_namespaces_and_a_bad_one_is_shown() {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_HISTORY", "2m"));
    let wait_for_length = |seconds: Value| {
        eventually("history's new length", || (status(&sidecar)["settings"]["seconds"] == seconds).then_some(()));
    };
    wait_for_length(json!(120));
    pod.annotate("podspy/history", "off");
    wait_for_length(json!(null));

    pod.annotate("podspy/history", "5");
    pod.wait_for_sidecar_log(&["ignoring podspy/history", "too short"]);
    wait_for_length(json!(120));
    assert_contains(status(&sidecar)["problem"]["message"].as_str().unwrap(), "podspy/history is ignored");

    pod.annotate("podspy/when", "exit; cpu>100%");
    let rules = sidecar.rule("exit; cpu>100%");
    assert_eq!(rules["state"], "blocked");
    assert_contains(rules["problem"]["message"].as_str().unwrap(), "from 1 to 99");
    pod.annotate("podspy/when", "exit");
    sidecar.rule("exit");
    assert_eq!(items(&sidecar.get("/v1/rules").json()).len(), 1);
}

#[test]
fn gos_history_has_snapshots_and_holds_the_profiler_only_if_asked() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&[]));
    pod.annotate("podspy/history", "5m");
    for (kind, function) in [("heap", "main.fillCache"), ("goroutine", "main.awaitOrders")] {
        let past = recall_until(&sidecar, &format!("kind={kind}&last=30s"), kind, |record| record["state"] == "done");
        assert_note(&past, "approximate", "history's snapshot");
        sidecar.folded(id_of(&past)).assert_share_above(0.0, &[function]);
    }
    assert_contains(&sidecar.failed(&sidecar.start_capture("last=30s"), "no_history"), "go-cpu=true");

    pod.annotate("podspy/history", "5m,go-cpu");
    sidecar.folded(id_of(&recall_enough(&sidecar, "last=5m"))).assert_share_above(0.5, &[GO_HOT_FUNCTION]);

    // This outlasts one of history's rounds, which waits for its turn in vain.
    sidecar.capture("duration=3s");
    assert_note(
        &sidecar.done(&sidecar.start_capture("last=5m")),
        "profiler_busy",
        "history has a gap: a capture or a scrape held",
    );
}
