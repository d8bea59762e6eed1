//! What it costs to profile compiled programs: by perf events beside Linux's own perf, and from a Go program's memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use podspy_tests::eventually;
use podspy_tests::manifest::NATIVE_HOT_FUNCTION;

use crate::Part;
use crate::measure::{Report, cpu_of_children, median, slowdown};
use crate::sampler::{Deep, Process, Sidecar, free_port};

pub const PARTS: &[Part] =
    &[("cost", cost), ("compute", compute), ("server", server), ("goroutines", goroutines), ("memory", memory)];

/// The duration and the rate are those of a default capture. A slowdown is measured for as many rounds as seconds.
const SECONDS: usize = 30;
const RATE: &str = "99";
/// Takes the place of [`SECONDS`], for a quick trial.
const ENV_SECONDS: &str = "PODSPY_BENCH_SECONDS";
const GOROUTINES: u64 = 10_000;
const DUMPS: usize = 10;
const LARGE_BINARY_BYTES: u64 = 100_000_000;
const READING_GAP: Duration = Duration::from_millis(5);

fn seconds() -> usize {
    std::env::var(ENV_SECONDS).map_or(SECONDS, |text| text.parse().expect("a number of seconds"))
}

/// Each side is timed from its start to its exit, so attaching, naming the frames and writing them out count.
fn cost(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let orders = Deep::of(&mut Command::new(build_c(folder.path())));
    let (pid, seconds) = (orders.pid().to_string(), seconds().to_string());

    let (own, (own_samples, folded)) = cpu_of_children(|| {
        let sidecar = Sidecar::with_perf();
        let capture = sidecar.begin(&format!("pid={pid}&seconds={seconds}&rate={RATE}"));
        let folded = sidecar.folded(&capture);
        (sidecar.finish(&capture)["samples"].clone(), folded)
    });
    let data = folder.path().join("perf.data");
    let (recording, _) = cpu_of_children(|| {
        // These spare perf work that has nothing to do with the profile.
        let frugal = ["--no-bpf-event", "--no-buildid-cache"];
        let mut record = Command::new("perf");
        record.args(["record", "--call-graph=dwarf", "--event=cpu-clock", "--freq", RATE, "--pid", &pid]).args(frugal);
        output_of(record.arg("--output").arg(&data).args(["--", "sleep", &seconds]))
    });
    let (scripting, script) =
        cpu_of_children(|| output_of(Command::new("perf").args(["script", "--input"]).arg(&data)));

    // A cost counts only if that side has unwound and named the stacks.
    folded.assert_share_above(0.6, &["main", NATIVE_HOT_FUNCTION]);
    let their_samples = script.matches("cpu-clock").count();
    assert!(2 * script.matches(NATIVE_HOT_FUNCTION).count() > their_samples, "perf has named too few of its stacks");
    println!(
        "{seconds} s of C: {own:.3} s of CPU for {own_samples} samples. perf record took {recording:.3} s and perf \
         script {scripting:.3} s, for {their_samples} samples"
    );
    report.at_most("percent of perf's CPU", 100.0 * own / (recording + scripting), 20.0);
}

fn compute(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let mut orders = Deep::of(&mut Command::new(build_c(folder.path())));
    report.at_most("the slowdown of compute, percent", slowdown_of(orders.pid(), &mut orders), 0.5);
}

/// An event costs the app a little at each context switch, of which a server has many.
fn server(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let (program, address) = (build_go(folder.path()), format!("127.0.0.1:{}", free_port()));
    let server = Deep::of(Command::new(&program).args(["-listen", &address]));
    let mut client = Deep::of(Command::new(&program).args(["-call", &address]));
    println!("the server answers {:.0} requests a second", client.speed(|| sleep(Duration::from_secs(1))));
    report.at_most("the slowdown of a request server, percent", slowdown_of(server.pid(), &mut client), 2.0);
}

/// `counter` counts the work that the process `pid` does. Each sampled second is the middle of a capture of two.
fn slowdown_of(pid: u32, counter: &mut Deep) -> f64 {
    let sidecar = Sidecar::with_perf();
    slowdown(seconds(), |is_sampled| {
        let capture = is_sampled.then(|| sidecar.begin(&format!("pid={pid}&engine=perf&seconds=2&rate={RATE}")));
        sleep(Duration::from_millis(500));
        let speed = counter.speed(|| sleep(Duration::from_secs(1)));
        if let Some(capture) = capture {
            let record = sidecar.finish(&capture);
            assert!(record["samples"].as_u64() > Some(0), "{record:#}");
        }
        speed
    })
}

