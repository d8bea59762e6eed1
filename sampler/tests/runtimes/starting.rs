//! Processes that cannot be read when they are first seen: they are held in their start-up, or load their runtime late.

use std::process::Command;
use std::time::{Duration, Instant};

use podspy_api::{Code, Settings};
use podspy_sampler::Session;
use podspy_sampler::plan::plan;
use podspy_sampler::survey::survey;

use crate::held::Held;
use crate::program::{Program, interpreter};
use crate::sampling::{Captured, ROOMY, Sampling, capture_id, settings_for};
use crate::versions::{NEWEST_PYTHON, NEWEST_RUBY, OLDEST_RUBY, language, prefix, pythons, rubies};

const SEGMENT: Duration = Duration::from_millis(200);
/// This is the one Python among the tools that comes as a library too.
pub const PYTHON_LIBRARY: (&str, &str) = ("python-3.8", "libpython3.8.so");

/// The arguments with which an interpreter calls `spin` for ever.
fn spinning(runtime: &str) -> Vec<&'static str> {
    match language(runtime) {
        "ruby" => vec!["--disable-gems", "-e", "def spin; 100_000.times { |n| n * n }; end; loop { spin }"],
        _ => vec!["-S", "-c", "def spin(): sum(range(100_000))\nwhile True: spin()"],
    }
}

fn hold(runtime: &str, cpu_millis: u64) -> Held {
    Held::after(Duration::from_millis(cpu_millis), interpreter(runtime).args(spinning(runtime)))
}

/// Starts tests/apps/starting/host.c, which loads the library at one line of input and runs it at the next.
pub fn start_host(runtime: &str, library: &str, arguments: &[&str]) -> Program {
    let folder = tempfile::tempdir().unwrap();
    let host = folder.path().join("host");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/apps/starting/host.c");
    assert!(Command::new("cc").args([source, "-ldl", "-o"]).arg(&host).status().unwrap().success());
    let library = prefix(runtime).join("lib").join(library);
    Program::spawn(Command::new(host).arg(library).args(arguments).env("PYTHONHOME", prefix(runtime)))
}

fn history_of(pid: u32, settings: &str) -> Session {
    let mut session = Session::new(ROOMY);
    session.start_history(capture_id(0), settings_for(pid, settings), SEGMENT);
    session
}

/// Starts a capture as the sidecar does, with a survey and a plan.
fn start_planned(session: &mut Session, number: usize, settings: Settings) {
    let plan = plan(survey(settings.pid), &settings).unwrap();
    session.start_planned(capture_id(number), settings, plan);
}

fn problems(captured: &Captured) -> Vec<Option<Code>> {
    captured.report.targets.iter().map(|target| target.problem.as_ref().map(|problem| problem.code)).collect()
}

fn next_segment(sampling: &mut Sampling) -> Captured {
    sampling.take_latest();
    sampling.until(|sampling| sampling.latest().is_some());
    sampling.take_latest().unwrap()
}

#[test]
fn a_process_that_is_held_in_its_start_up_is_sampled_in_full_once_it_runs() {
    let mut cases = vec![(OLDEST_RUBY, 4, "engine=rbspy")];
    cases.extend(rubies().into_iter().flat_map(|runtime| [1, 4, 8].map(|millis| (runtime, millis, "cpu"))));
    cases.extend(pythons().into_iter().flat_map(|runtime| [1, 3].map(|millis| (runtime, millis, "cpu"))));
    for (runtime, millis, settings) in cases {
        let case = format!("{runtime} with {settings}, held after {millis} ms");
        let program = hold(runtime, millis);
        let mut session = history_of(program.pid(), &format!("{settings},rate=99"));
        start_planned(&mut session, 1, settings_for(program.pid(), settings));
        let mut sampling = Sampling::drive(session, 2);
        // On a fast machine, the interpreter may have set itself up in that time.
        let while_held = next_segment(&mut sampling);
        assert!(
            matches!(problems(&while_held)[..], [None | Some(Code::StillStarting)]),
            "{case}: {:#?}",
            while_held.report
        );

        program.release();
        sampling.until_profile(|segment| segment.under("spin") > 0.0);
        let segment = sampling.take_latest().unwrap();
        sampling.until(|sampling| sampling.session.samples(capture_id(1)).unwrap() >= 10);
        sampling.session.stop(capture_id(0));
        sampling.session.stop(capture_id(1));
        let capture = sampling.outcomes().remove(1);
        for captured in [segment, capture] {
            assert_eq!(problems(&captured), [None], "{case}");
            assert!(captured.under("spin") > 0.0, "{case}: {}", captured.text());
            // A reader that attached too early lacks the collector, and says so, or lacks the names of C methods.
            let notes = &captured.report.notes;
            assert!(notes.iter().all(|note| !note.message.contains("collector")), "{case}: {notes:?}");
            assert!(language(runtime) != "ruby" || captured.text().contains("times"), "{case}: {}", captured.text());
        }
    }
}

