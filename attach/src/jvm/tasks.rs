//! What the kernel knows of the JVM's threads. It keeps the first 15 bytes of each name.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use podspy_procinfo::clock::from_ticks;
use podspy_sampler::survey::Process;
use procfs::FromRead;
use procfs::process::{Schedstat, Stat};

pub const LISTENER: &str = "Attach Listener";
pub const SIGNAL_DISPATCHER: &str = "Signal Dispatch";
pub const RECORDER: &str = "JFR Recorder Th";

const MAX_THREADS: usize = 50_000;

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
    stat(process, tid).is_some_and(|stat| matches!(stat.state, 'S' | 'D'))
}

/// Whether the thread is there for podspy's sake. Before Java 17, JFR's sampler inherits the listener's name.
pub fn serves_us(name: &str) -> bool {
    name == LISTENER || name.starts_with("JFR ")
}

/// What one thread has used.
#[derive(Clone, Default)]
pub struct Times {
    pub name: String,
    pub ran: Duration,
    /// How long it was ready, and had no CPU.
    pub waited: Duration,
}

/// The clocks of a process at one moment.
pub struct Clocks {
    at: Instant,
    process: Duration,
    threads: BTreeMap<u32, Times>,
}

/// What a process has used between two readings of its clocks.
#[derive(Default)]
pub struct Spent {
    pub wall: Duration,
    /// The threads that lived until the second reading.
    pub threads: BTreeMap<u32, Times>,
    /// The CPU time of the others. It is right to within a tick or two of the kernel.
    pub by_ended_threads: Duration,
}

impl Clocks {
    pub fn read(process: &Process) -> Self {
        let at = Instant::now();
        let threads = tids(process).filter_map(|tid| Some((tid, times(process, tid)?))).collect();
        let seconds = process.identity.usage().map_or(0.0, |(seconds, _)| seconds);
        Self { at, process: Duration::from_secs_f64(seconds), threads }
    }

    pub fn since(mut self, before: &Self) -> Spent {
        for (tid, now) in &mut self.threads {
            // A clock that has gone back is that of a new thread with an old ID.
            if let Some(before) = before.threads.get(tid).filter(|before| before.ran <= now.ran) {
                now.ran -= before.ran;
                now.waited = now.waited.saturating_sub(before.waited);
            }
        }
        let by_living: Duration = self.threads.values().map(|times| times.ran).sum();
        Spent {
            wall: self.at - before.at,
            threads: self.threads,
            by_ended_threads: self.process.saturating_sub(before.process).saturating_sub(by_living),
        }
    }
}

impl Spent {
    pub fn for_us(&self) -> Duration {
        self.threads.values().filter(|times| serves_us(&times.name)).map(|times| times.ran).sum()
    }
}

fn times(process: &Process, tid: u32) -> Option<Times> {
    let name = name(process, tid)?;
    match Schedstat::from_file(path(process, tid, "schedstat")) {
        Ok(Schedstat { sum_exec_runtime: ran @ 1.., run_delay, .. }) => {
            Some(Times { name, ran: Duration::from_nanos(ran), waited: Duration::from_nanos(run_delay) })
        }
        // This kernel keeps no statistics of its scheduler.
        _ => stat(process, tid).map(|it| Times { name, ran: from_ticks(it.utime + it.stime), waited: Duration::ZERO }),
    }
}

fn named(process: &Process, wanted: &str) -> impl Iterator<Item = u32> {
    tids(process).filter(move |&tid| name(process, tid).is_some_and(|name| name == wanted))
}

fn tids(process: &Process) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{}/task", process.target.pid)).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).take(MAX_THREADS)
}

fn name(process: &Process, tid: u32) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path(process, tid, "comm")).ok()?).trim_end().to_owned())
}

fn stat(process: &Process, tid: u32) -> Option<Stat> {
    Stat::from_file(path(process, tid, "stat")).ok()
}

fn path(process: &Process, tid: u32, file: &str) -> String {
    format!("/proc/{}/task/{tid}/{file}", process.target.pid)
}
