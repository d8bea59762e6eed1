//! One look at one process: what every engine produces, and every recording consumes.

use std::rc::Rc;

#[derive(Clone, Debug)]
pub struct Frame {
    pub name: Rc<str>,
    pub file: Rc<str>,
    /// 0 if unknown.
    pub line: u32,
}

impl Frame {
    /// A quick test that may miss equal frames, but never matches different ones.
    pub fn is_same(&self, other: &Self) -> bool {
        self.line == other.line && Rc::ptr_eq(&self.name, &other.name) && Rc::ptr_eq(&self.file, &other.file)
    }
}

/// Root first.
pub type Stack = Rc<[Frame]>;

#[derive(Clone, Debug)]
pub struct Thread {
    /// The kernel's id, or 0 from an engine that cannot tell threads apart.
    pub tid: u32,
    pub name: Rc<str>,
    /// Since the thread began.
    pub cpu_nanos: u64,
    pub is_on_cpu: bool,
    /// `None` if it was not needed, or could not be read whole.
    pub stack: Option<Stack>,
}

#[derive(Debug, Default)]
pub struct Look {
    /// Of the whole process, since it began.
    pub cpu_nanos: u64,
    /// A thread that has not run since the last look may be left out.
    pub threads: Vec<Thread>,
    /// Stacks that changed while they were read.
    pub dropped: u64,
}
