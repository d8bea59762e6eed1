//! Stacks are Python's own, and never ones that the program did not have.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use podspy_api::Code;
use podspy_profile::Sample;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::Value;

use crate::program::Program;
use crate::sampling::{Captured, Frame, Sampling, sample};
use crate::versions::{NEWEST_PYTHON, all_or, and_other_platforms, is_emulated, prefix, python_builds, pythons};

fn dump(program: &Program, settings: &str) -> Captured {
    Sampling::start(program.pid(), &format!("kind=threads,{settings}")).finish()
}

/// Python's own tracebacks have no C functions. And on a busy machine, a thread that is about to park may still wait for
/// a CPU, so that frame is left out too.
fn code_frames(captured: &Captured, sample: Sample<'_>) -> Vec<Frame> {
    captured.frames(sample).into_iter().filter(|frame| !frame.is_c() && !frame.name.starts_with("[waiting")).collect()
}

fn stacks_by_thread(dump: &Captured) -> BTreeMap<String, Vec<Frame>> {
    dump.profile.samples().map(|sample| (dump.label(sample, "thread").unwrap(), code_frames(dump, sample))).collect()
}

fn names(frames: &[Frame]) -> Vec<&str> {
    frames.iter().map(|frame| frame.name.as_str()).collect()
}

fn codes_of_notes(captured: &Captured) -> Vec<Code> {
    captured.notes_on_target().into_iter().map(|note| note.code).collect()
}

#[test]
fn parked_threads_have_the_frames_and_lines_of_pythons_own_tracebacks() {
    for runtime in and_other_platforms(python_builds()) {
        let program = Program::start(runtime, &["parked.py"]);
        let expected: BTreeMap<String, Vec<(String, String, u32)>> = serde_json::from_str(&program.first_line).unwrap();
        let dump = dump(&program, "engine=auto");
        let mut stacks = stacks_by_thread(&dump);
        for (thread, traceback) in expected {
            let frames = stacks.remove(&thread).unwrap_or_else(|| panic!("{runtime}: no {thread} in {}", dump.text()));
            let frames: Vec<_> = frames.into_iter().map(|Frame { name, file, line }| (name, file, line)).collect();
            assert_eq!(frames, traceback, "{runtime}: {thread}");
        }
        assert_eq!(stacks.keys().collect::<Vec<_>>(), ["MainThread"], "{runtime}");
        assert_eq!(codes_of_notes(&dump), is_emulated(runtime).then_some(Code::Approximate).as_slice(), "{runtime}");
    }
}

#[test]
fn parked_threads_look_the_same_to_py_spy() {
    // py-spy does not know the newest.
    for runtime in pythons().into_iter().filter(|&runtime| runtime != NEWEST_PYTHON) {
        let program = Program::start(runtime, &["parked.py"]);
        let stacks = stacks_by_thread(&dump(&program, "engine=auto"));
        let mut py_spy = Command::new(prefix("py-spy").join("bin/py-spy"));
        py_spy.args(["dump", "--json", "--nonblocking", "--full-filenames", "--pid", &program.pid().to_string()]);
        let output = py_spy.output().unwrap();
        assert!(output.status.success(), "{runtime}: {output:?}");
        let threads: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let frame = |frame: &Value| Frame {
            name: frame["name"].as_str().unwrap().to_owned(),
            file: frame["filename"].as_str().unwrap().to_owned(),
            line: frame["line"].as_u64().unwrap() as u32,
        };
        let stack = |thread: &Value| thread["frames"].as_array().unwrap().iter().rev().map(frame).collect();
        let oracles_stacks: Vec<Vec<_>> = threads.iter().map(stack).collect();
        for thread in ["generators", "coroutines", "handler", "recursion"] {
            // py-spy names neither classes nor C functions.
            let without_class =
                |frame: &Frame| Frame { name: frame.name.rsplit('.').next().unwrap().into(), ..frame.clone() };
            let own: Vec<_> = stacks[thread].iter().filter(|frame| !frame.file.is_empty()).map(without_class).collect();
            assert!(oracles_stacks.contains(&own), "{runtime}: {own:?}\n{oracles_stacks:?}");
        }
    }
}

