//! Adds one profile to another.

use rustc_hash::FxHashMap;

use crate::{
    Address, Frame, FrameId, Label, LabelValue, LabelsId, Mapping, MappingId, Moment, Profile, Quota, StackId, StrId,
};

/// Merges the profiles of several sources, such as processes or pods, and labels each sample with its source.
pub struct Merger {
    merged: Option<Profile>,
    quota: Quota,
}

impl Default for Merger {
    fn default() -> Self {
        Self::within(Quota::unlimited())
    }
}

impl Merger {
    /// Once the result has used up `quota`, its new stacks end in [`crate::OVERFLOW`]. Its totals stay exact.
    pub fn within(quota: Quota) -> Self {
        Self { merged: None, quota }
    }

    /// The first profile decides the sample types. `labels` interns the source's labels in the merged profile.
    pub fn add(&mut self, profile: &Profile, labels: impl FnOnce(&mut Profile) -> Vec<Label>) {
        let merged = self.merged.get_or_insert_with(|| profile.empty_like());
        let labels = labels(merged);
        merged.merge_within(profile, &labels, &mut self.quota);
    }

    pub fn is_full(&self) -> bool {
        self.quota.is_full()
    }

    /// Returns `None` if nothing was added.
    pub fn finish(self) -> Option<Profile> {
        self.merged
    }
}

impl Profile {
    /// Adds `other`, and puts `extra_labels` on each of its samples. Those labels must be interned in this profile.
    ///
    /// Columns are matched by name and unit, and one that this profile lacks is left out. The default columns
    /// count as the same where their units agree, so that goroutines and threads add up.
    pub fn merge(&mut self, other: &Profile, extra_labels: &[Label]) {
        self.merge_within(other, extra_labels, &mut Quota::unlimited());
    }

    /// Takes an earlier snapshot of the same kind from this one, and drops the samples that have not changed.
    pub fn subtract(&mut self, mut earlier: Profile) {
        earlier.values.iter_mut().for_each(|value| *value = value.saturating_neg());
        self.merge(&earlier, &[]);
        let (samples, values) = self.take_samples();
        for ((stack, labels), values) in samples.into_iter().zip(values.chunks(self.sample_types.len())) {
            if values.iter().any(|&value| value != 0) {
                self.add(stack, labels, values);
            }
        }
    }

    fn merge_within(&mut self, other: &Profile, extra_labels: &[Label], quota: &mut Quota) {
        // Labels come first, so that a profile which fills up still tells its threads apart.
        let mut label_sets = Vec::with_capacity(other.label_sets.len());
        for set in &other.label_sets {
            label_sets.push(if quota.admits(self) {
                self.adopt_labels(other, set, extra_labels)
            } else {
                self.nearest_labels(other, set, extra_labels)
            });
        }
        let frames = self.adopt_frames(other, quota);
        let mut stacks = Vec::with_capacity(other.stacks.len());
        stacks.push(StackId::default());
        for &(callers, frame) in other.stacks.iter().skip(1) {
            stacks.push(quota.call(self, stacks[callers.index()], frames[frame.index()]));
        }
        let columns: Vec<_> = (0..self.sample_types.len()).map(|column| self.matching_column(other, column)).collect();

        let mut rows = Vec::with_capacity(other.samples.len());
        let mut values = Vec::new();
        for sample in other.samples() {
            values.clear();
            values.extend(columns.iter().map(|column| column.map_or(0, |column| sample.values[column])));
            let labels = label_sets[sample.labels.index()];
            let stack = quota.stack_for_row(self, stacks[sample.stack.index()], labels);
            rows.push(self.add_to_row(stack, labels, &values));
        }

        drop(stacks);
        self.timeline.limit(quota.max_moments());
        self.merge_timeline(other, &rows, &label_sets);

        let new_comments: Vec<_> =
            other.comments.iter().filter(|text| !self.comments.contains(text)).cloned().collect();
        self.comments.extend(new_comments);
    }

    /// Returns an empty profile that measures the same things.
    pub fn empty_like(&self) -> Profile {
        let mut empty = Profile::new(self.sample_types.clone());
        empty.default_column = self.default_column;
        empty.period = self.period.clone();
        empty
    }

