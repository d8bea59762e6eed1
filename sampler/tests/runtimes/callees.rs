//! Python's stacks name the C functions that are being called, and never one that is not.

use std::collections::{BTreeMap, BTreeSet};

use crate::program::Program;
use crate::python::{keep_to_cpu, two_cpus};
use crate::sampling::{Captured, Sampling};
use crate::split::end_all;
use crate::versions::{NEWEST_PYTHON, all_or, free_threaded_pythons, pythons};

const ALTERNATE: &str = include_str!("programs/alternate.py");

fn named_builds() -> Vec<&'static str> {
    [pythons(), free_threaded_pythons()].concat()
}

/// For each thread, the frames inside the function that it is named after. Python's own have no class.
fn endings(captured: &Captured) -> BTreeMap<String, String> {
    let ending = |sample| {
        let thread = captured.label(sample, "thread").unwrap();
        let frames = captured.frames(sample);
        let inner = &frames[frames.iter().position(|frame| frame.name == thread && !frame.is_c())? + 1..];
        let names = inner.iter().map(|it| if it.is_c() { &it.name } else { it.name.rsplit('.').next().unwrap() });
        Some((thread, names.collect::<Vec<_>>().join(" ")))
    };
    let is_parked = |&sample: &_| captured.label(sample, "state").unwrap().starts_with("blocked");
    captured.profile.samples().filter(is_parked).filter_map(ending).collect()
}

#[test]
fn parked_threads_show_the_c_function_of_each_form_of_call() {
    for (runtime, mode) in named_builds().into_iter().flat_map(|runtime| [(runtime, "plain"), (runtime, "monitored")]) {
        let program = Program::start(runtime, &["callees.py", mode]);
        let expected: BTreeMap<String, String> = serde_json::from_str(&program.first_line).unwrap();
        let dump = || endings(&Sampling::start(program.pid(), "kind=threads").finish());
        // The last thread may still be on its way.
        let mut dumps = (0..100).map(|_| dump());
        let found = dumps.find(|found| *found == expected).unwrap_or_else(dump);
        assert_eq!(found, expected, "{runtime}");
    }
}

/// Starts `alternate.py` on one CPU, and samples it from another or the same.
fn alternate(
    runtime: &str,
    [programs_cpu, samplers_cpu]: [usize; 2],
    mode: &str,
    settings: &str,
) -> (Program, Sampling) {
    keep_to_cpu(programs_cpu);
    let mut program = Program::start(runtime, &["alternate.py", mode]);
    keep_to_cpu(samplers_cpu);
    program.send_line();
    let sampling = Sampling::start(program.pid(), settings);
    (program, sampling)
}

fn sample_for_cpu_seconds(sampling: &mut Sampling, program: &Program, seconds: f64) {
    let before = program.cpu_seconds();
    sampling.until(|_| program.cpu_seconds() - before >= seconds);
}

/// Checks each C frame against the comment on its caller's line, and returns their names.
fn check_lines(runtime: &str, captured: &Captured, function: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for sample in captured.profile.samples() {
        let frames = captured.frames(sample);
        let Some(index) = frames.iter().position(|frame| frame.name == function) else { continue };
        let [caller, callee, inner @ ..] = &frames[index..] else { continue };
        if callee.is_c() {
            // A frame lacks its line if its callback has just returned.
            let line = (caller.line as usize).checked_sub(1).and_then(|index| ALTERNATE.lines().nth(index));
            assert_eq!(
                line.map_or(Some("max"), |it| it.split("  # ").nth(1)),
                Some(&*callee.name),
                "{runtime}: {frames:#?}"
            );
            assert!(callee.name == "max" || inner.iter().all(|it| it.name.starts_with('[')), "{runtime}: {frames:#?}");
            names.insert(callee.name.clone());
        }
    }
    names
}

#[test]
fn c_functions_have_the_shares_that_the_programs_clock_gives_them() {
    let cpus = two_cpus();
    for runtime in all_or(named_builds(), &[NEWEST_PYTHON]) {
        let (mut program, mut sampling) = alternate(runtime, [cpus[cpus.len() - 1], cpus[0]], "long", "rate=997");
        // On a busy machine, many ticks find the program without a CPU.
        sampling.until_samples(2500);
        let spent = end_all(std::slice::from_mut(&mut program), &mut sampling).remove(0).spent;
        let captured = sampling.stop();
        assert_eq!(spent.len(), 4);
        check_lines(runtime, &captured, "long");
        let weight = |name: &String| -> f64 {
            let has_it = |sample: &_| captured.frames(*sample).iter().any(|frame| frame.name == *name);
            captured.profile.samples().filter(has_it).map(|it| it.values[1] as f64).sum()
        };
        // The rest goes to reading the clock and to freeing the results.
        let named: f64 = spent.keys().map(weight).sum();
        assert!(named > 0.75 * captured.under("long"), "{runtime}: {}", captured.text());
        for (name, seconds) in &spent {
            let (share, truth) = (weight(name) / named, seconds / spent.values().sum::<f64>());
            assert!((share - truth).abs() < 0.06, "{runtime}: {name} takes {truth}: {}", captured.text());
        }
    }
}

/// On the sampler's own CPU the program stands still, so its calls are proven. On another it runs on during the copy.
#[test]
fn c_calls_faster_than_a_read_are_named_and_never_at_another_line() {
    let cpus = two_cpus();
    for runtime in named_builds() {
        let (program, mut sampling) = alternate(runtime, [cpus[0]; 2], "short", "rate=997");
        let namesakes = ["str.split", "bytes.split", "re.Pattern.split", "collections.deque.append", "list.append"];
        sampling.until_profile(|captured| {
            let names = check_lines(runtime, captured, "short");
            namesakes.iter().all(|name| names.contains(*name)) && names.contains("max")
        });
        keep_to_cpu(cpus[cpus.len() - 1]);
        sample_for_cpu_seconds(&mut sampling, &program, 1.5);
        let captured = sampling.stop();
        check_lines(runtime, &captured, "short");
    }
}

#[test]
fn the_result_of_a_call_is_not_taken_for_its_callee() {
    let cpu = two_cpus()[0];
    for runtime in named_builds() {
        let (program, mut sampling) = alternate(runtime, [cpu; 2], "results", "kind=wall,rate=997");
        sample_for_cpu_seconds(&mut sampling, &program, 0.5);
        let captured = sampling.stop();
        assert!(!check_lines(runtime, &captured, "results").is_empty(), "{runtime}: {}", captured.text());
    }
}
