//! Tells which of several running threads makes a process grow. Memory becomes resident through page faults, and the
//! kernel counts those for each thread.

use podspy_procinfo::proc_file::{ProcFile, number};
use rustc_hash::FxHashMap;

use crate::sample::Thread;

/// No more threads than this are compared, and the counts of no more are kept.
const MAX_THREADS: usize = 256;
/// The place of the count of minor faults among the words that follow the name in `stat`.
const MINOR_FAULTS: usize = 7;

pub struct Faults {
    pid: u32,
    /// Each thread's count when it was last read.
    counts: FxHashMap<u64, u64>,
}

impl Faults {
    pub fn new(pid: u32) -> Self {
        Self { pid, counts: FxHashMap::default() }
    }

    /// Fills in [`Thread::new_faults`], unless one thread holds the interpreter's lock and so stands out already.
    pub fn count(&mut self, threads: &mut [Thread]) {
        if threads.iter().filter(|thread| thread.holds_lock).count() == 1 {
            return;
        }
        if self.counts.len() > MAX_THREADS {
            self.counts.clear();
        }
        for thread in threads.iter_mut().filter(|thread| thread.holds_lock || thread.is_on_cpu).take(MAX_THREADS) {
            let mut stat = ProcFile::new(format!("/proc/{}/task/{}/stat", self.pid, thread.id));
            let count = stat.parse(|text| number(text.rsplit(|&byte| byte == b')').next()?.trim_ascii(), MINOR_FAULTS));
            // A thread that is seen for the first time has no faults that are known to be new.
            thread.new_faults =
                count.map(|count| count.saturating_sub(self.counts.insert(thread.id, count).unwrap_or(count)));
        }
    }
}
