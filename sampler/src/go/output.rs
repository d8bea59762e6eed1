//! Builds a snapshot's profile within the memory of a job.

use podspy_api::{Code, Problem};
use podspy_profile::{Label, LabelsId, Profile, Quota, StackId};

use crate::heap;
use crate::sample::stack::Frame;

pub struct Output {
    pub profile: Profile,
    quota: Quota,
}

impl Output {
    /// The profile leaves the job the room to read the process, and then to write the file.
    pub fn new(profile: Profile) -> Self {
        Self { profile, quota: Quota::up_to(heap::limit_bytes().map_or(u64::MAX, |limit| limit / 5 * 2)) }
    }

    /// Takes the outermost frame first. In a full profile, a new stack ends in a marker.
    pub fn stack<'a>(&mut self, frames: impl Iterator<Item = &'a Frame>) -> StackId {
        let profile = &mut self.profile;
        let mut stack = StackId::default();
        for Frame { name, file, line, .. } in frames {
            let call = if self.quota.admits(profile) {
                let frame = profile.intern_named_frame(name, file, *line);
                Some(profile.intern_call(stack, frame))
            } else {
                profile.find_frame(name, file, *line).and_then(|frame| profile.find_call(stack, frame))
            };
            match call {
                Some(call) => stack = call,
                None => return self.quota.overflow_under(profile, stack),
            }
        }
        stack
    }

    /// Returns `None` if the profile is full.
    pub fn labels(&mut self, labels: impl FnOnce(&mut Profile) -> Vec<Label>) -> Option<LabelsId> {
        self.quota.admits(&mut self.profile).then(|| {
            let labels = labels(&mut self.profile);
            self.profile.intern_labels(labels)
        })
    }

    pub fn add(&mut self, stack: StackId, labels: LabelsId, values: &[i64]) {
        let stack = self.quota.stack_for_row(&mut self.profile, stack, labels);
        self.profile.add(stack, labels, values);
    }

    pub fn overflow_note(&self) -> Option<Problem> {
        let message = "there were too many distinct stacks or labels for the sidecar's memory, so later stacks end in \
                       [too many stacks], and lack labels. The totals are exact. Raise its memory with podspy/resources.";
        self.quota.is_full().then(|| Problem::new(Code::Truncated, message))
    }
}
