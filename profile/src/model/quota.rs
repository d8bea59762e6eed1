//! Keeps a profile within a limit on its memory.
//!
//! A table that is out of room doubles, so one entry can cost megabytes, and a failed allocation would end the process.
//! A [`Quota`] therefore grows the tables itself, ahead of need and in a way that may fail. The profile is *full* from
//! the first refusal on.

use std::hash::Hash;

use super::profile::Table;
use crate::{FrameId, LabelsId, Moment, Profile, StackId, Timeline};

/// The frame that ends a stack which a full profile had no room for.
pub const OVERFLOW: &str = "[too many stacks]";

/// A table with fewer entries than this grows by itself.
const SMALL_TABLE: usize = 64;
/// The tables are looked at after this many additions, each of which is up to two entries of a table.
const ADDITIONS_BETWEEN_CHECKS: usize = 16;
/// Strings and labels are approved this much at a time.
const TEXT_STEP_BYTES: u64 = 32 << 10;
/// With fewer moments than this, a thinned timeline would misstate the shares of stacks, so none is kept.
const MIN_THINNED_MOMENTS: usize = 1 << 14;
const MIN_MOMENTS: usize = 64;
/// By default, a profile leaves the process this many pieces of memory for its small allocations.
const SLACK_PIECES: usize = 8;
const SLACK_PIECE_BYTES: usize = 64 << 10;

/// A profile's request for more memory.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub extra_bytes: u64,
    /// The profile's size afterwards.
    pub total_bytes: u64,
}

/// Why a profile is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    OverLimit,
    OutOfMemory,
}

#[derive(Clone, Debug)]
pub struct Quota {
    limit_bytes: u64,
    /// Says whether the process can spare the memory, whatever the limit.
    can_spare: fn(Growth) -> bool,
    /// Whether an eighth of each table stays free, for the entries that mark where stacks were cut.
    keeps_spare_room: bool,
    approved_text_bytes: u64,
    additions_until_check: usize,
    refusal: Option<Refusal>,
    /// Once a row has been refused, the quota is not asked again for each sample.
    has_refused_rows: bool,
}

impl Quota {
    /// For a profile that goes on counting when it is full, and ends new stacks in [`OVERFLOW`].
    pub fn new(limit_bytes: u64, can_spare: fn(Growth) -> bool) -> Self {
        Self {
            limit_bytes,
            can_spare,
            keeps_spare_room: true,
            approved_text_bytes: TEXT_STEP_BYTES.min(limit_bytes / 8),
            additions_until_check: 0,
            refusal: None,
            has_refused_rows: false,
        }
    }

    /// Like [`Self::new`], for a process that has no other use for its memory.
    pub fn up_to(limit_bytes: u64) -> Self {
        Self::new(limit_bytes, |_| has_slack())
    }

    pub(crate) fn unlimited() -> Self {
        Self::new(u64::MAX, |_| true)
    }

    /// For a profile that is given up when it is full.
    pub(crate) fn all_or_nothing(limit_bytes: u64) -> Self {
        Self { keeps_spare_room: false, ..Self::up_to(limit_bytes) }
    }

    /// The same terms, for another profile.
    pub fn renewed(&self) -> Self {
        Self { keeps_spare_room: self.keeps_spare_room, ..Self::new(self.limit_bytes, self.can_spare) }
    }

    pub fn is_full(&self) -> bool {
        self.refusal.is_some()
    }

    /// Takes no new frames, stacks or labels from now on.
    pub fn close(&mut self) {
        self.refusal.get_or_insert(Refusal::OverLimit);
    }

    /// Whether the profile may take one more frame, call or set of labels.
    pub fn admits(&mut self, profile: &mut Profile) -> bool {
        self.require(profile).is_ok()
    }

    /// The stack to count in place of one that goes on from `callers`, and that the profile has no room for.
    pub fn overflow_under(&self, profile: &mut Profile, callers: StackId) -> StackId {
        let frame = profile.intern_named_frame(OVERFLOW, "", 0);
        match profile.find_call(callers, frame) {
            Some(known) => known,
            None if has_spare_room(&profile.stacks) => profile.intern_call(callers, frame),
            None => profile.intern_call(StackId::default(), frame),
        }
    }

    /// The stack to count a sample under. That is its own, unless it would need a row that there is no room for.
    pub fn stack_for_row(&mut self, profile: &mut Profile, stack: StackId, labels: LabelsId) -> StackId {
        if !self.has_refused_rows && self.is_crowded(&profile.samples) && self.grow_rows(profile).is_err() {
            self.has_refused_rows = true;
            self.close();
        }
        if has_spare_room(&profile.samples) || !self.has_refused_rows || profile.samples.contains(&(stack, labels)) {
            return stack;
        }
        self.overflow_under(profile, StackId::default())
    }

    /// Makes room for one more moment. Where there is none, the timeline is thinned sooner, or is given up.
    pub fn prepare_timeline(&self, profile: &mut Profile) {
        let held = profile.timeline.moments.capacity();
        if profile.timeline.moments.len() < held || held >= profile.timeline.capacity {
            return;
        }
        let extra = held.max(MIN_MOMENTS);
        let is_granted = held + extra <= self.max_moments()
            && self.approve(profile, (extra * size_of::<Moment>()) as u64, self.limit_bytes).is_ok()
            && profile.timeline.moments.try_reserve_exact(extra).is_ok();
        if !is_granted {
            profile.timeline.limit(if held >= MIN_THINNED_MOMENTS { held } else { 0 });
        }
    }

    /// A timeline may take a quarter of the limit.
    pub(crate) fn max_moments(&self) -> usize {
        (self.limit_bytes / 4 / size_of::<Moment>() as u64).min(Timeline::CAPACITY as u64) as usize
    }

