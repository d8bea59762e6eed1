//! Fuzzes podspy's own engine: it reads a real Ruby, and words of what it reads are replaced at random.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use podspy_api::{Runtime, Target};
use podspy_procinfo::maps::mapped_files;

use super::support::SIGNATURE;
use super::vm::attach;
use crate::os::garble;
use crate::os::memory::Memory;
use crate::runtimes::reader::{StackReader, StackRequest};
use crate::sample::{Sample, Stacks};

#[path = "../../../tests/runtimes/versions.rs"]
#[expect(dead_code, clippy::duplicate_mod, reason = "only the list of Rubies is needed here")]
mod versions;

const EVERYTHING: StackRequest = StackRequest { stacks: Stacks::All, all_cpu_times: true };

/// `PROPTEST_CASES` makes this test longer, as it does the property tests.
#[test]
fn no_memory_makes_the_ruby_reader_panic_or_hang() {
    let cases = std::env::var("PROPTEST_CASES").map_or(60, |cases| cases.parse().unwrap());
    for runtime in versions::rubies() {
        let mut command = Command::new(versions::prefix(runtime).join("bin/ruby"));
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtimes/programs/parked.rb"));
        let mut ruby = command.env("LANG", "C.UTF-8").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(ruby.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let target = describe(ruby.id());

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
        ruby.kill().unwrap();
        ruby.wait().unwrap();
        assert!(whole > 0 && dropped > 0, "{runtime}: {whole} stacks were read and {dropped} dropped");
    }
}

pub fn describe(pid: u32) -> Target {
    let files = mapped_files(pid).unwrap();
    let version = (SIGNATURE.version)(Memory { pid }, SIGNATURE.library(&files).unwrap());
    Target { pid, runtime: Some(Runtime::Ruby), version, command: "ruby".into(), ..Target::default() }
}
