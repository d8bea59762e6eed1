//! The CPU time of a process and of each of its threads, which a runtime's own samples are held against.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use podspy_procinfo::clock::from_ticks;
use podspy_procinfo::proc_file::ProcFile;
use podspy_procinfo::processes::{thread_ids, thread_name};
use podspy_sampler::survey::Process;
use procfs::FromRead;
use procfs::process::{Schedstat, Stat};

pub const MAX_THREADS: usize = 50_000;
/// This is two of the periods in which the kernel enforces a CPU limit.
const WATCH: Duration = Duration::from_millis(200);
const MAX_WATCHES: u32 = 5;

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
        let (at, pid) = (Instant::now(), process.target.pid);
        let times = |tid| {
            let (ran, waited) = ThreadClocks::of(pid, tid).ran_and_waited()?;
            Some((tid, Times { name: thread_name(pid, tid)?, ran, waited }))
        };
        let threads = thread_ids(pid).into_iter().take(MAX_THREADS).filter_map(times).collect();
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

/// The clocks of one thread. Their file stays open, for a caller that asks often.
pub struct ThreadClocks {
    pid: u32,
    tid: u32,
    schedstat: ProcFile,
}

impl ThreadClocks {
    pub fn of(pid: u32, tid: u32) -> Self {
        Self { pid, tid, schedstat: ProcFile::new(format!("/proc/{pid}/task/{tid}/schedstat")) }
    }

    pub fn ran_and_waited(&mut self) -> Option<(Duration, Duration)> {
        match self.schedstat.parse(|text| Schedstat::from_read(text).ok()) {
            Some(Schedstat { sum_exec_runtime: ran @ 1.., run_delay, .. }) => {
                Some((Duration::from_nanos(ran), Duration::from_nanos(run_delay)))
            }
            // This kernel keeps no statistics of its scheduler.
            _ => self.stat().map(|stat| (from_ticks(stat.utime + stat.stime), Duration::ZERO)),
        }
    }

    pub fn stat(&self) -> Option<Stat> {
        stat(self.pid, self.tid)
    }
}

/// Watches a thread for a moment. Returns the share of a core that it got when it wanted one, unless it mostly slept.
pub fn share_of_core(pid: u32, tid: u32) -> Option<f64> {
    let mut clocks = ThreadClocks::of(pid, tid);
    let before = clocks.ran_and_waited()?;
    let mut share = None;
    for round in 1..=MAX_WATCHES {
        std::thread::sleep(WATCH);
        let after = clocks.ran_and_waited()?;
        let (ran, waited) = (after.0.saturating_sub(before.0), after.1.saturating_sub(before.1));
        share = (ran + waited >= round * WATCH / 2).then(|| ran.div_duration_f64(ran + waited));
        // One late wake-up of a thread that hardly runs is no proof that it starves.
        if share.is_none() || ran >= WATCH / 10 {
            break;
        }
    }
    share
}

pub fn stat(pid: u32, tid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/task/{tid}/stat")).ok()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::mpsc;

    use rustix::thread::{CpuSet, gettid, sched_getcpu, sched_setaffinity};

    use super::*;

    #[test]
    fn a_thread_that_shares_its_cpu_gets_a_part_of_it_and_one_that_sleeps_tells_nothing() {
        let (pid, own_tid) = (std::process::id(), || gettid().as_raw_pid().cast_unsigned());
        assert_eq!(share_of_core(pid, own_tid()).filter(|&share| share > 0.5), None);

        let mut one_cpu = CpuSet::new();
        one_cpu.set(sched_getcpu());
        let (is_over, (sender, tids)) = (AtomicBool::new(false), mpsc::channel());
        let share = std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    sched_setaffinity(None, &one_cpu).unwrap();
                    sender.send(own_tid()).unwrap();
                    while !is_over.load(Ordering::Relaxed) {
                        std::hint::spin_loop();
                    }
                });
            }
            let last = tids.iter().nth(2).unwrap();
            let share = (0..20).find_map(|_| share_of_core(pid, last));
            is_over.store(true, Ordering::Relaxed);
            share
        });
        assert!(share.unwrap() < 0.6, "{share:?}");
    }
}
