//! Bounds the frames in one sample. The limits on threads and on depth would together allow gigabytes.

use podspy_api::{Code, Problem};

use crate::heap;
use crate::sample::stack::Stack;

/// What a frame of a [`Stack`] takes, with the allocator's share.
const BYTES_PER_FRAME: u64 = 96;
/// Free memory is looked at again after this many frames.
const FRAMES_BETWEEN_CHECKS: usize = 1024;

pub struct FrameBudget {
    max_frames: usize,
    frames: usize,
    checked_at: usize,
}

impl FrameBudget {
    /// One sample may take a quarter of the sampler's memory.
    pub fn for_one_sample() -> Self {
        let max_frames = heap::limit_bytes().map_or(usize::MAX, |limit| (limit / 4 / BYTES_PER_FRAME) as usize);
        Self { max_frames, frames: 0, checked_at: 0 }
    }

    pub fn has_room(&self) -> bool {
        self.frames < self.max_frames
    }

    pub fn spend(&mut self, stack: Option<&Stack>) {
        self.frames += stack.map_or(0, Stack::depth);
        if self.frames >= self.checked_at + FRAMES_BETWEEN_CHECKS {
            self.checked_at = self.frames;
            if heap::is_exhausted() {
                self.max_frames = 0;
            }
        }
    }

    pub fn note() -> Problem {
        let message = "a process's threads together have more frames than fit in the sidecar's memory, so some that were \
                       not on a CPU are left out. Raise its memory with podspy/resources.";
        Problem::new(Code::Truncated, message)
    }
}
