//! What sampling costs, beside stock rbspy and py-spy on the same target at the same rate.

mod floor;
mod php;
mod sidecar;
mod targets;

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

pub use self::sidecar::Sidecar;
pub use self::targets::{Deep, Process, WebApp, free_port, tool};
use crate::Part;
use crate::measure::{self, Report, cpu_of_children, private_mebibytes};

pub const PARTS: &[Part] = &[
    ("rails", rails),
    ("deep", deep),
    ("python", python),
    ("django", django),
    ("php", php::measure),
    ("floor", floor::measure),
    ("sleepers", sleepers),
    ("sharing", sharing),
    ("slowdown", slowdown),
    ("idle", idle),
    ("workers", workers),
];

/// The duration and the rate are those of a default capture.
const SECONDS: &str = "30";
const RATE: &str = "99";
const RUBY: &str = "ruby-3.4/bin/ruby";

fn rails(report: &mut Report) {
    let rails = WebApp::rails(0, 2, Duration::ZERO);
    compare(report, "Rails on Ruby 3.1", rails.workers()[0], rbspy, 1.0 / 15.0);
}

fn deep(report: &mut Report) {
    compare(report, "120 frames on Ruby 3.4", Deep::start(RUBY, "deep.rb").pid(), rbspy, 1.0 / 50.0);
}

fn python(report: &mut Report) {
    compare(report, "120 frames on Python 3.13", Deep::start("peers/bin/python", "deep.py").pid(), py_spy, 1.0 / 20.0);
}

fn django(report: &mut Report) {
    let django = WebApp::django(1);
    compare(report, "Django on Python 3.13", django.workers()[0], py_spy, 1.0 / 10.0);
}

fn rbspy(output: &str) -> Command {
    let mut command = Command::new(tool("rbspy/bin/rbspy"));
    command.args([
        "record",
        "--nonblocking",
        "--silent",
        "--format=collapsed",
        "--file",
        output,
        "--raw-file",
        &format!("{output}.raw"),
    ]);
    command
}

fn py_spy(output: &str) -> Command {
    let mut command = Command::new(tool("peers/bin/py-spy"));
    command.args(["record", "--nonblocking", "--format=raw", "--output", output]);
    command
}

/// Each side is timed from its start to its exit, so attaching and writing the result count.
fn compare(report: &mut Report, target: &str, pid: u32, peer: fn(&str) -> Command, max_ratio: f64) {
    let own = micros_per_sample(|| {
        let sidecar = Sidecar::start();
        let record = sidecar.finish(&sidecar.begin(&format!("pid={pid}&seconds={SECONDS}&rate={RATE}")));
        record["samples"].as_f64().unwrap()
    });
    let theirs = micros_per_sample(|| {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("folded");
        let ran = peer(output.to_str().unwrap())
            .args(["--pid", &pid.to_string(), "--duration", SECONDS, "--rate", RATE])
            .output()
            .unwrap();
        let folded = std::fs::read_to_string(output).unwrap_or_else(|_| panic!("{ran:?}"));
        folded.lines().filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    });
    println!(
        "{target}: {own:.0} µs of CPU a sample, and the peer {theirs:.0} µs, which is {:.1} times as much",
        theirs / own
    );
    report.at_most(&format!("{target}, percent of the peer's CPU a sample"), 100.0 * own / theirs, 100.0 * max_ratio);
}

/// `profile` runs a profiler to its end, and returns its number of samples.
fn micros_per_sample(profile: impl FnOnce() -> f64) -> f64 {
    let (seconds, samples) = cpu_of_children(profile);
    1e6 * seconds / samples
}

/// What idle processes add to a capture, which is the difference between one and seventeen of them.
fn sleepers(report: &mut Report) {
    const WORKERS: usize = 16;
    let [alone, with_workers] = [0, WORKERS].map(|workers| {
        let _rails = WebApp::rails(workers, 0, Duration::ZERO);
        micros_per_sample(|| {
            let sidecar = Sidecar::start();
            sidecar.outlast(&sidecar.begin(&format!("seconds={SECONDS}&rate={RATE}")));
            SECONDS.parse::<f64>().unwrap() * RATE.parse::<f64>().unwrap()
        })
    });
    println!("a tick costs {alone:.0} µs with one idle process, and {with_workers:.0} µs with {WORKERS} more");
    report.at_most("an idle process, µs a tick", (with_workers - alone) / WORKERS as f64, 10.0);
}

/// What a capture makes a forked worker copy of the memory that it shares with its parent.
fn sharing(report: &mut Report) {
    let copied = |app: WebApp| {
        let sidecar = Sidecar::start();
        let private = || app.workers().into_iter().map(private_mebibytes).sum::<f64>() / app.workers().len() as f64;
        let rise = |meanwhile: &dyn Fn()| {
            let before = private();
            meanwhile();
            private() - before
        };
        // A worker copies pages by itself too, and mostly while it warms up.
        sleep(Duration::from_secs(30));
        let sampled = rise(&|| drop(sidecar.finish(&sidecar.begin("kind=wall&seconds=5"))));
        let alone = rise(&|| sleep(Duration::from_secs(5)));
        println!("a worker's private memory rose by {sampled:.2} MiB during a capture, and by {alone:.2} MiB after it");
        sampled - alone
    };
    let rails = copied(WebApp::rails(2, 2, Duration::ZERO));
    report.at_most("the rise in a Puma worker's private memory, MiB", rails, 0.25);
    report.at_most("the rise in a gunicorn worker's private memory, MiB", copied(WebApp::django(2)), 0.25);
}

fn slowdown(report: &mut Report) {
    const ROUNDS: usize = 30;
    let mut deep = Deep::start(RUBY, "deep.rb");
    let sidecar = Sidecar::start();
    let query = format!("pid={}&seconds=1", deep.pid());
    let percent = measure::slowdown(ROUNDS, |is_sampled| match is_sampled {
        true => deep.speed(|| drop(sidecar.finish(&sidecar.begin(&query)))),
        false => deep.speed(|| sleep(Duration::from_secs(1))),
    });
    report.at_most("the app's slowdown, percent", percent, 1.0);
}

fn idle(report: &mut Report) {
    let deep = Deep::start(RUBY, "deep.rb");
    let sidecar = Sidecar::start();
    sidecar.finish(&sidecar.begin(&format!("pid={}&seconds=2", deep.pid())));
    // This waits out the last of the sidecar's timers.
    sleep(Duration::from_secs(30));
    let before = sidecar.wake_ups();
    sleep(Duration::from_secs(30));
    report.at_most("an idle sidecar after a capture, MiB", sidecar.mebibytes(), 8.0);
    report.at_most("its wake-ups in 30 s", sidecar.wake_ups() - before, 0.0);
}

fn workers(report: &mut Report) {
    const MINUTES: usize = 10;
    let _rails = WebApp::rails(16, 16, Duration::from_millis(300));
    let sidecar = Sidecar::start();
    let capture = sidecar.begin(&format!("duration={MINUTES}m"));
    let peaks: Vec<_> = (0..MINUTES).map(|_| sidecar.peak_mebibytes(59, Duration::from_secs(1))).collect();
    let record = sidecar.finish(&capture);
    let cores = record["cost"]["cpu_seconds"].as_f64().unwrap() / (60 * MINUTES) as f64;
    println!(
        "sixteen workers: {} samples, {:.1}% of a core, and in each minute at most {peaks:.1?} MiB",
        record["samples"],
        100.0 * cores
    );
    report.at_most("sixteen workers for ten minutes, MiB", peaks.iter().copied().fold(0.0, f64::max), 64.0);
}
