//! Programs with a known split of CPU, waiting and allocation come out within 3 points, with little left unsampled.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use podspy_api::Code;
use podspy_sampler::{Budget, Session};

use crate::program::Program;
use crate::sampling::{Captured, ROOMY, Sampling, capture_id, sample, settings_for};
use crate::split;
use crate::versions::{
    NEWEST_PYTHON, NEWEST_RUBY, OLDEST_PYTHON, OLDEST_RUBY, all_or, and_other_platforms, interpreters, rubies,
};

const TOLERANCE: f64 = 0.03;
/// With this many independent samples, the tolerance is three standard errors of any share. Samples at nearly even
/// gaps over phases that last several gaps err much less than independent ones.
const SAMPLES_FOR_TOLERANCE: u64 = (3.0 * 3.0 * 0.5 * 0.5 / (TOLERANCE * TOLERANCE)) as u64;
/// At most this share of a profile may name no code, and of the stacks may be dropped.
const MAX_UNSAMPLED: f64 = 0.05;
/// The weight under the measured methods may differ from what the program measured by this share.
const TOTAL_TOLERANCE: f64 = 0.1;

/// A run of the program `split`, which measures itself.
struct Run {
    runtime: &'static str,
    captured: Captured,
    /// What the program measured in each method, in seconds or bytes.
    spent: BTreeMap<String, f64>,
    kernel_seconds: f64,
}

fn run(runtime: &'static str, kind: &str, samples: u64, budget: Budget) -> Run {
    let mut program = Program::spawn(&mut split::command(runtime, kind));
    let mut sampling = Sampling::start_all(budget, program.pid(), &[&format!("kind={kind},rate=997")]);
    let before = program.cpu_seconds();
    program.send_line();
    if kind == "cpu" {
        sampling.until_samples(samples)
    } else {
        sampling.until_samples_outweigh_stalls(samples)
    }
    let spent = split::end_all(std::slice::from_mut(&mut program), &mut sampling).remove(0).spent;
    let kernel_seconds = program.cpu_seconds() - before;
    Run { runtime, captured: sampling.stop(), spent, kernel_seconds }
}

impl Run {
    fn measured(&self) -> f64 {
        self.spent.values().sum()
    }

    /// The profile's weight under the methods that the program measured.
    fn seen(&self) -> f64 {
        self.spent.keys().map(|method| self.captured.under(method)).sum()
    }

    #[track_caller]
    fn assert_shares(&self) {
        let Self { runtime, captured, .. } = self;
        for (method, spent) in &self.spent {
            let expected = spent / self.measured();
            let found = captured.under(method) / self.seen();
            println!("{runtime} {method}: {:.1}% for {:.1}%", 100.0 * found, 100.0 * expected);
            assert!(
                (found - expected).abs() < TOLERANCE,
                "{runtime}: {method} has {found:.3}, not {expected:.3}\n{}",
                captured.text()
            );
        }
    }

    /// Shares stay right if a sampler loses stacks evenly, so this bounds what was lost. `unit` is how much of the
    /// profile's unit there is in the program's.
    #[track_caller]
    fn assert_coverage(&self, unit: f64) {
        let Self { runtime, captured, .. } = self;
        let unattributed = captured.unattributed() / captured.total();
        let dropped = captured.report.quality.dropped as f64 / captured.report.samples as f64;
        let covered = self.seen() / unit / self.measured();
        let figures = format!("{runtime}: {unattributed:.3} unattributed, {dropped:.3} dropped, {covered:.3} covered");
        println!("{figures}");
        assert!(
            unattributed < MAX_UNSAMPLED && dropped < MAX_UNSAMPLED && (covered - 1.0).abs() < TOTAL_TOLERANCE,
            "{figures}\n{}",
            captured.text()
        );
    }

    /// The weights of time make up for samples that were missed, so only their count can show that loss.
    #[track_caller]
    fn assert_sample_count(&self, expected: f64, min_share: f64) {
        let share = self.captured.report.samples as f64 / expected;
        println!("{}: {share:.2} of the expected samples", self.runtime);
        assert!(share > min_share, "{}: {share:.2} of the expected samples: {:#?}", self.runtime, self.captured.report);
    }
}

#[test]
fn cpu_follows_each_threads_cpu_time_and_adds_up_to_the_kernels() {
    // The truth tests have the newest.
    for runtime in all_or(interpreters(), &[OLDEST_RUBY, OLDEST_PYTHON]) {
        let run = run(runtime, "cpu", SAMPLES_FOR_TOLERANCE, ROOMY);
        run.assert_shares();
        run.assert_coverage(1e9);
        // The ticks that fall in the program's CPU time are only a guide, because the sampler may share its core.
        run.assert_sample_count(run.captured.report.quality.rate * run.kernel_seconds, 0.6);
        let seconds = run.captured.total() / 1e9;
        assert!(
            (seconds - run.kernel_seconds).abs() < 0.03 + 0.01 * seconds,
            "{runtime}: {seconds} s, not {}",
            run.kernel_seconds
        );
        // Going to sleep and waking does take a little CPU.
        let asleep = run.captured.under("nap") + run.captured.under("long_nap");
        assert!(asleep / run.captured.total() < 2.0 * TOLERANCE, "{runtime}: {asleep} ns of CPU while asleep");
    }
}

