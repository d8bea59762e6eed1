//! Whatever happens to podspy's worker, the app goes on and its inspector closes.
//!
//! The worker is this test binary again. The app itself signals it, so that each step is hit exactly.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicBool;

use podspy_procinfo::listeners;

use crate::app::{App, NEWEST, assignment, eventually, for_each_version, side_by_side, take};

const APP_PID: &str = "PODSPY_TEST_APP_PID";
/// Each is an event in the app, and which of its occurrences.
const STEPS: [&str; 7] =
    ["open 1", "NodeWorker.enable 1", "Profiler.start 1", "close 1", "open 2", "Profiler.stop 1", "close 2"];

struct Worker(Child);

impl Worker {
    /// In the worker's process this captures, and then waits to be killed. Elsewhere it does nothing.
    fn run_if_asked() {
        let Ok(pid) = std::env::var(APP_PID) else { return };
        let mut lines = std::io::stdin().lines();
        lines.next();
        take(&assignment(pid.parse().unwrap()), "cpu,200ms", &AtomicBool::new(false), None).unwrap();
        lines.next();
        std::process::exit(0);
    }

    fn start(test: &str, app: &mut App, prepare: impl FnOnce(&mut App, u32)) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", &format!("killed::{test}"), "--nocapture"]).env(APP_PID, app.pid().to_string());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        prepare(app, child.id());
        writeln!(child.stdin.as_mut().unwrap()).unwrap();
        Self(child)
    }

    fn sabotaged(test: &str, app: &mut App, step: &str, signal: &str) -> Self {
        Self::start(test, app, |app, pid| drop(app.ask(&format!("sabotage {step} {signal} {pid}"))))
    }

    fn assert_killed(mut self) {
        eventually("the worker has ended", || self.0.try_wait().unwrap().is_some());
        assert_eq!(self.0.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_worker_is_killed_at_each_step() {
    Worker::run_if_asked();
    for_each_version(|version| {
        side_by_side(STEPS, |step| {
            let mut app = App::start(version);
            Worker::sabotaged("a_worker_is_killed_at_each_step", &mut app, step, "SIGKILL").assert_killed();
            // Only between a signal and the first message after it does the app depend on a clean-up.
            if !step.starts_with("open") {
                eventually("the helper has left", || app.ask("helper") == "false");
                assert_eq!(listeners::of(app.pid()), []);
            }
            app.clean_up();
            app.assert_restored();
            app.capture("cpu,100ms");
        });
    });
}

#[test]
fn a_worker_that_is_stopped_at_each_step_never_freezes_the_app() {
    Worker::run_if_asked();
    side_by_side(STEPS, |step| {
        let mut app = App::start(NEWEST);
        let worker =
            Worker::sabotaged("a_worker_that_is_stopped_at_each_step_never_freezes_the_app", &mut app, step, "SIGSTOP");
        let process = procfs::process::Process::new(worker.0.id().cast_signed()).unwrap();
        eventually("the worker has stopped", || process.stat().unwrap().state == 'T');
        // The helper's watchdog has run twice by then.
        app.ask("later 1200");
        app.assert_serves();
        drop(worker);
        app.clean_up();
        app.assert_restored();
    });
}

#[test]
fn an_inspector_that_opens_after_its_worker_was_killed_is_closed() {
    Worker::run_if_asked();
    let mut app = App::start(NEWEST);
    let assignment = app.assignment();
    let test = "an_inspector_that_opens_after_its_worker_was_killed_is_closed";
    // The thread that takes the signal sleeps until then.
    let before = wake_ups_by_signal(app.pid());
    let worker = Worker::start(test, &mut app, |app, _| drop(app.ask("derive 2.5")));
    eventually("the worker is about to signal", || podspy_attach::needs_clean_up(&assignment));
    eventually("the signal is pending", || wake_ups_by_signal(app.pid()) > before);
    drop(worker);
    app.clean_up();
    app.assert_restored();
    assert!(app.log().contains("Debugger listening"));
}

fn wake_ups_by_signal(pid: u32) -> u64 {
    let threads = procfs::process::Process::new(pid.cast_signed()).unwrap().tasks().unwrap().flatten();
    let taker = threads.flat_map(|thread| thread.status()).find(|status| status.name == "SignalInspector");
    taker.unwrap().voluntary_ctxt_switches.unwrap()
}

#[test]
fn a_late_clean_up_leaves_an_inspector_that_another_has_opened() {
    Worker::run_if_asked();
    let mut app = App::start(NEWEST);
    let test = "a_late_clean_up_leaves_an_inspector_that_another_has_opened";
    Worker::sabotaged(test, &mut app, "Profiler.start 1", "SIGKILL").assert_killed();
    eventually("the helper has left", || app.ask("helper") == "false");
    app.ask("evaluate void require('node:inspector').open()");
    assert!(podspy_attach::needs_clean_up(&app.assignment()));
    app.clean_up();
    assert_eq!(listeners::of(app.pid()).len(), 1);
}
