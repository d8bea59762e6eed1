//! What the kernel knows of the JVM's threads. It keeps the first 15 bytes of each name.

use std::time::Duration;

use podspy_procinfo::processes::{thread_ids, thread_name};
use podspy_sampler::survey::Process;

use crate::clocks::{MAX_THREADS, Spent, stat};

pub const LISTENER: &str = "Attach Listener";
pub const SIGNAL_DISPATCHER: &str = "Signal Dispatch";
pub const RECORDER: &str = "JFR Recorder Th";

pub fn has(process: &Process, name: &str) -> bool {
    named(process, name).next().is_some()
}

pub fn count(process: &Process) -> usize {
    tids(process).count()
}

pub fn is_listener_at_work(process: &Process) -> bool {
    named(process, LISTENER).any(|tid| !is_asleep(process, tid))
}

/// Whether the thread waits in the kernel, and neither runs nor waits for a CPU.
pub fn is_asleep(process: &Process, tid: u32) -> bool {
    stat(process.target.pid, tid).is_some_and(|stat| matches!(stat.state, 'S' | 'D'))
}

/// Whether the thread is there for podspy's sake. Before Java 17, JFR's sampler inherits the listener's name.
pub fn serves_us(name: &str) -> bool {
    name == LISTENER || name.starts_with("JFR ")
}

/// The CPU time of the threads that are there for podspy's sake.
pub fn spent_for_us(spent: &Spent) -> Duration {
    spent.threads.values().filter(|times| serves_us(&times.name)).map(|times| times.ran).sum()
}

fn named(process: &Process, wanted: &str) -> impl Iterator<Item = u32> {
    tids(process).filter(move |&tid| thread_name(process.target.pid, tid).is_some_and(|name| name == wanted))
}

fn tids(process: &Process) -> impl Iterator<Item = u32> {
    thread_ids(process.target.pid).into_iter().take(MAX_THREADS)
}
