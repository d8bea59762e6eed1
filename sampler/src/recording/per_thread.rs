//! State for each thread of a process, within a bound. A sample does not say which threads have ended.

use rustc_hash::FxHashMap;

use crate::sample::{MAX_THREADS, Sample, Thread};

#[derive(Default)]
pub struct PerThread<T>(FxHashMap<u64, T>);

impl<T: Default> PerThread<T> {
    pub fn of(&mut self, thread: &Thread) -> &mut T {
        self.0.entry(thread.id).or_default()
    }

    pub fn knows(&self, thread: &Thread) -> bool {
        self.0.contains_key(&thread.id)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut()
    }

    /// Once there are far too many entries, drops about half of them, but none for a thread in `sample`.
    pub fn prune(&mut self, sample: &Sample) {
        if self.0.len() <= 2 * MAX_THREADS {
            return;
        }
        // Ids only grow for a long time, so the lowest mostly belong to threads that have ended.
        let mut ids: Vec<_> = self.0.keys().copied().collect();
        let (_, &mut median, _) = ids.select_nth_unstable(MAX_THREADS);
        self.0.retain(|&id, _| id >= median || sample.threads.iter().any(|thread| thread.id == id));
    }
}
