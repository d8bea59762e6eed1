//! Apps that cannot be read when the sidecar first sees them. sampler/tests holds the sampler's part, for each engine.

use std::path::{Path, PathBuf};
use std::process::Command;

use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Sidecar, assert_contains, assert_note, eventually, id_of, items};
use serde_json::Value;

use crate::harness::{Collector, Interpreter, Pod, Probe, Signal, Spec, path_from};

/// Compiles a program of tests/apps/starting into `folder`.
fn compile(name: &str, flags: &[&str], folder: &Path) -> PathBuf {
    let source = format!("{}/apps/starting/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let output = folder.join(name);
    assert!(Command::new("cc").arg(source).args(flags).arg("-o").arg(&output).status().unwrap().success());
    output
}

fn newest_ruby(file: &str) -> PathBuf {
    path_from("PODSPY_TOOLS").join(Interpreter::newest("ruby").to_string()).join(file)
}

/// A C program that loads Ruby at one line of input, and from the next on spins in `plug_in`.
fn ruby_host(folder: &Path) -> Spec {
    let library = newest_ruby("lib/libruby.so");
    let script = "def plug_in = loop { 100_000.times { |n| n * n }; sleep 0.005 }; plug_in";
    let arguments = [library.to_str().unwrap(), "--disable-gems", "-e", script];
    Spec::command(compile("host", &["-ldl"], folder), &arguments).probe(Probe::Prints("waiting"))
}

/// Waits until the processes that history lists pass the test, and returns them.
#[track_caller]
fn wait_for_history(sidecar: &Sidecar, what: &str, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    eventually(what, || Some(items(&sidecar.get("/v1/history").json()["targets"]).to_vec()).filter(|it| holds(it)))
}

fn has_problem(target: &Value, code: &str) -> bool {
    target["problem"]["code"] == code
}

#[track_caller]
fn assert_no_problem(record: &Value, code: &str) {
    assert!(items(&record["targets"]).iter().all(|target| target["problem"].is_null()), "{record:#}");
    assert!(items(&record["notes"]).iter().all(|note| note["code"] != code), "{record:#}");
}

#[test]
fn an_app_that_is_held_in_its_start_up_gets_its_captures_its_history_and_its_rules() {
    const START: &str = "start for 2s";
    let folder = tempfile::tempdir().unwrap();
    let hold = compile("hold", &["-shared", "-fPIC"], folder.path());
    for interpreter in Interpreter::newest_of_each() {
        eprintln!("{interpreter}");
        let pod = Pod::new();
        let collector = Collector::new();
        collector.listen(&pod);
        pod.annotate("podspy/history", "1m,rate=49");
        // The start rule's patience and the exit rule's look-back must outlast the test on a slow machine too.
        let sidecar = pod.start_sidecar(collector.sidecar().speedup(4).env("PODSPY_WHEN", format!("{START}; exit")));
        let app = pod.start(interpreter.worker(&[SPINNING_METHOD]).env("LD_PRELOAD", &hold).probe(Probe::None));

        eventually("the app to be held", || {
            sidecar.targets().iter().any(|it| has_problem(it, "still_starting")).then_some(())
        });
        let long = sidecar.start_capture("duration=5m&rate=299");
        assert_contains(&sidecar.failed(&sidecar.start_capture("kind=threads"), "still_starting"), "container app");
        wait_for_history(&sidecar, "history to name the app", |targets| {
            targets.iter().any(|it| has_problem(it, "still_starting"))
        });
        sidecar.failed(&sidecar.start_capture("last=1m"), "still_starting");

        let dump = sidecar.start_capture("kind=threads");
        app.tell("");
        sidecar.done(&dump);
        let start = sidecar.taken_by(START, "cpu");
        sidecar.folded(id_of(&start)).assert_share_above(0.5, &[SPINNING_METHOD]);
        sidecar.wait_for_enough_samples(&long);
        sidecar.stop(&long);
        sidecar.folded(&long).assert_share_above(0.8, &[SPINNING_METHOD]);

        wait_for_history(&sidecar, "history to sample the app", |targets| {
            targets.iter().all(|it| it["problem"].is_null())
        });
        eventually("history to have the app's work", || {
            (sidecar.finished(&sidecar.start_capture("last=1m"))["samples"].as_u64() >= Some(5)).then_some(())
        });
        pod.stop("app", Signal::KILL);
        let exit = sidecar.taken_by("exit", "cpu");
        assert_no_problem(&exit, "still_starting");
        sidecar.folded(id_of(&exit)).assert_share_above(0.5, &[SPINNING_METHOD]);

        collector.wait_for_capture(id_of(&exit));
        let uploads = collector.uploads(Collector::ACCEPTED);
        let starts = uploads.iter().map(|upload| &upload.record).filter(|record| record["trigger"]["rule"] == START);
        assert_eq!(starts.map(id_of).collect::<Vec<_>>(), [id_of(&start)], "the collector hears of no failed try");
    }
}

#[test]
fn a_snapshot_waits_for_an_app_that_is_ready_for_a_survey_but_not_for_its_engine() {
    let folder = tempfile::tempdir().unwrap();
    let hold = compile("hold_late", &["-shared", "-fPIC"], folder.path());
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(1));
    let python = Interpreter::newest("python").worker(&[SPINNING_METHOD]);
    let app = pod.start(python.env("LD_PRELOAD", &hold).probe(Probe::Prints("held")));
    assert!(sidecar.targets()[0]["problem"].is_null());

    let dump = sidecar.start_capture("kind=threads");
    sidecar.wait_for_record(&dump, "a first try", |record| has_problem(&record["targets"][0], "still_starting"));
    app.tell("");
    assert_no_problem(&sidecar.done(&dump), "still_starting");
}

