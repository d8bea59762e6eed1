//! History: what `podspy/history` keeps, and what `last=` takes from it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use podspy_tests::manifest::{GO_HOT_FUNCTION, SPINNING_METHOD};
use podspy_tests::{Sidecar, assert_contains, assert_note, eventually, id_of, items, pprof_of};
use serde_json::{Value, json};

use crate::assert_spinning;
use crate::harness::{Collector, Interpreter, Pod, Probe, Signal, Spec, path_from};

fn status(sidecar: &Sidecar) -> Value {
    sidecar.get("/v1/history").expect(200).json()
}

/// Waits until history has a process. Whatever that does from then on is sampled.
#[track_caller]
pub fn wait_until_followed(sidecar: &Sidecar, pid: u32) {
    eventually("history to follow the app", || is_followed(sidecar, pid).then_some(()));
}

/// Does the same without waiting for a segment to end by itself, which at full speed takes 10 s.
#[track_caller]
pub fn cut_until_followed(sidecar: &Sidecar, pid: u32) {
    eventually("history to follow the app", || {
        sidecar.finished(&sidecar.start_capture("last=1s"));
        is_followed(sidecar, pid).then_some(())
    });
}

fn is_followed(sidecar: &Sidecar, pid: u32) -> bool {
    items(&status(sidecar)["targets"]).iter().any(|target| target["pid"] == pid && target["problem"].is_null())
}

/// How many of history's files have a name that begins with `prefix`.
fn count_segments(pod: &Pod, prefix: &str) -> usize {
    let files = std::fs::read_dir(pod.store().join("v1/history")).unwrap().flatten();
    files.filter(|file| file.file_name().to_string_lossy().starts_with(prefix)).count()
}

/// Takes `query` from history again and again, until `holds` is true of the record.
#[track_caller]
pub fn recall_until(sidecar: &Sidecar, query: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("history to have {what}"), || {
        Some(sidecar.finished(&sidecar.start_capture(query))).filter(&holds)
    })
}

#[track_caller]
fn recall_enough(sidecar: &Sidecar, query: &str) -> Value {
    recall_until(sidecar, query, "enough samples", |record| {
        // Each attempt ends a segment, and one that has lasted only a few ticks may well have caught no stack.
        let has_enough = record["samples"].as_u64() >= Some(Sidecar::ENOUGH_SAMPLES);
        if !has_enough {
            sleep(Duration::from_secs(1));
        }
        has_enough
    })
}

#[test]
fn history_is_switched_on_and_off_in_a_running_pod() {
    for interpreter in Interpreter::newest_of_each() {
        eprintln!("{interpreter}");
        let (pod, sidecar) = Pod::with_app(interpreter.worker(&[SPINNING_METHOD]));
        assert_contains(&sidecar.failed(&pod.request_capture("last=60s"), "no_history"), "podspy/history=5m");

        pod.annotate("podspy/history", "5m,rate=99");
        eventually("a segment to end by itself", || (status(&sidecar)["bytes"].as_u64() > Some(0)).then_some(()));
        assert_eq!(status(&sidecar)["settings"], json!({"seconds": 300, "rate": 99, "go_cpu": false}));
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
    // A request that is slow to arrive names a later span than was meant, so each try allows for another delay.
    let mut delays = (1..10).map(|fifths| fifths * Duration::from_millis(200)).cycle();
    let earlier = eventually("a span that has only the serving", || {
        let until = since_serving.elapsed() + delays.next()?;
        let record = sidecar.finished(&sidecar.start_capture(&format!("last=5m&until={}ms", until.as_millis())));
        let folded = (record["state"] == "done").then(|| sidecar.folded(id_of(&record)))?;
        (folded.share(&["last_words"]) == 0.0 && folded.share(&["serve"]) > 0.8).then_some(record)
    });
    assert_note(&earlier, "approximate", "s before the capture");
    let used = |figure: &str| earlier["vitals"][0][figure].as_f64().unwrap();
    assert!(used("cores") * used("seconds") < 2.5, "its vitals have the last words' 3 s: {earlier:#}");
    assert_contains(&sidecar.failed(&sidecar.start_capture("last=1h&until=59m"), "no_history"), "goes back only");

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
fn a_change_of_settings_loses_nothing_and_segments_of_any_rate_keep_their_weight() {
    let pod = Pod::new();
    // At full speed a segment lasts 10 s, so each change comes in the midst of one.
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(1));
    let app = pod.start(Spec::ruby(&[]));
    let start = app.perform("serve 0");
    let configure = |value, key: &str, expected: u64| {
        pod.annotate("podspy/history", value);
        eventually("the new settings", || (status(&sidecar)["settings"][key] == expected).then_some(()));
    };
    configure("5m,rate=19", "rate", 19);
    cut_until_followed(&sidecar, app.pid());

    app.perform("serve 0.5");
    configure("10m,rate=19", "seconds", 600);
    let served = app.perform("serve 0.5");
    let before = count_segments(&pod, "cpu.");
    configure("10m,rate=99", "rate", 99);
    // The server shows the new rate before the sampler has it.
    eventually("the change to end the segment", || (count_segments(&pod, "cpu.") > before).then_some(()));
    let end = app.perform("last_words 2");
    // This ends the busy segment, and the idle one after it must not speak for the whole.
    sidecar.capture("last=5m");
    let past = sidecar.done(&sidecar.start_capture("last=5m"));

    let folded = sidecar.folded(id_of(&past));
    let seconds = folded.total() as f64 / 1e9;
    assert!((seconds - (end - start)).abs() < 0.1, "it shows {seconds:.2} s of {:.2} s", end - start);
    folded.assert_share_near((served - start) / (end - start), 0.05, &["serve"]);
    let comments = sidecar.profile(id_of(&past), "pprof").pprof(&["-comments"]);
    assert_contains(&comments, "history went back only");
    assert!(!comments.contains("idle") && !comments.contains("with pid"), "{comments}");
}

#[test]
fn gos_snapshots_are_counted_once_after_a_change_of_settings_in_a_capture_and_in_the_feed() {
    let pod = Pod::new();
    let collector = Collector::new();
    collector.listen(&pod);
    // Rounds of snapshots come so close together that time cannot tell them apart.
    pod.annotate("podspy/history", "10s");
    let sidecar = pod.start_sidecar(collector.sidecar_with_history_feed());
    pod.start(Spec::go(&[]));
    let mut lengths = ["11s", "10s"].into_iter().cycle();
    let mut change = || pod.annotate("podspy/history", lengths.next().unwrap());
    let waiting = |file: &[u8]| {
        let traces = pprof_of(file, &["-top", "-cum", "-focus=main.awaitOrders"]);
        assert_contains(&traces, "Showing nodes accounting for 5,");
    };

    recall_until(&sidecar, "kind=goroutine&last=1s", "a snapshot", |record| record["state"] == "done");
    let batches = || {
        let uploads = collector.uploads(Collector::ACCEPTED).into_iter();
        uploads.filter(|upload| upload.path == "/v1/history/goroutine").collect::<Vec<_>>()
    };
    let earlier = batches().len();
    // `eventually` would pause between the changes.
    let deadline = Instant::now() + Duration::from_secs(90);
    while batches().len() < earlier + 2 {
        assert!(Instant::now() < deadline, "the feed has stopped");
        change();
        sleep(Duration::from_millis(100));
    }
    waiting(&sidecar.profile(&sidecar.capture("kind=goroutine&last=1s"), "pprof").body);
    batches().iter().for_each(|batch| waiting(&batch.result));
}

#[test]
fn history_waits_for_a_starved_sampler_and_calls_no_app_idle_that_it_did_not_watch() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[]));
    let app = pod.container("app");
    pod.annotate("podspy/history", "5m,rate=49");
    wait_until_followed(&sidecar, app.pid());
    let sampler = pod.sidecar_processes("sample")[0].pid;
    pod.signal(sampler, Signal::STOP);
    app.perform("serve 0.5");

    let given_up = sidecar.start_capture("last=5m");
    let patient = sidecar.start_capture("last=5m");
    let record = sidecar.stop(&given_up);
    assert_contains(&format!("{} {}", record["error"], record["notes"]), "had not saved them");
    pod.signal(sampler, Signal::CONT);
    assert_note(&sidecar.done(&patient), "thin_picture", "The app was not idle");
    assert!(sidecar.folded(&patient).total() >= 500_000_000);
}

