//! Finds threads that wait for a lock and never get it.
//!
//! Only a wait for a lock counts. A wait for a queue, a condition, a timer or another thread is how threads idle.

use std::collections::{BTreeMap, BTreeSet};

use podspy_api::text::enumerate;

use super::evidence::{Call, Evidence, Row};
use super::unmoved::{self, Unmoved};
use super::words::{self, counted, time};
use super::{deadlock, goroutines};
use crate::{AWAKE_STATES, Profile};

const MAX_PLACES: usize = 3;

const RUBY_LOCKS: [&str; 3] = ["Thread::Mutex#", "Mutex#", "Monitor#"];
const RUBY_LOCK_METHODS: [&str; 5] = ["lock", "synchronize", "enter", "mon_enter", "mon_synchronize"];
const PYTHON_LOCKS: [&str; 2] = ["_thread.lock.acquire", "_thread.lock.__enter__"];
/// Only its holder can release one of these, so it cannot serve as a signal to wait for.
const PYTHON_OWNED_LOCKS: [&str; 2] = ["_thread.RLock.acquire", "_thread.RLock.__enter__"];
const PYTHON_QUEUE: &str = "_queue.SimpleQueue.get";
const PHP_LOCKS: [&str; 2] = ["flock", "sem_acquire"];
const GO_LOCKS: [&str; 3] = ["sync.(*Mutex).Lock", "sync.(*RWMutex).Lock", "sync.(*RWMutex).RLock"];
/// A Go program that uses more CPU than this may be passing a busy mutex round.
const MAX_GO_CORES: f64 = 0.02;

pub fn threads_stuck(evidence: &Evidence<'_>) -> Option<String> {
    deadlock::reported(evidence).or_else(|| stuck_threads(evidence)).or_else(|| stuck_goroutines(evidence))
}

fn stuck_threads(evidence: &Evidence<'_>) -> Option<String> {
    let unmoved = unmoved::threads(evidence);
    let mut places_by_process = BTreeMap::<_, BTreeSet<_>>::new();
    for Unmoved { row, .. } in unmoved.iter().filter(|thread| may_wait_for_lock(thread.row)) {
        places_by_process.entry(row.thread().pid).or_default().insert(row.own_call());
    }
    // Threads at one place may be a pool that waits for work, but a deadlock takes two places.
    let is_in_deadlock = |row: Row<'_>| may_wait_for_lock(row) && places_by_process[&row.thread().pid].len() > 1;
    let stuck: Vec<_> = unmoved.iter().filter(|it| waits_for_lock(it.row) || is_in_deadlock(it.row)).collect();
    let seconds = stuck.iter().map(|thread| thread.seconds).reduce(f64::min)?;
    let is_in_lock = |row: Row<'_>| row.calls().next().is_some_and(|leaf| PYTHON_LOCKS.contains(&leaf.name));
    let verdict = if stuck.iter().any(|it| waits_for_lock(it.row)) || stuck.iter().all(|it| is_in_lock(it.row)) {
        "That is a deadlock, or a holder that never lets go."
    } else {
        "That is a deadlock, unless those lines wait for work in C, as SimpleQueue.get does."
    };
    Some(format!(
        "{}, {} waited for a lock without moving for {} or more: {}. {verdict} \
         A capture of threads has the whole stacks: check the order in which they take their locks.",
        evidence.place(),
        counted(stuck.len(), "thread"),
        time(seconds),
        places(stuck.iter().map(|thread| (thread.row, 1)))
    ))
}

/// Whether the innermost frame does nothing but take a lock.
fn waits_for_lock(row: Row<'_>) -> bool {
    let is_lock = |leaf: Call<'_>| {
        let ruby_method = RUBY_LOCKS.iter().find_map(|class| leaf.name.strip_prefix(class));
        ruby_method.is_some_and(|method| RUBY_LOCK_METHODS.contains(&method)) || PYTHON_OWNED_LOCKS.contains(&leaf.name)
    };
    row.calls().next().is_some_and(is_lock)
        || row.source_call().is_some_and(|(call, callee)| {
            (call.file.ends_with(".php") && callee.is_some_and(|it| PHP_LOCKS.contains(&it.name)))
                || (call.file.ends_with("/logging/__init__.py") && matches!(call.method(), "acquire" | "_acquireLock"))
                || (call.file.ends_with("/threading.py") && call.method() == "__enter__")
        })
}

