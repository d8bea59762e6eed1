//! The rules of `podspy/when`, which capture by themselves.

use std::os::unix::process::ExitStatusExt;

use jiff::{SignedDuration, Timestamp};
use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Sidecar, assert_contains, eventually, id_of, items};
use serde_json::{Value, json};

use crate::assert_spinning;
use crate::harness::{Interpreter, MEBIBYTE, Pod, Probe, Signal, Spec};
use crate::history::{cut_until_followed, wait_until_followed};

/// A look-back is then 30 s, which holds all of a test's work on a slow machine too.
const LONG_LOOK_BACK: u32 = 2;

fn cause(record: &Value) -> &str {
    record["trigger"]["cause"].as_str().unwrap()
}

#[track_caller]
fn wait_for_state(sidecar: &Sidecar, rule: &str, state: &str) -> Value {
    eventually(&format!("the rule {rule} to be {state}"), || Some(sidecar.rule(rule)).filter(|it| it["state"] == state))
}

#[test]
fn a_cpu_rule_takes_what_led_up_to_it_in_the_busy_container_alone() {
    const RULE: &str = "cpu>40% for 4s";
    let pod = Pod::new();
    // A shorter segment of so slow an app may catch no stack.
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(LONG_LOOK_BACK));
    let app = pod.start(Spec::ruby(&[SPINNING_METHOD]).cores(0.2));
    pod.start(Spec::command("sleep", &["3600"]).named("helper").cores(0.2));
    pod.annotate("podspy/history", "5m,rate=99");
    cut_until_followed(&sidecar, app.pid());
    let asked = sidecar.capture("kind=threads");

    pod.annotate("podspy/when", &format!("{RULE}; memory>90%"));
    let taken = sidecar.taken_by(RULE, "cpu");
    let live_seconds = taken["settings"]["seconds"].as_f64().unwrap();
    assert!(taken["quality"]["seconds"].as_f64() >= Some(4.0 + live_seconds), "it has past and present: {taken:#}");
    assert_spinning(&sidecar.folded(id_of(&taken)));
    let text = sidecar.profile(id_of(&taken), "text").text();
    assert_contains(&text, "Taken by the rule cpu>40% for 4s: in container app");
    assert_eq!(items(&sidecar.rule(RULE)["fired_at"]).len(), 1);
    assert_eq!(sidecar.record("latest")["id"], asked, "latest is the newest that a person asked for");

    let blocked = sidecar.rule("memory>90%");
    assert_eq!(blocked["state"], "blocked");
    assert_contains(blocked["problem"]["message"].as_str().unwrap(), "has no limit");

    pod.remove_annotation("podspy/history");
    pod.remove_annotation("podspy/when");
    eventually("the sidecar's workers to end", || {
        ["sample", "watch"].iter().all(|role| pod.sidecar_processes(role).is_empty()).then_some(())
    });
}

#[test]
fn a_memory_rule_takes_the_growth_that_led_up_to_it_and_what_holds_the_memory() {
    let pod = Pod::on_one_cpu();
    pod.annotate("podspy/history", "5m");
    pod.annotate("podspy/when", "memory>50%");
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(LONG_LOOK_BACK));
    let app = pod.start(Spec::ruby(&[]).memory(200 * MEBIBYTE));
    wait_until_followed(&sidecar, app.pid());
    assert_eq!(sidecar.rule("memory>50%")["fired_at"], json!([]));

    app.perform("leak 110");
    let taken = sidecar.taken_by("memory>50%", "growth");
    assert_contains(cause(&taken), "of 200 MiB in use");
    let folded = sidecar.folded(id_of(&taken));
    assert!(folded.total() > 90 * MEBIBYTE, "{} bytes, for a leak of 110 MiB", folded.total());
    // History samples closely only once it has seen the memory begin to grow.
    folded.assert_share_above(0.8, &["leak"]);
    folded.assert_unsampled_below(0.2);

    let walk = sidecar.taken_by("memory>50%", "retained");
    sidecar.folded(id_of(&walk)).assert_share_above(0.7, &["HOARD", "Array", "String"]);
}

