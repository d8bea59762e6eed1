//! What an engine must do for a process to be sampled.

use std::fmt;

use podspy_api::{Problem, Settings};

use crate::sample::stack::Stack;
use crate::sample::tasks::TaskSlice;
use crate::sample::{Sample, Stacks};

/// What one call of [`StackReader::read`] is to find out.
#[derive(Clone, Copy, Debug)]
pub struct StackRequest {
    pub stacks: Stacks,
    /// Asks for the CPU time of every thread, and not only of those that have run.
    pub all_cpu_times: bool,
}

impl StackRequest {
    /// Whether the sample must list every thread.
    pub fn needs_all_threads(self) -> bool {
        self.all_cpu_times || self.stacks == Stacks::All
    }
}

/// The error of an engine that can tell that the interpreter has not set itself up, so that the build is not to blame.
#[derive(Debug)]
pub struct NotStarted;

impl fmt::Display for NotStarted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the interpreter has not set itself up")
    }
}

/// Reads the threads and stacks of one process, without pausing it.
///
/// An engine for an interpreter with a global lock implements the smaller trait `Interpreter`, and gets this one.
pub trait StackReader {
    /// Adds the process's threads to `sample`, which already holds the process's CPU time.
    ///
    /// A stack that changed while it was read is no error: it is counted in [`Sample::dropped`]. After an error the
    /// reader is not used again.
    fn read(&mut self, request: StackRequest, sample: &mut Sample) -> anyhow::Result<()>;

    /// The stack as it is now of a thread that the last read found on a CPU.
    fn read_again(&mut self, _tid: u32) -> Option<Stack> {
        None
    }

    /// Whether a capture with these settings can use this reader, and so needs no second one for the process.
    fn can_serve(&self, _settings: &Settings) -> bool {
        true
    }

    /// Whether each read gives all that has happened since the last, as [`Sample::batch`].
    fn gives_batches(&self) -> bool {
        false
    }

    /// Tells a reader that gives batches the highest rate among the recordings that it serves.
    fn set_rate(&mut self, _rate: u32) {}

    /// The runtime's version, if the reader knows it better than the survey did.
    fn version(&self) -> Option<String> {
        None
    }

    /// Begins to read the process's tasks. Returns `None` if it does not use the library that has them.
    fn tasks(&self) -> anyhow::Result<Option<Box<dyn TaskReader>>> {
        anyhow::bail!("the engine that reads it knows no tasks")
    }

    /// A note if the process has tasks or fibers that wait on no thread's stack. It may take as long as many samples.
    fn waits_left_out(&self) -> Option<Problem> {
        None
    }

    /// What someone who reads the profile should know about how it was taken.
    fn notes(&self) -> &[Problem] {
        &[]
    }
}

/// Reads the tasks that one process had at one time, without pausing it.
pub trait TaskReader {
    /// Reads for a few milliseconds. After an error or the last slice, the reader is not used again.
    fn read_slice(&mut self) -> anyhow::Result<TaskSlice>;
}
