//! The chain of a task that runs. Its coroutines do not name each other then, but they are on a thread's stack, together
//! with the plain functions that they have called.

use rustc_hash::FxHashMap;

use crate::runtimes::python::frame::{Owner, RawFrame};
use crate::runtimes::python::heap::Heap;
use crate::runtimes::python::snapshot::{Change, Snapshot};
use crate::runtimes::python::walk::Walker;
use crate::sample::stack::Frame;

const MAX_REMEMBERED: usize = 1 << 14;

pub struct Runners {
    threads: Vec<u64>,
    /// The thread of each coroutine's frame that a search has passed, so that many loops do not each need a search.
    last_seen_in: FxHashMap<u64, u64>,
    walker: Walker,
}

impl Runners {
    pub fn new(threads: Vec<u64>) -> Self {
        Self { threads, last_seen_in: FxHashMap::default(), walker: Walker::new() }
    }

    /// The frames from a task's `outermost` coroutine inwards, which is `function`. Returns `None` if no thread has it.
    pub fn frames_from(&mut self, heap: &Heap, outermost: RawFrame, function: &Frame) -> Option<Vec<Frame>> {
        if self.last_seen_in.len() > MAX_REMEMBERED {
            self.last_seen_in.clear();
        }
        let likely = self.last_seen_in.get(&outermost.address).copied();
        let (mut snapshot, depth) = likely.iter().chain(&self.threads).find_map(|&thread| {
            let snapshot = Snapshot::take(heap, thread, &[])?;
            let coroutines = snapshot.frames.iter().filter(|frame| frame.owner == Owner::Generator);
            self.last_seen_in.extend(coroutines.map(|frame| (frame.address, thread)));
            let is_outermost = |frame: &RawFrame| (frame.address, frame.code) == (outermost.address, outermost.code);
            let depth = snapshot.frames.iter().position(is_outermost)?;
            Some((snapshot, depth))
        })?;
        // An eager task runs inside the one that created it, which may be in the same function.
        let namesakes = snapshot.frames[..depth].iter().filter(|frame| frame.code == outermost.code).count();
        let stack = self.walker.walk(heap, None, &mut snapshot)?.stack;
        // Coroutines are copied one by one, so one that has moved may be at the line of another call than its callee's.
        let (_, callers) = snapshot.frames.split_last()?;
        let has_moved = |frame| snapshot.change_of_any(&heap.layout, frame) != Change::None;
        if callers.iter().skip(depth).filter(|frame| frame.owner == Owner::Generator).any(has_moved) {
            return None;
        }
        let mut frames: Vec<_> = stack.frames().cloned().collect();
        frames.reverse();
        let is_function =
            |&index: &usize| (&frames[index].name, &frames[index].file) == (&function.name, &function.file);
        let start = (0..frames.len()).filter(is_function).nth(namesakes)?;
        Some(frames.split_off(start))
    }
}
