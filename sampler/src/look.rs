//! One look at one process: what every engine produces, and every recording consumes.

use std::rc::Rc;

use rustc_hash::FxHashSet;

#[derive(Clone, Debug)]
pub struct Frame {
    pub name: Rc<str>,
    pub file: Rc<str>,
    /// 0 if unknown.
    pub line: u32,
}

impl Frame {
    /// A frame that stands for no code, such as `[GC]`.
    pub fn marker(name: &str) -> Self {
        Self { name: name.into(), file: "".into(), line: 0 }
    }

    /// A quick test that may miss equal frames, but never matches different ones.
    pub fn is_same(&self, other: &Self) -> bool {
        self.line == other.line && Rc::ptr_eq(&self.name, &other.name) && Rc::ptr_eq(&self.file, &other.file)
    }
}

/// Root first.
pub type Stack = Rc<[Frame]>;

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
    pub resident_bytes: Option<u64>,
    /// A thread that has not run since the last look may be left out.
    pub threads: Vec<Thread>,
    /// Stacks that changed while they were read.
    pub dropped: u64,
}

/// One allocation for equal strings, so that [`Frame::is_same`] finds them. The set starts anew at `most`.
pub fn intern(strings: &mut FxHashSet<Rc<str>>, text: &str, most: usize) -> Rc<str> {
    if strings.len() >= most {
        strings.clear();
    }
    strings.get(text).cloned().unwrap_or_else(|| {
        let text: Rc<str> = text.into();
        strings.insert(text.clone());
        text
    })
}
