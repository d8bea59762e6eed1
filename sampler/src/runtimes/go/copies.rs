//! Copies many small pieces of memory at once.
//!
//! The kernel's cost is mostly for each range, and Go allocates goroutines and their stacks side by side. So pieces that
//! are near each other are read as one.

use std::ops::Range;

use crate::os::memory::Memory;

/// This is less than a page, so no page is read that none of the pieces lies in.
const MAX_GAP_BYTES: u64 = 2048;

#[derive(Default)]
pub struct Copies {
    bytes: Vec<u8>,
    /// Where each piece is among the bytes. It is empty for one that could not be read.
    places: Vec<Range<usize>>,
    ranges: Vec<(u64, usize)>,
}

impl Copies {
    /// Takes each piece's address and length, which the caller bounds. It reads nothing until [`Self::read`].
    pub fn plan(&mut self, pieces: impl Iterator<Item = (u64, usize)>) {
        let mut pieces: Vec<_> = pieces.zip(0..).collect();
        self.places.clear();
        self.places.resize(pieces.len(), 0..0);
        self.ranges.clear();
        pieces.retain(|&((address, length), _)| length > 0 && (1..1 << 56).contains(&address));
        pieces.sort_unstable();
        let mut earlier_bytes = 0;
        for ((address, length), number) in pieces {
            let offset = match self.ranges.last_mut() {
                Some((start, total)) if address <= *start + *total as u64 + MAX_GAP_BYTES => {
                    let offset = (address - *start) as usize;
                    *total = (*total).max(offset + length);
                    offset
                }
                last => {
                    earlier_bytes += last.map_or(0, |(_, total)| *total);
                    self.ranges.push((address, length));
                    0
                }
            };
            self.places[number] = earlier_bytes + offset..earlier_bytes + offset + length;
        }
    }

    /// Copies the pieces, or copies them again.
    pub fn read(&mut self, memory: Memory) {
        if memory.gather(&self.ranges, &mut self.bytes).is_some() {
            return;
        }
        // One bad address must not cost the other pieces.
        let mut start = 0;
        for &(address, length) in &self.ranges {
            let range = start..start + length;
            start = range.end;
            if memory.fill(address, &mut self.bytes[range.clone()]).is_err() {
                self.places.iter_mut().filter(|place| range.contains(&place.start)).for_each(|place| *place = 0..0);
            }
        }
    }

    /// The copy of the piece with this number, which is empty if it could not be read.
    pub fn get(&self, number: usize) -> &[u8] {
        &self.bytes[self.places[number].clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_pieces_are_read_as_one_and_an_unmapped_one_costs_no_other() {
        let bytes: Vec<u8> = (0..10_000).map(|index| (index % 251) as u8).collect();
        let at = |offset: u64| bytes.as_ptr() as u64 + offset;
        let mut copies = Copies::default();
        copies.plan([(at(9000), 3), (at(100), 2), (8, 8), (at(0), 500), (at(5), 0), (u64::MAX, 1)].into_iter());
        copies.read(Memory { pid: std::process::id() });
        assert_eq!(copies.ranges, [(8, 8), (at(0), 500), (at(9000), 3)]);
        let expected = [&bytes[9000..9003], &bytes[100..102], &[], &bytes[..500], &[], &[]];
        assert_eq!([0, 1, 2, 3, 4, 5].map(|number| copies.get(number)), expected);
    }
}
