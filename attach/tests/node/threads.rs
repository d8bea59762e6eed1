//! `kind=threads`, and the finding `loop_blocked`.

use podspy_api::{Code, FindingCode, Kind};
use podspy_attach::Taken;
use podspy_procinfo::listeners;
use podspy_profile::findings;
use rustix::process::{Pid, Signal, kill_process};

use crate::app::{App, NEWEST, OLDEST, eventually, for_each_version, line_of, names, note, side_by_side};

fn loop_blocked(taken: &Taken) -> Option<String> {
    let found = findings(&[], &[(Kind::Threads, &taken.profile)], &[]);
    found.into_iter().find(|finding| finding.code == FindingCode::LoopBlocked).map(|finding| finding.message)
}

fn stack<'a>(taken: &'a Taken, thread: &str) -> Vec<&'a str> {
    let profile = &taken.profile;
    names(profile, profile.samples().find(|row| profile.label(row.labels, "thread").unwrap() == thread).unwrap())
}

/// A starved app may take a while to reach the call that blocks it.
fn capture_blocked(app: &App) -> (Taken, String) {
    let mut found = None;
    eventually("the loop is found blocked", || {
        let taken = app.capture("threads");
        found = loop_blocked(&taken).map(|finding| (taken, finding));
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn a_loop_that_idles_is_not_blocked_however_long_ago_it_turned() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("worker block park");
        app.ask("evaluate Error.stackTraceLimit = 3");
        eventually("both threads are at rest", || {
            let taken = app.capture("threads");
            assert_eq!(loop_blocked(&taken), None);
            stack(&taken, "main") == ["[waiting for events]"] && stack(&taken, "worker 1").contains(&"park")
        });
        app.assert_restored();
        assert_eq!(app.ask("evaluate [Error.stackTraceLimit, typeof new Error().stack]"), "3,string");
    });
}

#[test]
fn a_blocked_loop_is_named_with_its_line_and_the_inspector_stays_closed_when_it_goes_on() {
    for_each_version(|version| {
        side_by_side([("spin", "spins"), ("backtrack", "backtracks")], |(function, comment)| {
            let mut app = App::start(version);
            app.ask(&format!("block {function}"));
            let (taken, finding) = capture_blocked(&app);
            assert!(stack(&taken, "main").contains(&function), "{:?}", stack(&taken, "main"));
            assert!(finding.contains(&format!("in {function} (")), "{finding}");
            assert!(finding.contains(&format!(":{})", line_of(comment))), "{finding}");
            if function == "spin" {
                app.release();
                app.assert_restored();
            }
        });
    });
}

#[test]
fn an_inspector_that_opens_again_between_two_blocks_is_closed() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("block twice");
        capture_blocked(&app);
        let openings = app.log().matches("Debugger listening").count();
        app.release();
        eventually("it opens again", || app.log().matches("Debugger listening").count() > openings);
        app.clean_up();
        // The loop stays blocked, so only that clean-up can have closed it.
        eventually("the port is closed", || listeners::of(app.pid()).is_empty());
    });
}

#[test]
fn an_inspector_that_a_person_opens_while_the_loop_stays_blocked_is_left_open() {
    let mut app = App::start(NEWEST);
    app.ask("block spin");
    capture_blocked(&app);
    eventually("podspy's inspector is closed", || listeners::of(app.pid()).is_empty());
    assert!(podspy_attach::needs_clean_up(&app.assignment()));
    kill_process(Pid::from_child(&app.child), Signal::USR1).unwrap();
    eventually("the person's is open", || !listeners::of(app.pid()).is_empty());
    app.clean_up();
    assert_eq!(listeners::of(app.pid()).len(), 1);
}

#[test]
fn a_loop_that_waits_for_a_child_is_reported_and_not_signalled() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("block runChild");
        eventually("it has started the child", || {
            procfs::process::all_processes()
                .unwrap()
                .flatten()
                .flat_map(|it| it.stat())
                .any(|it| it.ppid == app.pid().cast_signed())
                && procfs::process::Process::new(app.pid().cast_signed()).unwrap().stat().unwrap().state == 'S'
        });
        let (taken, finding) = capture_blocked(&app);
        assert!(finding.contains("was waiting for a child process"), "{finding}");
        assert!(note(&taken, Code::ThinPicture).contains("Its newest child is sh"));
        assert!(note(&taken, Code::CostToApp).contains("no signal"));
        app.release();
        app.assert_restored();
        assert_eq!(app.log(), "");
    });
}

#[test]
fn a_loop_in_a_native_computation_is_reported_and_its_late_inspector_is_closed() {
    let mut app = App::start(NEWEST);
    app.ask("derive 2.5");
    let (taken, finding) = capture_blocked(&app);
    let has_returned = note(&taken, Code::CostToApp).contains("stopped the event loop");
    let call = if has_returned { "busy in a call that has since returned" } else { "computing in a native call" };
    assert_eq!(stack(&taken, "main"), [format!("[{call}]")]);
    assert!(finding.contains(&format!("was {call}")), "{finding}");
    assert!(note(&taken, Code::ThinPicture).contains("pbkdf2Sync"));
    app.clean_up();
    app.assert_restored();
}

/// Node 20 crashes if it finds an answer and a hang-up at once.
#[test]
fn an_answer_that_is_ready_just_as_podspy_gives_up_is_held_back() {
    let mut app = App::start(OLDEST);
    app.ask("delay NodeWorker.enable 3850");
    let taken = app.capture("threads");
    assert!(note(&taken, Code::AttachFailed).starts_with("any worker threads are missing"));
    app.assert_restored();
}
