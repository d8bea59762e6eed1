//! What a walk of the heap costs the sidecar, beside the pause that Ruby's own dump of the same heap costs the app.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use podspy_profile::{View, pprof};

use crate::Part;
use crate::measure::{Report, median};
use crate::sampler::{Process, Sidecar, tool};

pub const PARTS: &[Part] = &[("ruby", ruby), ("python", python)];

const RUBY: &str = "ruby-3.4/bin/ruby";
/// The objects of the smaller heap. The larger has ten times as many.
const OBJECTS: i64 = 1_000_000;
/// Takes the place of [`OBJECTS`], for a quick trial.
const ENV_OBJECTS: &str = "PODSPY_BENCH_OBJECTS";
const WALKS: usize = 3;
const READING_GAP: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    mebibytes: f64,
}

fn ruby(report: &mut Report) {
    measure(report, "Ruby", RUBY, "crowd.rb");
}

fn python(report: &mut Report) {
    measure(report, "Python", "python-3.13/bin/python", "crowd.py");
}

fn measure(report: &mut Report, runtime: &str, interpreter: &str, script: &str) {
    let few = std::env::var(ENV_OBJECTS).map_or(OBJECTS, |text| text.parse().expect("a number of objects"));
    let sidecar = Sidecar::start();
    for order in ["in order", "shuffled"] {
        let [small, large] = [few, 10 * few].map(|objects| {
            let mut command = Command::new(tool(interpreter));
            command.args([&format!("tests/apps/heap/{script}"), &objects.to_string(), order]);
            let mut app = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
            let mut lines = BufReader::new(app.0.stdout.take().unwrap()).lines().map(Result::unwrap);
            assert_eq!(lines.next().as_deref(), Some("ready"));

            let costs = [(); WALKS].map(|()| walk(&sidecar, app.0.id(), objects));
            let Cost { seconds, cpu_seconds, mebibytes } = Cost {
                seconds: median(costs.map(|cost| cost.seconds)),
                cpu_seconds: median(costs.map(|cost| cost.cpu_seconds)),
                mebibytes: costs.map(|cost| cost.mebibytes).into_iter().fold(0.0, f64::max),
            };
            print!(
                "{runtime}, {objects} objects {order}: {seconds:.2} s, {cpu_seconds:.2} s of CPU, {mebibytes:.1} MiB"
            );
            if interpreter == RUBY {
                app.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
                let pause: f64 = lines.next().unwrap().parse().unwrap();
                print!(". ObjectSpace.dump_all stops the app for {pause:.2} s");
            }
            println!();
            Cost { seconds, cpu_seconds, mebibytes }
        });
        report.at_most(&format!("{runtime}, {order}, MiB for the larger heap"), large.mebibytes, 32.0);
        let ratio = large.cpu_seconds / small.cpu_seconds;
        report.at_most(&format!("{runtime}, {order}, CPU time for ten times the objects, times"), ratio, 15.0);
    }
}

fn walk(sidecar: &Sidecar, pid: u32, objects: i64) -> Cost {
    let is_done = AtomicBool::new(false);
    let began = Instant::now();
    let path = sidecar.begin(&format!("kind=retained&pid={pid}"));
    let (result, mebibytes) = thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut peak: f64 = 0.0;
            while !is_done.load(Ordering::Relaxed) {
                peak = peak.max(walkers_peak_mebibytes().unwrap_or(0.0));
                thread::sleep(READING_GAP);
            }
            peak
        });
        let result = sidecar.result(&path);
        is_done.store(true, Ordering::Relaxed);
        (result, watcher.join().unwrap())
    });
    let seconds = began.elapsed().as_secs_f64();
    let record = sidecar.finish(&path);
    // The cost counts only if the walk did all of its work.
    let profile = pprof::read(result, u64::MAX).unwrap();
    let first = profile.holders(&View::default()).unwrap().unwrap().roots().next().unwrap();
    assert!(first.path.ends_with("RECORDS") && first.held.objects > objects, "{first:?} {:#}", record["notes"]);
    assert!(mebibytes > 0.0, "the walk's worker was never seen");
    Cost { seconds, cpu_seconds: record["cost"]["cpu_seconds"].as_f64().unwrap(), mebibytes }
}

/// The most that the worker has had resident so far, its program's pages included. It may exit at any moment.
fn walkers_peak_mebibytes() -> Option<f64> {
    let is_walker = |process: &fs::DirEntry| {
        fs::read(process.path().join("cmdline")).is_ok_and(|command| command.ends_with(b"\0walk\0"))
    };
    let status =
        fs::read_to_string(fs::read_dir("/proc").ok()?.flatten().find(is_walker)?.path().join("status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}