#[test]
fn what_is_older_than_historys_length_is_dropped() {
    let (pod, sidecar) = Pod::with_app(Spec::python(&[]));
    let app = pod.container("app");
    pod.annotate("podspy/history", "10s,rate=99");
    wait_until_followed(&sidecar, app.pid());
    app.perform("serve 1");
    sidecar.folded(&sidecar.capture("last=1h")).assert_share_above(0.9, &["serve"]);

    eventually("the segments to age", || {
        let mut files = std::fs::read_dir(pod.store().join("v1/history")).unwrap().flatten();
        // Even an idle app has threads to dump.
        files.all(|file| file.file_name().to_string_lossy().starts_with("threads.")).then_some(())
    });
    assert_contains(&sidecar.failed(&sidecar.start_capture("last=1h"), "idle"), "History goes back no further");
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
    let past = recall_enough(&sidecar, "last=5m");
    sidecar.folded(id_of(&past)).assert_share_above(0.5, &[GO_HOT_FUNCTION]);
    assert_note(&past, "no_history", "go-cpu was on for only part of that time");

    // This outlasts one of history's rounds, which waits for its turn in vain.
    sidecar.capture("duration=3s");
    assert_note(
        &sidecar.done(&sidecar.start_capture("last=5m")),
        "profiler_busy",
        "history has a gap: a capture or a scrape held",
    );
}

#[test]
fn the_running_profile_of_each_go_process_is_waited_for_and_one_that_does_not_come_is_noted() {
    let pod = Pod::new();
    pod.annotate("podspy/history", "5m,go-cpu");
    pod.start(Spec::go(&[]));
    // The harness cannot outlast a stop of a container's first process, so this one runs under a shell.
    let go_app = path_from("PODSPY_GO_APP");
    let script = ["-c", r#""$0" -listen=:8081 -pprof=127.0.0.1:6061; exit"#, go_app.to_str().unwrap()];
    pod.start(Spec::command("sh", &script).named("other").probe(Probe::Listens(8081)));
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(1));
    let has_both = |record: &Value| record["state"] == "done" && items(&record["targets"]).len() == 2;
    let past = recall_until(&sidecar, "last=5m", "both processes", has_both);
    let [running, frozen] = ["app", "other"].map(|container| {
        let target = items(&past["targets"]).iter().find(|target| target["container"] == container).unwrap();
        target["pid"].as_u64().unwrap() as u32
    });

    pod.signal(frozen, Signal::STOP);
    let is_missed = |record: &Value, pid| record["notes"].to_string().contains(&format!("of pid {pid} are missing"));
    recall_until(&sidecar, "last=5m", "just one late profile", |it| is_missed(it, frozen) && !is_missed(it, running));
}
