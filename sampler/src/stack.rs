//! Stacks that share their beginnings, so that a sample costs only as much as differs from the one before.

use std::rc::Rc;

/// Stands for the outermost frames of a stack that is too deep.
pub const TRUNCATED: &str = "[truncated]";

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

    pub fn depth(&self) -> usize {
        self.innermost().map_or(0, |call| call.depth)
    }

    /// Whether the two are one, and not merely equal.
    pub fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    pub fn call(self, frame: Frame) -> Self {
        Self(Some(Rc::new(Call { depth: self.depth() + 1, callers: self, frame })))
    }

    /// The same as [`Self::call`], but `earlier` itself if that is already so.
    pub fn call_as_in(self, frame: &Frame, earlier: &Self) -> Self {
        match earlier.innermost() {
            Some(call) if call.callers.is(&self) && call.frame.is_same(frame) => earlier.clone(),
            _ => self.call(frame.clone()),
        }
    }
}

/// Outermost first.
impl FromIterator<Frame> for Stack {
    fn from_iter<I: IntoIterator<Item = Frame>>(frames: I) -> Self {
        frames.into_iter().fold(Self::default(), Self::call)
    }
}

/// Without recursion, which a deep stack would take too far.
impl Drop for Stack {
    fn drop(&mut self) {
        while let Some(mut call) = self.0.take().and_then(Rc::into_inner) {
            self.0 = call.callers.0.take();
        }
    }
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
