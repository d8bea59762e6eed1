//! Fuzzes the graph: it reads a real Ruby, and words of what it reads are replaced at random.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rustc_hash::FxHashSet;

use super::object_graph;
use crate::graph::{Context, Names, ObjectGraph, Pages};
use crate::os::garble;
use crate::os::memory::Memory;
use crate::runtimes::headers::versions;
use crate::runtimes::ruby::fuzz::describe;

/// So small a cache has each page read, and damaged, many times.
const CACHE_BYTES: usize = 256 << 10;
/// Each case takes only this many references of each piece, so that it reaches every kind of object soon.
const FOLLOWED_PER_PIECE: usize = 12;
const MAX_PIECES_OF_OBJECT: usize = 1 << 20;

/// `PROPTEST_CASES` makes this test longer, as it does the property tests.
#[test]
fn no_memory_makes_the_ruby_graph_panic_or_hang() {
    let cases = std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap());
    for runtime in versions::rubies() {
        let mut command = Command::new(versions::prefix(runtime).join("bin/ruby"));
        command
            .arg("--disable-gems")
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtimes/programs/holders.rb"));
        let mut ruby = command.env("LANG", "C.UTF-8").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(ruby.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let target = describe(ruby.id());

        let (mut objects, mut dangling) = (0, 0);
        for seed in 0..cases {
            let one_read_in = [2, 10, 100][seed as usize % 3];
            let pages = Pages::within(Memory { pid: target.pid }, CACHE_BYTES);
            let mut context = Context { pages, names: Names::default() };
            // Opening the graph and listing its roots mostly fail on damaged memory, so only some cases begin so early.
            let mut steps = 0..;
            let mut step = || (steps.next() == Some((seed % 4).min(2))).then(|| garble::start(seed, one_read_in));
            step();
            if let Ok(mut graph) = object_graph(&target, &mut context) {
                step();
                let roots = graph.roots(&mut context).unwrap_or_default();
                step();
                let roots = roots.into_iter().map(|root| root.address).collect();
                let (found, missed) = follow(&mut graph, &mut context, roots, seed);
                objects += found;
                dangling += missed;
            }
            garble::stop();
        }
        ruby.kill().unwrap();
        ruby.wait().unwrap();
        assert!(objects > 10_000 && dangling > 0, "{runtime}: {objects} objects were read and {dangling} were not");
    }
}

/// Returns how many addresses were objects, and how many were not.
fn follow(graph: &mut impl ObjectGraph, context: &mut Context, mut queue: Vec<u64>, seed: u64) -> (usize, usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut seen = FxHashSet::default();
    let mut objects = 0;
    while let Some(address) = queue.pop() {
        if !seen.insert(address) || graph.object(context, address).is_none() {
            continue;
        }
        objects += 1;
        let pieces = std::iter::successors(Some(0), |&position| {
            let mut found = Vec::new();
            let next = graph.references(context, address, position, &mut found);
            queue.extend(random.choose_multiple(found.iter().map(|it| it.address), FOLLOWED_PER_PIECE));
            next
        });
        assert!(pieces.take(MAX_PIECES_OF_OBJECT).count() < MAX_PIECES_OF_OBJECT);
    }
    (objects, seen.len() - objects)
}
