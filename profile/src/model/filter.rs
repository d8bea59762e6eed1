//! Keeps part of a profile.

use crate::{Profile, Timeline};

impl Profile {
    /// Keeps the stacks with a frame that `matches` its name or its file, or if `wanted` is false those with none.
    pub fn retain_stacks(&mut self, wanted: bool, matches: impl Fn(&str) -> bool) {
        let strings: Vec<_> = self.strings.iter().map(|text| !text.is_empty() && matches(text)).collect();
        let mut has_match = vec![false];
        for &(callers, frame) in self.stacks.iter().skip(1) {
            let frame = self.frame(frame);
            has_match.push(has_match[callers.index()] || strings[frame.name.index()] || strings[frame.file.index()]);
        }
        let samples = std::mem::take(&mut self.samples);
        let values = std::mem::take(&mut self.values);
        let mut new_rows = Vec::with_capacity(samples.len());
        for ((stack, labels), values) in samples.into_iter().zip(values.chunks(self.sample_types.len())) {
            let is_kept = has_match[stack.index()] == wanted;
            new_rows.push(if is_kept { Some(self.add_to_row(stack, labels, values)) } else { None });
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
}
