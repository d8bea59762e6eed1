//! Python without a GIL, whose threads run side by side.

use std::collections::BTreeMap;

use crate::kernel;
use crate::program::{Program, interpreter};
use crate::sampling::{Captured, Sampling, sample};
use crate::versions::free_threaded_pythons;

fn start(runtime: &str, threads: &[&str]) -> Program {
    Program::spawn(interpreter(runtime).arg("parallel.py").args(threads))
}

fn cpu_seconds_by_thread(program: &mut Program) -> BTreeMap<String, f64> {
    program.send_line();
    serde_json::from_str(&program.read_line()).unwrap()
}

/// The share of the stacks under `function` that end in `marker`.
fn share(captured: &Captured, function: &str, marker: &str) -> f64 {
    let matching = captured.profile.samples().filter(|&sample| {
        let frames = captured.frames(sample);
        frames.last().unwrap().name == marker && frames.iter().any(|frame| frame.name == function)
    });
    matching.map(|sample| sample.values[1] as f64).sum::<f64>() / captured.under(function)
}

#[test]
fn threads_that_run_at_once_each_get_their_own_time_and_lines() {
    for runtime in free_threaded_pythons() {
        let mut program = start(runtime, &["steady", "fitful"]);
        let mut sampling = Sampling::start(program.pid(), "rate=499");
        let before = cpu_seconds_by_thread(&mut program);
        sampling.until_samples(1000);
        let after = cpu_seconds_by_thread(&mut program);
        let cpu = sampling.stop();
        let [steady, fitful] = ["steady", "fitful"].map(|thread| after[thread] - before[thread]);
        let error = cpu.under("fitful") / cpu.total() - fitful / (steady + fitful);
        assert!(error.abs() < 0.03, "{runtime}: {steady} s and {fitful} s\n{}", cpu.text());
        assert!(cpu.under("spin") > 0.9 * cpu.total(), "{runtime}: {}", cpu.text());
        for frame in cpu.profile.samples().flat_map(|sample| cpu.frames(sample)).filter(|frame| frame.name == "spin") {
            assert!((13..=16).contains(&frame.line), "{runtime}: {frame:?}");
        }
    }
}

#[test]
fn threads_wait_for_the_gil_only_if_it_is_turned_on() {
    for runtime in free_threaded_pythons() {
        for (setting, has_gil) in [("0", false), ("1", true)] {
            let mut command = interpreter(runtime);
            let program = Program::spawn(command.env("PYTHON_GIL", setting).args(["parallel.py", "steady", "fitful"]));
            let wall = sample(program.pid(), "kind=wall,rate=199", 300);
            let mut states = wall.profile.samples().map(|sample| wall.label(sample, "state").unwrap());
            assert!(has_gil || states.all(|state| !state.contains("GIL")), "{runtime}: {}", wall.text());
            let is_told = share(&wall, "fitful", "[waiting for the GIL]") > 0.05;
            assert_eq!(is_told, has_gil && kernel::is_asked(), "{runtime}: {}", wall.text());
        }
    }
}

#[test]
fn a_collection_is_its_own_threads_time_and_pauses_those_that_would_run() {
    for runtime in free_threaded_pythons() {
        let program = start(runtime, &["asleep", "steady", "collect"]);
        Sampling::start(program.pid(), "cpu").until_profile(|cpu| cpu.under("[GC]") > 0.0);
        let wall = sample(program.pid(), "kind=wall,rate=199", 600);
        let text = wall.text();
        let is_collecting = ["collect", "steady", "asleep"].map(|thread| share(&wall, thread, "[GC]") > 0.0);
        assert_eq!(is_collecting, [true, false, false], "{runtime}: {text}");
        let is_paused = ["steady", "asleep"].map(|thread| share(&wall, thread, "[paused by the interpreter]") > 0.0);
        assert_eq!(is_paused, [kernel::is_asked(), false], "{runtime}: {text}");
    }
}

#[test]
fn growth_goes_to_the_thread_that_causes_it_and_not_to_one_that_runs_beside_it() {
    for runtime in free_threaded_pythons() {
        for threads in [["leak", "steady"], ["steady", "leak"]] {
            let program = start(runtime, &threads);
            let mut sampling = Sampling::start(program.pid(), "kind=growth");
            sampling.until_profile(|growth| growth.under("leak") + growth.under("steady") > 2e7);
            let growth = sampling.stop();
            assert!(growth.under("leak") > 10.0 * growth.under("steady"), "{runtime}: {}", growth.text());
        }
    }
}