#[test]
fn wall_shows_waiting_at_its_true_length() {
    // The main thread waits while the worker is measured, and both are sampled.
    const THREADS: u64 = 2;
    for runtime in all_or(interpreters(), &[NEWEST_RUBY, OLDEST_PYTHON]) {
        let run = run(runtime, "wall", THREADS * SAMPLES_FOR_TOLERANCE, ROOMY);
        run.assert_shares();
        run.assert_coverage(1e9);
        run.assert_sample_count(THREADS as f64 * run.captured.ticks(), 1.0 - MAX_UNSAMPLED);
        let seen = run.captured.under("long_nap") / 1e9;
        let measured = run.spent["long_nap"];
        assert!((seen / measured - 1.0).abs() < TOTAL_TOLERANCE, "{runtime}: {seen} s for {measured}");
    }
}

#[test]
fn a_program_that_repeats_at_the_sampling_rate_is_seen_in_all_of_its_round() {
    let script = "def phase; Process.clock_gettime(Process::CLOCK_MONOTONIC) * 500 % 1; end
        def early; nil while phase < 0.5; end; def late; nil while phase >= 0.5; end
        puts; $stdout.flush; loop { early; late }";
    let program = Program::start(NEWEST_RUBY, &["-e", script]);
    let captured = sample(program.pid(), "rate=500", 1000);
    let share = captured.under("early") / captured.total();
    assert!((0.35..0.65).contains(&share), "{}", captured.text());
}

#[test]
fn a_busy_thread_is_sampled_between_the_kernels_ticks_too() {
    let program = Program::start(NEWEST_RUBY, &["-e", "puts; $stdout.flush; n = 0; n += 1 while true"]);
    let captured = sample(program.pid(), "rate=1000", 1000);
    assert!(captured.report.samples as f64 > 0.6 * captured.ticks(), "{:#?}", captured.report);
}

#[test]
fn growth_names_the_code_that_grew_in_bytes() {
    // Every rise is seen, so only one at the very end of a method can go astray. These are some 30 rounds, or 130 MiB.
    const RISES: u64 = 500;
    for runtime in interpreters() {
        let run = run(runtime, "growth", RISES, ROOMY);
        run.assert_shares();
        run.assert_coverage(1.0);
        let total = run.captured.total();
        assert!(
            (total / run.measured() - 1.0).abs() < TOTAL_TOLERANCE,
            "{runtime}: {total} bytes for {}",
            run.measured()
        );
    }
}

#[test]
fn short_of_cpu_the_rate_drops_and_the_total_stays_right() {
    let Run { captured, kernel_seconds, .. } = run(NEWEST_RUBY, "cpu", 150, Budget { cores: 0.01, ..ROOMY });
    let report = &captured.report;
    assert!(
        report.quality.rate < 400.0 && report.notes.iter().any(|note| note.code == Code::RateReduced),
        "{report:#?}"
    );
    assert!((captured.total() / 1e9 - kernel_seconds).abs() < 0.05, "{} ns for {kernel_seconds} s", captured.total());
}

#[test]
fn the_cost_of_attaching_does_not_put_off_the_next_sample() {
    let program = Program::start(NEWEST_PYTHON, &["split.py", "wall"]);
    let mut session = Session::new(Budget { cores: 0.005, ..ROOMY });
    session.start(capture_id(0), settings_for(program.pid(), "rate=100"));
    let pause = session.step(|_| {}).unwrap().saturating_duration_since(Instant::now());
    assert!(pause < Duration::from_millis(20), "{pause:?}");
}

#[test]
fn time_in_gc_is_a_frame_of_its_own_under_the_code_that_caused_it() {
    let script = "def sweep; GC.start; end; def work; n = 0; n += 1 while n < 200_000; end
        puts; $stdout.flush; loop { sweep; work }";
    for runtime in and_other_platforms(rubies()) {
        let program = Program::start(runtime, &["-e", script]);
        let captured = sample(program.pid(), "rate=997", 900);
        let in_gc = captured.under("[GC]") / captured.under("sweep");
        println!("{runtime}: {in_gc:.3} of GC.start is in the collector");
        assert!(in_gc > 0.8, "{runtime}: {}", captured.text());
        assert!(captured.under("[GC]") <= captured.under("sweep") + 0.02 * captured.total(), "{runtime}");
    }
}

#[test]
fn work_without_the_lock_counts_and_waiting_for_the_lock_does_not() {
    let script = "require 'zlib'; DATA_ = Random.bytes(1 << 20)
        def squeeze; loop { Zlib::Deflate.deflate(DATA_) }; end; def spin; n = 0; n += 1 while true; end
        Thread.new { squeeze }; 3.times { Thread.new { spin } }; puts; $stdout.flush; sleep";
    let program = Program::start(NEWEST_RUBY, &["-e", script]);
    let mut sampling = Sampling::start_all(ROOMY, program.pid(), &["cpu,rate=499", "wall,rate=499"]);
    sampling.until_profile(|cpu| cpu.under("deflate") > 0.0 && cpu.report.samples > 500);
    let [cpu, wall] = &sampling.stop_all()[..] else { unreachable!() };
    assert!(cpu.under("deflate") > 0.0 && cpu.under("[waiting for the GVL]") == 0.0);
    assert!(wall.under("[waiting for the GVL]") / wall.under("spin") > 0.5);
}
