//! One look at one process: what every engine produces, and every recording consumes.

use std::rc::Rc;

use crate::stack::Stack;

/// Whose stacks are wanted. Each includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stacks {
    OnCpu,
    /// Also that of a thread which holds the interpreter's lock while it is off the CPU.
    Running,
    All,
}

/// What the captures that are due need of a look.
#[derive(Clone, Copy, Debug, Default)]
pub struct Want {
    pub stacks: Option<Stacks>,
    /// Asks for resident memory, and for the running stacks if it is above this.
    pub resident_bytes: Option<u64>,
    /// Asks for every thread's CPU time, as a capture's first and last look do.
    pub is_full: bool,
}

impl Want {
    pub fn and(self, other: Self) -> Self {
        Self {
            stacks: self.stacks.max(other.stacks),
            resident_bytes: self.resident_bytes.into_iter().chain(other.resident_bytes).min(),
            is_full: self.is_full || other.is_full,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Thread {
    /// The kernel's id, or an address for a thread that has none now, or 0 from an engine that cannot tell.
    pub id: u64,
    pub name: Rc<str>,
    pub state: &'static str,
    /// Since the thread began.
    pub cpu_nanos: u64,
    pub is_on_cpu: bool,
    /// Ruby's GVL, or Python's GIL.
    pub holds_lock: bool,
    /// It is not one of the interpreter's.
    pub is_native: bool,
    /// `None` if it was not needed, or could not be read whole.
    pub stack: Option<Stack>,
}

impl Thread {
    pub fn without_task(id: u64, name: Rc<str>) -> Self {
        Self { id, name, state: "", cpu_nanos: 0, is_on_cpu: false, holds_lock: false, is_native: false, stack: None }
    }
}

#[derive(Debug, Default)]
pub struct Look {
    /// Of the whole process, since it began.
    pub cpu_nanos: u64,
    /// Of the children that it has waited for. Only in a full look.
    pub children_cpu_nanos: Option<u64>,
    pub resident_bytes: Option<u64>,
    /// A thread that has not run since the last look may be left out.
    pub threads: Vec<Thread>,
    /// Stacks that changed while they were read.
    pub dropped: u64,
}
