//! Tells when a thread is collecting garbage.
//!
//! Before 3.15, an interpreter has only a flag for a collection, which names no thread. The flag stays set while a
//! finalizer runs, and that may hand the GIL to other threads. So it is believed only until Python code is seen to move.
//! Without a GIL, the collector is the thread that is seen to have stopped the world.

use super::frame::RawFrame;
use super::heap::Heap;
use super::layout::Collecting;
use super::walk::Reading;
use crate::os::memory::Fields;
use crate::sample::stack::{Frame, Stack};

/// The statistics of the three generations come just before the flag, and change whenever a collection ends.
const STATISTICS_BYTES: usize = 72;

pub struct Collector {
    /// The address of `_PyRuntime`.
    runtime: u64,
    last: Option<Collection>,
    marker: Frame,
}

struct Collection {
    statistics: [u8; STATISTICS_BYTES],
    /// The innermost frame when the collection was first seen.
    frame: Option<RawFrame>,
    is_interrupted: bool,
}

impl Collector {
    pub fn new(runtime: u64) -> Self {
        Self { runtime, last: None, marker: Frame::marker("[GC]") }
    }

    /// Takes the stack of a thread that runs Python code, just after it was copied, and ends it in `[GC]` if it is
    /// collecting. `runs_alone` says whether no other thread of the interpreter can run.
    pub fn mark(&mut self, heap: &Heap, interpreter: u64, reading: Reading, runs_alone: impl Fn() -> bool) -> Stack {
        let runtime = self.runtime;
        let mut believes_flag = |flag| self.believes_flag(heap, flag, &reading, &runs_alone);
        let is_collecting = match heap.layout.collecting {
            Collecting::FlagInRuntime(offset) => believes_flag(runtime + offset as u64),
            Collecting::FlagInInterpreter(offset) => believes_flag(interpreter + offset as u64),
            Collecting::FrameInInterpreter(offset) => {
                let is_origin = |frame: RawFrame| heap.follow(interpreter, offset) == Some(frame.address);
                reading.has_stood_still && reading.innermost.is_some_and(is_origin)
            }
        };
        if is_collecting { reading.stack.call(self.marker.clone()) } else { reading.stack }
    }

    fn believes_flag(&mut self, heap: &Heap, flag: u64, reading: &Reading, runs_alone: impl Fn() -> bool) -> bool {
        let state = heap.memory.array::<{ STATISTICS_BYTES + 4 }>(flag - STATISTICS_BYTES as u64);
        let Some(state) = state.filter(|state| state.u32(STATISTICS_BYTES) == 1) else { return false };
        // Reading new code takes long enough for the thread to move on, and to begin a collection elsewhere.
        if reading.has_stood_still
            && reading.innermost.is_some_and(|frame| RawFrame::read(heap, frame.address) != Some(frame))
        {
            return false;
        }
        let statistics = state.field(0);
        self.last.take_if(|last| last.statistics != statistics);
        // The collector starts the world again before it frees the garbage. Other threads then say nothing about it.
        let address = |frame: Option<RawFrame>| frame.map(|frame| frame.address);
        let is_collector = self.last.as_ref().is_some_and(|last| address(last.frame) == address(reading.innermost));
        if !is_collector && !runs_alone() {
            return false;
        }
        let collection =
            self.last.get_or_insert(Collection { statistics, frame: reading.innermost, is_interrupted: false });
        collection.is_interrupted |= !reading.has_stood_still || collection.frame != reading.innermost;
        !collection.is_interrupted
    }
}
