//! Weighs each thread's stack by the time that has passed, whether the thread ran or waited.

use std::time::Duration;

use podspy_procinfo::Identity;
use rustc_hash::FxHashMap;

use super::context::Context;
use crate::recording::builder::ProcessWriter;
use crate::recording::per_thread::PerThread;
use crate::sample::Sample;

/// A stack that could not be read leaves its time to the thread's next one, but only that of this many ticks.
const MAX_TICKS_PER_SAMPLE: u32 = 8;

#[derive(Default)]
pub struct Wall {
    /// When each thread's stack was last sampled, as a time since the profile began.
    last_sampled: FxHashMap<Identity, PerThread<Option<Duration>>>,
}

impl Wall {
    pub fn add(&mut self, sample: &Sample, context: &Context, writer: &mut ProcessWriter<'_>) {
        let last_sampled = self.last_sampled.entry(context.identity).or_default();
        for thread in sample.interpreted_threads() {
            let weight = match last_sampled.of(thread).replace(context.elapsed) {
                Some(before) => (context.elapsed - before).min(MAX_TICKS_PER_SAMPLE * context.interval),
                None => context.interval,
            };
            let labels = writer.thread_labels(thread, thread.state);
            writer.add(thread, labels, context.elapsed, &[1, weight.as_nanos() as i64]);
        }
        last_sampled.prune(sample);
    }

    pub fn forget(&mut self, identity: Identity) {
        self.last_sampled.remove(&identity);
    }
}
