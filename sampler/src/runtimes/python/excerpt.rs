//! Many small pieces of a process's memory, copied in one system call.

use crate::os::memory::Memory;

/// Pieces that lie this close together are copied as one, because the kernel's cost is mostly for each range. This is
/// less than a page, so that nothing between two pieces can be unmapped.
const MAX_GAP_BYTES: u64 = 2048;

pub struct Excerpt {
    /// The address and the length of each range, in rising order.
    ranges: Vec<(u64, usize)>,
    /// Where each range begins in `bytes`.
    starts: Vec<usize>,
    bytes: Vec<u8>,
}

impl Excerpt {
    /// Takes the address and the length of each piece. Returns `None` if any of them is unmapped.
    pub fn read(memory: Memory, mut pieces: Vec<(u64, usize)>) -> Option<Self> {
        pieces.sort_unstable();
        pieces.dedup_by(|&mut (address, length), (start, joint_length)| {
            let is_near = address - *start <= *joint_length as u64 + MAX_GAP_BYTES;
            if is_near {
                *joint_length = ((address - *start) as usize + length).max(*joint_length);
            }
            is_near
        });
        let mut starts = Vec::with_capacity(pieces.len());
        let mut total = 0;
        for (_, length) in &pieces {
            starts.push(total);
            total += length;
        }
        let mut bytes = vec![0; total];
        memory.gather(&pieces, &mut bytes)?;
        Some(Self { ranges: pieces, starts, bytes })
    }

    pub fn get(&self, address: u64, length: usize) -> Option<&[u8]> {
        let index = self.ranges.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
        let (start, range_length) = self.ranges[index];
        self.bytes[self.starts[index]..][..range_length].get((address - start) as usize..)?.get(..length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_found_whether_they_overlap_or_lie_apart() {
        let data: Vec<u8> = (0..9000).map(|index| (index % 251) as u8).collect();
        let address = |offset: usize| data.as_ptr() as u64 + offset as u64;
        let pieces = [(8000, 8), (0, 100), (10, 4), (400, 16), (8000, 8)];
        let ranges = pieces.map(|(offset, length)| (address(offset), length)).to_vec();
        let excerpt = Excerpt::read(Memory { pid: std::process::id() }, ranges).unwrap();
        for (offset, length) in pieces {
            assert_eq!(excerpt.get(address(offset), length), Some(&data[offset..offset + length]));
        }
        assert_eq!(excerpt.ranges.len(), 2);
        assert_eq!([excerpt.get(address(410), 8), excerpt.get(address(2000), 1)], [None, None]);
    }
}