#[test]
fn parked_threads_are_read_by_our_own_reader_if_the_settings_name_py_spy_and_a_note_says_so() {
    let program = Program::start(NEWEST_PYTHON, &["parked.py"]);
    let [own, named] = ["engine=auto", "engine=py-spy"].map(|engine| dump(&program, engine));
    assert_eq!(stacks_by_thread(&named)["recursion"], stacks_by_thread(&own)["recursion"]);
    let messages: Vec<_> = named.notes_on_target().into_iter().map(|note| note.message).collect();
    assert_eq!(messages, ["engine=py-spy had no effect: podspy read Python with its own reader."]);
}

#[test]
fn code_that_is_freed_and_replaced_never_mixes_in_a_stack() {
    for runtime in python_builds() {
        let program = Program::start(runtime, &["churn.py"]);
        let mut sampling = Sampling::start(program.pid(), "rate=997");
        sampling.until_samples(1000);
        // A program that the machine has held up gives many samples of few generations.
        sampling.until_profile(|captured| files_in(captured) > 100);
        let captured = sampling.stop();
        let mut in_time_order = Vec::new();
        for moment in captured.profile.timeline().moments() {
            let mut frames = code_frames(&captured, captured.profile.sample(moment.row));
            // Any call may set off a collection.
            frames.pop_if(|frame| frame.name == "[GC]");
            let Some(number) = frames.get(1).and_then(|frame| frame.file.strip_prefix("generation_")) else { continue };
            let number: u32 = number.trim_end_matches(".py").parse().unwrap();
            if names(&frames) == ["<module>", "<module>"] {
                continue;
            }
            assert!(frames.len() <= 3, "{runtime}: {frames:#?}");
            for (frame, (function, line)) in frames[1..].iter().zip([("outer", 2), ("inner", 3)]) {
                // A frame that has just returned may lack its line, but has no wrong one.
                let line = if frame.line == 0 { 0 } else { line };
                let whole =
                    Frame { name: format!("{function}_{number}"), file: format!("generation_{number}.py"), line };
                assert_eq!(frame, &whole, "{runtime}: {frames:#?}");
            }
            in_time_order.push(number);
        }
        // A stale name would be that of an earlier generation.
        assert!(in_time_order.is_sorted(), "{runtime}: {in_time_order:?}");
        in_time_order.dedup();
        assert!(in_time_order.len() > 50, "{runtime}: {in_time_order:?} {:?}", captured.report);
    }
}

fn files_in(captured: &Captured) -> usize {
    let frames = captured.profile.samples().flat_map(|sample| captured.frames(sample));
    frames.map(|frame| frame.file).collect::<BTreeSet<_>>().len()
}

/// On the sampler's own CPU the program stops at any instruction, and on another it runs on during the copy.
#[test]
fn calls_faster_than_a_read_are_seen_and_never_under_the_wrong_caller() {
    let cpus = two_cpus();
    let paths = ["a1 a2 a3", "b1 b2", "c1 c2", "d1 d2 d3", "e1 e2"];
    let through_c = ["d1 sum d2 d3", "d1 sum d2 range", "d1 d2 range", "e1 max e2", "e1 range"];
    for (runtime, &programs_cpu) in
        python_builds().into_iter().flat_map(|runtime| cpus.iter().map(move |cpu| (runtime, cpu)))
    {
        keep_to_cpu(programs_cpu);
        let program = Program::start(runtime, &["flicker.py"]);
        keep_to_cpu(cpus[0]);
        let mut sampling = Sampling::start(program.pid(), "rate=997");
        sampling.until_samples(1500);
        sampling.until_profile(|captured| ["a2", "d2", "e2"].iter().all(|name| captured.under(name) > 0.0));
        let captured = sampling.stop();
        for sample in captured.profile.samples() {
            let path = names(&captured.frames(sample)).join(" ");
            // The generator may yield while it is read, before or after its own frame is reached.
            let path = path.replace("d1 [missed frames] d2", "d1 d2").replace("d1 [missed frames] d3", "d1 d2 d3");
            let is_true =
                paths.iter().chain(&through_c).any(|whole| format!("<module> run {whole}").starts_with(&path));
            assert!(is_true || path == "[between samples]", "{runtime}: it never ran {path}");
        }
        // This call lasts a tenth of a microsecond, and takes 5% to 15% of the time.
        assert!(captured.under("c2") > 0.02 * captured.total(), "{runtime}: {}", captured.text());
        let report = &captured.report;
        assert!(report.quality.dropped < report.samples / 20, "{runtime}: {:?}", report.quality);
    }
}

