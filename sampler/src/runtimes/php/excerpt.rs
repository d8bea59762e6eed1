//! Many small pieces of a process's memory, copied in one system call.

use crate::os::memory::Memory;

/// Copying this many bytes between two pieces costs less than asking for them apart. No page fits in such a gap.
const MAX_GAP_BYTES: u64 = 512;

pub struct Excerpt {
    pub memory: Memory,
    /// The address and the length of each piece, in order once they are copied.
    ranges: Vec<(u64, usize)>,
    /// Where each range begins in `bytes`.
    offsets: Vec<usize>,
    bytes: Vec<u8>,
    /// The last piece that had to be read by itself.
    extra: Vec<u8>,
}

impl Excerpt {
    pub fn new(memory: Memory) -> Self {
        Self { memory, ranges: Vec::new(), offsets: Vec::new(), bytes: Vec::new(), extra: Vec::new() }
    }

    /// Replaces the copy with one of these ranges. If one of them is no longer mapped, nothing is copied.
    pub fn copy(&mut self, ranges: impl Iterator<Item = (u64, usize)>) {
        self.ranges.clear();
        self.ranges.extend(ranges);
        self.ranges.sort_unstable();
        self.ranges.dedup_by(|&mut (address, length), (start, merged)| {
            let offset = address - *start;
            let is_near = offset <= *merged as u64 + MAX_GAP_BYTES;
            if is_near {
                *merged = (*merged).max(offset as usize + length);
            }
            is_near
        });
        if self.memory.gather(&self.ranges, &mut self.bytes).is_none() {
            self.ranges.clear();
        }
        self.offsets.clear();
        let mut offset = 0;
        for (_, length) in &self.ranges {
            self.offsets.push(offset);
            offset += length;
        }
    }

    /// Takes the bytes from the copy, or else reads them now.
    pub fn get(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        if let Some(index) = self.ranges.partition_point(|&(start, _)| start <= address).checked_sub(1) {
            let (start, copied) = self.ranges[index];
            if (address - start).saturating_add(length as u64) <= copied as u64 {
                return Some(&self.bytes[self.offsets[index] + (address - start) as usize..][..length]);
            }
        }
        self.extra.resize(length, 0);
        self.memory.fill(address, &mut self.extra).ok()?;
        Some(&self.extra)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_piece_has_its_own_bytes_whether_it_was_merged_apart_or_never_copied() {
        let data: Vec<u8> = (0..5000u32).map(|index| (index % 251) as u8).collect();
        let at = |offset: usize| data.as_ptr() as u64 + offset as u64;
        let pieces = [(4000, 8), (10, 100), (20, 4), (300, 16)];
        let mut excerpt = Excerpt::new(Memory { pid: std::process::id() });
        for unmapped in [None, Some((8, 8))] {
            excerpt.copy(pieces.iter().map(|&(offset, length)| (at(offset), length)).chain(unmapped));
            assert_eq!(excerpt.ranges.len(), if unmapped.is_some() { 0 } else { 2 });
            for (offset, length) in pieces.into_iter().chain([(310, 20), (2000, 3)]) {
                assert_eq!(excerpt.get(at(offset), length), Some(&data[offset..offset + length]));
            }
        }
    }
}
