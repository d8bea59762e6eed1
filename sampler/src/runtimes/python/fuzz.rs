//! Fuzzes podspy's own engine: it reads a real Python, and words of what it reads are replaced at random.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use podspy_api::Target;
use serde_json::json;

use super::attach::attach;
use crate::os::garble;
use crate::runtimes::reader::{StackReader, StackRequest};
use crate::sample::{Sample, Stacks};

#[path = "../../../tests/runtimes/versions.rs"]
#[expect(dead_code, clippy::duplicate_mod, reason = "only the list of Pythons is needed here")]
pub(super) mod versions;

const EVERYTHING: StackRequest = StackRequest { stacks: Stacks::All, all_cpu_times: true };

pub(super) fn start(runtime: &str, program: &str) -> (Child, Target) {
    let mut command = Command::new(versions::prefix(runtime).join("bin/python"));
    command.arg("-B").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtimes/programs").join(program));
    let mut python = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(python.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let target = json!({"pid": python.id(), "version": runtime.rsplit('-').next(), "command": "python"});
    (python, serde_json::from_value(target).unwrap())
}

/// `PROPTEST_CASES` makes this test longer, as it does the property tests.
#[test]
fn no_memory_makes_the_python_reader_panic_or_hang() {
    let cases = std::env::var("PROPTEST_CASES").map_or(60, |cases| cases.parse().unwrap());
    for runtime in versions::python_builds() {
        let (mut python, target) = start(runtime, "parked.py");
        let mut whole = 0;
        let mut dropped = 0;
        for seed in 0..cases {
            let one_read_in = [3, 20, 200][seed as usize % 3];
            // Attaching mostly fails on damaged memory, so only a few cases begin that early.
            if seed % 10 == 9 {
                garble::start(seed, one_read_in);
            }
            if let Ok(mut reader) = attach(&target) {
                garble::start(seed, one_read_in);
                for _ in 0..3 {
                    let mut sample = Sample::default();
                    reader.read(EVERYTHING, &mut sample).unwrap();
                    whole += sample.threads.iter().filter(|thread| thread.stack.is_some()).count();
                    dropped += sample.dropped;
                }
            }
            garble::stop();
        }
        python.kill().unwrap();
        python.wait().unwrap();
        assert!(whole > 0 && dropped > 0, "{runtime}: {whole} stacks were read and {dropped} dropped");
    }
}

#[test]
fn no_memory_makes_the_reader_of_tasks_panic_or_hang() {
    let cases = std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap());
    for runtime in [versions::pythons(), versions::free_threaded_pythons()].concat() {
        let (mut python, target) = start(runtime, "awaiting.py");
        let reader = attach(&target).unwrap();
        let mut whole = 0;
        for seed in 0..cases {
            garble::start(seed, [3, 20, 200][seed as usize % 3]);
            if let Ok(Some(mut tasks)) = reader.tasks() {
                while let Ok(slice) = tasks.read_slice() {
                    whole += slice.groups.len();
                    if slice.is_last {
                        break;
                    }
                }
            }
            garble::stop();
        }
        python.kill().unwrap();
        python.wait().unwrap();
        assert!(whole > 0, "{runtime}: no chain was read");
    }
}
