//! Gives frames their functions and instructions.
//!
//! Without opcache, PHP frees all code after each request. With it, a restart of the cache does, and nothing that is
//! exported tells of that. Closures and included files come and go within a request. So a cached function counts only
//! while the bytes that it was read from are unchanged, which one system call proves for a whole stack.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::excerpt::Excerpt;
use super::function::Function;
use super::layout::{Layout, op};
use super::snapshot::RawFrame;
use crate::os::memory::{Fields, Memory};

/// The cache starts afresh when it has this many. Each worker of a pool has one.
const MAX_FUNCTIONS: usize = 2048;

#[derive(Clone, Copy)]
pub struct Op {
    pub code: u8,
    pub line: u32,
}

pub struct Resolved {
    pub function: Rc<Function>,
    /// The instruction that the frame saved last, if that is one of the function's.
    pub op: Option<Op>,
}

struct Entry {
    function: Rc<Function>,
    /// The number of the last stack for which it was proven.
    proven_for: u64,
}

pub struct Cache {
    layout: Layout,
    functions: FxHashMap<u64, Entry>,
    excerpt: Excerpt,
    stacks: u64,
}

impl Cache {
    pub fn new(memory: Memory, layout: Layout) -> Self {
        Self { layout, functions: FxHashMap::default(), excerpt: Excerpt::new(memory), stacks: 0 }
    }

    /// Resolves the frames from the outermost on, up to the first whose function is gone.
    pub fn resolve(&mut self, frames: &[RawFrame]) -> Vec<Resolved> {
        if self.functions.len() >= MAX_FUNCTIONS {
            self.functions.clear();
        }
        let mut resolved = self.prove(frames);
        if resolved.len() < frames.len() {
            self.read_changed(&frames[resolved.len()..]);
            // That took many reads, between which the request may have ended.
            resolved = self.prove(frames);
        }
        resolved
    }

    /// Resolves as many frames as have cached functions that are unchanged.
    fn prove(&mut self, frames: &[RawFrame]) -> Vec<Resolved> {
        self.stacks += 1;
        let Self { layout, functions, excerpt, stacks } = self;
        let cached = frames.iter().filter_map(|frame| Some((frame, &functions.get(&frame.function)?.function)));
        excerpt.copy(cached.filter(|(_, function)| !function.header.is_permanent).flat_map(|(frame, function)| {
            function.ranges(layout).chain(function.header.has_op(frame.op).then_some((frame.op, op::BYTES)))
        }));
        let resolve = |frame: &RawFrame| {
            let entry = functions.get_mut(&frame.function)?;
            let function = entry.holds(*stacks, excerpt, layout).then(|| entry.function.clone())?;
            let op = if function.header.has_op(frame.op) {
                let bytes = excerpt.get(frame.op, op::BYTES)?;
                Some(Op { code: bytes[op::CODE], line: bytes.u32(op::LINE) })
            } else {
                None
            };
            Some(Resolved { function, op })
        };
        frames.iter().map_while(resolve).collect()
    }

    fn read_changed(&mut self, frames: &[RawFrame]) {
        let Self { layout, functions, excerpt, stacks } = self;
        for frame in frames {
            if functions.get_mut(&frame.function).is_some_and(|entry| entry.holds(*stacks, excerpt, layout)) {
                continue;
            }
            let Some(function) = Function::read(excerpt.memory, frame.function, layout) else { return };
            functions.insert(frame.function, Entry { function: Rc::new(function), proven_for: *stacks });
        }
    }
}

impl Entry {
    fn holds(&mut self, stack: u64, excerpt: &mut Excerpt, layout: &Layout) -> bool {
        // A permanent function is on a page that a worker shares with its master, and a proof would make it a copy.
        let holds = self.proven_for == stack
            || self.function.header.is_permanent
            || self.function.is_unchanged(excerpt, layout);
        if holds {
            self.proven_for = stack;
        }
        holds
    }
}
