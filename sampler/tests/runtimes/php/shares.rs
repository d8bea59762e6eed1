//! Each kind gives the shares that the program measures itself. `truth.rs` does so for a PHP that is short of CPU.

use std::collections::BTreeMap;
use std::process::Command;

use super::Execution;
use crate::program::Program;
use crate::sampling::{Captured, Sampling};
use crate::split;
use crate::versions::{DEBIANS_PHP, NEWEST_PHP, phps, wants_all_versions};

const TOLERANCE: f64 = 0.05;
/// With this many samples, the tolerance is four standard errors of any share.
const SAMPLES: u64 = 1600;

type Shares = BTreeMap<String, f64>;

fn run(mut php: Command, kind: &str, samples: u64) -> (Program, Shares, Captured) {
    let mut program = Program::spawn(php.args(["split.php", kind]));
    let mut sampling = Sampling::start(program.pid(), &format!("kind={kind},rate=997"));
    let cpu_before = program.cpu_seconds();
    program.send_line();
    if kind == "cpu" {
        sampling.until_samples(samples)
    } else {
        sampling.until_samples_outweigh_stalls(samples)
    }
    // On a busy machine, several samples may find a thread that is held up at one place.
    sampling.until(|_| kind != "cpu" || program.cpu_seconds() - cpu_before >= samples as f64 / 997.0);
    let spent = split::end_all(std::slice::from_mut(&mut program), &mut sampling).remove(0).spent;
    (program, spent, sampling.stop())
}

/// `expected` may be in any unit.
#[track_caller]
fn assert_shares(case: &str, expected: &Shares, captured: &Captured) {
    let total: f64 = expected.values().sum();
    let seen: f64 = expected.keys().map(|method| captured.under(method)).sum();
    assert!(seen > 0.9 * captured.total(), "{case}: {}", captured.text());
    for (method, value) in expected {
        let (truth, found) = (value / total, captured.under(method) / seen);
        println!("{case} {method}: {:.1}% for {:.1}%", 100.0 * found, 100.0 * truth);
        assert!((found - truth).abs() < TOLERANCE, "{case}: {method} has {found}, not {truth}\n{}", captured.text());
    }
}

#[test]
fn cpu_is_true_for_loops_calls_generators_and_callbacks_with_and_without_a_jit() {
    for runtime in phps() {
        for &execution in Execution::all_of(runtime) {
            if execution != Execution::Opcache || wants_all_versions() {
                let (_, spent, cpu) = run(execution.command(runtime), "cpu", SAMPLES);
                assert_shares(&format!("{runtime} {execution:?}"), &spent, &cpu);
            }
        }
    }
    if wants_all_versions() {
        assert_agrees_with_excimer();
    }
}

/// Excimer samples from inside the same process, at the same time.
fn assert_agrees_with_excimer() {
    let mut php = Execution::Opcache.command(DEBIANS_PHP);
    php.arg("-dextension=excimer");
    let (mut program, spent, cpu) = run(php, "cpu", 6 * SAMPLES);
    program.send_line();
    let counts: Shares = serde_json::from_str(&program.read_line()).unwrap();
    let excimers = spent.keys().map(|method| (method.clone(), counts[&format!("Work::{method}")])).collect();
    assert_shares("by its own clock", &spent, &cpu);
    assert_shares("by Excimer", &excimers, &cpu);
}

#[test]
fn wall_shows_waiting_at_its_true_length() {
    let (_, spent, wall) = run(Execution::Plain.command(NEWEST_PHP), "wall", SAMPLES);
    assert_shares("wall", &spent, &wall);
}

#[test]
fn growth_names_the_code_that_grew_in_bytes() {
    let (_, spent, growth) = run(Execution::Plain.command(NEWEST_PHP), "growth", 400);
    assert_shares("growth", &spent, &growth);
    let ratio = growth.total() / spent.values().sum::<f64>();
    assert!((ratio - 1.0).abs() < 0.1, "{ratio}");
}
