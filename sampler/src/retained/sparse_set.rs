//! A set of numbers that lie in clusters, as addresses do. It takes a bit for each number in a dense cluster, and two
//! to four bytes for each member of a thin one.

use rustc_hash::FxHashMap;

const CHUNK_BITS: u32 = 14;
const WORDS: usize = (1 << CHUNK_BITS) / 64;
/// A list of more members would be as large as a bitmap.
const MAX_LISTED: usize = 512;
/// What a chunk takes in the two tables while they are half empty, and in the allocator.
const CHUNK_OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub struct SparseSet {
    /// Each chunk, with the high bits that its members have in common.
    chunks: Vec<(u64, Chunk)>,
    positions: FxHashMap<u64, u32>,
    /// The position of the chunk that was used last.
    last: usize,
    bytes: usize,
}

enum Chunk {
    /// The members' low bits, in order.
    List(Vec<u16>),
    Bitmap(Box<[u64; WORDS]>),
}

impl SparseSet {
    pub fn contains(&mut self, number: u64) -> bool {
        let (high, low) = split(number);
        self.find(high).is_some_and(|position| match &self.chunks[position].1 {
            Chunk::List(list) => list.binary_search(&low).is_ok(),
            Chunk::Bitmap(words) => words[usize::from(low / 64)] >> (low % 64) & 1 == 1,
        })
    }

    pub fn insert(&mut self, number: u64) {
        let (high, low) = split(number);
        let position = self.find(high).unwrap_or_else(|| {
            self.positions.insert(high, self.chunks.len() as u32);
            self.chunks.push((high, Chunk::List(Vec::new())));
            self.bytes += CHUNK_OVERHEAD_BYTES;
            self.chunks.len() - 1
        });
        let chunk = &mut self.chunks[position].1;
        self.bytes -= chunk.bytes();
        chunk.insert(low);
        self.bytes += chunk.bytes();
    }

    /// Removes any one member.
    pub fn pop(&mut self) -> Option<u64> {
        loop {
            let (high, chunk) = self.chunks.last_mut()?;
            if let Some(low) = chunk.pop() {
                return Some(*high << CHUNK_BITS | u64::from(low));
            }
            self.positions.remove(high);
            self.bytes -= chunk.bytes() + CHUNK_OVERHEAD_BYTES;
            self.chunks.pop();
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes
    }

    fn find(&mut self, high: u64) -> Option<usize> {
        if self.chunks.get(self.last).is_none_or(|(last, _)| *last != high) {
            self.last = *self.positions.get(&high)? as usize;
        }
        Some(self.last)
    }
}

fn split(number: u64) -> (u64, u16) {
    (number >> CHUNK_BITS, (number % (1 << CHUNK_BITS)) as u16)
}

impl Chunk {
    fn insert(&mut self, low: u16) {
        match self {
            Self::Bitmap(words) => words[usize::from(low / 64)] |= 1 << (low % 64),
            Self::List(list) if list.len() < MAX_LISTED => {
                if let Err(position) = list.binary_search(&low) {
                    list.insert(position, low);
                }
            }
            Self::List(list) => {
                let list = std::mem::take(list);
                *self = Self::Bitmap(Box::new([0; WORDS]));
                list.into_iter().chain([low]).for_each(|member| self.insert(member));
            }
        }
    }

    fn pop(&mut self) -> Option<u16> {
        match self {
            Self::List(list) => list.pop(),
            Self::Bitmap(words) => {
                let index = words.iter().position(|&word| word != 0)?;
                let bit = words[index].trailing_zeros();
                words[index] &= !(1 << bit);
                Some(index as u16 * 64 + bit as u16)
            }
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::List(list) => list.capacity() * size_of::<u16>(),
            Self::Bitmap(_) => size_of::<[u64; WORDS]>(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_an_ordinary_set_holds_whether_it_is_dense_or_thin() {
        let mut random = fastrand::Rng::with_seed(1);
        for span in [1 << 12, 1 << 19, u64::MAX] {
            let mut set = SparseSet::default();
            let mut truth = BTreeSet::new();
            for _ in 0..20_000 {
                let number = random.u64(..span);
                assert_eq!(set.contains(number), !truth.insert(number));
                set.insert(number);
            }
            let mut members: Vec<_> = std::iter::from_fn(|| set.pop()).collect();
            members.sort_unstable();
            assert_eq!(members, Vec::from_iter(truth));
            assert_eq!(set.memory_bytes(), 0);
        }
    }
}