    /// `rows` and `label_sets` say what each of `other`'s has become in this profile.
    fn merge_timeline(&mut self, other: &Profile, rows: &[u32], label_sets: &[LabelsId]) {
        let (own_shift, other_shift) = self.widen_span(other);
        for moment in &mut self.timeline.moments {
            moment.offset_micros = moment.offset_micros.saturating_add(own_shift);
        }
        self.timeline.stride = self.timeline.stride.max(other.timeline.stride);
        self.timeline.interleave(other.timeline.moments.iter().map(|moment| Moment {
            offset_micros: moment.offset_micros.saturating_add(other_shift),
            row: rows[moment.row as usize],
            labels: label_sets[moment.labels.index()],
            weight: moment.weight,
        }));
    }

    fn matching_column(&self, other: &Profile, column: usize) -> Option<usize> {
        let wanted = &self.sample_types[column];
        let is_same_default =
            column == self.default_column && other.sample_types[other.default_column].unit == wanted.unit;
        match other.sample_types.iter().position(|kind| kind == wanted) {
            None if is_same_default => Some(other.default_column),
            found => found,
        }
    }

    /// Interns the frames of `other`, and returns their handles in this profile, or `None` where it had no room.
    ///
    /// Code that this profile already maps keeps this profile's addresses, so that the stacks of two processes of one
    /// program add up although the kernel loaded them at different places.
    fn adopt_frames(&mut self, other: &Profile, quota: &mut Quota) -> Vec<Option<FrameId>> {
        let mappings = self.adopt_mappings(other);
        let mut adopted = Vec::with_capacity(other.frames.len());
        for (id, frame) in (0..).map(FrameId).zip(other.frames()) {
            if !quota.admits(self) {
                adopted.push(self.find_frame(other.string(frame.name), other.string(frame.file), frame.line));
                continue;
            }
            let name = self.intern(other.string(frame.name));
            let file = self.intern(other.string(frame.file));
            let frame = Frame { name, file, line: frame.line };
            adopted.push(Some(match other.address(id) {
                None => self.intern_frame(frame),
                Some(address @ Address { mapping: None, .. }) => self.intern_frame_at(frame, address),
                Some(Address { value, mapping: Some(theirs) }) => {
                    let ours = mappings[theirs.index()];
                    let value = value.wrapping_sub(other.mapping(theirs).start).wrapping_add(self.mapping(ours).start);
                    self.intern_frame_at(frame, Address { value, mapping: Some(ours) })
                }
            }));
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

    fn adopt_labels(&mut self, other: &Profile, labels: &[Label], extra: &[Label]) -> LabelsId {
        let adopted = translate_labels(labels, extra, |text| Some(self.intern(other.string(text))));
        self.intern_labels(adopted.unwrap_or_default())
    }

    /// A full profile keeps the sets that it knows. Of any other it keeps the container, since a pod has few of those.
    fn nearest_labels(&mut self, other: &Profile, labels: &[Label], extra: &[Label]) -> LabelsId {
        let translated = translate_labels(labels, extra, |text| self.find_string(other.string(text)));
        translated.and_then(|labels| self.find_labels(labels)).unwrap_or_else(|| {
            let container = labels.iter().copied().find(|label| other.string(label.key) == "container");
            self.adopt_labels(other, container.as_slice(), extra)
        })
    }

    /// Makes this profile's span cover both, and returns how far after the new start each began, in microseconds.
    fn widen_span(&mut self, other: &Profile) -> (u64, u64) {
        let starts = [self.start_unix_nanos, other.start_unix_nanos];
        let start = starts.into_iter().filter(|&start| start > 0).min().unwrap_or(0);
        let [own_lag, other_lag] = starts.map(|own| own.saturating_sub(start).max(0));
        self.start_unix_nanos = start;
        self.duration_nanos =
            own_lag.saturating_add(self.duration_nanos).max(other_lag.saturating_add(other.duration_nanos));
        (own_lag.unsigned_abs() / 1000, other_lag.unsigned_abs() / 1000)
    }
}

/// Gives `labels` the strings of another profile, and joins them to `extra`, whose keys win.
fn translate_labels(
    labels: &[Label],
    extra: &[Label],
    mut translate: impl FnMut(StrId) -> Option<StrId>,
) -> Option<Vec<Label>> {
    let mut translated = extra.to_vec();
    for label in labels {
        let key = translate(label.key)?;
        let value = match label.value {
            LabelValue::Text(text) => LabelValue::Text(translate(text)?),
            LabelValue::Number { value, unit } => LabelValue::Number { value, unit: translate(unit)? },
        };
        if extra.iter().all(|extra| extra.key != key) {
            translated.push(Label { key, value });
        }
    }
    Some(translated)
}
