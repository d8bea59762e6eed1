//! What a walk says of memory that it cannot explain, and what it costs the app. Neither depends on the runtime.

use std::time::Duration;

use podspy_api::{Code, Vitals};
use podspy_profile::retained::{NOT_HELD, NOT_WALKED};
use podspy_profile::what_a_walk_found;
use podspy_sampler::retained::Limits;

use super::{ROOMY, try_walk, walk};
use crate::program::Program;
use crate::sharing::private_bytes;
use crate::versions::NEWEST_PYTHON;

const MEBIBYTE: i64 = 1 << 20;

fn start() -> Program {
    Program::start(NEWEST_PYTHON, &["unheld.py"])
}

/// Returns the PID of the process that has done it.
fn perform(program: &mut Program, order: &str) -> u32 {
    program.send(order);
    program.read_line().trim().parse().unwrap()
}

#[test]
fn a_native_leak_and_fragmentation_blame_nobody() {
    for order in ["native", "fragment"] {
        let mut program = start();
        let before = walk(program.pid());
        let after = walk(perform(&mut program, order));
        let found = what_a_walk_found(&after.profile, &Vitals::default()).unwrap();
        assert!(found.contains("names no holder"), "{order}: {found}\n{}", after.text());
        let change = after.since(&before);
        let held = change.profile.total(1) - change.not_held_bytes();
        assert!(change.not_held_bytes() > 55 * MEBIBYTE && held < MEBIBYTE, "{order}: {}", change.text());
    }
}

#[test]
fn a_forked_worker_copies_next_to_nothing_and_its_memory_is_said_to_be_shared() {
    let mut program = start();
    let is_said_to_share = |walked: &super::Walked| walked.notes.iter().any(|it| it.message.contains("share memory"));
    assert!(!is_said_to_share(&walk(perform(&mut program, "crowd"))));
    let worker = perform(&mut program, "fork");
    let before = private_bytes(worker);
    let walked = walk(worker);
    let copied = private_bytes(worker).saturating_sub(before);
    assert!(walked.under("__main__.KEPT").objects >= 600_000 && is_said_to_share(&walked), "{}", walked.text());
    assert!(copied < MEBIBYTE as u64, "the worker copied {copied} bytes");
}

#[test]
fn a_walk_that_runs_out_of_time_says_so_and_passes_nothing_off_as_native() {
    let mut program = start();
    let limits = Limits { time: Duration::from_millis(1), ..ROOMY };
    let pid = perform(&mut program, "crowd");
    // How far a walk gets depends on the machine, so it has ever more time until it has counted something.
    let mut attempts = (0..60).map(|round| Limits { time: limits.time.mul_f64(1.3f64.powi(round)), ..limits });
    let walked = attempts
        .find_map(|limits| try_walk(pid, &limits).inspect_err(|it| assert_eq!(it.code, Code::PartialWalk)).ok())
        .unwrap();
    let note = walked.note(Code::PartialWalk).unwrap_or_else(|| panic!("{}", walked.text()));
    assert!(note.contains("ran out of time") && note.contains("It had not finished"), "{note}");
    assert!(walked.at(NOT_WALKED).bytes > 0 && walked.at(NOT_HELD).bytes == 0, "{}", walked.text());
}
