//! What a reader must know of a recording, and why one has no picture.

use podspy_api::record::Quality;
use podspy_api::{Code, Kind, Problem};

use super::Recording;
use crate::ruby::MOST_FRAMES;

impl Recording {
    pub(super) fn notes(&self, quality: &Quality) -> Vec<Problem> {
        let mut notes = self.reader_notes.clone();
        let mut note = |code, message| notes.push(Problem::new(code, message));
        if let Some((target, after)) = self.exits.first() {
            let others =
                if self.exits.len() > 1 { format!(", and {} more later", self.exits.len() - 1) } else { String::new() };
            // A segment's start means nothing to whoever reads several as one.
            let when =
                if self.rolling.is_some() { String::new() } else { format!(" after {:.1} s", after.as_secs_f64()) };
            note(Code::TargetExited, format!("{target} exited{when}{others}. What was sampled before is kept."));
        }
        let asked = f64::from(self.settings.rate());
        if quality.seconds * (asked - quality.rate) > 2.0 && quality.rate < 0.9 * asked {
            let reached = quality.rate;
            note(
                Code::RateReduced,
                format!(
                    "the sidecar was short of CPU and took {reached} samples a second, not {asked}. Weights allow for it. For more, \
                 raise its CPU with podspy/resources, or narrow the capture with pid."
                ),
            );
        }
        if self.dropped * 20 > self.tally.samples || self.dropped > 0 && self.settings.kind.is_snapshot() {
            note(
                Code::SamplesDropped,
                format!(
                    "{} stacks changed while they were read and were left out, so very short calls may be under-counted.",
                    self.dropped
                ),
            );
        }
        if self.tally.has_truncated_stack {
            note(
                Code::Truncated,
                format!(
                    "some stacks were over {MOST_FRAMES} frames deep, and begin with [truncated] in place of their outermost."
                ),
            );
        }
        if let Some(seconds) = self.unseen_children_seconds() {
            let amount = if self.rolling.is_some() { "more".to_owned() } else { format!("another {seconds:.1} s of") };
            note(
                Code::Approximate,
                format!(
                    "child processes that were too brief to follow, or are not Ruby or Python, used {amount} CPU, which \
                 is not shown."
                ),
            );
        }
        if self.tally.is_full {
            note(
                Code::Truncated,
                "there were too many distinct stacks for the sidecar's memory, so later ones end in \
                 [too many stacks]. Raise its memory with podspy/resources, or shorten the capture."
                    .to_owned(),
            );
        }
        notes
    }

    /// If it is enough to matter. The kernel counts it in hundredths of a second.
    fn unseen_children_seconds(&self) -> Option<f64> {
        let least = (self.tally.cpu_nanos / 20).max(100_000_000).cast_signed();
        Some(self.tally.unseen_children_nanos)
            .filter(|&nanos| nanos >= least && self.settings.kind == Kind::Cpu)
            .map(|nanos| nanos as f64 / 1e9)
    }

    pub(super) fn error(&self, seconds: f64) -> Option<Problem> {
        let cpu_seconds = self.tally.cpu_nanos as f64 / 1e9;
        // A timer that a sample or two happened to catch does not make a picture.
        let is_idle = self.settings.kind == Kind::Cpu
            && self.tally.samples <= 2
            && cpu_seconds < 0.01 * seconds
            && self.unseen_children_seconds().is_none();
        if self.tally.samples > 0 && !is_idle {
            return None;
        }
        let problem = self.targets.iter().find_map(|target| target.problem.clone());
        Some(match (problem, self.exits.first()) {
            (Some(problem), _) => problem,
            (None, Some((target, _))) if self.members.is_empty() => Problem::new(
                Code::TargetExited,
                format!("{target} exited before it was seen running. Capture again once it has restarted."),
            ),
            _ if self.targets.is_empty() => Problem::new(
                Code::TargetExited,
                "the process exited as the capture began. Capture again once it has restarted.",
            ),
            _ if self.unseen_children_seconds().is_some() => Problem::new(
                Code::TargetExited,
                "the app's work is done in child processes that end too soon to be sampled, or are not Ruby or Python. Capture \
                 for longer, or take kind=wall to see what starts them.",
            ),
            _ if self.dropped > 0 && !is_idle => Problem::new(
                Code::SamplesDropped,
                format!(
                    "none of {} stacks could be read whole. Try again, or for Ruby take engine=rbspy.",
                    self.dropped
                ),
            ),
            _ if self.settings.kind == Kind::Growth => Problem::new(
                Code::Idle,
                format!("the app's resident memory did not grow in {seconds:.1} s. Capture under load, or for longer."),
            ),
            _ if cpu_seconds > 0.1 * seconds => Problem::new(
                Code::RateReduced,
                format!(
                    "the app used {cpu_seconds:.1} s of CPU, but none of the sidecar's {} looks caught it running. Capture for \
                     longer, or raise the sidecar's CPU with podspy/resources.",
                    self.ticks
                ),
            ),
            _ => Problem::new(
                Code::Idle,
                format!(
                    "the app was idle: it used {:.0} ms of CPU in {seconds:.1} s, too little to sample. Capture under load or for \
                 longer, or take kind=wall to see where it waits.",
                    cpu_seconds * 1e3
                ),
            ),
        })
    }
}
