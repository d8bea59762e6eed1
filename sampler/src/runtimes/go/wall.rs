//! Samples a Go program's goroutines, for `kind=wall`.
//!
//! Goroutines with the same stack and state are one group. One that has not run since the last sample costs only the read
//! of its `g`. If there are still too many, each sample reads the next few batches, and those stand for all. The batches
//! are taken from all over the list, because neighbours in it tend to do the same work.

use std::num::NonZeroU64;
use std::rc::{Rc, Weak};

use podspy_api::{Code, Problem};
use rustc_hash::FxHashMap;

use super::goroutines::{Goroutine, Goroutines};
use super::header::Status;
use super::traces::{Extent, Trace};
use crate::os::memory::Memory;
use crate::runtimes::frame_budget::FrameBudget;
use crate::runtimes::reader::{StackReader, StackRequest};
use crate::sample::{Group, Sample, Stacks};

const MAX_BATCHES_PER_SAMPLE: usize = 8;
/// A sample of very deep stacks reads fewer batches, so that it does not hold up the other captures.
const MAX_BYTES_PER_SAMPLE: u64 = 16 << 20;
/// What was read is remembered for this many places in the list, in 16 bytes each.
const MAX_REMEMBERED: usize = 1 << 16;
/// Steps of this many batches reach each once before any twice, as it is a prime above their number.
const STRIDE: u64 = 2_654_435_761;

pub struct WallReader {
    goroutines: Goroutines,
    /// The fingerprint and the trace at each place. The cache of traces decides how long those are kept.
    remembered: Vec<Option<(NonZeroU64, Weak<Trace>)>>,
    next_batch: u64,
    notes: Vec<Problem>,
}

/// The groups of one sample.
struct Groups {
    all: FxHashMap<(u64, Status), Group>,
    budget: FrameBudget,
    lacks_stacks: bool,
    has_unreadable: bool,
    lacks_memory: bool,
}

impl WallReader {
    pub fn attach(pid: u32) -> anyhow::Result<Self> {
        Ok(Self {
            goroutines: Goroutines::open(Memory { pid })?,
            remembered: Vec::new(),
            next_batch: 0,
            notes: Vec::new(),
        })
    }

    /// Returns how many batches each of those that were read stands for.
    fn read_batches(&mut self, groups: &mut Groups) -> Option<f64> {
        let copied_before = self.goroutines.copied_bytes();
        let places = self.goroutines.places()?;
        self.remembered.resize(places.min(MAX_REMEMBERED), None);
        let batches = places.div_ceil(Goroutines::BATCH);
        let mut read = 0;
        while read < batches.min(MAX_BATCHES_PER_SAMPLE) {
            self.next_batch = (self.next_batch + STRIDE) % batches as u64;
            self.read_batch(self.next_batch as usize * Goroutines::BATCH, groups)?;
            read += 1;
            if self.goroutines.copied_bytes() - copied_before > MAX_BYTES_PER_SAMPLE {
                break;
            }
        }
        Some(batches as f64 / read as f64)
    }

    fn read_batch(&mut self, first: usize, groups: &mut Groups) -> Option<()> {
        let mut entries = self.goroutines.entries(first..first + Goroutines::BATCH)?;
        let mut unmoved = Vec::new();
        entries.retain(|entry| {
            let known = self.remembered.get(entry.place).and_then(Option::as_ref);
            let trace = known.filter(|(then, _)| Some(*then) == entry.fingerprint).and_then(|(_, it)| it.upgrade());
            trace.map(|trace| unmoved.push((*entry, trace))).is_none()
        });
        self.goroutines.read(entries, false, &mut |place, fingerprint, goroutine| {
            if let Some(slot) = self.remembered.get_mut(place) {
                *slot = fingerprint.map(|fingerprint| (fingerprint, Rc::downgrade(&goroutine.trace)));
            }
            groups.add(goroutine);
        });
        for (entry, trace) in unmoved {
            groups.add(self.goroutines.with_trace(&entry, trace));
        }
        Some(())
    }

    fn note(&mut self, note: Problem) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl StackReader for WallReader {
    fn read(&mut self, request: StackRequest, sample: &mut Sample) -> anyhow::Result<()> {
        anyhow::ensure!(request.stacks == Stacks::All, "a running goroutine's stack cannot be read from memory");
        let budget = FrameBudget::for_one_sample();
        let mut groups = Groups {
            all: FxHashMap::default(),
            budget,
            lacks_stacks: false,
            has_unreadable: false,
            lacks_memory: false,
        };
        let Some(scale) = self.read_batches(&mut groups) else {
            sample.dropped += 1;
            return Ok(());
        };
        if scale > 1.0 {
            self.note(Problem::new(Code::RateReduced, MANY_GOROUTINES));
        }
        if groups.lacks_stacks {
            self.note(Problem::new(Code::Approximate, NO_STACK));
        }
        if groups.has_unreadable {
            self.note(Problem::new(Code::Approximate, UNREADABLE));
        }
        if groups.lacks_memory {
            self.note(FrameBudget::note());
        }
        sample.groups = groups.all.into_values().map(|group| Group { scale, ..group }).collect();
        Ok(())
    }

    fn version(&self) -> Option<String> {
        Some(self.goroutines.version().to_owned())
    }

    fn notes(&self) -> &[Problem] {
        &self.notes
    }
}

const MANY_GOROUTINES: &str = "a process has had too many goroutines to read in every sample, so each sample read a part \
                               of them, which stands for all. The time of any one goroutine is less exact than the rate \
                               suggests. Capture for longer.";
const NO_STACK: &str = "a goroutine has no stack to read while it runs. That time is [running], under the function that \
                        the goroutine was started with, and a wait that was too short to read is [moving]. Take kind=cpu \
                        to see what runs.";
const UNREADABLE: &str =
    "a goroutine whose frames do not add up is [unreadable], as is one in the code of a Go plugin.";

impl Groups {
    fn add(&mut self, Goroutine { status, state, trace, .. }: Goroutine) {
        if let Some(group) = self.all.get_mut(&(trace.id, status)) {
            group.count += 1;
        } else if self.budget.has_room() {
            self.budget.spend(Some(&trace.stack));
            self.lacks_stacks |= matches!(trace.extent, Extent::Running | Extent::Moving);
            self.has_unreadable |= trace.extent == Extent::Unreadable;
            let (waits_for_cpu, has_threads) = (status == Status::Runnable, trace.extent == Extent::Running);
            let stack = trace.stack.clone();
            let group = Group { id: trace.id, stack, state, waits_for_cpu, has_threads, count: 1, scale: 1.0 };
            self.all.insert((trace.id, status), group);
        } else {
            self.lacks_memory = true;
        }
    }
}
