//! Fuzzes the reader: it reads a real PHP, and words of what it reads are replaced at random.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use podspy_api::{Runtime, Target};
use podspy_procinfo::maps::mapped_files;

use super::support::SIGNATURE;
use super::vm::attach;
use crate::os::garble;
use crate::os::memory::Memory;
use crate::runtimes::headers::versions;
use crate::runtimes::reader::{StackReader, StackRequest};
use crate::sample::{Sample, Stacks};

const EVERYTHING: StackRequest = StackRequest { stacks: Stacks::All, all_cpu_times: true };

/// `PROPTEST_CASES` makes this test longer, as it does the property tests.
#[test]
fn no_memory_makes_the_php_reader_panic_or_hang() {
    let cases = std::env::var("PROPTEST_CASES").map_or(600, |cases| cases.parse().unwrap());
    for runtime in versions::phps() {
        let mut command = Command::new(versions::prefix(runtime).join("bin/php"));
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtimes/programs/php/parked.php"));
        let mut php = command.arg("everything").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(php.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let pid = php.id();
        let files = mapped_files(pid).unwrap();
        let version = || (SIGNATURE.version)(Memory { pid }, SIGNATURE.program(&files).unwrap());
        let target = Target { pid, runtime: Some(Runtime::Php), version: version(), ..Target::default() };

        let mut whole = 0;
        let mut dropped = 0;
        for seed in 0..cases {
            let one_read_in = [1, 3, 20, 200][seed as usize % 4];
            // Attaching mostly fails on damaged memory, so only a few cases begin that early.
            if seed % 9 == 8 {
                garble::start(seed, one_read_in);
                version();
            }
            if let Ok(mut reader) = attach(&target) {
                garble::start(seed, one_read_in);
                let mut sample = Sample::default();
                reader.read(EVERYTHING, &mut sample).unwrap();
                whole += sample.interpreted_threads().count();
                dropped += sample.dropped;
            }
            garble::stop();
        }
        php.kill().unwrap();
        php.wait().unwrap();
        assert!(whole > 0 && dropped > 0, "{runtime}: {whole} stacks were read and {dropped} dropped");
    }
}
