//! Fuzzes the graph: a walk reads a real Python, and words of what it reads are replaced at random.

use std::time::Duration;

use podspy_api::{Code, Engine};

use crate::os::garble;
use crate::retained::{Limits, walk};
use crate::runtimes::python::fuzz::{start, versions};

const LIMITS: Limits =
    Limits { time: Duration::from_secs(100), memory_bytes: 16 << 20, cores: 1.0, max_paths: 1000, may_copy: true };
/// The programs hold a few megabytes.
const MAX_BYTES: i64 = 1 << 30;

/// `PROPTEST_CASES` makes this test longer, as it does the property tests.
#[test]
fn no_memory_makes_a_walk_of_pythons_heap_panic_or_hang_or_invent_a_gigabyte() {
    let cases = std::env::var("PROPTEST_CASES").map_or(8, |cases| cases.parse().unwrap());
    for runtime in [versions::pythons(), versions::free_threaded_pythons()].concat() {
        let (mut python, target) = start(runtime, "heaps/assorted.py");
        let mut counts = Vec::new();
        for seed in 0..cases {
            // A walk mostly fails to begin on memory that is damaged as often as in the first of these.
            garble::start(seed, [4, 20, 50, 200][seed as usize % 4]);
            let outcome = walk(&target, Engine::Python, &LIMITS);
            garble::stop();
            let Ok(walked) = outcome else { continue };
            assert!(walked.notes.iter().all(|note| note.code != Code::PartialWalk), "{runtime}: {:?}", walked.notes);
            let total = |index: usize| walked.profile.samples().map(|sample| sample.values[index]).sum::<i64>();
            assert!(total(1) < MAX_BYTES, "{runtime}: case {seed} has {} bytes", total(1));
            counts.push(total(0));
        }
        python.kill().unwrap();
        python.wait().unwrap();
        assert!(counts.iter().min() < counts.iter().max(), "{runtime}: the walks found {counts:?} objects");
    }
}