#[test]
fn a_capture_waits_for_its_only_process_and_then_says_that_it_was_still_starting() {
    for runtime in [NEWEST_RUBY, NEWEST_PYTHON] {
        let program = hold(runtime, 0);
        let mut session = Session::new(ROOMY);
        start_planned(&mut session, 0, Settings { seconds: Some(1.3), ..settings_for(program.pid(), "cpu") });
        let report = Sampling::drive(session, 1).outcomes().remove(0).report;
        assert!(!report.stopped_early, "{runtime}: {report:#?}");
        assert_eq!(report.error.unwrap().code, Code::StillStarting, "{runtime}");
    }
}

#[test]
fn history_says_that_a_process_exited_while_it_was_starting() {
    let program = hold(NEWEST_RUBY, 0);
    let mut sampling = Sampling::drive(history_of(program.pid(), "cpu"), 1);
    drop(program);
    sampling.until_profile(|segment| problems(segment) == [Some(Code::TargetExited)]);
    let message = sampling.take_latest().unwrap().report.error.unwrap().message;
    assert!(message.contains("was still starting"), "{message}");
    assert_eq!(problems(&next_segment(&mut sampling)), []);
}

#[test]
fn history_follows_a_runtime_that_loads_late() {
    for (runtime, library) in [(NEWEST_RUBY, "libruby.so"), PYTHON_LIBRARY] {
        let mut host = start_host(runtime, library, &spinning(runtime));
        let mut sampling = Sampling::drive(history_of(host.pid(), "rate=99"), 1);
        let began = Instant::now();
        sampling.until(|_| began.elapsed() > Duration::from_millis(1600));
        assert_eq!(problems(&next_segment(&mut sampling)), [], "{runtime}");

        host.send_line();
        sampling.until_profile(|segment| problems(segment) == [Some(Code::StillStarting)]);
        host.send_line();
        sampling.until_profile(|segment| segment.under("spin") > 0.0);
        assert_eq!(problems(sampling.latest().unwrap()), [None], "{runtime}");
    }
}

#[test]
fn an_interpreter_that_is_set_up_afresh_is_followed() {
    let (runtime, library) = PYTHON_LIBRARY;
    // The script ends at a line of input. The host then sets up another interpreter, which finds the variable.
    let script = "import os, select\n\
        def first(): sum(range(100_000))\n\
        def second(): sum(range(100_000))\n\
        while 'AGAIN' in os.environ: second()\n\
        while not select.select([0], [], [], 0)[0]: first()\n\
        os.environ['AGAIN'] = '1'";
    let mut host = start_host(runtime, library, &["-S", "-c", script]);
    host.send_line();
    host.send_line();
    let mut sampling = Sampling::drive(history_of(host.pid(), "rate=99"), 1);
    sampling.until_profile(|segment| segment.under("first") > 0.0);
    host.send_line();
    sampling.until_profile(|segment| segment.under("second") > 0.0);
}

/// Until it calls `exec`, the child of `posix_spawn` lives in its parent's memory. Here it first waits to open a pipe.
#[test]
fn a_child_that_was_first_seen_in_its_parents_memory_is_read_in_its_own() {
    const PARENT: &str = "
import os, sys
os.mkfifo(sys.argv[1])
print(flush=True)
child = 'def rest(): print(flush=True); input()\\nrest()'
wait = (os.POSIX_SPAWN_OPEN, 9, sys.argv[1], os.O_RDONLY, 0)
os.posix_spawn(sys.executable, [sys.executable, '-c', child], os.environ, file_actions=[wait])
os.wait()";
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    let mut parent = Program::start(NEWEST_PYTHON, &["-c", PARENT, pipe.to_str().unwrap()]);
    let children = format!("/proc/{0}/task/{0}/children", parent.pid());
    let child = loop {
        if let Ok(pid) = std::fs::read_to_string(&children).unwrap().trim().parse() {
            break pid;
        }
    };
    assert_eq!(survey(Some(child)).len(), 1);
    std::fs::write(pipe, "").unwrap();
    parent.read_line();
    let captured = Sampling::start(child, "kind=threads").finish();
    assert!(captured.under("rest") > 0.0, "{}", captured.text());
    parent.send_line();
}
