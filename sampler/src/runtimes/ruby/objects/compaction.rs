//! Tells whether the collector has moved objects, after which no address that was read before means anything.

use std::thread::sleep;
use std::time::Duration;

use crate::graph::Pages;
use crate::runtimes::ruby::gc::Gc;
use crate::runtimes::ruby::heap::Heap;

const POLL_GAP: Duration = Duration::from_millis(10);
const MAX_POLLS: usize = 300;

#[derive(Clone, Copy)]
pub struct Compactions {
    pub gc: Gc,
    /// How many there had been when the walk began.
    count: u64,
}

impl Compactions {
    /// Waits for a compaction to end. The collector may also be hard to find for a moment, as a collection begins.
    ///
    /// This must come before any use of [`Pages`], which would remember that Ruby locks the pages that it compacts.
    pub fn begin(heap: &Heap, vm: u64) -> Option<Self> {
        let mut found = None;
        for _ in 0..MAX_POLLS {
            if let Some(gc) = Gc::find(heap, vm) {
                let is_moving = Gc::is_moving_objects(heap.memory.u32(gc.flags())?);
                found = Some(Self { gc, count: heap.memory.word(gc.compaction_count())? });
                if !is_moving {
                    break;
                }
            }
            sleep(POLL_GAP);
        }
        found
    }

    pub fn has_moved_objects(self, pages: &mut Pages) -> bool {
        pages.u32(self.gc.flags()).is_some_and(Gc::is_moving_objects)
            || pages.word(self.gc.compaction_count()).is_some_and(|count| count != self.count)
    }
}
