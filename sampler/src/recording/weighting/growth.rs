//! Blames the growth of resident memory on the code that is seen causing it.
//!
//! A rise shows only that memory grew at some time since the last sample. Filling a buffer takes a tenth of a
//! millisecond, so the code that is running by then is often just what came next. A stack is therefore a *suspect*
//! until the next sample, and the rise goes to one of three places:
//!
//! - to the stack, if memory is still rising at the next sample, so that the stack was read in the midst of it. The
//!   rest of that burst goes there too;
//! - to `[just after a rise]` under the stack, if the rise was over. Its callers are often still the right ones;
//! - to `[between samples]`, if no thread was running, or the last sample was too long ago.
//!
//! A capture samples about once a millisecond, and counts every rise. History cannot afford to. It counts only rises
//! above a process's peak, and has a [`Pace`].

use std::time::{Duration, Instant};

use podspy_api::{Code, Problem};
use podspy_procinfo::Identity;
use podspy_procinfo::clock::since_boot;
use podspy_profile::{AFTER_A_RISE, LabelsId};
use rustc_hash::FxHashMap;

use super::context::Context;
use super::growth_pace::{EXPECTANT_PERIOD, Pace};
use crate::recording::builder::{ProcessWriter, ProfileBuilder};
use crate::sample::stack::Frame;
use crate::sample::{Sample, Thread};

/// After a longer gap between samples, planned or not, the running code says nothing about what grew.
const MAX_ATTRIBUTABLE_GAP: Duration = EXPECTANT_PERIOD.saturating_mul(3);
/// A rise that is seen later than this after a stack was read may well be another burst, and proves nothing.
const MAX_CONFIRMING_GAP: Duration = Duration::from_millis(6);
/// A profile gets a note if more than this share of it is in processes that began during it.
const MAX_UNNOTED_NEWBORN_SHARE: f64 = 0.2;

pub struct Growth {
    processes: FxHashMap<Identity, Process>,
    /// Only history has a pace. A capture keeps its rate.
    pace: Option<Pace>,
    /// Whether the current tick is soon enough after the last for code to be blamed.
    is_attributable: bool,
    /// The suspects of processes that have gone.
    orphans: Vec<Suspect>,
    ages: Ages,
}

/// The growth in the current profile, by the age of its process.
struct Ages {
    /// When the profile began, in the time since boot.
    began_at: Duration,
    newborn_bytes: u64,
    bytes: u64,
}

struct Process {
    last_bytes: u64,
    peak_bytes: u64,
    suspect: Option<Suspect>,
}

/// The thread that was running when a rise was seen.
struct Suspect {
    thread: Thread,
    rise: Rise,
    /// The thread that was blamed for the rise just before, of which this one may be the end.
    last_culprit: Option<Thread>,
    process: LabelsId,
}

#[derive(Clone, Copy)]
struct Rise {
    bytes: u64,
    bytes_above_peak: u64,
    elapsed: Duration,
}

impl Growth {
    pub fn for_capture() -> Self {
        Self {
            processes: FxHashMap::default(),
            pace: None,
            is_attributable: true,
            orphans: Vec::new(),
            ages: Ages::new(),
        }
    }

    pub fn for_history(slow_period: Duration, now: Instant) -> Self {
        Self { pace: Some(Pace::new(slow_period, now)), ..Self::for_capture() }
    }

    pub fn begin_tick(&mut self, interval: Duration) {
        self.is_attributable = interval <= MAX_ATTRIBUTABLE_GAP;
        if let Some(pace) = &mut self.pace {
            pace.begin_tick();
        }
    }

    pub fn adapt_period(&mut self, now: Instant) -> Option<Duration> {
        Some(self.pace.as_mut()?.adapt(now))
    }

    /// Sets the time between history's samples while no memory is growing.
    pub fn set_slow_period(&mut self, period: Duration) {
        if let Some(pace) = &mut self.pace {
            pace.set_slow_period(period);
        }
    }

    /// The resident memory above which the process's running stacks are needed.
    pub fn threshold(&self, identity: Identity) -> u64 {
        match self.processes.get(&identity) {
            Some(process) if self.is_attributable => process.floor(self.pace.is_some()),
            _ => u64::MAX,
        }
    }