fn goroutines(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let app = Deep::of(Command::new(build_go(folder.path())).arg(format!("-goroutines={GOROUTINES}")));
    let query = format!("pid={}&kind=goroutine&engine=go-memory", app.pid());
    let sidecar = Sidecar::start();
    let folded = sidecar.folded(&sidecar.begin(&query));
    assert_eq!((folded.share(&["main.awaitOrders"]) * folded.total() as f64).round() as u64, GOROUTINES);
    drop(sidecar);

    let costs = [(); DUMPS].map(|()| {
        cpu_of_children(|| {
            let sidecar = Sidecar::start();
            sidecar.finish(&sidecar.begin(&query));
        })
    });
    report.at_most(
        &format!("{GOROUTINES} goroutines, ms of CPU"),
        1000.0 * median(costs.map(|(cost, ())| cost)),
        100.0,
    );
}

/// Rust's compiler is a real program that is at hand, and runs thousands of functions of two very large libraries.
fn memory(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let mut compiler = start_compiler(folder.path());
    let pid = compiler.0.id();
    let bytes = eventually("the compiler to load", || largest_mapped_file(pid).filter(|&it| it >= LARGE_BINARY_BYTES));

    let sidecar = Sidecar::with_perf();
    let capture = sidecar.begin(&format!("pid={pid}&seconds={}&rate={RATE}", seconds()));
    let [mut resident, mut anonymous] = [0.0_f64; 2];
    while sidecar.is_running(&capture) {
        resident = resident.max(sidecar.largest("status", "VmHWM:") / 1024.0);
        anonymous = anonymous.max(sidecar.largest("status", "RssAnon:") / 1024.0);
        sleep(READING_GAP);
    }
    let record = sidecar.finish(&capture);
    assert!(compiler.0.try_wait().unwrap().is_none(), "the compiler ran out of work");
    sidecar.folded(&capture).assert_share_above(0.8, &["rustc_"]);
    println!(
        "rustc, with a library of {} MB: {} samples, and at most {anonymous:.1} MiB that no file backs",
        bytes / 1_000_000,
        record["samples"]
    );
    report.at_most("the sidecar's largest process, MiB", resident, 24.0);
}

fn start_compiler(folder: &Path) -> Process {
    // Each type makes the compiler derive, check and optimise afresh. This is several minutes' work.
    let source: String = (0..1000 + 200 * seconds())
        .map(|n| {
            format!(
                "#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)] pub struct T{n}(u64, String);
                 pub fn f{n}(all: &[T{n}]) -> String {{
                     format!(\"{{:?}}\", all.iter().cloned().collect::<std::collections::BTreeSet<_>>())
                 }}\n"
            )
        })
        .collect();
    fs::write(folder.join("large.rs"), source).unwrap();
    // The rustc on the PATH may be rustup's proxy.
    let sysroot = output_of(Command::new("rustc").arg("--print=sysroot"));
    let mut rustc = Command::new(Path::new(sysroot.trim()).join("bin/rustc"));
    rustc.args(["-O", "--crate-type=lib", "--edition=2021", "large.rs"]).current_dir(folder);
    Process(rustc.stdin(Stdio::null()).spawn().unwrap())
}

fn largest_mapped_file(pid: u32) -> Option<u64> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
    maps.lines().filter_map(|line| Some(fs::metadata(&line[line.find('/')?..]).ok()?.len())).max()
}

fn build_c(folder: &Path) -> PathBuf {
    let program = folder.join("orders");
    let flags = ["-O2", "-fomit-frame-pointer", "-pthread", "tests/apps/compiled/orders.c", "-o"];
    output_of(Command::new("gcc").args(flags).arg(&program));
    program
}

fn build_go(folder: &Path) -> PathBuf {
    let program = folder.join("bench");
    let flags = ["build", "-C", "tests/apps/go/bench", "-buildvcs=false", "-ldflags=-s -w", "-o"];
    output_of(Command::new("go").args(flags).arg(&program));
    program
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
