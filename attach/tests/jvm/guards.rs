//! The JVMs that must not be signalled, and those that cannot run JFR.

use std::os::unix::net::UnixListener;
use std::{fs, io};

use podspy_api::Code;

use crate::app::{App, NEWEST, assert_problem, assign, eventually, releases, settings, tool};

#[test]
fn a_read_only_tmp_is_named_with_its_remedy() {
    let mut app = App::start_after("mount -o remount,ro /tmp", NEWEST, "-XX:-UsePerfData", "");
    app.assert_refuses("threads", Code::NoAttach, &["read-only", "Mount an emptyDir at /tmp"]);
    app.assert_unharmed();
}

/// A signal would make the JVM print its threads, which `assert_unharmed` would see.
#[test]
fn disabled_attach_is_found_even_where_only_memory_shows_it() {
    let hidden = "echo +DisableAttachMechanism > /tmp/flags";
    for release in releases() {
        let mut app = App::start_after(hidden, release, "-XX:-UsePerfData -XX:Flags=/tmp/flags", "");
        fs::remove_file(app.path("/tmp/flags")).unwrap();
        app.assert_refuses("threads", Code::NoAttach, &["-XX:+DisableAttachMechanism", "restart it"]);
        app.assert_unharmed();
    }
}

#[test]
fn with_xrs_the_open_socket_is_used_and_no_signal_is_ever_sent() {
    for release in releases() {
        let mut app = App::start(release, "-Xrs", "");
        eventually("the socket", || app.socket().exists().then_some(()));
        assert!(app.take("threads").unwrap().profile.total(0) > 0);
        fs::remove_file(app.socket()).unwrap();
        app.assert_refuses("threads", Code::NoAttach, &["does not handle SIGQUIT", "without -Xrs"]);
        app.assert_unharmed();

        let mut app = App::start(release, "-Xrs -XX:+DisableAttachMechanism", "");
        app.assert_refuses("threads", Code::NoAttach, &["-XX:+DisableAttachMechanism"]);
        app.assert_unharmed();
    }
}

#[test]
fn a_socket_that_was_deleted_or_is_left_over_is_opened_again() {
    for release in releases() {
        let mut app = App::start(release, "", "");
        fs::write(app.socket(), "").unwrap();
        app.take("threads").unwrap();
        fs::remove_file(app.socket()).unwrap();
        app.take("threads").unwrap();
        app.assert_unharmed();
    }
}

#[test]
fn another_tools_trigger_file_is_used_and_left() {
    let mut app = App::start(NEWEST, "", "");
    let trigger = app.path(&format!("/tmp/.attach_pid{}", app.pid()));
    fs::write(&trigger, "").unwrap();
    app.take("threads").unwrap();
    podspy_attach::clean_up(&assign(app.pid(), &settings("threads")).unwrap());
    fs::remove_file(trigger).unwrap();
    app.assert_unharmed();
}

#[test]
fn a_jvm_that_is_starting_is_not_signalled_until_it_can_take_it() {
    for release in releases() {
        // The JVM then waits, before it has a handler, for its file to be removed.
        let pause = "-XX:+UnlockDiagnosticVMOptions -XX:+PauseAtStartup -XX:PauseAtStartupFile=/tmp/paused";
        let mut app = App::spawn("true", release, pause, "");
        eventually("the pause", || (app.has_thread("java") && app.path("/tmp/paused").exists()).then_some(()));
        app.assert_refuses("threads", Code::StillStarting, &["would end it", "Try again"]);
        fs::remove_file(app.path("/tmp/paused")).unwrap();
        // From here on every moment of the start is tried.
        while let Err(problem) = app.take("threads") {
            assert_problem(&problem, Code::StillStarting, &[]);
        }
        app.await_ready();
        app.assert_unharmed();
    }
}

/// conda-forge's Java 25 cannot run jlink, so the image without `jdk.jfr` is made only with `--all-versions`.
#[test]
fn without_jfr_only_threads_can_be_taken() {
    let mut app = App::start(NEWEST, "-XX:-FlightRecorder", "");
    app.assert_refuses("duration=1s", Code::NoAttach, &["Take -XX:-FlightRecorder out", "kind=threads"]);
    app.take("threads").unwrap();
    app.assert_unharmed();

    for release in releases().into_iter().filter(|release| (11..NEWEST).contains(release)) {
        let jlink = format!("'{}' --add-modules java.base --output /tmp/jre", tool(release, "jlink").display());
        let mut app = App::start_after(&format!("{jlink} && JAVA=/tmp/jre/bin/java"), release, "", "");
        app.assert_refuses("duration=1s", Code::NoAttach, &["jdk.jfr not found", "Add jdk.jfr", "kind=threads"]);
        app.take("threads").unwrap();
        app.assert_answers();
    }
}

/// Older builds make JFR's repository as they set it up, even for a recording that never uses it.
#[test]
fn a_read_only_temporary_folder_of_java_is_either_not_needed_or_named() {
    let prelude = "mkdir /tmp/closed && mount -t tmpfs -o ro tmpfs /tmp/closed";
    for release in releases() {
        let mut app = App::start_after(prelude, release, "-Djava.io.tmpdir=/tmp/closed -XX:TieredStopAtLevel=1", "");
        match app.take("duration=100ms") {
            Ok(taken) => assert!(taken.has_recording),
            Err(problem) => assert_problem(&problem, Code::NoAttach, &["Point java.io.tmpdir"]),
        }
        app.assert_unharmed();
    }
}

/// No registry here has OpenJ9, so HotSpot stands in for it, with a library of OpenJ9's name loaded.
#[test]
fn openj9_is_refused_before_anything_is_sent() {
    let library = tool(NEWEST, "../lib/jvm/lib/libsyslookup.so");
    let prelude = format!("cp '{}' /tmp/libj9vm29.so && export LD_PRELOAD=/tmp/libj9vm29.so", library.display());
    let mut app = App::start_after(&prelude, NEWEST, "", "");
    fs::remove_file(app.path("/tmp/libj9vm29.so")).unwrap();
    app.assert_refuses("threads", Code::UnsupportedRuntime, &["it is OpenJ9", "Run the app on a HotSpot JVM"]);
    assert!(!app.socket().exists());
    app.assert_unharmed();
}

#[test]
fn a_socket_that_another_process_has_taken_is_sent_nothing() {
    let mut app = App::start(NEWEST, "", "");
    app.take("threads").unwrap();
    fs::remove_file(app.socket()).unwrap();
    let other = UnixListener::bind(app.socket()).unwrap();
    app.assert_refuses("threads", Code::AttachFailed, &["another process has taken", "a /tmp of its own"]);
    assert_eq!(io::read_to_string(other.accept().unwrap().0).unwrap(), "");
    app.assert_unharmed();
}