#[test]
fn a_memory_rule_takes_gos_heap_of_now_and_of_before() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&[]));
    pod.annotate("podspy/history", "1m");
    wait_until_followed(&sidecar, pod.container("app").pid());
    // History lists a process before it has taken its snapshots, of which the heap is the first.
    eventually("history's first heap", || {
        (sidecar.get("/v1/history").json()["bytes"].as_u64() > Some(0)).then_some(())
    });
    pod.annotate("podspy/when", "memory>4Mi");

    let heaps = eventually("two heaps", || Some(sidecar.records()).filter(|records| records.len() == 2));
    for heap in &heaps {
        assert_eq!(heap["kind"], "heap");
        assert_eq!(heap["trigger"]["rule"], "memory>4Mi");
        sidecar.folded(id_of(heap)).assert_share_above(0.0, &["main.fillCache"]);
    }
    assert_eq!(heaps.iter().filter(|heap| heap["settings"]["last"].is_number()).count(), 1, "{heaps:#?}");
}

#[test]
fn a_rule_sees_a_container_whose_process_was_in_the_pod_before_its_mounts() {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_WHEN", "memory>4Mi"));
    eventually("the sidecar to watch for containers", || pod.sidecar_processes("watch").pop());
    pod.start(Spec::go(&[]).started_as_by_crun());
    assert_eq!(sidecar.taken_by("memory>4Mi", "heap")["trigger"]["container"], "app");
}

#[test]
fn a_start_is_captured_and_so_is_a_restart() {
    const RULE: &str = "start for 3s";
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_WHEN", format!("{RULE}; cooldown=1s")));
    let app = Spec::ruby(&[SPINNING_METHOD]).probe(Probe::None);
    pod.start(app.clone());

    let first = sidecar.taken_by(RULE, "cpu");
    assert_eq!(cause(&first), "the main process started");
    let folded = sidecar.folded(id_of(&first));
    folded.assert_share_above(0.8, &[SPINNING_METHOD]);
    folded.assert_unsampled_below(0.2);

    pod.stop("app", Signal::KILL);
    let pid = pod.start(app).pid();
    eventually("a capture of the new process", || {
        Some(sidecar.taken_by(RULE, "cpu")).filter(|record| record["targets"][0]["pid"] == pid)
    });
}

#[test]
fn an_exit_takes_the_last_moments_in_their_true_shares() {
    for interpreter in Interpreter::newest_of_each() {
        eprintln!("{interpreter}");
        let pod = Pod::new();
        pod.annotate("podspy/when", "exit");
        pod.annotate("podspy/history", "1m,rate=49");
        let sidecar = pod.start_sidecar(Spec::sidecar().speedup(LONG_LOOK_BACK));
        let app = pod.start(interpreter.worker(&[]));
        wait_until_followed(&sidecar, app.pid());

        // The app counts in CPU time, so these give about 200 samples however slow the machine is.
        let before = app.perform("serve 1");
        // This ends history's segment. Each is scaled to the kernel's CPU time, so the machine's load moves no share.
        sidecar.capture("last=1m");
        let total = app.perform("last_words 3");
        app.tell("quit");

        let exit = sidecar.taken_by("exit", "cpu");
        assert_contains(cause(&exit), "the main process ended");
        let folded = sidecar.folded(id_of(&exit));
        folded.assert_share_near((total - before) / total, 0.05, &["last_words"]);
        folded.assert_unsampled_below(0.1);
        let seconds = folded.total() as f64 / 1e9;
        assert!((seconds / total - 1.0).abs() < 0.1, "it shows {seconds:.2} s of the {total:.2} s that the app used");
    }
}

#[test]
fn the_kill_of_a_deadlocked_app_leaves_the_stuck_stacks() {
    let pod = Pod::new();
    pod.annotate("podspy/when", "exit");
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(5));
    let app = pod.start(Spec::python(&[]));
    // Threads that begin under history's eyes and sleep at once are the hardest to notice.
    wait_until_followed(&sidecar, app.pid());
    app.perform("deadlock");
    let is_stuck = |record: &Value| record["findings"][0]["code"] == "threads_stuck";
    eventually("history to see that the threads do not move", || {
        is_stuck(&sidecar.finished(&sidecar.start_capture("kind=threads&last=100ms"))).then_some(())
    });
    pod.stop("app", Signal::TERM);

    let dump = sidecar.taken_by("exit", "threads");
    assert!(is_stuck(&dump) && !cause(&dump).contains("OOM"), "{dump:#}");
    assert_eq!((&dump["samples"], &dump["vitals"][0]["oom_kills"]), (&json!(3), &json!(0)), "{dump:#}");
    for function in ["transfer", "reconcile"] {
        assert_contains(&sidecar.profile(id_of(&dump), "folded").text(), function);
    }
}

