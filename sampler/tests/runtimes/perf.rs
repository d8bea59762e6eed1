//! The engine `perf`. truth.rs holds it to the programs' clocks, and tests/sidecar/native.rs has what needs root.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use podspy_api::Runtime;
use podspy_api::layout::ENV_PERF;
use podspy_sampler::Session;

use crate::program::Program;
use crate::sampling::{ROOMY, Sampling, capture_id, settings_for};
use crate::split;
use crate::starting::{PYTHON_LIBRARY, start_host};
use crate::versions::prefix;

/// The "runtimes" whose `split` is compiled.
pub const C: &str = "c";
pub const GO: &str = "go";

/// Runs `test` in a pod that has asked for perf events. Only the environment says so, hence the second process.
pub fn with_opt_in(test: impl FnOnce()) {
    if std::env::var_os(ENV_PERF).is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut again = Command::new(std::env::current_exe().unwrap());
    let output = again.args([&name, "--exact", "--nocapture"]).env(ENV_PERF, "true").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{text}");
    assert!(output.status.success() && text.contains(" 1 passed;"));
}

/// The program `split` in C or Go.
pub fn compiled_split(language: &str) -> PathBuf {
    match language {
        C => {
            compile("split-c", Command::new("cc").args(["-O1", "-pthread", "sampler/tests/runtimes/programs/split.c"]))
        }
        _ => compile_go("split"),
    }
}

fn compile_go(package: &str) -> PathBuf {
    let mut go = Command::new(prefix("go").join("bin/go"));
    go.args(["build", "-C", &format!("tests/apps/go/{package}"), "-trimpath", "-buildvcs=false", "-ldflags=-s -w"]);
    compile(&format!("{package}-go"), go.env("CGO_ENABLED", "0"))
}

/// Compiles a program once in each test.
fn compile(name: &str, compiler: &mut Command) -> PathBuf {
    static BUILT: std::sync::Mutex<Vec<PathBuf>> = std::sync::Mutex::new(Vec::new());
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut built = BUILT.lock().unwrap();
    if !built.contains(&program) {
        // Another test may be running the program.
        let draft = program.with_extension(std::process::id().to_string());
        compiler.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).arg("-o").arg(&draft);
        assert!(compiler.status().unwrap().success(), "{compiler:?}");
        std::fs::rename(draft, &program).unwrap();
        built.push(program.clone());
    }
    program
}

fn open_events() -> usize {
    let links = std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.unwrap().path().read_link().ok());
    links.filter(|link| link.as_os_str() == "anon_inode:[perf_event]").count()
}

#[test]
fn captures_and_history_share_one_event_for_each_busy_thread_and_each_gets_all_the_time_at_its_own_rate() {
    with_opt_in(|| {
        let mut program = Program::spawn(&mut split::command(C, "busy"));
        let mut session = Session::new(ROOMY);
        session.start(capture_id(0), settings_for(program.pid(), "rate=500"));
        session.start(capture_id(1), settings_for(program.pid(), "rate=100"));
        session.start_history(capture_id(2), settings_for(program.pid(), "rate=50"), Duration::from_secs(3600));
        let mut sampling = Sampling::drive(session, 3);
        let before = program.cpu_seconds();
        program.send_line();
        sampling.until_samples(600);
        // The main thread may have been on its way to sleep when the capture began.
        assert!((1..=2).contains(&open_events()), "{}", open_events());
        split::end_all(std::slice::from_mut(&mut program), &mut sampling);

        let captures = sampling.stop_all();
        assert_eq!(open_events(), 0);
        let seconds = program.cpu_seconds() - before;
        for (captured, rate) in captures.iter().zip([500.0, 100.0, 50.0]) {
            assert!((captured.total() / 1e9 - seconds).abs() < 0.03, "{seconds} s: {}", captured.text());
            let report = &captured.report;
            assert!((report.samples as f64) < 1.8 * rate * seconds && report.quality.rate < 1.1 * rate, "{report:#?}");
            assert!(captured.under("query") > 0.0, "{}", captured.text());
            assert!(captured.profile.timeline().moments().is_sorted_by_key(|moment| moment.offset_micros));
        }
    });
}

#[test]
fn a_program_that_loads_an_interpreter_late_is_native_code_only_until_then() {
    with_opt_in(|| {
        let mut host =
            start_host(PYTHON_LIBRARY.0, PYTHON_LIBRARY.1, &["-c", "def spin():\n  while True: pass\nspin()"]);
        let mut session = Session::new(ROOMY);
        session.start_history(capture_id(0), settings_for(host.pid(), "rate=99"), Duration::from_millis(200));
        let mut sampling = Sampling::drive(session, 1);
        let runs = |captured: &crate::sampling::Captured, runtime| {
            captured.report.targets.iter().map(|target| target.runtime).eq([Some(runtime)])
        };
        sampling.until_profile(|segment| runs(segment, Runtime::Native));
        host.send_line();
        host.send_line();
        sampling.until_profile(|segment| runs(segment, Runtime::Python) && segment.under("spin") > 0.0);
        assert_eq!(open_events(), 0);
    });
}
