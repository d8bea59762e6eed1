//! A counter of the interpreter's that moves before any code object's address is used for another.
//!
//! Since 3.14 it counts the code objects that were freed, and the process publishes where. 3.13 numbers those that are
//! made. It does not say where its next number is, but that lies just before a table in which each function's code has
//! the slot of its number.

use super::code::Code;
use super::heap::Heap;
use super::layout::CodeCounter;
use crate::os::memory::Fields;

/// `_py_func_state` has the next number, and then slots of a function and its code.
pub const FIRST_CODE_SLOT: usize = 16;
pub const SLOT_BYTES: usize = 16;
pub const SLOTS: usize = 4096;
/// Another platform or patch release may have moved the table this far.
pub const MAX_SHIFT: usize = 1024;
/// Later functions take the slots of earlier ones, so the table may have few of a large app's.
const MAX_SEARCHES: u32 = 256;

#[derive(Default)]
pub struct Generation {
    /// Where 3.13's interpreter has its counter, once that has been found.
    found: Option<usize>,
    searches: u32,
}

impl Generation {
    /// Returns `None` if it is not known.
    pub fn read(&self, heap: &Heap, interpreter: u64) -> Option<u32> {
        let offset = match heap.layout.code_counter? {
            CodeCounter::OfFreed(offset) => offset,
            CodeCounter::OfMadeNear(_) => self.found?,
        };
        // The numbers stay 0 once they have run out.
        heap.memory.u32(interpreter + offset as u64).filter(|&count| count != 0)
    }

    /// Looks for the counter by the slot of this code, if that is still to be done.
    pub fn seek(&mut self, heap: &Heap, interpreter: u64, code: &Code) {
        let Some(CodeCounter::OfMadeNear(expected)) = heap.layout.code_counter else { return };
        if self.found.is_some() || self.searches == MAX_SEARCHES {
            return;
        }
        self.searches += 1;
        let lowest = expected - MAX_SHIFT;
        let to_slot = FIRST_CODE_SLOT + code.version() as usize % SLOTS * SLOT_BYTES;
        let Some(words) = heap.memory.bytes(interpreter + (lowest + to_slot) as u64, 2 * MAX_SHIFT) else { return };
        let found = words.chunks(8).position(|word| word.word(0) == code.address).map(|index| lowest + 8 * index);
        self.found = found.filter(|&offset| heap.memory.u32(interpreter + offset as u64) > Some(code.version()));
    }
}

#[cfg(all(test, feature = "runtimes"))]
mod tests {
    use std::time::{Duration, Instant};

    use super::super::attach::find_runtime;
    use super::super::cache::CodeCache;
    use super::super::fuzz::{start, versions};
    use super::super::locate::Runtime;
    use super::super::snapshot::Snapshot;
    use super::*;

    #[test]
    fn the_generation_is_found_and_moves_only_while_code_is_replaced() {
        let has_counter = |runtime: &&str| runtime.rsplit('.').next().unwrap().parse::<u8>().unwrap() >= 13;
        for runtime in versions::pythons().into_iter().filter(has_counter) {
            for (program, is_replacing) in [("churn.py", true), ("calls.py", false)] {
                let (mut python, target) = start(runtime, program);
                let Runtime { heap, mut threads } = find_runtime(&target).unwrap();
                let interpreter = threads.only_interpreter().unwrap();
                let mut generation = Generation::default();
                let deadline = Instant::now() + Duration::from_secs(20);
                let mut has_moved = None;
                while has_moved != Some(is_replacing) && Instant::now() < deadline {
                    let states = threads.list(&heap).unwrap_or_default();
                    let snapshots = states.iter().filter_map(|state| Snapshot::take(&heap, state.address, &[]));
                    let frames = snapshots.flat_map(|snapshot| snapshot.frames);
                    for code in frames.filter_map(|frame| CodeCache::new().get(&heap, frame.code)) {
                        generation.seek(&heap, interpreter, &code);
                    }
                    let before = generation.read(&heap, interpreter);
                    std::thread::sleep(Duration::from_millis(100));
                    has_moved = before.map(|_| generation.read(&heap, interpreter) != before);
                }
                python.kill().unwrap();
                python.wait().unwrap();
                assert_eq!(has_moved, Some(is_replacing), "{runtime} {program}");
            }
        }
    }
}
