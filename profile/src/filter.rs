//! Keeps part of a profile.

use crate::{LabelValue, Profile, StackId};

impl Profile {
    /// The same totals in profiles of at most `most_samples` each, with no label but `kept_label`, and no timeline.
    pub fn pieces(&self, most_samples: usize, kept_label: &str) -> Vec<Profile> {
        let mut pieces: Vec<Profile> = Vec::new();
        for sample in self.samples() {
            if pieces.last().is_none_or(|piece| piece.samples.len() >= most_samples) {
                pieces.push(Profile {
                    start_unix_nanos: self.start_unix_nanos,
                    duration_nanos: self.duration_nanos,
                    ..self.empty_like()
                });
            }
            let Some(piece) = pieces.last_mut() else { continue };
            let frames: Vec<_> = self.walk(sample.stack).map(|frame| self.frame(frame)).collect();
            let stack = frames.iter().rfold(StackId::default(), |callers, frame| {
                let frame = piece.intern_named_frame(self.string(frame.name), self.string(frame.file), frame.line);
                piece.intern_call(callers, frame)
            });
            let label = match crate::ordered::label(self, sample.labels, kept_label) {
                Some(LabelValue::Text(value)) => Some(piece.text_label(kept_label, self.string(value))),
                _ => None,
            };
            let labels = piece.intern_labels(Vec::from_iter(label));
            piece.add(stack, labels, sample.values);
        }
        pieces
    }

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
