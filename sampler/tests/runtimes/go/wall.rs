//! Profiles of the time that goroutines spend, running or not.

use podspy_api::Code;

use super::toolchains::{Build, releases};
use super::{Subject, stacks, under};
use crate::sampling::{Captured, Sampling, capture_id};

/// Every tick gives at least one sample, and these programs give no more than `groups`.
fn take_ticks(sampling: &mut Sampling, ticks: u64, groups: u64) {
    let before = sampling.session.samples(capture_id(0)).unwrap();
    sampling.until_samples(before + ticks * groups);
}

/// How many goroutines were under the function, on average.
fn goroutines(captured: &Captured, function: &str) -> f64 {
    under(&captured.profile, function) as f64 / captured.profile.duration_nanos as f64
}

#[test]
fn each_goroutine_counts_for_all_the_time_and_one_that_has_moved_is_read_anew() {
    for build in releases() {
        let mut subject = Subject::start(build, &[]);
        subject.tell("crowd 70");
        subject.tell("shuttle");
        // A collection marks the goroutines that wait, by which old releases too are spared the reading of stacks.
        subject.tell("collect");
        let mut sampling = Sampling::start(subject.program.pid(), "wall,rate=100");
        take_ticks(&mut sampling, 20, 20);
        subject.tell("move");
        take_ticks(&mut sampling, 20, 20);
        let captured = sampling.stop();

        let time = |function| under(&captured.profile, function);
        assert_eq!(time("main.idle"), 70 * time("main.main"), "{build:?}\n{}", captured.text());
        assert_eq!(time("main.here") + time("main.there"), time("main.main"), "{build:?}\n{}", captured.text());
        assert!(time("main.here") > 0 && time("main.there") > 0, "{build:?}\n{}", captured.text());
        // The first sample stands for one period before the capture began.
        assert!((0.95..1.1).contains(&goroutines(&captured, "main.main")), "{build:?}\n{}", captured.text());
        let stacks = stacks(&captured.profile);
        assert!(stacks.iter().all(|(names, state, _)| !names.contains(&"main.idle") || state == "chan receive"));
    }
}

#[test]
fn of_thousands_each_sample_reads_a_part_that_stands_for_all() {
    let mut subject = Subject::start(Build::NEWEST, &[]);
    subject.tell("crowd 5000");
    let mut sampling = Sampling::start(subject.program.pid(), "wall,rate=100");
    take_ticks(&mut sampling, 50, 10);
    let captured = sampling.stop();
    // A sample is off by an eighth at most, when one of its eight batches is the nearly empty last one.
    assert!((4300.0..5300.0).contains(&goroutines(&captured, "main.idle")), "{}", captured.text());
    assert!(under(&captured.profile, "main.main") > 0, "{}", captured.text());
    let is_noted = |note: &podspy_api::Problem| note.code == Code::RateReduced && note.message.contains("goroutines");
    assert!(captured.report.notes.iter().any(is_noted), "{:?}", captured.report.notes);
}

#[test]
fn time_on_a_cpu_and_time_in_line_for_one_are_named_so() {
    let mut subject = Subject::start(Build::NEWEST, &[("GOMAXPROCS", "1")]);
    subject.tell("spin");
    subject.tell("spin");
    let mut sampling = Sampling::start(subject.program.pid(), "wall,rate=100");
    sampling.until_profile(|it| ["[running]", "[waiting for a CPU]"].iter().all(|name| under(&it.profile, name) > 0));
    let captured = sampling.stop();
    assert_eq!(under(&captured.profile, "main.spin"), 2 * under(&captured.profile, "main.main"), "{}", captured.text());
    for (names, state, _) in stacks(&captured.profile) {
        assert_eq!(state == "running", names.ends_with(&["[running]"]), "{names:?}");
        assert_eq!(state == "runnable", names.ends_with(&["[waiting for a CPU]"]), "{names:?}");
    }
    assert!(captured.report.notes.iter().any(|note| note.message.contains("no stack to read while it runs")));
}