#[test]
fn a_runtime_that_loads_late_is_named_until_it_runs_and_then_sampled() {
    let folder = tempfile::tempdir().unwrap();
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[]));
    let late = pod.start(ruby_host(folder.path()).named("late"));
    pod.annotate("podspy/history", "5m,rate=49");
    let running = sidecar.start_capture("duration=5m&rate=299");
    sidecar.wait_for_record(&running, "two seconds", |record| record["quality"]["seconds"].as_f64() > Some(1.9));

    late.tell("");
    late.wait_for_log(&["loaded"]);
    assert_note(&sidecar.done(&sidecar.start_capture("kind=threads")), "still_starting", "container late");

    late.tell("");
    sidecar.wait_for_enough_samples(&running);
    sidecar.stop(&running);
    let dump = sidecar.capture("kind=threads");
    assert_contains(&sidecar.profile(&dump, "text").text(), "plug_in");
    assert_no_problem(&sidecar.record(&dump), "still_starting");
    // History is slower than the capture, and its first segment also has the interpreter's start.
    eventually("3 s of work", || (late.cgroup.cpu_seconds() > 3.0).then_some(()));
    let past = sidecar.capture("last=5m");
    assert_no_problem(&sidecar.record(&past), "still_starting");
    for id in [running, past] {
        sidecar.folded(&id).assert_share_above(0.8, &["plug_in"]);
    }
}

#[test]
fn a_capture_waits_for_a_young_program_to_load_its_runtime() {
    let folder = tempfile::tempdir().unwrap();
    let host = ruby_host(folder.path());
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(1));
    let app = pod.start(host);
    let id = sidecar.start_capture("duration=5m&rate=299");
    // Surveys take turns, so the capture has made its first by the time that this one ends.
    assert!(sidecar.targets()[0]["runtime"].is_null());

    app.tell("");
    app.tell("");
    sidecar.wait_for_enough_samples(&id);
    sidecar.stop(&id);
    sidecar.folded(&id).assert_share_above(0.8, &["plug_in"]);
}

#[test]
fn a_process_beyond_historys_limit_is_named_and_is_sampled_once_there_is_room() {
    let ruby = newest_ruby("bin/ruby");
    let script = "57.times { fork { sleep } }; puts :ready; $stdout.flush; sleep";
    let (pod, sidecar) =
        Pod::with_app(Spec::command(ruby, &["--disable-gems", "-e", script]).probe(Probe::Prints("ready")));
    pod.annotate("podspy/history", "5m");
    let targets = wait_for_history(&sidecar, "history to list every process", |targets| targets.len() == 58);
    let (refused, sampled): (Vec<_>, Vec<_>) = targets.iter().partition(|target| has_problem(target, "too_large"));
    assert_eq!(refused.len(), 2, "{targets:#?}");
    for target in refused {
        assert_contains(target["problem"]["message"].as_str().unwrap(), &format!("pid {} ", target["pid"]));
    }

    let workers = sampled.iter().map(|target| target["pid"].as_u64().unwrap() as u32);
    for pid in workers.filter(|&pid| pid != pod.container("app").pid()).take(2) {
        pod.signal(pid, Signal::KILL);
    }
    wait_for_history(&sidecar, "history to sample the two", |targets| targets.iter().all(|it| it["problem"].is_null()));
}
