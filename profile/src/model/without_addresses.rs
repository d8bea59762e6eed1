//! Joins the frames that differ only in their addresses.
//!
//! Such frames are distinct in the model and in pprof. Every other format shows source code, where they are one.

use std::borrow::Cow;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::profile::{Location, Table};
use crate::{Address, FrameId, Profile, StackId};

/// The frames and stacks of a profile once those that differ only in addresses are joined.
struct SourceTables {
    frames: Table<Location>,
    stacks: Table<(StackId, FrameId)>,
    /// For each stack of the profile, the joined stack that it has become.
    joined_stacks: Vec<StackId>,
}

impl Profile {
    /// Joins the samples whose stacks differ only in addresses. A profile with no address is not copied.
    pub fn without_addresses(&self) -> Cow<'_, Self> {
        if self.addresses.is_empty() {
            return Cow::Borrowed(self);
        }
        let SourceTables { frames, stacks, joined_stacks } = self.source_tables();
        let mut joined = Self {
            start_unix_nanos: self.start_unix_nanos,
            duration_nanos: self.duration_nanos,
            comments: self.comments.clone(),
            strings: self.strings.clone(),
            frames,
            stacks,
            label_sets: self.label_sets.clone(),
            timeline: self.timeline.clone(),
            text_bytes: self.text_bytes,
            ..self.empty_like()
        };
        let rows: Vec<_> = self
            .samples()
            .map(|sample| joined.add_to_row(joined_stacks[sample.stack.index()], sample.labels, sample.values))
            .collect();
        for moment in &mut joined.timeline.moments {
            moment.row = rows[moment.row as usize];
        }
        Cow::Owned(joined)
    }

    /// Gives each frame without an address one that follows from its function and its line, and so is the same in any
    /// profile. That is for a reader that tells frames apart by their addresses alone.
    pub fn make_up_addresses(&mut self) {
        let frames: Vec<_> = (0..).map(FrameId).zip(self.frames()).map(|(id, it)| (it, self.address(id))).collect();
        self.frames.clear();
        for (frame, address) in frames {
            let value = FxBuildHasher.hash_one((self.string(frame.name), self.string(frame.file), frame.line));
            self.intern_frame_at(frame, address.unwrap_or(Address { value, mapping: None }));
        }
    }

    /// How many samples [`Self::without_addresses`] would have.
    pub(crate) fn distinct_source_samples(&self) -> usize {
        if self.addresses.is_empty() {
            return self.samples.len();
        }
        let joined_stacks = self.source_tables().joined_stacks;
        let rows = self.samples.iter().map(|&(stack, labels)| (joined_stacks[stack.index()], labels));
        rows.collect::<FxHashSet<_>>().len()
    }

    fn source_tables(&self) -> SourceTables {
        let mut frames = Table::default();
        let joined_frames: Vec<_> =
            self.frames().map(|frame| FrameId(frames.insert_full(Location::from(frame)).0 as u32)).collect();
        let mut stacks = Table::from_iter([self.stacks[0]]);
        let mut joined_stacks = vec![StackId::default()];
        for &(callers, frame) in self.stacks.iter().skip(1) {
            let call = (joined_stacks[callers.index()], joined_frames[frame.index()]);
            joined_stacks.push(StackId(stacks.insert_full(call).0 as u32));
        }
        SourceTables { frames, stacks, joined_stacks }
    }
}
