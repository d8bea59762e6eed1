//! The model: totals by stack and labels, with strings, frames and stacks interned behind small handles.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::time::SystemTime;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::report::coverage::POD_DURATION;
use crate::runtimes;
use crate::{Address, FrameId, LabelsId, Mapping, MappingId, Moment, StackId, StrId, Timeline};

/// What the allocator adds to a small allocation, on average.
const ALLOCATION_OVERHEAD_BYTES: u64 = 16;

pub(crate) type Table<T> = IndexSet<T, FxBuildHasher>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: StrId,
    pub file: StrId,
    /// The line is 0 if it is not known.
    pub line: u32,
}

/// An entry of the table of frames. The address fits in the padding beside the entry's hash, so it costs nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    frame: Frame,
    /// The position in the table of addresses, counted from 1.
    address: Option<NonZeroU32>,
}

impl Location {
    fn at(frame: Frame, address_index: usize) -> Self {
        Self { frame, address: NonZeroU32::new(address_index as u32 + 1) }
    }

    fn address_index(self) -> Option<usize> {
        self.address.map(|position| position.get() as usize - 1)
    }
}

impl From<Frame> for Location {
    fn from(frame: Frame) -> Self {
        Self { frame, address: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label {
    pub key: StrId,
    pub value: LabelValue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LabelValue {
    Text(StrId),
    Number { value: i64, unit: StrId },
}

/// What a column of values measures, such as `cpu` in `nanoseconds`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ValueType {
    pub name: String,
    pub unit: String,
}

impl ValueType {
    pub fn new(name: &str, unit: &str) -> Self {
        Self { name: name.to_owned(), unit: unit.to_owned() }
    }
}

/// The totals of one stack under one set of labels: a value for each sample type.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub stack: StackId,
    pub labels: LabelsId,
    pub values: &'a [i64],
}

/// A profile. Its memory grows with distinct stacks, not with time.
#[derive(Clone, Debug)]
pub struct Profile {
    pub(crate) sample_types: Vec<ValueType>,
    /// The column that is shown unless another is asked for, and that the timeline's weights measure.
    pub(crate) default_column: usize,
    pub period: Option<(ValueType, i64)>,
    pub start_unix_nanos: i64,
    pub duration_nanos: i64,
    pub comments: Vec<String>,
    pub(crate) strings: Table<Box<str>>,
    pub(crate) frames: Table<Location>,
    pub(crate) addresses: Table<Address>,
    pub(crate) mappings: Table<Mapping>,
    /// A tree of (callers, frame), in which a parent always comes before its children.
    pub(crate) stacks: Table<(StackId, FrameId)>,
    pub(crate) label_sets: Table<Box<[Label]>>,
    pub(crate) samples: Table<(StackId, LabelsId)>,
    pub(crate) values: Vec<i64>,
    pub(crate) timeline: Timeline,
    /// The memory of the strings and the sets of labels, which lie outside their tables.
    pub(crate) text_bytes: u64,
}

/// The time now, as [`Profile::start_unix_nanos`] has it.
pub fn unix_nanos_now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

impl Profile {
    /// The last sample type is the default one, as in pprof.
    ///
    /// # Panics
    /// If there is no sample type.
    pub fn new(sample_types: Vec<ValueType>) -> Self {
        assert!(!sample_types.is_empty(), "a profile needs a sample type");
        Self {
            default_column: sample_types.len() - 1,
            sample_types,
            period: None,
            start_unix_nanos: 0,
            duration_nanos: 0,
            comments: Vec::new(),
            strings: Table::from_iter([Box::from("")]),
            frames: Table::default(),
            addresses: Table::default(),
            mappings: Table::default(),
            stacks: Table::from_iter([(StackId(u32::MAX), FrameId(u32::MAX))]),
            label_sets: Table::from_iter([Box::from([])]),
            samples: Table::default(),
            values: Vec::new(),
            timeline: Timeline::default(),
            text_bytes: 0,
        }
    }

    pub fn intern(&mut self, text: &str) -> StrId {
        let index = self.strings.get_index_of(text).unwrap_or_else(|| {
            self.text_bytes += text.len() as u64 + ALLOCATION_OVERHEAD_BYTES;
            self.strings.insert_full(text.into()).0
        });
        StrId(index as u32)
    }

    /// Like [`Self::intern`], for a caller that must not grow the profile.
    pub fn find_string(&self, text: &str) -> Option<StrId> {
        self.strings.get_index_of(text).map(|index| StrId(index as u32))
    }

    pub fn intern_frame(&mut self, frame: Frame) -> FrameId {
        self.intern_location(frame.into())
    }

    fn intern_location(&mut self, location: Location) -> FrameId {
        FrameId(self.frames.insert_full(location).0 as u32)
    }

    pub fn intern_named_frame(&mut self, name: &str, file: &str, line: u32) -> FrameId {
        let frame = Frame { name: self.intern(name), file: self.intern(file), line };
        self.intern_frame(frame)
    }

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

    /// Returns the stack in which `callers` call `frame`.
    pub fn intern_call(&mut self, callers: StackId, frame: FrameId) -> StackId {
        StackId(self.stacks.insert_full((callers, frame)).0 as u32)
    }

    /// Like [`Self::intern_named_frame`], for a caller that must not grow the profile.
    pub fn find_frame(&self, name: &str, file: &str, line: u32) -> Option<FrameId> {
        let frame = Frame { name: self.find_string(name)?, file: self.find_string(file)?, line };
        self.frames.get_index_of(&Location::from(frame)).map(|index| FrameId(index as u32))
    }

    /// Like [`Self::intern_call`], for a caller that must not grow the profile.
    pub fn find_call(&self, callers: StackId, frame: FrameId) -> Option<StackId> {
        self.stacks.get_index_of(&(callers, frame)).map(|index| StackId(index as u32))
    }

    pub fn intern_labels(&mut self, mut labels: Vec<Label>) -> LabelsId {
        labels.sort_unstable();
        let bytes = size_of_val(&labels[..]) as u64 + ALLOCATION_OVERHEAD_BYTES;
        let (index, is_new) = self.label_sets.insert_full(labels.into());
        if is_new {
            self.text_bytes += bytes;
        }
        LabelsId(index as u32)
    }

    /// Like [`Self::intern_labels`], for a caller that must not grow the profile.
    pub fn find_labels(&self, mut labels: Vec<Label>) -> Option<LabelsId> {
        labels.sort_unstable();
        self.label_sets.get_index_of(&labels[..]).map(|index| LabelsId(index as u32))
    }

    pub fn text_label(&mut self, key: &str, value: &str) -> Label {
        Label { key: self.intern(key), value: LabelValue::Text(self.intern(value)) }
    }

    pub fn number_label(&mut self, key: &str, value: i64) -> Label {
        Label { key: self.intern(key), value: LabelValue::Number { value, unit: StrId::default() } }
    }

    /// Adds to the totals. `values` has one entry for each sample type.
    pub fn add(&mut self, stack: StackId, labels: LabelsId, values: &[i64]) {
        self.add_to_row(stack, labels, values);
    }

    /// Adds to the totals and to the timeline.
    pub fn add_at(&mut self, offset_micros: u64, stack: StackId, labels: LabelsId, values: &[i64]) {
        let row = self.add_to_row(stack, labels, values);
        self.timeline.push(Moment { offset_micros, row, labels, weight: values[self.default_column] });
    }

    pub(crate) fn add_to_row(&mut self, stack: StackId, labels: LabelsId, values: &[i64]) -> u32 {
        let width = self.sample_types.len();
        assert_eq!(values.len(), width, "a sample needs one value for each sample type");
        let (row, is_new) = self.samples.insert_full((stack, labels));
        if is_new {
            self.values.extend_from_slice(values);
        } else {
            for (total, value) in self.values[row * width..].iter_mut().zip(values) {
                *total = total.saturating_add(*value);
            }
        }
        row as u32
    }

    /// Multiplies the default column, and the timeline with it, by a factor for each set of labels.
    pub fn rescale(&mut self, factor: impl Fn(LabelsId) -> f64) {
        let scale = |value: &mut i64, labels| *value = (*value as f64 * factor(labels)).round() as i64;
        for (values, &(_, labels)) in self.values.chunks_mut(self.sample_types.len()).zip(&self.samples) {
            scale(&mut values[self.default_column], labels);
        }
        for moment in &mut self.timeline.moments {
            scale(&mut moment.weight, moment.labels);
        }
    }

    /// Puts the timeline in order, after samples have been added that were taken some time before.
    pub fn sort_timeline(&mut self) {
        self.timeline.sort();
    }

    pub fn sample_types(&self) -> &[ValueType] {
        &self.sample_types
    }

    pub fn default_column(&self) -> usize {
        self.default_column
    }

    /// Makes the sample type of this name the default one, if there is such a type.
    pub fn set_default_column(&mut self, name: &str) {
        self.default_column = self.sample_types.iter().position(|it| it.name == name).unwrap_or(self.default_column);
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub fn string(&self, id: StrId) -> &str {
        &self.strings[id.index()]
    }

    pub fn frame(&self, id: FrameId) -> Frame {
        self.frames[id.index()].frame
    }

    /// Every frame, in the order of their handles.
    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        self.frames.iter().map(|location| location.frame)
    }

    pub fn labels(&self, id: LabelsId) -> &[Label] {
        &self.label_sets[id.index()]
    }

    /// The value of the label `key` in a set. A number is given in decimal.
    pub fn label(&self, id: LabelsId, key: &str) -> Option<Cow<'_, str>> {
        self.labels(id).iter().find(|label| self.string(label.key) == key).map(|label| self.label_text(label))
    }

    pub(crate) fn label_text(&self, label: &Label) -> Cow<'_, str> {
        match label.value {
            LabelValue::Text(text) => self.string(text).into(),
            LabelValue::Number { value, .. } => value.to_string().into(),
        }
    }

