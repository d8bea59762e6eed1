//! Where the threads' copies of one function's bytecode are.
//!
//! Since 3.14, a free-threaded build gives each thread a copy to specialise, and a frame points into its thread's copy.

use std::cell::RefCell;

use super::frame::RawFrame;
use super::heap::Heap;

/// A function that more threads run has its copies looked up again.
const MAX_REMEMBERED: usize = 32;
/// The array of copies begins with its length.
const ENTRIES: usize = 8;

/// How far each known copy lies from the bytecode inside the code object.
#[derive(Default)]
pub struct Copies(RefCell<Vec<i64>>);

impl Copies {
    /// The offset of the frame's instruction in its copy, if that is known. Each copy has `length` bytes.
    pub fn position(&self, frame: &RawFrame, length: i64) -> Option<i64> {
        let distances = self.0.borrow();
        distances
            .iter()
            .rev()
            .map(|&distance| frame.position.wrapping_sub(distance))
            .find(|it| (0..length).contains(it))
    }

    /// Finds the copy that the frame runs.
    pub fn look_up(&self, heap: &Heap, frame: &RawFrame) -> Option<()> {
        let array = heap.follow(frame.code, heap.layout.code.bytecode_copies?)?;
        let copy = heap.follow(array, ENTRIES + 8 * frame.bytecode_copy as usize)?;
        let mut distances = self.0.borrow_mut();
        if distances.len() == MAX_REMEMBERED {
            distances.remove(0);
        }
        distances.push(copy.wrapping_sub(frame.code + heap.layout.code.bytes as u64).cast_signed());
        Some(())
    }
}
