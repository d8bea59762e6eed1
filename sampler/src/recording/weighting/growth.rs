//! Blames the growth of resident memory on the code that is running when it is seen.
//!
//! That is fair only if samples are a few milliseconds apart. A capture always samples that fast, and counts every
//! rise. History cannot afford to. It counts only rises above a process's peak, samples slowly until it sees one, and
//! then fast for a while. What it finds after a long gap goes to `[between samples]`.

use std::time::{Duration, Instant};

use podspy_procinfo::Identity;
use rustc_hash::FxHashMap;

use super::context::Context;
use crate::recording::builder::ProcessWriter;
use crate::sample::{Sample, Thread};

/// History samples fast once peaks have risen by this much.
const NOTABLE_BYTES: u64 = 1 << 20;
const FAST_PERIOD: Duration = Duration::from_millis(4);
const FAST_FOR: Duration = Duration::from_secs(2);
/// A leak often grows in steps, one for each request of some kind. A rise of this much counts as a step.
const STEP_BYTES: u64 = 2 << 20;
/// After two steps that are no further apart than this, history expects a third.
const MAX_STEP_GAP: Duration = Duration::from_secs(60);
/// History samples at this period while it expects a step.
const EXPECTANT_PERIOD: Duration = Duration::from_millis(12);
/// After a longer gap between history's samples, planned or not, the running code says nothing about what grew.
const MAX_ATTRIBUTABLE_GAP: Duration = EXPECTANT_PERIOD.saturating_mul(3);

pub struct Growth {
    processes: FxHashMap<Identity, Resident>,
    /// Only history has a pace. A capture keeps its rate.
    pace: Option<Pace>,
    /// Whether the current tick is soon enough after the last for code to be blamed.
    is_attributable: bool,
}

/// A process's resident memory.
#[derive(Clone, Copy)]
struct Resident {
    last_bytes: u64,
    peak_bytes: u64,
}

impl Growth {
    pub fn for_capture() -> Self {
        Self { processes: FxHashMap::default(), pace: None, is_attributable: true }
    }

    pub fn for_history(slow_period: Duration, now: Instant) -> Self {
        Self { pace: Some(Pace::new(slow_period, now)), ..Self::for_capture() }
    }

    pub fn begin_tick(&mut self, interval: Duration) {
        self.is_attributable = self.pace.is_none() || interval <= MAX_ATTRIBUTABLE_GAP;
    }

    pub fn adapt_period(&mut self, now: Instant) -> Option<Duration> {
        Some(self.pace.as_mut()?.adapt(now))
    }

    /// The resident memory above which the process's running stacks are needed.
    pub fn threshold(&self, identity: Identity) -> u64 {
        match self.processes.get(&identity) {
            Some(&resident) if self.is_attributable => self.floor(resident),
            _ => u64::MAX,
        }
    }

    pub fn add(&mut self, sample: &Sample, context: &Context, writer: &mut ProcessWriter<'_>) {
        let Some(bytes) = sample.resident_bytes else { return };
        let resident =
            self.processes.entry(context.identity).or_insert(Resident { last_bytes: bytes, peak_bytes: bytes });
        let before = *resident;
        *resident = Resident { last_bytes: bytes, peak_bytes: before.peak_bytes.max(bytes) };
        let growth = bytes.saturating_sub(self.floor(before));
        if growth == 0 {
            return;
        }
        let peak_growth = bytes.saturating_sub(before.peak_bytes);
        if let Some(pace) = &mut self.pace {
            pace.unnoticed_bytes += peak_growth;
        }
        let values = [1, peak_growth.cast_signed(), growth.cast_signed()];
        match likeliest_cause(sample) {
            Some(thread) if self.is_attributable => {
                let labels = writer.thread_labels(thread, "");
                writer.add(thread, labels, context.elapsed, &values);
            }
            _ => writer.add_unsampled(context.elapsed, &values),
        }
    }

    pub fn forget(&mut self, identity: Identity) {
        self.processes.remove(&identity);
    }

    /// Each peak sinks a little with each segment, so that one old spike does not hide a leak for ever.
    pub fn begin_segment(&mut self) {
        for resident in self.processes.values_mut() {
            resident.peak_bytes -= resident.peak_bytes.saturating_sub(resident.last_bytes) / 8;
        }
    }

    /// Memory counts as growth only above this many bytes.
    fn floor(&self, resident: Resident) -> u64 {
        if self.pace.is_some() { resident.peak_bytes } else { resident.last_bytes }
    }
}

/// Most memory is allocated under the interpreter's lock, so its holder comes before any other running thread.
fn likeliest_cause(sample: &Sample) -> Option<&Thread> {
    let is_running = |thread: &&Thread| thread.stack.is_some() && (thread.holds_lock || thread.is_on_cpu);
    sample.threads.iter().filter(is_running).max_by_key(|thread| (thread.holds_lock, thread.is_on_cpu))
}

/// Decides how often history samples memory.
struct Pace {
    slow_period: Duration,
    /// By how much peaks have risen since that last changed the pace.
    unnoticed_bytes: u64,
    /// By how much peaks have risen since sampling became fast.
    burst_bytes: u64,
    fast_until: Instant,
    expectant_until: Instant,
    last_step: Option<Instant>,
}

impl Pace {
    fn new(slow_period: Duration, now: Instant) -> Self {
        Self { slow_period, unnoticed_bytes: 0, burst_bytes: 0, fast_until: now, expectant_until: now, last_step: None }
    }

    /// Takes note of the latest rises, and returns the time between samples from now on.
    fn adapt(&mut self, now: Instant) -> Duration {
        if self.unnoticed_bytes >= NOTABLE_BYTES {
            self.speed_up(now);
        }
        if now < self.fast_until {
            FAST_PERIOD
        } else if now < self.expectant_until {
            EXPECTANT_PERIOD
        } else {
            self.slow_period
        }
    }

    fn speed_up(&mut self, now: Instant) {
        if now >= self.fast_until {
            self.burst_bytes = 0;
        }
        self.burst_bytes += std::mem::take(&mut self.unnoticed_bytes);
        self.fast_until = now + FAST_FOR;
        if self.burst_bytes < STEP_BYTES {
            return;
        }
        if let Some(last_step) = self.last_step.replace(now) {
            let gap = now - last_step;
            if gap <= MAX_STEP_GAP {
                self.expectant_until = self.expectant_until.max(now + 2 * gap);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_its_third_step_a_leak_is_seen_closely_and_one_spike_costs_little() {
        let start = Instant::now();
        let mut pace = Pace::new(Duration::from_millis(200), start);
        // Returns whether history was sampling often enough to blame code for the rise.
        let mut rise = |second, bytes| {
            let now = start + Duration::from_secs(second);
            let was_watched = pace.adapt(now) <= MAX_ATTRIBUTABLE_GAP;
            pace.unnoticed_bytes += bytes;
            pace.adapt(now);
            was_watched
        };
        let watched = [0, 20, 45, 60, 61, 85, 1000, 1003].map(|second| rise(second, 4 << 20));
        assert_eq!(watched, [false, false, true, true, true, true, false, false]);
        // Small rises, which any app has while its heap settles, are no steps.
        assert_eq!([2000, 2020, 2030].map(|second| rise(second, 1 << 20)), [false; 3]);
    }
}
