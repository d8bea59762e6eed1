//! What is worked out once for each address that a stack passes through.

use super::go::GoStep;
use super::pclntab::{Role, SourceFrame};
use super::rule::Rule;
use crate::os::platform::Architecture;
use crate::sample::stack::Frame;

/// The name of any run of frames in code that was generated at run time.
pub const JIT: &str = "[JIT]";
/// The name of the frame between a signal's handler and the code that it interrupted.
pub const SIGNAL: &str = "[signal]";
/// The name of code that is no longer mapped, or that may have been another file's when it ran.
pub const UNKNOWN: &str = "[unknown]";

pub struct Site {
    /// The inlined calls from the innermost outwards, which only Go's table gives, and last the function itself.
    pub frames: Box<[SourceFrame]>,
    pub step: Step,
}

/// How to get from a frame to its caller.
pub enum Step {
    /// The thread began here.
    Root,
    Rule(Rule),
    /// The stack is as the caller left it.
    Leaf,
    /// The kernel has saved the interrupted registers on the stack.
    Signal,
    /// The code is generated, or belongs with such code, and is taken to keep the frame pointer.
    FramePointer,
    /// The code is in a file, but not in its `.eh_frame`.
    Undescribed {
        offset_in_function: Option<u64>,
    },
    Go(GoStep),
    /// Go's `morestack` has left a goroutine's stack, and kept no pointer to it.
    Morestack,
    Unknown,
}

impl Site {
    pub fn new(frame: Frame, step: Step) -> Self {
        Self { frames: Box::new([SourceFrame { frame, role: Role::Ordinary }]), step }
    }
}

impl Step {
    /// Whether the frame pointer is known to lead to the caller.
    pub fn keeps_frame_pointer(&self, architecture: Architecture) -> bool {
        match self {
            Self::Rule(rule) => rule.keeps_frame_pointer(architecture),
            Self::Go(step) => step.keeps_frame_pointer(),
            _ => false,
        }
    }

    /// Whether the caller was interrupted, and has made no call.
    pub fn is_interruption(&self) -> bool {
        matches!(self, Self::Signal) || matches!(self, Self::Go(step) if step.is_injected())
    }
}
