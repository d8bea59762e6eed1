//! Fuzzes the readers of Go's memory: they read a real program, and words of what they read are replaced at random.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use podspy_api::{Kind, Target};

use super::WallReader;
use crate::go::{Limits, snapshot};
use crate::os::garble;
use crate::runtimes::reader::{StackReader, StackRequest};
use crate::sample::{Sample, Stacks};

#[path = "../../../tests/runtimes/go/toolchains.rs"]
#[expect(dead_code, reason = "only the list of releases is needed here")]
mod toolchains;
#[path = "../../../tests/runtimes/versions.rs"]
#[expect(dead_code, clippy::duplicate_mod, reason = "only the toolchains need it")]
mod versions;

const EVERYTHING: StackRequest = StackRequest { stacks: Stacks::All, all_cpu_times: true };
const LIMITS: Limits = Limits { time: Duration::from_secs(3600), cores: 1.0 };

/// `PROPTEST_CASES` makes this test longer, as it does the property tests.
#[test]
fn no_memory_makes_the_go_reader_panic_or_hang() {
    let cases = std::env::var("PROPTEST_CASES").map_or(60, |cases| cases.parse().unwrap());
    for build in toolchains::releases() {
        let binary = build.compile("subject");
        let mut go = binary.command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        go.stdin.as_mut().unwrap().write_all(b"park\nhoard\ncollect\n").unwrap();
        assert_eq!(BufReader::new(go.stdout.as_mut().unwrap()).lines().take(4).count(), 4);
        let target = Target { pid: go.id(), ..Target::default() };

        let mut outcomes = [0; 2];
        for seed in 0..cases {
            let one_read_in = [3, 20, 200][seed as usize % 3];
            let mut reader = WallReader::attach(target.pid).unwrap();
            garble::start(seed, one_read_in);
            for _ in 0..3 {
                reader.read(EVERYTHING, &mut Sample::default()).unwrap();
            }
            for kind in [Kind::Goroutine, Kind::Heap] {
                outcomes[usize::from(snapshot(&target, kind, &LIMITS).is_err())] += 1;
            }
            garble::stop();
        }
        go.kill().unwrap();
        go.wait().unwrap();
        let [read, refused] = outcomes;
        assert!(read > 0 && refused > 0, "{build:?}: {read} snapshots were read and {refused} refused");
    }
}
