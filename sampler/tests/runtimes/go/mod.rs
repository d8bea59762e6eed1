//! Go's goroutines and memory profile as podspy reads them from memory, against Go's own pprof of the same process.

mod goroutines;
mod heap;
mod refusals;
mod servers;
mod toolchains;
mod wall;

use std::collections::BTreeMap;
use std::time::Duration;

use podspy_api::{Kind, Problem, Runtime, Target};
use podspy_profile::{Profile, pprof};
use podspy_sampler::go::{self, Limits, Snapshot};

use self::toolchains::{Binary, Build};
use crate::program::Program;
use crate::versions;

const UNLIMITED: Limits = Limits { time: Duration::from_secs(240), cores: 1.0 };

/// The program `subject`.
struct Subject {
    program: Program,
    binary: Binary,
}

impl Subject {
    fn start(build: Build, environment: &[(&str, &str)]) -> Self {
        let binary = build.compile("subject");
        Self { program: Program::spawn(binary.command().envs(environment.iter().copied())), binary }
    }

    /// Returns the answer, once the command has been carried out.
    fn tell(&mut self, command: &str) -> String {
        self.program.send(command);
        self.program.read_line().trim_end().to_owned()
    }

    fn snapshot(&self, kind: Kind) -> Snapshot {
        snapshot(self.program.pid(), kind).unwrap()
    }

    /// The profile that Go itself writes.
    fn own(&mut self, kind: Kind) -> Profile {
        let path = self.binary.folder.path().join("own.pprof");
        self.tell(&format!("write {kind} {}", path.display()));
        pprof::read(std::fs::read(path).unwrap(), u64::MAX).unwrap()
    }
}

fn target(pid: u32) -> Target {
    Target { pid, runtime: Some(Runtime::Go), ..Target::default() }
}

fn snapshot(pid: u32, kind: Kind) -> Result<Snapshot, Problem> {
    go::snapshot(&target(pid), kind, &UNLIMITED)
}

/// A sample's frames from the innermost on, each as `name file:line`, and its labels other than `state`.
type Row = (Vec<String>, Vec<String>);

/// Go's own profile gives each function one file, which is wrong for what sets up a package's variables.
fn rows(profile: &Profile) -> BTreeMap<Row, Vec<i64>> {
    rows_by(profile, usize::MAX, |name| !name.ends_with(".init"))
}

/// Adds up the samples by their innermost `depth` frames, and leaves out those that count nothing.
fn rows_by(profile: &Profile, depth: usize, keeps_file: fn(&str) -> bool) -> BTreeMap<Row, Vec<i64>> {
    let mut rows = BTreeMap::new();
    for sample in profile.samples().filter(|sample| sample.values.iter().any(|&value| value != 0)) {
        let frames = profile.walk(sample.stack).take(depth).map(|id| profile.frame(id));
        let frames = frames.map(|frame| {
            let name = profile.string(frame.name);
            format!("{name} {}:{}", if keeps_file(name) { profile.string(frame.file) } else { "" }, frame.line)
        });
        let mut labels = profile.describe_labels(sample.labels);
        labels.retain(|label| !label.starts_with("state="));
        labels.sort();
        let sums = rows.entry((frames.collect(), labels)).or_insert_with(|| vec![0; sample.values.len()]);
        sums.iter_mut().zip(sample.values).for_each(|(sum, value)| *sum += value);
    }
    rows
}

fn has_function((frames, _): &Row, name: &str) -> bool {
    frames.iter().any(|frame| frame.split(' ').next() == Some(name))
}

/// Lists the rows that only one side has, which is nothing if they are equal.
fn differences(read: &BTreeMap<Row, Vec<i64>>, own: &BTreeMap<Row, Vec<i64>>) -> String {
    let only = |side, rows: &BTreeMap<_, _>, others: &BTreeMap<Row, Vec<i64>>| -> Vec<_> {
        let only = rows.iter().filter(|&(row, values)| others.get(row) != Some(values));
        only.map(|(row, values)| format!("only {side}: {values:?} {row:#?}\n")).take(2).collect()
    };
    [only("read", read, own), only("Go's own", own, read)].concat().concat()
}

/// Two profiles can be merged and subtracted only if they agree in these.
fn assert_same_shape(read: &Profile, own: &Profile) {
    let shape = |profile: &Profile| (profile.sample_types().to_vec(), profile.default_column(), profile.period.clone());
    assert_eq!(shape(read), shape(own));
}

/// The names of each sample's functions from the outermost on, with its state and its last value.
fn stacks(profile: &Profile) -> Vec<(Vec<&str>, String, i64)> {
    let stacks = profile.samples().map(|sample| {
        let mut names: Vec<_> = profile.walk(sample.stack).map(|id| profile.string(profile.frame(id).name)).collect();
        names.reverse();
        (names, profile.label(sample.labels, "state").unwrap().into_owned(), *sample.values.last().unwrap())
    });
    stacks.collect()
}

/// The sum of the last values of the samples that have this function.
fn under(profile: &Profile, function: &str) -> i64 {
    stacks(profile).iter().filter(|(names, ..)| names.contains(&function)).map(|(.., value)| value).sum()
}
