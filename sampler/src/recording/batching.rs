//! Lets a recording sleep through its ticks while the kernel samples all of its processes by itself.

use std::time::{Duration, Instant};

use podspy_procinfo::Identity;
use rustc_hash::FxHashMap;

use crate::sample::batch::Batch;

#[derive(Default)]
pub struct Batching {
    /// When each process that gives batches is next to be read, and its period.
    processes: FxHashMap<Identity, (Instant, Duration)>,
    /// The ticks that the kernel has taken in the recording's place.
    extra_ticks: f64,
}

impl Batching {
    pub fn note(&mut self, identity: Identity, batch: &Batch) {
        self.processes.insert(identity, (batch.next_read, batch.period));
    }

    pub fn forget(&mut self, identity: Identity) {
        self.processes.remove(&identity);
    }

    /// When the next tick is needed, if all of the recording's `members` give batches.
    pub fn next_read(&self, members: usize) -> Option<Instant> {
        self.if_all(members).map(|&(next_read, _)| next_read).min()
    }

    /// Counts a tick that comes `interval` after the last, in a recording with this `period`.
    pub fn count_tick(&mut self, members: usize, interval: Duration, period: Duration) {
        if let Some(slowest) = self.if_all(members).map(|&(_, period)| period).max() {
            self.extra_ticks += interval.div_duration_f64(slowest.max(period)) - 1.0;
        }
    }

    /// How many ticks the recording's own `ticks` stand for.
    pub fn effective_ticks(&self, ticks: u64) -> u64 {
        (ticks as f64 + self.extra_ticks).round() as u64
    }

    pub fn begin_segment(&mut self) {
        self.extra_ticks = 0.0;
    }

    fn if_all(&self, members: usize) -> impl Iterator<Item = &(Instant, Duration)> {
        self.processes.values().take(if self.processes.len() == members { members } else { 0 })
    }
}
