//! Splits a profile, for a receiver that limits their size.

use super::ordered;
use crate::{LabelValue, Profile, StackId};

impl Profile {
    /// Returns the same totals in profiles of at most `max_samples` each.
    ///
    /// The pieces have no label but `kept_label`, no addresses and no timeline.
    pub fn pieces(&self, max_samples: usize, kept_label: &str) -> Vec<Profile> {
        let mut pieces: Vec<Profile> = Vec::new();
        for sample in self.samples() {
            if pieces.last().is_none_or(|piece| piece.samples.len() >= max_samples) {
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
            let label = match ordered::label(self, sample.labels, kept_label) {
                Some(LabelValue::Text(value)) => Some(piece.text_label(kept_label, self.string(value))),
                _ => None,
            };
            let labels = piece.intern_labels(Vec::from_iter(label));
            piece.add(stack, labels, sample.values);
        }
        pieces
    }
}
