//! Keeps part of a profile.

use super::profile::Table;
use crate::{LabelsId, Profile, StackId, Timeline, ValueType};

impl Profile {
    /// Keeps the stacks with a frame that `matches` its name or its file, or if `wanted` is false those with none.
    pub fn retain_stacks(&mut self, wanted: bool, matches: impl Fn(&str) -> bool) {
        let strings: Vec<_> = self.strings.iter().map(|text| !text.is_empty() && matches(text)).collect();
        let mut has_match = vec![false];
        for &(callers, frame) in self.stacks.iter().skip(1) {
            let frame = self.frame(frame);
            has_match.push(has_match[callers.index()] || strings[frame.name.index()] || strings[frame.file.index()]);
        }
        self.retain_samples(|stack, _| has_match[stack.index()] == wanted);
    }

    /// Keeps the samples that have the label `key`, with a value that `matches`.
    pub fn retain_labelled(&mut self, key: &str, matches: impl Fn(&str) -> bool) {
        let sets = (0..self.label_sets.len() as u32).map(LabelsId);
        let has_match: Vec<_> = sets.map(|set| self.label(set, key).is_some_and(|value| matches(&value))).collect();
        self.retain_samples(|_, labels| has_match[labels.index()]);
    }

    pub fn retain_samples(&mut self, test: impl Fn(StackId, LabelsId) -> bool) {
        let samples = std::mem::take(&mut self.samples);
        let values = std::mem::take(&mut self.values);
        let mut new_rows = Vec::with_capacity(samples.len());
        for ((stack, labels), values) in samples.into_iter().zip(values.chunks(self.sample_types.len())) {
            new_rows.push(if test(stack, labels) { Some(self.add_to_row(stack, labels, values)) } else { None });
        }
        self.timeline.moments.retain_mut(|moment| {
            let Some(row) = new_rows[moment.row as usize] else { return false };
            moment.row = row;
            true
        });
        // Joined neighbours count towards the stack of the first, so a thinned timeline no longer adds up.
        if self.timeline.stride > 1 {
            self.timeline = Timeline::default();
        }
    }

    /// Keeps the labels whose keys pass `test`, and joins the samples that only others told apart. The timeline goes.
    pub fn retain_labels(&mut self, test: impl Fn(&str) -> bool) {
        let mut kept_sets = Vec::with_capacity(self.label_sets.len());
        for index in 0..self.label_sets.len() {
            let kept = self.label_sets[index].iter().copied().filter(|label| test(self.string(label.key))).collect();
            kept_sets.push(self.intern_labels(kept));
        }
        let (samples, values) = self.take_samples();
        for ((stack, labels), values) in samples.into_iter().zip(values.chunks(self.sample_types.len())) {
            self.add(stack, kept_sets[labels.index()], values);
        }
    }

    /// Makes each negative value zero, and drops the samples that then have only zeros. The timeline goes.
    pub fn retain_positive_values(&mut self) {
        let (samples, mut values) = self.take_samples();
        values.iter_mut().for_each(|value| *value = (*value).max(0));
        for ((stack, labels), values) in samples.into_iter().zip(values.chunks(self.sample_types.len())) {
            if values.iter().any(|&value| value > 0) {
                self.add(stack, labels, values);
            }
        }
    }

    /// Keeps the columns that pass `test`, or returns `None` if none does. The timeline goes.
    pub fn with_columns(mut self, test: impl Fn(&ValueType) -> bool) -> Option<Self> {
        let width = self.sample_types.len();
        let kept: Vec<_> = (0..width).filter(|&column| test(&self.sample_types[column])).collect();
        let last = kept.len().checked_sub(1)?;
        self.default_column = kept.iter().position(|&column| column == self.default_column).unwrap_or(last);
        self.sample_types = kept.iter().map(|&column| self.sample_types[column].clone()).collect();
        self.values = self.values.chunks(width).flat_map(|row| kept.iter().map(|&column| row[column])).collect();
        self.timeline = Timeline::default();
        Some(self)
    }

    /// Takes out the samples and their values, and drops the timeline, which refers to them.
    pub(super) fn take_samples(&mut self) -> (Table<(StackId, LabelsId)>, Vec<i64>) {
        self.timeline = Timeline::default();
        (std::mem::take(&mut self.samples), std::mem::take(&mut self.values))
    }
}
