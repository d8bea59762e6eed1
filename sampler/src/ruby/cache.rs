//! What has been read from heap objects, kept by address for as long as the collector cannot have reused it.

use rustc_hash::FxHashMap;

use super::gc::Epoch;

const MOST_ENTRIES: usize = 8192;

struct Entry<T> {
    value: T,
    read_in: Epoch,
    is_old: bool,
}

pub struct Cache<T> {
    entries: FxHashMap<u64, Entry<T>>,
    /// Added since the last commit.
    pending: Vec<u64>,
    purge_at: usize,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), pending: Vec::new(), purge_at: 256 }
    }
}

impl<T: Clone> Cache<T> {
    pub fn get(&self, address: u64, now: Epoch) -> Option<T> {
        self.entries
            .get(&address)
            .filter(|entry| entry.read_in.outlasts(now, entry.is_old))
            .map(|entry| entry.value.clone())
    }

    pub fn insert(&mut self, address: u64, now: Epoch, is_old: bool, value: T) -> T {
        self.pending.push(address);
        self.entries.insert(address, Entry { value: value.clone(), read_in: now, is_old });
        value
    }

    /// Keeps what was added, or if it may have come from objects that were not in use, forgets it.
    pub fn settle(&mut self, now: Epoch, should_keep: bool) {
        for address in self.pending.drain(..).filter(|_| !should_keep) {
            self.entries.remove(&address);
        }
        if self.entries.len() >= self.purge_at {
            self.entries.retain(|_, entry| entry.read_in.outlasts(now, entry.is_old));
            if self.entries.len() >= MOST_ENTRIES {
                self.entries.clear();
            }
            self.purge_at = (2 * self.entries.len()).clamp(256, MOST_ENTRIES);
        }
    }
}
