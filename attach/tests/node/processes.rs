//! Clusters, worker threads, and apps that end during a capture.

use std::sync::atomic::{AtomicBool, Ordering};

use podspy_api::{Code, Problem};
use podspy_attach::Taken;
use podspy_procinfo::{Identity, listeners};

use crate::app::{App, NEWEST, assignment, eventually, for_each_version, names, side_by_side, take, weight};

/// Runs a long capture, and calls `meanwhile` once it is recording. Then stops it.
pub fn capture_while(app: &mut App, kind: &str, meanwhile: impl FnOnce(&mut App)) -> Result<Taken, Problem> {
    let (assignment, stop) = (app.assignment(), AtomicBool::new(false));
    let openings = app.log().matches("Debugger attached").count();
    std::thread::scope(|scope| {
        let capture = scope.spawn(|| take(&assignment, &format!("{kind},100s"), &stop, None));
        eventually("it records", || {
            let has_attached = app.log().matches("Debugger attached").count() > openings;
            capture.is_finished() || (has_attached && !podspy_attach::needs_clean_up(&assignment))
        });
        meanwhile(app);
        stop.store(true, Ordering::Relaxed);
        capture.join().unwrap()
    })
}

#[test]
fn a_clusters_workers_share_one_port_and_its_primary_is_not_signalled() {
    for_each_version(|version| {
        let mut app = App::start(version);
        let mut fork = |work: &str| app.ask(&format!("fork {work}")).parse::<u32>().unwrap();
        let workers = [fork("hash"), fork("hash"), fork("hash")];
        // The primary would pass a signal on, and this worker would die of it.
        let fragile = fork("fragile");
        app.assert_refused(Code::NoAttach, "is the primary of a cluster");
        side_by_side(workers, |pid| {
            eventually("a capture has caught the worker", || {
                let taken = take(&assignment(pid), "cpu,500ms,rate=500", &AtomicBool::new(false), None).unwrap();
                weight(&taken.profile, "hash") > 0.0
            });
            eventually("the port is closed", || listeners::of(pid).is_empty());
        });
        assert!(Identity::of(fragile).is_some());
    });
}

#[test]
fn worker_threads_are_profiled_under_their_own_label() {
    for_each_version(|version| {
        let mut app = App::start_without_inlining(version);
        app.ask("worker repeat hash");
        app.ask("worker repeat allocate");
        for (settings, function, thread) in
            [("cpu,500ms,rate=500", "hash", "worker 1"), ("allocs,300ms", "makeLarge", "worker 2")]
        {
            eventually("a capture has caught the worker", || {
                let profile = app.capture(settings).profile;
                let mut rows = profile.samples().filter(|row| names(&profile, *row).contains(&function));
                assert!(rows.all(|row| profile.label(row.labels, "thread").unwrap() == thread));
                weight(&profile, function) > 0.0
            });
        }
        let taken = capture_while(&mut app, "cpu", |app| drop(app.ask("endWorkers"))).unwrap();
        let is_named = |note: &Problem| note.message.contains("has no stacks of worker 1 and worker 2");
        assert!(taken.notes.iter().any(is_named), "{:#?}", taken.notes);
        app.assert_restored();
    });
}

#[test]
fn an_app_that_exits_or_crashes_during_a_capture_is_not_held_up() {
    let ends = [("process.exit(7)", 7), ("null.crash", 1), ("process.stdin.destroy()", 0)];
    for_each_version(|version| {
        side_by_side(ends, |(end, status)| {
            let mut app = App::start(version);
            let outcome = capture_while(&mut app, "cpu", |app| {
                app.ask(&format!("evaluate void setTimeout(() => {end}, 50)"));
                app.assert_exits_with(status);
            });
            assert_eq!(outcome.err().map(|problem| problem.code), Some(Code::TargetExited));
            assert!(!app.log().contains("Waiting for the debugger"), "{}", app.log());
        });
    });
}

#[test]
fn an_app_that_exits_while_podspy_is_connected_is_let_go() {
    for_each_version(|version| {
        side_by_side(["Profiler.start", "Profiler.stop"], |method| {
            let mut app = App::start(version);
            app.ask(&format!("exitAt {method}"));
            if let Err(problem) = app.try_capture("cpu,300ms") {
                assert!([Code::TargetExited, Code::AttachFailed].contains(&problem.code), "{problem:?}");
            }
            app.assert_exits_with(7);
        });
    });
}

/// A sampler that outlasts `process.exit` crashes one exit in twenty on a busy machine.
#[test]
fn v8s_sampler_is_ended_before_the_app_exits_even_from_a_loop_that_never_turns() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("fillExitListeners");
        app.capture("cpu,100ms");
        app.assert_restored();
        assert_eq!(app.ask("exitListeners"), "10 of 10");
        assert!(!app.log().contains("Warning"), "{}", app.log());

        app.ask("block exitWhileSampled");
        assert!(app.try_capture("cpu,1m").is_err());
        app.assert_exits_with(7);
    });
}

#[test]
fn the_inspector_is_closed_while_the_app_records() {
    for_each_version(|version| {
        let mut app = App::start(version);
        let taken = capture_while(&mut app, "allocs", |app| {
            eventually("the port is closed", || listeners::of(app.pid()).is_empty());
            assert_eq!(app.ask("helper"), "true");
        });
        assert!(taken.unwrap().stopped_early);
        app.assert_restored();
    });
}

/// A capture that enters a helper which is about to remove itself would lose it.
#[test]
fn the_helper_is_gone_before_it_makes_the_calls_with_which_it_leaves() {
    let mut app = App::start(NEWEST);
    app.ask("watchLeaving");
    app.capture("threads");
    app.assert_restored();
    assert_eq!(app.ask("helperAsItLeft"), "false");
}
