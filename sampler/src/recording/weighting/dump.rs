//! Counts each thread once, for a thread dump. History takes one dump after another, and so sees who has not moved.

use std::time::Duration;

use podspy_procinfo::Identity;
use podspy_profile::UNMOVED_SECONDS;
use rustc_hash::FxHashMap;

use super::context::Context;
use super::wall::add_thread;
use crate::recording::builder::ProcessWriter;
use crate::sample::stack::Stack;
use crate::sample::{Sample, Thread};

#[derive(Default)]
pub struct Dump {
    /// The threads of each process in the last dump, by their ids.
    threads: FxHashMap<Identity, FxHashMap<u64, LastSeen>>,
}

#[derive(Clone, Copy)]
struct LastSeen {
    bursts: u64,
    cpu_nanos: u64,
    unmoved: Duration,
}

impl LastSeen {
    /// Equal stacks would prove nothing, as a thread may come back to one place. The kernel's counters do.
    fn of(thread: &Thread, before: Option<&Self>, interval: Duration) -> Self {
        let Thread { bursts, cpu_nanos, .. } = *thread;
        let has_not_run = |it: &&Self| bursts > 0 && (it.bursts, it.cpu_nanos) == (bursts, cpu_nanos);
        let unmoved = before.filter(has_not_run).map_or(Duration::ZERO, |before| before.unmoved + interval);
        Self { bursts, cpu_nanos, unmoved }
    }
}

impl Dump {
    pub fn add(&mut self, sample: &Sample, context: &Context, writer: &mut ProcessWriter<'_>) {
        let threads = self.threads.entry(context.identity).or_default();
        let before = std::mem::take(threads);
        for thread in sample.interpreted_threads() {
            let seen = LastSeen::of(thread, before.get(&thread.id), context.interval);
            threads.insert(thread.id, seen);
            let mut labels = writer.thread_labels(thread, thread.state.label());
            if let seconds @ 1.. = seen.unmoved.as_secs().cast_signed() {
                labels = writer.with_number(labels, UNMOVED_SECONDS, seconds);
            }
            add_thread(thread, labels, &mut Stack::default(), context, &[1], writer);
        }
    }

    pub fn forget(&mut self, identity: Identity) {
        self.threads.remove(&identity);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_unmoved_only_while_the_kernel_says_that_it_has_not_run() {
        let unmoved = |bursts_in_each_dump: [u64; 5]| {
            let mut last = None;
            bursts_in_each_dump.map(|bursts| {
                let thread = Thread { bursts, ..Thread::new(7, "worker".into()) };
                let seen = LastSeen::of(&thread, last.as_ref(), Duration::from_secs(5));
                last.insert(seen).unmoved.as_secs()
            })
        };
        assert_eq!(unmoved([3, 3, 3, 4, 4]), [0, 5, 10, 0, 5]);
        assert_eq!(unmoved([0; 5]), [0; 5], "a kernel that counts nothing proves nothing");
    }
}