    /// The labels as `key=value`, in the order of their keys.
    pub fn describe_labels(&self, id: LabelsId) -> Vec<String> {
        let describe = |label: &Label| format!("{}={}", self.string(label.key), self.label_text(label));
        let mut described: Vec<_> =
            self.labels(id).iter().filter(|it| self.string(it.key) != POD_DURATION).map(describe).collect();
        described.sort();
        described
    }

    /// The frames of a stack, leaf first.
    pub fn walk(&self, mut stack: StackId) -> impl Iterator<Item = FrameId> {
        std::iter::from_fn(move || {
            if stack == StackId::default() {
                return None;
            }
            let &(callers, frame) = self.stacks.get_index(stack.index())?;
            stack = callers;
            Some(frame)
        })
    }

    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample<'_>> {
        (0..self.samples.len() as u32).map(|row| self.sample(row))
    }

    pub fn sample(&self, row: u32) -> Sample<'_> {
        let row = row as usize;
        let width = self.sample_types.len();
        let (stack, labels) = self.samples[row];
        Sample { stack, labels, values: &self.values[row * width..][..width] }
    }

    pub fn total(&self, column: usize) -> i64 {
        self.samples().fold(0, |total, sample| total.saturating_add(sample.values[column]))
    }

    /// How many stacks were seen where the profile counts them, and otherwise how many distinct ones it holds.
    pub fn sample_count(&self) -> u64 {
        let counts_stacks = |kind: &ValueType| kind.name == "samples" || runtimes::counts_threads(&kind.name);
        match self.sample_types.iter().position(counts_stacks) {
            Some(column) => {
                self.samples().map(|sample| sample.values[column].unsigned_abs()).fold(0, u64::saturating_add)
            }
            None => self.distinct_source_samples() as u64,
        }
    }

    /// The number of entries in the tables that grow with what is sampled. Each takes about 50 bytes.
    pub fn entries(&self) -> usize {
        2 * self.strings.len() + self.frames.len() + self.addresses.len() + self.stacks.len() + self.samples.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn the_room_for_an_address_makes_no_entry_larger() {
        // An `IndexSet` stores each entry beside its hash.
        assert_eq!(size_of::<(usize, Location)>(), size_of::<(usize, Frame)>());
    }
}
