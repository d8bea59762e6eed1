//! The tasks of one process, such as asyncio's. There may be very many, so they come in slices.

use std::rc::Rc;

use podspy_api::Problem;

use super::stack::Stack;

pub struct TaskSlice {
    pub groups: Vec<TaskGroup>,
    /// How many tasks were left out because they ended or changed while they were read.
    pub dropped: u64,
    /// How many of the listed tasks have yet to be read. After the last slice, those are beyond a limit.
    pub unread: u64,
    pub is_last: bool,
    pub notes: Vec<Problem>,
}

/// The tasks that have one chain of awaits.
pub struct TaskGroup {
    pub stack: Stack,
    /// The name of the thread that runs them, if that is known.
    pub thread: Option<Rc<str>>,
    pub count: u64,
}