    pub fn add(&mut self, sample: &Sample, context: &Context, writer: &mut ProcessWriter<'_>) {
        let Some(bytes) = sample.resident_bytes else { return };
        let first_seen = Process { last_bytes: bytes, peak_bytes: bytes, suspect: None };
        let process = self.processes.entry(context.identity).or_insert(first_seen);
        let rise = Rise {
            bytes: bytes.saturating_sub(process.floor(self.pace.is_some())),
            bytes_above_peak: bytes.saturating_sub(process.peak_bytes),
            elapsed: context.elapsed,
        };
        let is_still_rising = bytes > process.last_bytes && context.interval <= MAX_CONFIRMING_GAP;
        process.last_bytes = bytes;
        process.peak_bytes = process.peak_bytes.max(bytes);

        let culprit = process.suspect.take().and_then(|suspect| suspect.settle(is_still_rising, writer));
        if rise.bytes == 0 {
            return;
        }
        self.ages.add(context.identity, rise.bytes);
        match (likeliest_cause(sample).filter(|_| self.is_attributable), culprit) {
            (Some(thread), last_culprit) => {
                process.suspect =
                    Some(Suspect { thread: thread.clone(), rise, last_culprit, process: writer.labels() });
            }
            (None, Some(culprit)) => rise.charge_to(&culprit, writer),
            (None, None) => writer.add_unsampled(rise.elapsed, &rise.values()),
        }
        if let Some(pace) = &mut self.pace {
            pace.add_peak_growth(rise.bytes_above_peak);
            if process.suspect.is_some() {
                pace.follow_up();
            }
        }
    }

    /// A pool that recycles its workers grows for ever, and leaks nothing.
    pub fn note(&self) -> Option<Problem> {
        let message = "some of this growth is in a process that had only just started, and a new process grows as it warms \
                       up. To tell a leak from that, name an older one with pid, or capture again later.";
        let is_due = self.ages.newborn_bytes as f64 > MAX_UNNOTED_NEWBORN_SHARE * self.ages.bytes as f64;
        is_due.then(|| Problem::new(Code::Approximate, message))
    }

    /// Makes the total whole before the profile is handed over. No sample has told yet whom these rises belong to.
    pub fn correct(&mut self, builder: &mut ProfileBuilder) {
        let suspects = self.processes.values_mut().filter_map(|process| process.suspect.take());
        for Suspect { rise, process, .. } in suspects.chain(self.orphans.drain(..)) {
            builder.adjust_unsampled(process, &[0, rise.bytes_above_peak.cast_signed(), rise.bytes.cast_signed()]);
        }
    }

    pub fn forget(&mut self, identity: Identity) {
        self.orphans.extend(self.processes.remove(&identity).and_then(|process| process.suspect));
    }

    /// Each peak sinks a little with each segment, so that one old spike does not hide a leak for ever.
    pub fn begin_segment(&mut self) {
        self.ages = Ages::new();
        for process in self.processes.values_mut() {
            process.peak_bytes -= process.peak_bytes.saturating_sub(process.last_bytes) / 8;
        }
    }
}

impl Ages {
    fn new() -> Self {
        Self { began_at: since_boot(), newborn_bytes: 0, bytes: 0 }
    }

    fn add(&mut self, identity: Identity, bytes: u64) {
        self.bytes += bytes;
        self.newborn_bytes += if identity.began_since(self.began_at) { bytes } else { 0 };
    }
}

impl Process {
    /// Memory counts as growth only above this many bytes.
    fn floor(&self, is_history: bool) -> u64 {
        if is_history { self.peak_bytes } else { self.last_bytes }
    }
}

impl Suspect {
    /// Records its rise, and returns its thread if that proved to be the cause.
    fn settle(self, is_still_rising: bool, writer: &mut ProcessWriter<'_>) -> Option<Thread> {
        let Self { mut thread, rise, last_culprit, .. } = self;
        if is_still_rising {
            rise.charge_to(&thread, writer);
            return Some(thread);
        }
        let charged = last_culprit.unwrap_or_else(|| {
            thread.stack = thread.stack.take().map(|stack| stack.call(Frame::marker(AFTER_A_RISE)));
            thread
        });
        rise.charge_to(&charged, writer);
        None
    }
}

impl Rise {
    fn values(self) -> [i64; 3] {
        [1, self.bytes_above_peak.cast_signed(), self.bytes.cast_signed()]
    }

    fn charge_to(self, thread: &Thread, writer: &mut ProcessWriter<'_>) {
        let labels = writer.thread_labels(thread, "");
        writer.add(thread, labels, self.elapsed, &self.values());
    }
}

/// Most memory is allocated under the interpreter's lock, so its holder comes before any other running thread.
/// Among equals, page faults decide, and a thread that has had none is innocent.
fn likeliest_cause(sample: &Sample) -> Option<&Thread> {
    let is_running = |thread: &&Thread| thread.stack.is_some() && (thread.holds_lock || thread.is_on_cpu);
    let suspects = sample.threads.iter().filter(is_running).filter(|thread| thread.new_faults != Some(0));
    suspects.max_by_key(|thread| (thread.holds_lock, thread.new_faults, thread.is_on_cpu))
}
