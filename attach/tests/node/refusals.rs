//! Each way in which SIGUSR1 or the profiler could harm an app.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use podspy_api::Code;
use podspy_procinfo::listeners;
use rustix::process::{Pid, Signal, kill_process};

use crate::app::{
    App, NEWEST, OLDEST, assignment, eventually, for_each_version, node, note, program, side_by_side, take,
};
use crate::processes::capture_while;

#[test]
fn an_app_with_its_own_listener_is_not_signalled() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("evaluate void process.on('SIGUSR1', () => process.exit(1))");
        app.assert_refused(Code::NoAttach, "has its own listener for SIGUSR1");
        // Without the listener the signal would end it.
        app.ask("evaluate void process.removeAllListeners('SIGUSR1')");
        app.assert_refused(Code::NoAttach, "the signal would end it");
    });
}

#[test]
fn listeners_for_other_signals_and_many_handles_are_no_obstacle() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("evaluate void process.on('SIGUSR2', () => {}).on('SIGTERM', () => {})");
        app.ask("evaluate setInterval(() => Array.from({ length: 50 }, () => new MessageChannel().port1.close()), 5)");
        app.capture("threads");
        app.assert_restored();
    });
}

#[test]
fn an_app_that_has_switched_the_signal_off_is_not_signalled() {
    let cases = [
        (NEWEST, &["--disable-sigusr1"][..]),
        (NEWEST, &["--permission", "--allow-fs-read=*"]),
        (OLDEST, &["--experimental-permission", "--allow-fs-read=*"]),
    ];
    side_by_side(cases, |(version, flags)| {
        App::start_with(&node(version), flags).assert_refused(Code::NoAttach, "does not take SIGUSR1");
    });
}

#[test]
fn an_app_that_has_only_just_started_survives() {
    for_each_version(|version| {
        let mut command = std::process::Command::new(node(version));
        command.arg("--inspect-port=0").arg(program()).stdin(std::process::Stdio::piped());
        let mut child = command.stderr(std::process::Stdio::null()).spawn().unwrap();
        eventually("it can be captured", || {
            assert_eq!(child.try_wait().unwrap(), None);
            take(&assignment(child.id()), "threads", &AtomicBool::new(false), None).is_ok()
        });
        drop(child.stdin.take());
        assert!(child.wait().unwrap().success());
    });
}

#[test]
fn an_inspector_that_would_listen_beyond_loopback_is_never_opened() {
    for_each_version(|version| {
        // This address is kept for documentation. No machine has it, so even a faulty guard opens no port.
        let mut app = App::start_with(&node(version), &["--inspect-port=192.0.2.1:PORT"]);
        app.ask("evaluate process.title = 'hides the flag'");
        app.assert_refused(Code::NoAttach, "would open its inspector on 192.0.2.1");
    });
}

#[test]
fn an_inspector_that_nobody_could_close_is_never_opened() {
    for_each_version(|version| {
        let mut app = App::start_with(&node(version), &["--inspect-publish-uid=stderr"]);
        app.assert_refused(Code::NoAttach, "--inspect-publish-uid");
    });
}

#[test]
fn a_port_that_is_in_use_is_reported() {
    let mut app = App::start(NEWEST);
    let _taken = TcpListener::bind((Ipv4Addr::LOCALHOST, app.port)).unwrap();
    app.assert_refused(Code::NoAttach, "which is in use");
}

#[test]
fn any_free_port_and_localhost_work_and_stay_as_they_were() {
    for_each_version(|version| {
        let mut app = App::start_with(&node(version), &["--inspect-port=localhost:0"]);
        app.capture("allocs,100ms");
        assert!(!podspy_attach::needs_clean_up(&app.assignment()), "an idle app needs no clean-up");
        app.assert_restored();
        assert_eq!(app.ask("evaluate process.debugPort"), "0");
    });
}

#[test]
fn a_stopped_app_is_not_signalled() {
    let mut app = App::start(NEWEST);
    let pid = Pid::from_child(&app.child);
    kill_process(pid, Signal::STOP).unwrap();
    let process = procfs::process::Process::new(app.pid().cast_signed()).unwrap();
    eventually("it has stopped", || process.stat().unwrap().state == 'T');
    let problem = app.try_capture("cpu,1s").err().unwrap();
    kill_process(pid, Signal::CONT).unwrap();
    assert!(problem.message.contains("is stopped"), "{problem}");
    app.assert_restored();
    assert_eq!(app.log(), "");
}

#[test]
fn an_inspector_that_was_open_is_used_and_stays_open() {
    for_each_version(|version| {
        let mut app = App::start_with(&node(version), &["--inspect=127.0.0.1:PORT"]);
        app.ask("evaluate void process.on('SIGUSR1', () => process.exit(1))");
        let url = app.ask("evaluate require('node:inspector').url()");
        assert!(note(&app.capture("cpu,100ms"), Code::CostToApp).contains("open already"));
        podspy_attach::clean_up(&app.assignment());
        eventually("the helper has left", || app.ask("helper") == "false");
        assert_eq!(app.ask("evaluate require('node:inspector').url()"), url);
        assert_eq!(listeners::of(app.pid()).len(), 1);
    });
}

#[test]
fn a_heap_whose_stall_could_fail_a_probe_is_refused_for_all_but_threads() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("keep 60");
        let assignment = app.assignment();
        let capture = |settings| take(&assignment, settings, &AtomicBool::new(false), Some(Duration::from_millis(100)));
        for settings in ["cpu,100ms", "allocs,100ms"] {
            let problem = capture(settings).err().unwrap();
            assert!(problem.code == Code::ProbeTooTight && problem.message.contains("timeoutSeconds"), "{problem:?}");
        }
        capture("threads").unwrap();
        app.assert_restored();
    });
}

#[test]
fn a_heap_that_is_nearly_full_is_refused() {
    for_each_version(|version| {
        let mut app = App::start_with(&node(version), &["--max_old_space_size=40"]);
        app.ask("keep 20");
        let problem = app.try_capture("allocs,100ms").err().unwrap();
        assert!(problem.code == Code::NoHeadroom && problem.message.contains("limit of 40Mi"), "{problem:?}");
        assert!(problem.message.contains("Note: this stopped the event loop"), "{problem}");
        app.assert_restored();
    });
}

#[test]
fn a_heap_that_fills_up_during_a_capture_is_not_given_the_profile() {
    for_each_version(|version| {
        let mut app = App::start_with(&node(version), &["--max-old-space-size=48"]);
        let problem = capture_while(&mut app, "allocs", |app| drop(app.ask("keep 31"))).err().unwrap();
        assert_eq!(problem.code, Code::NoHeadroom, "{problem}");
        assert_eq!(app.log().matches("Debugger attached").count(), 2);
        app.assert_restored();
    });
}

/// The inspector's interrupt can come between a call that fills one of Node's shared buffers and the code that reads it.
#[test]
fn the_helper_leaves_nodes_shared_scratch_memory_alone() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("block watchScratch");
        app.capture("cpu,100ms");
        app.release();
        assert_eq!(app.ask("changedScratch"), "");
    });
}

#[test]
fn the_apps_own_heap_profiler_is_left_running() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("evaluate (globalThis.own = new (require('node:inspector').Session)()).connect()");
        app.ask("evaluate own.post('HeapProfiler.startSampling')");
        assert_eq!(app.try_capture("allocs,100ms").err().map(|problem| problem.code), Some(Code::ProfilerBusy));
        app.assert_restored();
        assert_eq!(app.ask("evaluate new Promise((done) => own.post('HeapProfiler.stopSampling', done))"), "null");
    });
}
