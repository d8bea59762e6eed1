//! Programs with a known split of CPU, waiting and allocation come out within 3 points.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use podspy_api::Code;
use podspy_sampler::{Budget, Session};

use crate::program::Program;
use crate::sampling::{Captured, Sampling, sample};
use crate::{PYTHONS, RUBIES, one_at_a_time};

const TOLERANCE: f64 = 0.03;

struct Run {
    captured: Captured,
    /// What the program measured in each method.
    spent: BTreeMap<String, f64>,
    kernel_seconds: f64,
}

fn run(runtime: &str, kind: &str, samples: u64, cores: f64) -> Run {
    let mut program =
        Program::start(runtime, &[if runtime.starts_with("ruby") { "split.rb" } else { "split.py" }, kind]);
    let rate = if kind == "growth" { 997 } else { 499 };
    let settings = format!("pid={},kind={kind},rate={rate},duration=90s", program.pid());
    let mut sampling = Sampling::within(Budget { cores, memory_bytes: 1 << 28 }, &[settings]);
    let before = program.cpu_seconds();
    program.send_line();
    sampling.until_samples(samples);
    program.send_line();
    let spent = serde_json::from_str(&program.read_line()).unwrap();
    let kernel_seconds = program.cpu_seconds() - before;
    Run { captured: sampling.stop().remove(0), spent, kernel_seconds }
}

impl Run {
    #[track_caller]
    fn assert_shares(&self, runtime: &str) {
        let truth: f64 = self.spent.values().sum();
        let seen: f64 = self.spent.keys().map(|method| self.captured.under(method)).sum();
        for (method, spent) in &self.spent {
            let (expected, found) = (spent / truth, self.captured.under(method) / seen);
            println!("{runtime} {method}: {:.1}% for {:.1}%", 100.0 * found, 100.0 * expected);
            assert!(
                (found - expected).abs() < TOLERANCE,
                "{runtime}: {method} has {found:.3}, not {expected:.3}\n{}",
                self.captured.text()
            );
        }
    }
}

#[test]
fn cpu_follows_each_threads_cpu_time_and_adds_up_to_the_kernels() {
    let _turn = one_at_a_time();
    for runtime in RUBIES.into_iter().chain(PYTHONS) {
        let run = run(runtime, "cpu", 1200, 1.0);
        run.assert_shares(runtime);
        let (seconds, asleep) =
            (run.captured.total() / 1e9, run.captured.under("nap") + run.captured.under("long_nap"));
        assert!(
            (seconds - run.kernel_seconds).abs() < 0.03 + 0.01 * seconds,
            "{runtime}: {seconds} s, not {}",
            run.kernel_seconds
        );
        // Going to sleep and waking does take a little CPU.
        assert!(asleep / run.captured.total() < 2.0 * TOLERANCE, "{runtime}: {asleep} ns of CPU while asleep");
    }
}

#[test]
fn wall_shows_waiting_at_its_true_length() {
    let _turn = one_at_a_time();
    for runtime in RUBIES.into_iter().chain(PYTHONS) {
        let run = run(runtime, "wall", 3000, 1.0);
        run.assert_shares(runtime);
        let (seen, truth) = (run.captured.under("long_nap") / 1e9, run.spent["long_nap"]);
        assert!((seen / truth - 1.0).abs() < 0.1, "{runtime}: {seen} s for {truth}");
    }
}

#[test]
fn a_program_that_repeats_at_the_sampling_rate_is_seen_in_all_of_its_round() {
    let _turn = one_at_a_time();
    let script = "def phase; Process.clock_gettime(Process::CLOCK_MONOTONIC) * 500 % 1; end
        def early; nil while phase < 0.5; end; def late; nil while phase >= 0.5; end
        puts; $stdout.flush; loop { early; late }";
    let program = Program::start("ruby-3.4", &["-e", script]);
    let captured = sample(program.pid(), "rate=500", 1000);
    let share = captured.under("early") / captured.total();
    assert!((0.35..0.65).contains(&share), "{}", captured.text());
}

