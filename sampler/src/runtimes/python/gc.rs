//! Tells when the holder of the GIL is collecting garbage.
//!
//! Before 3.15, an interpreter has only a flag for a collection, which names no thread. The flag stays set while a
//! finalizer runs, and that may hand the GIL to other threads. So it is believed only until Python code is seen to move.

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

    /// Takes the stack of the GIL's holder, just after it was copied, and ends it in `[GC]` if it is collecting.
    pub fn mark(&mut self, heap: &Heap, interpreter: u64, reading: Reading) -> Stack {
        let is_collecting = match heap.layout.collecting {
            Collecting::FlagInRuntime(offset) => self.believes_flag(heap, self.runtime + offset as u64, &reading),
            Collecting::FlagInInterpreter(offset) => self.believes_flag(heap, interpreter + offset as u64, &reading),
            Collecting::FrameInInterpreter(offset) => {
                let is_origin = |frame: RawFrame| heap.follow(interpreter, offset) == Some(frame.address);
                reading.has_stood_still && reading.innermost.is_some_and(is_origin)
            }
        };
        if is_collecting { reading.stack.call(self.marker.clone()) } else { reading.stack }
    }

    fn believes_flag(&mut self, heap: &Heap, flag: u64, reading: &Reading) -> bool {
        let state = heap.memory.array::<{ STATISTICS_BYTES + 4 }>(flag - STATISTICS_BYTES as u64);
        let Some(state) = state.filter(|state| state.u32(STATISTICS_BYTES) == 1) else { return false };
        let statistics = state.field(0);
        self.last.take_if(|last| last.statistics != statistics);
        let collection =
            self.last.get_or_insert(Collection { statistics, frame: reading.innermost, is_interrupted: false });
        collection.is_interrupted |= !reading.has_stood_still || collection.frame != reading.innermost;
        !collection.is_interrupted
    }
}
