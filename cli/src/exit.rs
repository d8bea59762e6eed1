//! The exit status of a command that ran to its end.

use std::process::ExitCode;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// The command has already printed why it failed.
    Failure = 1,
    /// Some pods gave a result and others failed.
    Partial = 3,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
