//! A bounded cache of a process's memory, for what does not change while the cache lives.

use rustc_hash::FxHashMap;

use crate::os::memory::{Memory, PAGE_BYTES};

pub struct Pages {
    pub memory: Memory,
    pages: FxHashMap<u64, Box<[u8]>>,
    capacity: usize,
}

impl Pages {
    /// The cache starts afresh whenever it holds `capacity` pages.
    pub fn new(memory: Memory, capacity: usize) -> Self {
        Self { memory, pages: FxHashMap::default(), capacity }
    }

    /// The bytes from `address` to the end of its page, of which there is at least one.
    fn rest_of_page(&mut self, address: u64) -> Option<&[u8]> {
        let start = address & !(PAGE_BYTES - 1);
        if !self.pages.contains_key(&start) {
            if self.pages.len() >= self.capacity {
                self.pages.clear();
            }
            self.pages.insert(start, self.memory.bytes(start, PAGE_BYTES as usize)?.into());
        }
        self.pages.get(&start)?.get((address - start) as usize..)
    }

    pub fn fill(&mut self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            let rest = self.rest_of_page(address)?;
            let part = buffer.split_off_mut(..rest.len().min(buffer.len()))?;
            part.copy_from_slice(&rest[..part.len()]);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }

    pub fn array<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    pub fn u32(&mut self, address: u64) -> Option<u32> {
        self.array(address).map(u32::from_ne_bytes)
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    /// The caller bounds `length`.
    pub fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    /// The bytes from `address` on, for as long as they can be read.
    pub fn stream(&mut self, mut address: u64) -> impl Iterator<Item = u8> {
        let piece = move || {
            let rest = self.rest_of_page(address)?;
            let mut piece = [0; 64];
            let length = rest.len().min(piece.len());
            piece[..length].copy_from_slice(&rest[..length]);
            address = address.checked_add(length as u64)?;
            Some(piece.into_iter().take(length))
        };
        std::iter::from_fn(piece).flatten()
    }
}