/// A task's chain of coroutines takes about as long to read as one of its steps takes to run.
#[test]
fn a_task_that_yields_while_it_is_read_keeps_its_time() {
    let cpus = two_cpus();
    keep_to_cpu(cpus[cpus.len() - 1]);
    let program = Program::start(NEWEST_PYTHON, &["tasks.py"]);
    keep_to_cpu(cpus[0]);
    let captured = sample(program.pid(), "rate=997", 1000);
    // The true share is over 90%.
    assert!(captured.under("work") > 0.75 * captured.total(), "{}", captured.text());
    // The tasks' time is not split between stacks with the C function that runs them and stacks without.
    let lacks_it =
        |sample: &Sample<'_>| names(&captured.frames(*sample)).windows(2).any(|it| it == ["Handle._run", "task"]);
    let without: f64 = captured.profile.samples().filter(lacks_it).map(|sample| sample.values[1] as f64).sum();
    assert!(without < 0.05 * captured.total() && captured.under("task") > 0.0, "{}", captured.text());
    assert!(captured.under("_run") >= captured.under("work"), "{}", captured.text());
}

#[test]
fn a_thread_of_a_c_library_keeps_the_time_between_its_callbacks() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("callback.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtimes/programs/callback.c");
    assert!(Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status().unwrap().success());
    let script = "import ctypes, sys\n\
                  def handle(): sum(range(50_000))\n\
                  callback = ctypes.CFUNCTYPE(None)(handle); ctypes.CDLL(sys.argv[1]).start(callback)\n\
                  print(flush=True); sys.stdin.read()";
    let program = Program::start(NEWEST_PYTHON, &["-c", script, library.to_str().unwrap()]);
    let captured = sample(program.pid(), "rate=499", 1200);
    let share = captured.under("[native thread python]") / captured.total();
    assert!((0.4..0.6).contains(&share) && captured.under("handle") > 0.0, "{}", captured.text());
}

/// The first two CPUs that this thread may use, or its only one.
pub fn two_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2).collect()
}

/// Keeps this thread, and the programs that it starts, to one CPU.
pub fn keep_to_cpu(cpu: usize) {
    let mut cpus = CpuSet::new();
    cpus.set(cpu);
    sched_setaffinity(None, &cpus).unwrap();
}

#[test]
fn a_stack_past_the_depth_limit_keeps_its_innermost_frames_and_costs_no_other() {
    let script = "import sys, threading\n\
                  sys.setrecursionlimit(6000); threading.stack_size(64 << 20)\n\
                  def park(): print(flush=True); sys.stdin.read()\n\
                  def down(n): return down(n - 1) if n else park()\n\
                  thread = threading.Thread(target=down, args=[5000], name='deep'); thread.start(); thread.join()";
    for runtime in python_builds() {
        let captured = dump(&Program::start(runtime, &["-c", script]), "engine=auto");
        let stacks = stacks_by_thread(&captured);
        let deep = names(&stacks["deep"]);
        assert_eq!((deep[0], deep[1], deep[deep.len() - 1]), ("[truncated]", "down", "park"), "{runtime}");
        let depth = |sample| captured.frames(sample).iter().filter(|frame| !frame.name.starts_with('[')).count();
        assert_eq!(captured.profile.samples().map(depth).max(), Some(4096), "{runtime}");
        assert_eq!(stacks["MainThread"][0].name, "<module>", "{runtime}");
        assert_eq!(codes_of_notes(&captured), [Code::Truncated], "{runtime}");
    }
}

#[test]
fn past_the_thread_limit_the_main_thread_and_the_gils_holder_are_still_read() {
    for runtime in all_or(python_builds(), &[NEWEST_PYTHON]) {
        let program = Program::start(runtime, &["crowd.py"]);
        let captured = dump(&program, "engine=auto");
        let stacks = stacks_by_thread(&captured);
        assert_eq!(stacks.keys().collect::<Vec<_>>(), ["MainThread", "newest", "parked"], "{runtime}");
        assert_eq!(captured.total(), 4097.0, "{runtime}");
        assert_eq!(codes_of_notes(&captured), [Code::Truncated], "{runtime}");
        assert!(sample(program.pid(), "kind=cpu", 10).under("spin") > 0.0, "{runtime}");
    }
}

