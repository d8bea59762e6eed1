//! Makes up the vitals and the profiles of a container named `web`, over ten seconds.

use podspy_api::{FindingCode, Kind, Vitals};
use podspy_profile::retained::{OBJECTS, SPACE};
use podspy_profile::{LabelsId, Profile, StackId, ValueType, findings};

pub const MIB: u64 = 1 << 20;
const PERIOD_NANOS: i64 = 10_000_000;
const TICKS: usize = 1000;

/// A container that uses a third of a core and a fifth of its memory, and is denied nothing.
pub fn healthy() -> Vitals {
    Vitals {
        container: "web".into(),
        seconds: 10.0,
        cores: 0.3,
        cpu_limit: Some(1.0),
        throttled: Some(0.0),
        throttled_seconds: Some(0.0),
        run_queue_seconds: Some(0.1),
        memory_bytes: 100 * MIB,
        memory_limit_bytes: Some(500 * MIB),
        ..Vitals::default()
    }
}

/// What a thread does for a number of ticks of 10 ms.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub ticks: usize,
    /// Frames from the outermost on, as `name@file;name@file`. A method in C has no file.
    pub stack: &'a str,
    pub state: &'a str,
    pub remote: &'a str,
}

pub fn step<'a>(ticks: usize, state: &'a str, stack: &'a str) -> Step<'a> {
    Step { ticks, stack, state, remote: "" }
}

pub fn socket_wait<'a>(ticks: usize, remote: &'a str, stack: &'a str) -> Step<'a> {
    Step { ticks, stack, state: "blocked", remote }
}

/// The threads of one process, each of which repeats its steps.
pub fn wall(threads: &[&[Step<'_>]]) -> Profile {
    wall_of_processes(&[threads])
}

pub fn wall_of_processes(processes: &[&[&[Step<'_>]]]) -> Profile {
    let mut profile = timed("wall");
    let mut threads = Vec::new();
    for (pid, process) in (1..).zip(processes) {
        for (tid, steps) in (100 * pid..).zip(*process) {
            let rows: Vec<_> =
                steps.iter().flat_map(|step| vec![row(&mut profile, pid, tid, step); step.ticks]).collect();
            threads.push(rows);
        }
    }
    for tick in 0..TICKS {
        for rows in &threads {
            let (stack, labels) = rows[tick % rows.len()];
            profile.add_at(tick as u64 * 10_000, stack, labels, &[1, PERIOD_NANOS]);
        }
    }
    profile
}

/// Each stack has so many samples of 10 ms.
pub fn cpu(stacks: &[(usize, &str)]) -> Profile {
    let mut profile = timed("cpu");
    for &(samples, stack) in stacks {
        let stack = intern(&mut profile, stack);
        profile.add(stack, LabelsId::default(), &[samples as i64, samples as i64 * PERIOD_NANOS]);
    }
    profile
}

/// A thread for each step.
pub fn dump(second: i64, threads: &[Step<'_>]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new("threads", "count")]);
    profile.start_unix_nanos = second * 1_000_000_000;
    for (tid, step) in (100..).zip(threads) {
        let (stack, labels) = row(&mut profile, 1, tid, step);
        profile.add(stack, labels, &[1]);
    }
    profile
}

/// A stack may end in ` [STATE]`, as in a dump from memory.
pub fn goroutines(second: i64, stacks: &[(i64, &str)]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new("goroutine", "count")]);
    profile.start_unix_nanos = second * 1_000_000_000;
    for &(count, stack) in stacks {
        let (stack, state) = match stack.split_once(" [") {
            Some((stack, state)) => (stack, state.strip_suffix(']')),
            None => (stack, None),
        };
        let stack = intern(&mut profile, stack);
        let labels = Vec::from_iter(state.map(|state| profile.text_label("state", state)));
        let labels = profile.intern_labels(labels);
        profile.add(stack, labels, &[count]);
    }
    profile
}

/// A walk of the heap, or with `seconds` the change between two. Each path has so many MiB.
pub fn retained(seconds: i64, paths: &[(i64, &str)]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new(OBJECTS, "count"), ValueType::new(SPACE, "bytes")]);
    profile.duration_nanos = seconds * 1_000_000_000;
    for &(mebibytes, path) in paths {
        let stack = intern(&mut profile, path);
        profile.add(stack, LabelsId::default(), &[1, mebibytes * MIB as i64]);
    }
    profile
}

fn timed(name: &str) -> Profile {
    let time = ValueType::new(name, "nanoseconds");
    let mut profile = Profile::new(vec![ValueType::new("samples", "count"), time.clone()]);
    profile.period = Some((time, PERIOD_NANOS));
    profile.duration_nanos = TICKS as i64 * PERIOD_NANOS;
    profile
}

fn row(profile: &mut Profile, pid: i64, tid: i64, step: &Step<'_>) -> (StackId, LabelsId) {
    let mut labels = vec![
        profile.text_label("container", "web"),
        profile.number_label("pid", pid),
        profile.number_label("tid", tid),
        profile.text_label("state", step.state),
    ];
    labels.extend((!step.remote.is_empty()).then(|| profile.text_label("remote", step.remote)));
    (intern(profile, step.stack), profile.intern_labels(labels))
}

fn intern(profile: &mut Profile, stack: &str) -> StackId {
    stack.split(';').fold(StackId::default(), |callers, frame| {
        let (name, file) = frame.split_once('@').unwrap_or((frame, ""));
        let frame = profile.intern_named_frame(name, file, if file.is_empty() { 0 } else { 7 });
        profile.intern_call(callers, frame)
    })
}

/// Asserts that there are exactly these findings, in this order, and that each message contains its text.
#[track_caller]
pub fn assert_found(vitals: Vitals, profiles: &[(Kind, &Profile)], expected: &[(FindingCode, &str)]) {
    let found = findings(&[vitals], profiles, &[]);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (finding, (code, text)) in found.iter().zip(expected) {
        assert!(finding.code == *code && finding.message.contains(text), "no {code} with {text:?}: {found:#?}");
        assert!(finding.container.as_deref() == Some("web") && finding.message.contains("ontainer web"), "{finding:?}");
    }
}
