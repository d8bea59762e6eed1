//! Where in memory a frame's code is, for frames of compiled code.
//!
//! Two frames that differ only in their addresses are distinct in the model and in pprof. Every other format shows
//! source code, so it is drawn from [`Profile::without_addresses`].

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Location, Table};
use crate::{Frame, FrameId, MappingId, Profile, StackId, StrId};

/// A part of a file that a process has mapped into its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub file: StrId,
    /// The build id names one build of the file. It is the empty string if it is not known.
    pub build_id: StrId,
    /// The address at which the part begins.
    pub start: u64,
    /// The first address after the part.
    pub limit: u64,
    /// Where in the file the part begins.
    pub offset: u64,
}

/// What tells mapped code apart, wherever it is mapped.
#[derive(PartialEq, Eq, Hash)]
enum CodeKey {
    Build { build_id: StrId, offset: u64, size: u64 },
    File { file: StrId, offset: u64, size: u64 },
    Anonymous(Mapping),
}

impl Mapping {
    fn code_key(self) -> CodeKey {
        let Self { file, build_id, offset, .. } = self;
        let size = self.limit.wrapping_sub(self.start);
        if build_id != StrId::default() {
            CodeKey::Build { build_id, offset, size }
        } else if file != StrId::default() {
            CodeKey::File { file, offset, size }
        } else {
            CodeKey::Anonymous(self)
        }
    }
}

/// The address of an instruction in a process's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// pprof's format takes 0 for "no address".
    pub value: u64,
    /// Code that was generated at run time has no mapping.
    pub mapping: Option<MappingId>,
}

/// The frames and stacks of a profile once those that differ only in addresses are joined.
struct SourceTables {
    frames: Table<Location>,
    stacks: Table<(StackId, FrameId)>,
    /// For each stack of the profile, the joined stack that it has become.
    joined_stacks: Vec<StackId>,
}

impl Profile {
    /// pprof takes the first mapping for the main program, so intern that one first.
    pub fn intern_mapping(&mut self, mapping: Mapping) -> MappingId {
        MappingId(self.mappings.insert_full(mapping).0 as u32)
    }

    /// Like [`Self::intern_frame`], for a frame at a known address. Calls that were inlined share one address.
    pub fn intern_frame_at(&mut self, frame: Frame, address: Address) -> FrameId {
        let index = self.addresses.insert_full(address).0;
        self.intern_location(Location::at(frame, index))
    }

    pub fn mapping(&self, id: MappingId) -> Mapping {
        self.mappings[id.index()]
    }

    pub fn address(&self, frame: FrameId) -> Option<Address> {
        self.frames[frame.index()].address_index().map(|index| self.addresses[index])
    }

    /// This profile, with the samples joined whose stacks differ only in addresses. It is copied only if it has any.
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

    /// Interns the frames of `other`, and returns their handles in this profile.
    ///
    /// Code that this profile already maps keeps this profile's addresses, so that the stacks of two processes of one
    /// program add up although the kernel loaded them at different places.
    pub(crate) fn adopt_frames(&mut self, other: &Profile) -> Vec<FrameId> {
        let mappings = self.adopt_mappings(other);
        let mut adopted = Vec::with_capacity(other.frames.len());
        for (id, frame) in (0..).map(FrameId).zip(other.frames()) {
            let name = self.intern(other.string(frame.name));
            let file = self.intern(other.string(frame.file));
            let frame = Frame { name, file, line: frame.line };
            adopted.push(match other.address(id) {
                None => self.intern_frame(frame),
                Some(address @ Address { mapping: None, .. }) => self.intern_frame_at(frame, address),
                Some(Address { value, mapping: Some(theirs) }) => {
                    let ours = mappings[theirs.index()];
                    let value = value.wrapping_sub(other.mapping(theirs).start).wrapping_add(self.mapping(ours).start);
                    self.intern_frame_at(frame, Address { value, mapping: Some(ours) })
                }
            });
        }
        adopted
    }

    fn adopt_mappings(&mut self, other: &Profile) -> Vec<MappingId> {
        let own_ids = (0..).map(MappingId);
        let mut known: FxHashMap<_, _> = self.mappings.iter().map(|mapping| mapping.code_key()).zip(own_ids).collect();
        let mut adopted = Vec::with_capacity(other.mappings.len());
        for mapping in &other.mappings {
            let file = self.intern(other.string(mapping.file));
            let build_id = self.intern(other.string(mapping.build_id));
            let mapping = Mapping { file, build_id, ..*mapping };
            adopted.push(*known.entry(mapping.code_key()).or_insert_with(|| self.intern_mapping(mapping)));
        }
        adopted
    }
}