#[test]
fn a_recycled_worker_is_neither_a_start_nor_an_exit() {
    let pod = Pod::new();
    pod.annotate("podspy/when", "start for 1s; exit; cooldown=100ms");
    let sidecar = pod.start_sidecar(Spec::sidecar());
    let app = pod.start(Spec::ruby(&[]));
    let fired = |rule| items(&sidecar.rule(rule)["fired_at"]).len();
    eventually("the app's own start", || (fired("start for 1s") == 1).then_some(()));

    app.perform("recycle_workers 2");
    // The exit rule keeps history by itself.
    let no_growth = eventually("a segment with no growth", || {
        Some(sidecar.get("/debug/pprof/growth?last=100ms")).filter(|answer| answer.status != 200)
    });
    assert_contains(&no_growth.text(), "passed no peak");
    assert_eq!(fired("start for 1s"), 1);
    assert_eq!(fired("exit"), 0);
}

#[test]
fn an_oom_kill_of_the_app_or_of_a_worker_leaves_what_grew() {
    for order in ["leak 1000", "leak_in_a_child 1000"] {
        eprintln!("{order}");
        let pod = Pod::on_one_cpu();
        pod.annotate("podspy/when", "exit");
        let sidecar = pod.start_sidecar(Spec::sidecar().speedup(LONG_LOOK_BACK));
        let app = pod.start(Spec::ruby(&[]).memory(160 * MEBIBYTE));
        wait_until_followed(&sidecar, app.pid());
        app.tell(order);

        let taken = sidecar.taken_by("exit", "growth");
        assert_eq!(app.cgroup.oom_kills(), 1);
        assert_eq!(taken["vitals"][0]["oom_kills"], 1, "{taken:#}");
        if order.contains("child") {
            assert_eq!(cause(&taken), "a process was killed for lack of memory (an OOM kill)");
            assert_eq!(app.exit_status(), None);
        } else {
            assert_contains(cause(&taken), "the main process ended in an OOM kill");
            assert_eq!(app.wait_for_exit().signal(), Some(Signal::KILL.as_raw()));
        }
        let folded = sidecar.folded(id_of(&taken));
        assert!(folded.total() > 100 * MEBIBYTE, "{} bytes, under a limit of 160 MiB", folded.total());
        folded.assert_share_above(0.8, &["leak"]);
        folded.assert_unsampled_below(0.2);
    }
}

#[test]
fn a_rule_cools_down_between_firings_and_stops_at_its_hourly_cap() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&["-idle"]));
    pod.annotate("podspy/when", "memory>1Mi; cooldown=2s; hourly=2");
    let status = wait_for_state(&sidecar, "memory>1Mi", "capped");

    let times: Vec<Timestamp> = serde_json::from_value(status["fired_at"].clone()).unwrap();
    assert_eq!(times.len(), 2, "{status:#}");
    assert!(times[1].duration_since(times[0]) >= SignedDuration::from_secs(2), "{status:#}");
    assert_eq!(status["ready_at"], json!(times[0] + SignedDuration::from_hours(1)));
}

#[test]
fn a_cooldown_outlasts_a_restart_of_the_server() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&[]));
    pod.annotate("podspy/when", "memory>1Mi");
    sidecar.taken_by("memory>1Mi", "heap");
    pod.kill_sidecar_process("serve");

    // Once this second rule has fired, the first has been judged again too.
    let sidecar = Sidecar::on_loopback();
    pod.annotate("podspy/when", "memory>1Mi; memory>2Mi");
    sidecar.taken_by("memory>2Mi", "heap");
    let status = sidecar.rule("memory>1Mi");
    assert_eq!(status["state"], "cooling_down");
    assert_eq!(items(&status["fired_at"]).len(), 1);
}
