//! A worker that is killed at each step of a capture.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::{env, thread};

use rustix::process::Signal;

use crate::app::{App, assign, eventually, releases, settings, take, wants_all_versions};
use crate::room::{empty_disk, fill_disk};

/// With this variable, the test runs as a worker. It holds the PID and the settings.
const WORK: &str = "PODSPY_JVM_WORK";
const TEST: &str = "killed::at_each_step_the_app_lives_and_nothing_is_left";

fn start_worker(app: &App, settings: &str) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", TEST]).env(WORK, format!("{} {settings} {}", app.pid(), app.recording().display()));
    command.stdout(Stdio::null()).spawn().unwrap()
}

/// Kills a worker as soon as it is seen at the step. Returns false if it finished without being seen there.
fn kill_at(app: &App, settings: &str, is_at_step: impl Fn() -> bool) -> bool {
    let mut worker = start_worker(app, settings);
    while !is_at_step() {
        if let Some(status) = worker.try_wait().unwrap() {
            assert!(status.success());
            return false;
        }
        thread::sleep(std::time::Duration::from_micros(500));
    }
    worker.kill().unwrap();
    worker.wait().unwrap();
    true
}

#[track_caller]
fn clean_up(app: &mut App) {
    podspy_attach::clean_up(&assign(app.pid(), &settings("cpu")).unwrap());
    app.assert_unharmed();
    eventually("nothing to be owed", || (!needs_clean_up(app)).then_some(()));
}

fn needs_clean_up(app: &App) -> bool {
    podspy_attach::needs_clean_up(&assign(app.pid(), &settings("cpu")).unwrap())
}

#[test]
fn at_each_step_the_app_lives_and_nothing_is_left() {
    if let Ok(work) = env::var(WORK) {
        let [pid, settings, recording] = work.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{work}") };
        take(pid.parse().unwrap(), settings, recording.as_ref(), &AtomicBool::new(false)).unwrap();
        return;
    }
    for release in releases() {
        let mut app = App::start(release, "-XX:TieredStopAtLevel=1", "contend");
        let pid = app.pid();
        let has = |app: &App, name: String| app.path("/tmp").join(name).exists();
        clean_up(&mut app);
        assert!(!app.socket().exists(), "a clean-up attaches to nothing");

        // A JVM that is stopped keeps the worker waiting for the socket.
        app.signal(Signal::STOP);
        assert!(kill_at(&app, "threads", || has(&app, format!(".attach_pid{pid}"))));
        app.signal(Signal::CONT);
        clean_up(&mut app);
        app.take("threads").unwrap();
        clean_up(&mut app);
        assert!(!app.has_run_jfr(), "a clean-up does not set JFR up");

        // The JVM goes on with JFR's first start after the worker has gone.
        assert!(kill_at(&app, "duration=10m", || has(&app, format!(".podspy-{pid}.jfc")) || app.has_run_jfr()));
        clean_up(&mut app);

        let kill_while_writing = |app: &App| {
            eventually("a kill while the recording is written", || {
                let has_part = || has(app, format!(".podspy-{pid}.jfr"));
                (kill_at(app, "duration=100ms", has_part) && has_part()).then_some(())
            });
        };
        kill_while_writing(&app);
        clean_up(&mut app);

        // Nothing cleans up after an ephemeral container, so the next capture of any kind does.
        kill_while_writing(&app);
        app.take("threads").unwrap();
        app.assert_unharmed();

        // While JFR records there is no file, even if no clean-up ever comes.
        assert!(kill_at(&app, "duration=10m", || app.is_recording_for_us() && app.files().is_empty()));
        assert_eq!(app.files(), [""; 0]);
        assert!(app.command("JFR.check").contains("duration="));
        app.signal(Signal::STOP);
        eventually("a JVM that hangs to stay on the list", || needs_clean_up(&app).then_some(()));
        app.signal(Signal::CONT);
        clean_up(&mut app);

        // A recording that is left to itself ends after 20 s more, and then needs no disk.
        if wants_all_versions() {
            assert!(kill_at(&app, "duration=5s", || app.is_recording_for_us() && app.files().is_empty()));
            fill_disk(&app, 0);
            eventually("the recording to end", || (!app.is_recording_for_us()).then_some(()));
            empty_disk(&app);
            app.assert_unharmed();
        }
        assert!(app.take("duration=100ms").unwrap().has_recording);
        app.assert_unharmed();
    }
}
