//! What has been read from heap objects, kept by address for as long as the collector cannot have reused it.

use rustc_hash::FxHashMap;

use super::gc::Epoch;

const MAX_ENTRIES: usize = 8192;
const MIN_PURGE_AT: usize = 256;

struct Entry<T> {
    value: T,
    read_in: Epoch,
    /// Whether the object is in the old generation, which only a major collection frees.
    is_old: bool,
}

pub struct Cache<T> {
    entries: FxHashMap<u64, Entry<T>>,
    /// The addresses that were added since the last commit or rollback.
    pending: Vec<u64>,
    /// Stale entries are removed when there are this many entries in all.
    purge_at: usize,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), pending: Vec::new(), purge_at: MIN_PURGE_AT }
    }
}

impl<T: Clone> Cache<T> {
    pub fn get(&self, address: u64, now: Epoch) -> Option<T> {
        self.entries
            .get(&address)
            .filter(|entry| entry.read_in.outlasts(now, entry.is_old))
            .map(|entry| entry.value.clone())
    }

    /// Returns the value, for the caller to use.
    pub fn insert(&mut self, address: u64, now: Epoch, is_old: bool, value: T) -> T {
        self.pending.push(address);
        self.entries.insert(address, Entry { value: value.clone(), read_in: now, is_old });
        value
    }

    /// Keeps what was added since the last commit or rollback.
    pub fn commit(&mut self, now: Epoch) {
        self.pending.clear();
        self.purge_if_large(now);
    }

    /// Forgets what was added since then, because it may have come from objects that were no longer in use.
    pub fn roll_back(&mut self, now: Epoch) {
        for address in self.pending.drain(..) {
            self.entries.remove(&address);
        }
        self.purge_if_large(now);
    }

    fn purge_if_large(&mut self, now: Epoch) {
        if self.entries.len() < self.purge_at {
            return;
        }
        self.entries.retain(|_, entry| entry.read_in.outlasts(now, entry.is_old));
        if self.entries.len() >= MAX_ENTRIES {
            self.entries.clear();
        }
        self.purge_at = (2 * self.entries.len()).clamp(MIN_PURGE_AT, MAX_ENTRIES);
    }
}
