//! What is worked out once for each address that a stack passes through.

use super::rule::Rule;
use crate::sample::stack::Frame;

/// The name of any run of frames in code that was generated at run time.
pub const JIT: &str = "[JIT]";
/// The name of the frame between a signal's handler and the code that it interrupted.
pub const SIGNAL: &str = "[signal]";
/// The name of code that is no longer mapped, or that may have been another file's when it ran.
pub const UNKNOWN: &str = "[unknown]";

pub struct Site {
    pub frame: Frame,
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
    Unknown,
}

impl Site {
    pub fn marker(name: &str, step: Step) -> Self {
        Self { frame: Frame::marker(name), step }
    }
}