#[test]
fn parked_threads_of_every_interpreter_are_read() {
    let script = "import sys, threading\n\
                  from concurrent import interpreters\n\
                  inner = 'import time\\ndef inner(): print(flush=True); time.sleep(600)\\ninner()'\n\
                  threading.Thread(target=interpreters.create().exec, args=[inner]).start()\n\
                  def outer(): sys.stdin.read()\n\
                  outer()";
    let program = Program::start(NEWEST_PYTHON, &["-c", script]);
    let mut sampling = Sampling::start(program.pid(), "kind=wall");
    sampling.until_profile(|captured| captured.under("inner") > 0.0 && captured.under("outer") > 0.0);
    let captured = sampling.stop();
    assert_eq!(stacks_by_thread(&captured).len(), 2, "{}", captured.text());
}

#[test]
fn a_thread_that_is_back_from_a_system_call_waits_for_the_gil_and_one_that_sleeps_does_not() {
    let script = "import os, sys, threading\n\
                  def spin():\n while True: pass\n\
                  def poll():\n while True: os.stat('/')\n\
                  lock = threading.Lock(); lock.acquire()\n\
                  def endless(): lock.acquire()\n\
                  def timed(): lock.acquire(timeout=3600)\n\
                  for target in endless, timed, spin, poll: threading.Thread(target=target).start()\n\
                  def read(): print(flush=True); sys.stdin.read()\n\
                  read()";
    for runtime in and_other_platforms(pythons()) {
        let program = Program::start(runtime, &["-c", script]);
        let wall = sample(program.pid(), "kind=wall", 450);
        let share = |function: &str, state: &str| {
            let matching = wall.profile.samples().filter(|&sample| {
                names(&wall.frames(sample)).contains(&function) && wall.label(sample, "state").unwrap() == state
            });
            matching.map(|sample| sample.values[1] as f64).sum::<f64>() / wall.under(function)
        };
        // Only the kernel can tell for an older Python, and these kernels are not asked.
        let is_kernel_asked = crate::kernel::is_asked();
        let can_tell = runtime == NEWEST_PYTHON || is_kernel_asked;
        let is_endless = ["endless", "timed"].map(|function| share(function, "blocked with no timeout") > 0.8);
        assert_eq!(is_endless, [is_kernel_asked, false], "{runtime}: {}", wall.text());
        // On a busy machine, the thread also waits for a CPU whenever it has been woken.
        let is_told = share("poll", "waiting for the GIL") > 5.0 * share("poll", "blocked");
        assert_eq!([is_told, wall.under("[waiting for the GIL]") > 0.0], [can_tell; 2], "{runtime}: {}", wall.text());
        assert!(share("read", "blocked") > 0.8, "{runtime}: {}", wall.text());
    }
}

#[test]
fn a_collection_is_a_frame_under_the_code_that_set_it_off_and_under_no_other() {
    let collecting_share = |cpu: &Captured, function: &str| {
        let is_collecting = |sample: &Sample<'_>| {
            let frames = cpu.frames(*sample);
            frames.last().unwrap().name == "[GC]" && frames.iter().any(|frame| frame.name == function)
        };
        cpu.profile.samples().filter(is_collecting).map(|it| it.values[1] as f64).sum::<f64>() / cpu.under(function)
    };
    for runtime in and_other_platforms(python_builds()) {
        let program = Program::start(runtime, &["garbage.py"]);
        let cpu = sample(program.pid(), "rate=997", 800);
        assert!(collecting_share(&cpu, "collect") > 0.9, "{runtime}: {}", cpu.text());
        assert!(collecting_share(&cpu, "compute") < 0.03, "{runtime}: {}", cpu.text());
    }
    // On the sampler's own CPU a thread always stands still, which is the hardest case.
    keep_to_cpu(rustix::thread::sched_getcpu());
    for runtime in python_builds() {
        let program = Program::start(runtime, &["garbage.py", "finalizer"]);
        let cpu = sample(program.pid(), "rate=499", 200);
        assert!(collecting_share(&cpu, "compute") < 0.03, "{runtime}: {}", cpu.text());
    }
}
