//! A cache of a process's pages, because neighbouring objects are mostly read one after another.

use crate::os::memory::{Memory, PAGE_BYTES};

const PAGE: usize = PAGE_BYTES as usize;
const SLOTS: usize = 1024;
const EMPTY: u64 = u64::MAX;

pub struct Pages {
    memory: Memory,
    /// The number of the page in each slot.
    numbers: Vec<u64>,
    copies: Vec<u8>,
}

impl Pages {
    pub fn new(memory: Memory) -> Self {
        Self { memory, numbers: vec![EMPTY; SLOTS], copies: vec![0; SLOTS * PAGE] }
    }

    /// Fails if any of the bytes is not mapped.
    pub fn fill(&mut self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            let rest_of_page = &self.page(address / PAGE_BYTES)?[address as usize % PAGE..];
            let part = buffer.split_off_mut(..rest_of_page.len().min(buffer.len()))?;
            part.copy_from_slice(&rest_of_page[..part.len()]);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }

    pub fn array<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    pub fn u32(&mut self, address: u64) -> Option<u32> {
        self.array(address).map(u32::from_ne_bytes)
    }

    /// The caller bounds `length`.
    pub fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    fn page(&mut self, number: u64) -> Option<&[u8]> {
        let slot = number as usize % SLOTS;
        let copy = &mut self.copies[slot * PAGE..][..PAGE];
        if self.numbers[slot] != number {
            self.numbers[slot] = EMPTY;
            self.memory.fill(number * PAGE_BYTES, copy).ok()?;
            self.numbers[slot] = number;
        }
        Some(copy)
    }
}
