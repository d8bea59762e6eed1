//! Keeps part of a profile.

use crate::Profile;

impl Profile {
    /// Keeps the stacks with a frame that `matches` its name or its file, or if `wanted` is false those with none.
    pub fn retain_stacks(&mut self, wanted: bool, matches: impl Fn(&str) -> bool) {
        let strings: Vec<_> = self.strings.iter().map(|text| !text.is_empty() && matches(text)).collect();
        let mut has_match = vec![false];
        for &(callers, frame) in self.stacks.iter().skip(1) {
            let frame = self.frame(frame);
            has_match.push(has_match[callers.index()] || strings[frame.name.index()] || strings[frame.file.index()]);
        }
        let (samples, values) = (std::mem::take(&mut self.samples), std::mem::take(&mut self.values));
        let new_rows: Vec<_> = (samples.into_iter().zip(values.chunks(self.sample_types.len())))
            .map(|((stack, labels), values)| {
                (has_match[stack.index()] == wanted).then(|| self.add_to_row(stack, labels, values))
            })
            .collect();
        self.timeline.moments.retain_mut(|moment| new_rows[moment.row as usize].map(|row| moment.row = row).is_some());
        // Joined neighbours count towards the stack of the first, so a thinned timeline no longer adds up.
        if self.timeline.stride > 1 {
            self.timeline = crate::Timeline::default();
        }
    }
}