/// A Python lock may have no frame. Events, queues and joins do, so an endless wait in the app's own frame is left.
fn may_wait_for_lock(row: Row<'_>) -> bool {
    matches!(row.state(), "blocked with no timeout" | "blocked on a lock")
        && row.source_call().is_some_and(|(call, callee)| {
            call.is_own() && call.file.ends_with(".py") && callee.is_none_or(|it| it.name != PYTHON_QUEUE)
        })
}

/// Go's dumps do not tell goroutines apart, so this needs queues that never shrank in a program that did no work.
fn stuck_goroutines(evidence: &Evidence<'_>) -> Option<String> {
    let (queues, seconds) = lasting_queues(evidence).filter(|_| does_no_work(evidence))?;
    let count: usize = queues.iter().map(|(_, count)| count).sum();
    // Only a dump from memory has states, and then there may be no pprof to ask for text.
    let next_step = if queues.iter().all(|(row, _)| row.state().is_empty()) {
        "A capture of goroutine with debug=2 says how long each has waited."
    } else {
        "A capture of goroutine has the whole stacks: check the order in which they take their locks."
    };
    Some(format!(
        "{}, {count} goroutines wait for a mutex, in queues that are no shorter than {} before, and hardly any code \
         runs: {}. That is a deadlock, or a holder that is slow to let go. {next_step}",
        evidence.place(),
        time(seconds),
        places(queues.into_iter())
    ))
}

pub fn may_hide_stuck_goroutines(evidence: &Evidence<'_>) -> bool {
    !does_no_work(evidence) && lasting_queues(evidence).is_some()
}

fn does_no_work(evidence: &Evidence<'_>) -> bool {
    evidence.lasting_vitals().is_some_and(|vitals| vitals.cores <= MAX_GO_CORES)
}

/// The queues for a mutex that have not shrunk, if two goroutines or more are in them, and over how many seconds.
fn lasting_queues<'a>(evidence: &Evidence<'a>) -> Option<(Vec<(Row<'a>, usize)>, f64)> {
    let (before, newest) = goroutines::two_dumps(evidence)?;
    let earlier = mutex_queues(evidence, before);
    let mut queues = mutex_queues(evidence, newest);
    queues.retain(|stack, (_, count)| earlier.get(stack).is_some_and(|(_, before)| before <= count));
    let count: usize = queues.values().map(|(_, count)| count).sum();
    (count > 1).then(|| (queues.into_values().collect(), unmoved::seconds_between(before, newest)))
}

/// How many goroutines wait for a mutex, by their stack.
fn mutex_queues<'a>(evidence: &Evidence<'a>, dump: &'a Profile) -> BTreeMap<Vec<Call<'a>>, (Row<'a>, usize)> {
    let mut queues = BTreeMap::new();
    let is_queued =
        |row: &Row<'_>| !AWAKE_STATES.contains(&row.state()) && row.calls().any(|call| GO_LOCKS.contains(&call.name));
    for row in evidence.rows(dump).filter(is_queued) {
        queues.entry(row.calls().collect()).or_insert((row, 0)).1 += row.count() as usize;
    }
    queues
}

/// Lists where the threads wait. The threads of a deadlock are few beside those that pile up behind it, so they lead.
fn places<'a>(threads: impl Iterator<Item = (Row<'a>, usize)>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for (row, count) in threads {
        if let Some(call) = row.own_call().or_else(|| row.calls().find(|call| !call.file.is_empty())) {
            *counts.entry(call).or_default() += count;
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| *count);
    let elsewhere: usize = counts.iter().skip(MAX_PLACES).map(|(_, count)| count).sum();
    let named = counts.iter().take(MAX_PLACES).map(|(call, count)| format!("{count} in {}", words::call(*call)));
    enumerate(named.chain((elsewhere > 0).then(|| format!("{elsewhere} elsewhere"))), "and")
}
