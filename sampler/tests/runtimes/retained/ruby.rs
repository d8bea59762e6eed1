//! Walks of Ruby's heap, held to the interpreter's own count.

use super::{Walked, walk};
use crate::program::Program;
use crate::versions::rubies;

const LEAK: &str = "Ledger::ENTRIES;Array;String";
const WALKS: usize = 20;

/// The paths in a line of holders.rb, each with its bytes.
fn planted(line: &str) -> Vec<(&str, i64)> {
    let pairs = line.trim_end().split('\t').map(|pair| pair.rsplit_once('=').unwrap());
    pairs.map(|(path, bytes)| (path, bytes.parse().unwrap())).collect()
}

/// A line for each path whose bytes are off by more than 1%.
fn mismatches(runtime: &str, walked: &Walked, planted: &[(&str, i64)]) -> Vec<String> {
    assert!(planted.len() > 50 && planted.iter().all(|&(_, bytes)| bytes > 5000), "{runtime}: {planted:?}");
    let found = planted.iter().map(|&(path, expected)| (path, expected, walked.under(path).bytes));
    let wrong = found.filter(|(_, expected, found)| (found - expected).abs() * 100 > *expected);
    wrong.map(|(path, expected, found)| format!("{runtime}: {path} has {found} bytes, not {expected}")).collect()
}

#[test]
fn each_kind_of_root_and_container_has_its_name_and_its_bytes() {
    let mut wrong = Vec::new();
    for runtime in rubies() {
        let program = Program::start(runtime, &["holders.rb"]);
        let walked = walk(program.pid());
        wrong.extend(mismatches(runtime, &walked, &planted(&program.first_line)));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_leak_is_first_in_every_walk_with_and_without_churn() {
    for runtime in rubies() {
        for arguments in [&["leak.rb"][..], &["leak.rb", "churn"]] {
            let program = Program::start(runtime, arguments);
            for _ in 0..WALKS {
                let walked = walk(program.pid());
                assert_eq!(walked.first_holder(), LEAK, "{runtime} {arguments:?}\n{}", walked.text());
                assert!(walked.at(LEAK).objects >= 500, "{runtime} {arguments:?}\n{}", walked.text());
            }
        }
    }
}