    /// The stack in which `callers` call `frame`, or an overflow. A frame is `None` if it found no room.
    pub(crate) fn call(&mut self, profile: &mut Profile, callers: StackId, frame: Option<FrameId>) -> StackId {
        if let Some(frame) = frame
            && self.admits(profile)
        {
            return profile.intern_call(callers, frame);
        }
        if profile.walk(callers).next().is_some_and(|last| profile.string(profile.frame(last).name) == OVERFLOW) {
            return callers;
        }
        let known = frame.and_then(|frame| profile.find_call(callers, frame));
        known.unwrap_or_else(|| self.overflow_under(profile, callers))
    }

    pub(crate) fn require(&mut self, profile: &mut Profile) -> Result<(), Refusal> {
        if let Some(refusal) = self.refusal {
            return Err(refusal);
        }
        if self.additions_until_check == 0 {
            self.additions_until_check = ADDITIONS_BETWEEN_CHECKS;
            self.grow_tables(profile).inspect_err(|&refusal| self.refusal = Some(refusal))?;
        }
        self.additions_until_check -= 1;
        Ok(())
    }

    fn grow_tables(&mut self, profile: &mut Profile) -> Result<(), Refusal> {
        if profile.text_bytes > self.approved_text_bytes {
            let step = TEXT_STEP_BYTES.min(self.limit_bytes / 8);
            self.approve(profile, step, self.limit_for_stacks())?;
            self.approved_text_bytes = profile.text_bytes + step;
        }
        self.grow(profile, |profile| &mut profile.strings)?;
        self.grow(profile, |profile| &mut profile.frames)?;
        self.grow(profile, |profile| &mut profile.addresses)?;
        self.grow(profile, |profile| &mut profile.stacks)?;
        self.grow(profile, |profile| &mut profile.label_sets)?;
        if self.is_crowded(&profile.samples) { self.grow_rows(profile) } else { Ok(()) }
    }

    fn grow<T: Hash + Eq>(
        &self,
        profile: &mut Profile,
        table_of: fn(&mut Profile) -> &mut Table<T>,
    ) -> Result<(), Refusal> {
        if !self.is_crowded(table_of(profile)) {
            return Ok(());
        }
        let extra_bytes = table_bytes(table_of(profile));
        self.approve(profile, extra_bytes, self.limit_for_stacks())?;
        double(table_of(profile))
    }

    fn grow_rows(&self, profile: &mut Profile) -> Result<(), Refusal> {
        let width = profile.sample_types.len();
        let values_bytes = profile.samples.capacity() * width * size_of::<i64>();
        self.approve(profile, table_bytes(&profile.samples) + values_bytes as u64, self.limit_bytes)?;
        let extra_values = 2 * profile.samples.capacity() * width - profile.values.len();
        profile.values.try_reserve_exact(extra_values).map_err(|_| Refusal::OutOfMemory)?;
        double(&mut profile.samples)
    }

    /// A full profile still needs rows, so they alone may take the last eighth.
    fn limit_for_stacks(&self) -> u64 {
        if self.keeps_spare_room { self.limit_bytes - self.limit_bytes / 8 } else { self.limit_bytes }
    }

    fn approve(&self, profile: &Profile, extra_bytes: u64, limit_bytes: u64) -> Result<(), Refusal> {
        let total_bytes = profile.memory_bytes() + extra_bytes;
        if total_bytes > limit_bytes {
            Err(Refusal::OverLimit)
        } else if (self.can_spare)(Growth { extra_bytes, total_bytes }) {
            Ok(())
        } else {
            Err(Refusal::OutOfMemory)
        }
    }

    fn is_crowded<T>(&self, table: &Table<T>) -> bool {
        let spare = if self.keeps_spare_room { table.capacity() / 8 } else { 0 };
        table.len() >= SMALL_TABLE && table.capacity() - table.len() < spare.max(2 * ADDITIONS_BETWEEN_CHECKS)
    }
}

impl Profile {
    /// The memory that the profile holds, with the unused room in its tables.
    pub fn memory_bytes(&self) -> u64 {
        let lists = self.values.capacity() * size_of::<i64>() + self.timeline.moments.capacity() * size_of::<Moment>();
        table_bytes(&self.strings)
            + table_bytes(&self.frames)
            + table_bytes(&self.addresses)
            + table_bytes(&self.stacks)
            + table_bytes(&self.label_sets)
            + table_bytes(&self.samples)
            + self.text_bytes
            + lists as u64
    }
}

/// Each entry is stored beside its hash, and has a place of 9 bytes in an index that is at most 7/8 full.
fn table_bytes<T>(table: &Table<T>) -> u64 {
    (table.capacity() * size_of::<(usize, T)>() + table.capacity() * 9 * 8 / 7) as u64
}

fn double<T>(table: &mut Table<T>) -> Result<(), Refusal> {
    table.try_reserve(table.capacity() - table.len() + 1).map_err(|_| Refusal::OutOfMemory)
}

/// The last sixteenth of a table is for the entries that cannot be refused, such as an overflow with no callers.
fn has_spare_room<T>(table: &Table<T>) -> bool {
    table.len() < SMALL_TABLE || table.capacity() - table.len() > table.capacity() / 16
}

fn has_slack() -> bool {
    let mut pieces: [Vec<u8>; SLACK_PIECES] = Default::default();
    let has_all = pieces.iter_mut().all(|piece| piece.try_reserve_exact(SLACK_PIECE_BYTES).is_ok());
    // The compiler may otherwise drop an allocation that is never used, and take it to succeed.
    std::hint::black_box(&pieces);
    has_all
}
