//! Gives frames their functions and instructions.
//!
//! Without opcache, PHP frees all code after each request. With it, a restart of the cache does, and nothing that is
//! exported tells of that. Closures and included files come and go within a request. So a cached function counts only
//! while the bytes that it was read from are unchanged, which one system call proves for a whole stack.
//!
//! That proof also lets all processes share one cache. A pool's workers have the same code at the same addresses.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::excerpt::Excerpt;
use super::function::Function;
use super::layout::{Layout, op};
use super::snapshot::RawFrame;
use crate::os::memory::{Fields, Memory};

/// The cache starts afresh when it has this many.
const MAX_FUNCTIONS: usize = 8192;
const MAX_PERMANENT_FUNCTIONS: usize = 512;

thread_local! {
    static SHARED: RefCell<Shared> = RefCell::default();
}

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

#[derive(Default)]
struct Shared {
    functions: FxHashMap<u64, Entry>,
    stacks: u64,
}

struct Entry {
    function: Rc<Function>,
    /// The number of the last stack for which it was proven.
    proven_for: u64,
}

pub struct Cache {
    layout: Layout,
    /// These are on pages that a worker shares with its master, which a proof would make it copy. So they get none, and
    /// count only for this process.
    permanent: FxHashMap<u64, Rc<Function>>,
    excerpt: Excerpt,
}

impl Cache {
    pub fn new(memory: Memory, layout: Layout) -> Self {
        Self { layout, permanent: FxHashMap::default(), excerpt: Excerpt::new(memory) }
    }

    /// Resolves the frames from the outermost on, up to the first whose function is gone.
    pub fn resolve(&mut self, frames: &[RawFrame]) -> Vec<Resolved> {
        if self.permanent.len() >= MAX_PERMANENT_FUNCTIONS {
            self.permanent.clear();
        }
        SHARED.with_borrow_mut(|shared| {
            if shared.functions.len() >= MAX_FUNCTIONS {
                shared.functions.clear();
            }
            let mut resolved = self.prove(shared, frames);
            if resolved.len() < frames.len() {
                self.read_changed(shared, &frames[resolved.len()..]);
                // That took many reads, between which the request may have ended.
                resolved = self.prove(shared, frames);
            }
            resolved
        })
    }

    /// Resolves as many frames as have cached functions that are unchanged.
    fn prove(&mut self, Shared { functions, stacks }: &mut Shared, frames: &[RawFrame]) -> Vec<Resolved> {
        *stacks += 1;
        let Self { layout, permanent, excerpt } = self;
        let unproven = frames.iter().filter(|frame| !permanent.contains_key(&frame.function));
        let cached = unproven.filter_map(|frame| Some((frame, &functions.get(&frame.function)?.function)));
        excerpt.copy(cached.flat_map(|(frame, function)| {
            function.ranges(layout).chain(function.header.has_op(frame.op).then_some((frame.op, op::BYTES)))
        }));
        let resolve = |frame: &RawFrame| {
            if let Some(function) = permanent.get(&frame.function) {
                return Some(Resolved { function: function.clone(), op: None });
            }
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

    fn read_changed(&mut self, Shared { functions, stacks }: &mut Shared, frames: &[RawFrame]) {
        let Self { layout, permanent, excerpt } = self;
        for frame in frames {
            if permanent.contains_key(&frame.function)
                || functions.get_mut(&frame.function).is_some_and(|entry| entry.holds(*stacks, excerpt, layout))
            {
                continue;
            }
            let Some(function) = Function::read(excerpt.memory, frame.function, layout).map(Rc::new) else { return };
            if function.header.is_permanent {
                permanent.insert(frame.function, function);
            } else {
                functions.insert(frame.function, Entry { function, proven_for: *stacks });
            }
        }
    }
}

impl Entry {
    fn holds(&mut self, stack: u64, excerpt: &mut Excerpt, layout: &Layout) -> bool {
        let holds = self.proven_for == stack || self.function.is_unchanged(excerpt, layout);
        if holds {
            self.proven_for = stack;
        }
        holds
    }
}
