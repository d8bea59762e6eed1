//! JVMs that JFR would end for want of disk, heap or memory.

use std::fs::{self, File};
use std::io::Write;

use podspy_api::Code;
use rustix::process::Signal;

use crate::app::{App, NEWEST, assert_problem, assign, has_note, releases, settings, wants_all_versions};

const MIB: u64 = 1 << 20;
const CHEAP: &str = "-XX:TieredStopAtLevel=1";

/// Fills the app's /tmp at once, until so many MiB are free.
pub fn fill_disk(app: &App, free: u64) {
    let file = File::options().create(true).append(true).open(app.path("/tmp/filler")).unwrap();
    let disk = rustix::fs::fstatvfs(&file).unwrap();
    let length = file.metadata().unwrap().len() + disk.f_bavail * disk.f_frsize - free * MIB;
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, length).unwrap();
    assert!(free > 0 || (&file).write_all(&[0; 1 << 16]).is_err());
}

pub fn empty_disk(app: &App) {
    fs::remove_file(app.path("/tmp/filler")).unwrap();
}

#[test]
fn a_disk_that_is_full_or_fills_up_never_ends_the_jvm() {
    for release in releases() {
        let mut app = App::start(release, CHEAP, "contend");
        fill_disk(&app, 0);
        app.assert_refuses("cpu", Code::NoHeadroom, &["the /tmp of", "has room for 0Mi", "Make room for 60Mi"]);
        app.take("threads").unwrap();
        assert!(!app.has_run_jfr());
        empty_disk(&app);

        let rescued = app.take_until("mutex,duration=10m", |_| fill_disk(&app, 40)).unwrap();
        assert!(rescued.stopped_early && has_note(&rescued, Code::NoHeadroom, "ended early: the /tmp of"));
        empty_disk(&app);

        // The JVM is held meanwhile, so that it is not asked to write while the disk is only nearly full.
        let lost = app.take_until("duration=10m", |_| {
            app.signal(Signal::STOP);
            fill_disk(&app, 0);
            app.signal(Signal::CONT);
        });
        assert_problem(&lost.err().unwrap(), Code::NoHeadroom, &["has room for 0Mi", "of the app's CPU time"]);
        empty_disk(&app);
        app.assert_unharmed();
    }
}

#[test]
fn beside_a_recording_of_the_apps_own_nothing_is_written_to_a_disk_that_has_filled_up() {
    for release in releases() {
        let mut app = App::start(release, CHEAP, "contend");
        app.take("threads").unwrap();
        assert!(app.command("JFR.start name=own settings=default").contains("Started"));
        let mut ours = None;
        let lost = app.take_until("duration=10m", |_| {
            ours = Some(File::open(app.path(&format!("/tmp/.podspy-{}.jfr", app.pid()))).unwrap());
            app.signal(Signal::STOP);
            fill_disk(&app, 20);
            app.signal(Signal::CONT);
        });
        assert_problem(&lost.err().unwrap(), Code::NoHeadroom, &["the /tmp of"]);
        assert_eq!(ours.unwrap().metadata().unwrap().len(), 0);
        empty_disk(&app);
        assert!(app.command("JFR.stop name=own").contains("Stopped"));
        app.assert_unharmed();
    }
}

#[test]
fn a_heap_that_is_nearly_full_is_refused_before_jfr_is_touched() {
    let collectors: &[_] = if wants_all_versions() { &["Serial", "Parallel", "G1"] } else { &["Serial"] };
    for release in releases() {
        for collector in collectors {
            let options = format!("-Xmx48m -Xmn4m -XX:+Use{collector}GC -XX:+ExitOnOutOfMemoryError");
            let mut app = App::start(release, &options, "fillHeap");
            app.assert_refuses("cpu", Code::NoHeadroom, &["the heap of", "of 48Mi free", "Raise -Xmx"]);
            assert!(!app.has_run_jfr());
            app.assert_unharmed();
        }
    }
}

#[test]
fn a_tight_metaspace_is_refused() {
    for release in releases() {
        let mut app = App::start(release, "-XX:MaxMetaspaceSize=12m -XX:+ExitOnOutOfMemoryError", "");
        app.assert_refuses("cpu", Code::NoHeadroom, &["the metaspace of", "Raise -XX:MaxMetaspaceSize"]);
        app.assert_unharmed();
    }
}

#[test]
fn a_container_whose_memory_cannot_be_seen_gives_only_its_threads() {
    let app = App::start_after("mount -t tmpfs tmpfs /sys/fs/cgroup", NEWEST, CHEAP, "");
    let check = |kind| {
        let mut assignment = assign(app.pid(), &settings(kind)).unwrap();
        assignment.process.target.container = Some("app".into());
        podspy_attach::check(&assignment, &settings(kind))
    };
    assert_problem(&check("cpu").unwrap_err(), Code::NoHeadroom, &["cannot see how much memory"]);
    check("threads").unwrap();
}

/// The cgroup's files are made up, in the app's own mount namespace. Its /tmp is in memory.
#[test]
fn a_container_near_its_memory_limit_is_refused_and_ends_a_capture_early() {
    let options = format!("{CHEAP} -XX:-UseContainerSupport");
    let mut app = App::start_after("mount -t tmpfs tmpfs /sys/fs/cgroup", NEWEST, &options, "");
    let write = |file: &str, text: String| {
        fs::write(app.path("/sys/fs/cgroup/new"), text).unwrap();
        fs::rename(app.path("/sys/fs/cgroup/new"), app.path("/sys/fs/cgroup").join(file)).unwrap();
    };
    let set_used = |mebibytes: u64| write("memory.current", (mebibytes * MIB).to_string());
    write("memory.max", (512 * MIB).to_string());
    write("memory.stat", format!("active_file {}\ninactive_file 0\n", 10 * MIB));
    set_used(482);
    app.assert_refuses("cpu", Code::NoHeadroom, &["is 40Mi under its container's memory limit", "needs 96Mi"]);
    set_used(521);
    app.assert_refuses("threads", Code::NoHeadroom, &["is 1Mi under", "a dump of its threads"]);
    assert!(!app.socket().exists());

    set_used(300);
    let taken = app.take_until("duration=10m", |_| set_used(482)).unwrap();
    assert!(taken.stopped_early && has_note(&taken, Code::NoHeadroom, "40Mi under"));

    set_used(300);
    let lost = app.take_until("duration=10m", |_| set_used(510));
    assert_problem(&lost.err().unwrap(), Code::NoHeadroom, &["12Mi under", "needs 32Mi"]);
    app.assert_unharmed();
}
