//! How long a container's threads have waited for a CPU.
//!
//! The kernel counts that only for each thread, and forgets it when the thread ends. So the threads are read again and
//! again, and what each has added goes into totals that only grow.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::proc_file::number;

/// A container with more threads than this has no figure. Following them would take too much memory.
const MAX_THREADS: usize = 10_000;
/// A partial pass reads this many of the threads that ran lately, and as many of the others.
const PARTIAL_PASS_THREADS: usize = 128;

/// What `schedstat` says of a thread, or the sum over many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scheduled {
    pub cpu_nanos: u64,
    pub wait_nanos: u64,
}

impl Scheduled {
    /// Returns `None` if the counters went back, and so are not those of `before`.
    pub fn since(self, before: Self) -> Option<Self> {
        Some(Self {
            cpu_nanos: self.cpu_nanos.checked_sub(before.cpu_nanos)?,
            wait_nanos: self.wait_nanos.checked_sub(before.wait_nanos)?,
        })
    }

    pub fn plus(self, other: Self) -> Self {
        Self { cpu_nanos: self.cpu_nanos + other.cpu_nanos, wait_nanos: self.wait_nanos + other.wait_nanos }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ThreadId {
    pub pid: u32,
    pub tid: u32,
}

impl ThreadId {
    pub fn scheduled(self) -> Option<Scheduled> {
        let text = std::fs::read(format!("/proc/{}/task/{}/schedstat", self.pid, self.tid)).ok()?;
        Some(Scheduled { cpu_nanos: number(&text, 0)?, wait_nanos: number(&text, 1)? })
    }
}

#[derive(Default)]
pub(crate) struct RunQueue {
    threads: BTreeMap<ThreadId, Thread>,
    passes: u32,
    total: Scheduled,
}

#[derive(Default)]
struct Thread {
    counted: Scheduled,
    read_in_pass: u32,
    /// It had not run when it was last read.
    is_idle: bool,
}

impl RunQueue {
    /// The sum over every thread that has been read. A kernel without these statistics gives only zeros, or no file.
    pub fn total(&self) -> Option<Scheduled> {
        Some(self.total).filter(|total| total.cpu_nanos > 0 && !self.threads.is_empty())
    }

    /// Adds what the `living` threads have gained. What a partial pass leaves out is added by a later one.
    pub fn update(
        &mut self,
        mut living: Vec<ThreadId>,
        is_partial: bool,
        read: impl Fn(ThreadId) -> Option<Scheduled>,
    ) {
        if living.len() > MAX_THREADS {
            *self = Self::default();
            return;
        }
        living.sort_unstable();
        self.threads.retain(|id, _| living.binary_search(id).is_ok());
        // Without a whole first pass, a thread's life so far would later pass for recent.
        let chosen = if is_partial && self.passes > 0 { self.most_due(living) } else { living };
        self.passes += 1;
        for id in chosen {
            let Some(now) = read(id) else { continue };
            let thread = self.threads.entry(id).or_default();
            // Counters that went back are those of a new thread with the same id.
            let gained = now.since(thread.counted).unwrap_or(now);
            self.total = self.total.plus(gained);
            *thread = Thread { counted: now, read_in_pass: self.passes, is_idle: gained.cpu_nanos == 0 };
        }
    }

    /// Of thousands of threads most sleep, so the busy ones are read each time and the others in turn.
    fn most_due(&self, mut living: Vec<ThreadId>) -> Vec<ThreadId> {
        living.sort_by_cached_key(|id| self.threads.get(id).map_or(0, |thread| thread.read_in_pass));
        let is_busy = |id: &mut ThreadId| self.threads.get(id).is_none_or(|thread| !thread.is_idle);
        let mut chosen: Vec<_> = living.extract_if(.., is_busy).take(PARTIAL_PASS_THREADS).collect();
        chosen.extend(living.into_iter().take(2 * PARTIAL_PASS_THREADS - chosen.len()));
        chosen
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn ids(tids: impl IntoIterator<Item = u32>) -> Vec<ThreadId> {
        tids.into_iter().map(|tid| ThreadId { pid: 1, tid }).collect()
    }

    fn waited(nanos: u64) -> Option<Scheduled> {
        Some(Scheduled { cpu_nanos: nanos, wait_nanos: nanos })
    }

    #[test]
    fn a_thread_that_ends_keeps_its_share_and_a_new_one_counts_from_zero() {
        let mut queue = RunQueue::default();
        queue.update(ids([1, 2]), false, |_| waited(10));
        queue.update(ids([1, 3]), false, |id| waited(if id.tid == 1 { 15 } else { 2 }));
        assert_eq!(queue.total(), waited(27));
        // The id 1 now belongs to another thread.
        queue.update(ids([1]), false, |_| waited(3));
        assert_eq!(queue.total(), waited(30));
    }

    #[test]
    fn of_thousands_of_threads_a_pass_reads_few_and_the_busy_one_is_among_them() {
        let (mut queue, reads) = (RunQueue::default(), Cell::new(0));
        let mut pass = |number: u64| {
            reads.set(0);
            queue.update(ids(0..3000), true, |id| {
                reads.set(reads.get() + 1);
                waited(if id.tid == 2999 { number } else { 1 })
            });
            (reads.get(), queue.total().unwrap().wait_nanos - 2999)
        };
        assert_eq!(pass(1), (3000, 1));
        assert!((2..20).all(|number| pass(number).0 == 256));
        assert!((20..40).all(|number| pass(number) == (256, number)));
    }

    #[test]
    fn a_kernel_without_the_statistics_gives_no_figure() {
        for answer in [None, waited(0)] {
            let mut queue = RunQueue::default();
            queue.update(ids([1]), false, |_| answer);
            assert_eq!(queue.total(), None);
        }
    }
}
