//! The runtime's `allgs`, which lists every `g`. It only grows, so a `g` keeps its place.

use std::ops::Range;

use super::header::Layout;
use crate::native::pclntab::{Function, Table};
use crate::os::memory::{Fields, Memory};

const MAX_LENGTH: u64 = 1 << 27;
const MAX_ATTEMPTS: usize = 8;

pub struct List {
    memory: Memory,
    address: u64,
}

impl List {
    /// `allgadd` appends to it, and uses no other slice of goroutines.
    pub fn find(table: &mut Table, memory: Memory, layout: &Layout, allgadd: &Function) -> Option<Self> {
        let variables = table.references(allgadd, None).into_iter().filter(|&address| table.is_variable(address));
        variables.map(|address| Self { memory, address }).find(|list| {
            let first = list.read(0..1).and_then(|addresses| addresses.first().copied());
            first.is_some_and(|g| memory.bytes(g, layout.bytes).is_some_and(|bytes| layout.is_g(g, &bytes)))
        })
    }

    pub fn len(&self) -> Option<usize> {
        self.slice().map(|(_, length)| length)
    }

    /// The addresses at these places. The newest may still be 0. The caller bounds their number.
    pub fn read(&self, places: Range<usize>) -> Option<Vec<u64>> {
        for _ in 0..MAX_ATTEMPTS {
            let (array, length) = self.slice()?;
            let count = places.end.min(length).saturating_sub(places.start);
            let bytes = self.memory.bytes(array + 8 * places.start as u64, 8 * count)?;
            // The list may have moved, and its old array been freed.
            if self.slice()?.0 == array {
                return Some(bytes.chunks(8).map(|address| address.word(0)).collect());
            }
        }
        None
    }

    fn slice(&self) -> Option<(u64, usize)> {
        let slice: [u8; 24] = self.memory.array(self.address)?;
        let (length, capacity) = (slice.word(8), slice.word(16));
        // The three words are not read at one instant, so the length may be newer than the capacity or the reverse.
        let is_slice = [length, capacity].iter().all(|count| (1..MAX_LENGTH).contains(count));
        Some((slice.pointer(0).filter(|_| is_slice)?, length as usize))
    }
}