#[test]
fn a_busy_thread_is_sampled_between_the_kernels_ticks_too() {
    let _turn = one_at_a_time();
    let program = Program::start("ruby-3.4", &["-e", "puts; $stdout.flush; n = 0; n += 1 while true"]);
    let report = sample(program.pid(), "rate=1000", 1000).report;
    let looks = report.quality.rate * report.quality.seconds;
    assert!(report.samples as f64 > 0.6 * looks, "{report:#?}");
}

#[test]
fn growth_names_the_code_that_grew_in_bytes() {
    let _turn = one_at_a_time();
    for runtime in RUBIES.into_iter().chain(PYTHONS) {
        let run = run(runtime, "growth", 400, 1.0);
        run.assert_shares(runtime);
        let (seen, truth) = (run.captured.total(), run.spent.values().sum::<f64>());
        assert!((seen / truth - 1.0).abs() < 0.1, "{runtime}: {seen} bytes for {truth}");
    }
}

#[test]
fn short_of_cpu_the_rate_drops_and_the_total_stays_right() {
    let _turn = one_at_a_time();
    let Run { captured, kernel_seconds, .. } = run("ruby-3.4", "cpu", 100, 0.005);
    let report = &captured.report;
    assert!(
        report.quality.rate < 400.0 && report.notes.iter().any(|note| note.code == Code::RateReduced),
        "{report:#?}"
    );
    assert!((captured.total() / 1e9 - kernel_seconds).abs() < 0.05, "{} ns for {kernel_seconds} s", captured.total());
}

#[test]
fn the_cost_of_attaching_does_not_put_off_the_next_look() {
    let _turn = one_at_a_time();
    let program = Program::start("python-3.15", &["split.py", "wall"]);
    let mut session = Session::new(Budget { cores: 0.005, memory_bytes: 1 << 28 });
    session.start("0000000000".parse().unwrap(), format!("pid={},rate=100", program.pid()).parse().unwrap());
    let pause = session.step(|_| {}).unwrap().saturating_duration_since(Instant::now());
    assert!(pause < Duration::from_millis(20), "{pause:?}");
}

#[test]
fn time_in_gc_is_a_frame_of_its_own_under_the_code_that_caused_it() {
    let _turn = one_at_a_time();
    let script = "def sweep; GC.start; end; def work; n = 0; n += 1 while n < 200_000; end; puts; $stdout.flush; loop { sweep; work }";
    for runtime in RUBIES {
        let program = Program::start(runtime, &["-e", script]);
        let captured = sample(program.pid(), "rate=997", 500);
        assert!(captured.under("[GC]") / captured.under("sweep") > 0.8, "{runtime}: {}", captured.text());
        assert!(captured.under("[GC]") <= captured.under("sweep") + 0.02 * captured.total(), "{runtime}");
    }
}

#[test]
fn work_without_the_lock_counts_and_waiting_for_the_lock_does_not() {
    let _turn = one_at_a_time();
    let script = "require 'zlib'; DATA_ = Random.bytes(1 << 20)
        def squeeze; loop { Zlib::Deflate.deflate(DATA_) }; end; def spin; n = 0; n += 1 while true; end
        Thread.new { squeeze }; 3.times { Thread.new { spin } }; puts; $stdout.flush; sleep";
    let program = Program::start("ruby-3.3", &["-e", script]);
    let mut sampling = Sampling::start(
        &["cpu", "wall"].map(|kind| format!("pid={},kind={kind},rate=499,duration=60s", program.pid())),
    );
    sampling.until(|sampling| {
        sampling.captures[0].as_ref().is_some_and(|cpu| cpu.under("deflate") > 0.0 && cpu.report.samples > 500)
    });
    let [cpu, wall] = &sampling.stop()[..] else { unreachable!() };
    assert!(cpu.under("deflate") > 0.0 && cpu.under("[waiting for the GVL]") == 0.0);
    assert!(wall.under("[waiting for the GVL]") / wall.under("spin") > 0.5);
}
