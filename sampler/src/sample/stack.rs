//! Stacks that share their outer frames, so that a sample costs only as much as differs from the one before.

use std::rc::Rc;

use rustc_hash::FxHashSet;

/// An engine that limits the depth of a stack keeps this many of the innermost frames.
pub const MAX_FRAMES: usize = 4096;
/// The name of the frame that stands for the outer frames beyond [`MAX_FRAMES`].
pub const TRUNCATED: &str = "[truncated]";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: Rc<str>,
    pub file: Rc<str>,
    /// The line is 0 if it is not known.
    pub line: u32,
    /// Only a frame of compiled code has an address.
    pub address: Option<Rc<Address>>,
}

/// Where an instruction is in a process's memory.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub value: u64,
    /// Code that was generated at run time has no mapping.
    pub mapping: Option<Rc<Mapping>>,
}

/// A part of a file that a process has mapped. With it, an address can be given a name later.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub path: String,
    /// The file's build id in hexadecimal, or the empty string.
    pub build_id: String,
    /// The addresses that the part takes up.
    pub span: std::ops::Range<u64>,
    /// Where in the file the part begins.
    pub file_offset: u64,
}

impl Frame {
    /// A frame at a line of source code.
    pub fn new(name: Rc<str>, file: Rc<str>, line: u32) -> Self {
        Self { name, file, line, address: None }
    }

    /// A frame that stands for no code, such as `[GC]`.
    pub fn marker(name: &str) -> Self {
        Self::new(name.into(), "".into(), 0)
    }

    /// Compares the strings by pointer. That is quick, and may miss equal frames, but never matches different ones.
    pub fn is_same(&self, other: &Self) -> bool {
        self.line == other.line
            && Rc::ptr_eq(&self.name, &other.name)
            && Rc::ptr_eq(&self.file, &other.file)
            && self.address == other.address
    }
}

/// A linked list from the innermost frame outwards. Cloning it copies only a pointer.
#[derive(Clone, Debug, Default)]
pub struct Stack(Option<Rc<Call>>);

#[derive(Debug)]
pub struct Call {
    pub callers: Stack,
    pub frame: Frame,
    depth: usize,
}

impl Stack {
    pub fn innermost(&self) -> Option<&Call> {
        self.0.as_deref()
    }

    /// The frames from the innermost outwards.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        std::iter::successors(self.innermost(), |call| call.callers.innermost()).map(|call| &call.frame)
    }

    pub fn depth(&self) -> usize {
        self.innermost().map_or(0, |call| call.depth)
    }

    /// Whether the two are one allocation, and not merely equal.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    /// The stack in which this one calls `frame`.
    pub fn call(self, frame: Frame) -> Self {
        Self(Some(Rc::new(Call { depth: self.depth() + 1, callers: self, frame })))
    }

    /// Like [`Self::call`], but allocates nothing if `earlier` is already that stack.
    pub fn call_reusing(self, frame: &Frame, earlier: &Self) -> Self {
        match earlier.innermost() {
            Some(call) if call.callers.ptr_eq(&self) && call.frame.is_same(frame) => earlier.clone(),
            _ => self.call(frame.clone()),
        }
    }
}

/// Takes the outermost frame first.
impl FromIterator<Frame> for Stack {
    fn from_iter<I: IntoIterator<Item = Frame>>(frames: I) -> Self {
        frames.into_iter().fold(Self::default(), Self::call)
    }
}

/// Frees the frames in a loop, because recursion over a deep stack would overflow our own.
impl Drop for Stack {
    fn drop(&mut self) {
        while let Some(mut call) = self.0.take().and_then(Rc::into_inner) {
            self.0 = call.callers.0.take();
        }
    }
}

/// Gives equal strings one allocation, so that [`Frame::is_same`] finds them equal.
pub struct Interner {
    strings: FxHashSet<Rc<str>>,
    capacity: usize,
}

impl Interner {
    /// The interner starts afresh whenever it holds `capacity` strings.
    pub fn new(capacity: usize) -> Self {
        Self { strings: FxHashSet::default(), capacity }
    }

    pub fn intern(&mut self, text: &str) -> Rc<str> {
        if self.strings.len() >= self.capacity {
            self.strings.clear();
        }
        if let Some(known) = self.strings.get(text) {
            return known.clone();
        }
        let text: Rc<str> = text.into();
        self.strings.insert(text.clone());
        text
    }
}
