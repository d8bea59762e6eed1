//! A cache of a process's pages, because neighbouring objects are mostly read one after another.

use super::regions::{Backing, Regions};
use crate::os::memory::{Memory, PAGE_BYTES, pointer};
use crate::os::pagemap::{Pagemap, Residence};

const PAGE: usize = PAGE_BYTES as usize;
const MAX_SLOTS: usize = 1024;
const EMPTY: u64 = u64::MAX;

pub struct Pages {
    memory: Memory,
    regions: Regions,
    pagemap: Option<Pagemap>,
    /// The number of the page in each slot. There is a power of two of them.
    numbers: Vec<u64>,
    copies: Vec<u8>,
    swapped_reads: u64,
    empty_reads: u64,
    /// The size of the large buffers that had to be counted without [`Self::is_absent`].
    pub unprobed_bytes: u64,
    /// Is called before each read of the process, and may sleep. The read fails unless it returns true.
    pub before_read: Option<Box<dyn FnMut() -> bool>>,
}

impl Pages {
    #[cfg(test)]
    pub fn new(memory: Memory) -> Self {
        Self::within(memory, usize::MAX)
    }

    pub fn within(memory: Memory, max_bytes: usize) -> Self {
        let slots = 1 << (max_bytes / PAGE).clamp(1, MAX_SLOTS).ilog2();
        Self {
            memory,
            regions: Regions::of(memory.pid),
            pagemap: Pagemap::open(memory.pid),
            numbers: vec![EMPTY; slots],
            copies: vec![0; slots * PAGE],
            swapped_reads: 0,
            empty_reads: 0,
            unprobed_bytes: 0,
            before_read: None,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.copies.len()
    }

    /// How many reads failed because they would have brought a page back from swap.
    pub fn swapped_reads(&self) -> u64 {
        self.swapped_reads
    }

    /// How many reads have found a page unmapped or untouched, as one does that follows a pointer to a freed buffer.
    pub fn empty_reads(&self) -> u64 {
        self.empty_reads
    }

    /// Has every page read afresh. The older a copy, the likelier it points to a buffer that has been freed since.
    pub fn forget_all(&mut self) {
        self.numbers.fill(EMPTY);
    }

    /// Has the page with this address read afresh.
    pub fn forget(&mut self, address: u64) {
        let slot = self.slot(address / PAGE_BYTES);
        self.numbers[slot] = EMPTY;
    }

    /// Only the process's own user may ask which of its pages take memory.
    pub fn can_probe(&self) -> bool {
        self.pagemap.is_some()
    }

    /// Whether the kernel says that the page takes no memory, as one does that the process has never touched.
    pub fn is_absent(&mut self, address: u64) -> bool {
        self.pagemap.as_mut().and_then(|pagemap| pagemap.residence(address)) == Some(Residence::Absent)
    }

    /// Fails if any of the bytes is where no object can be.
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

    fn slot(&self, number: u64) -> usize {
        number as usize & (self.numbers.len() - 1)
    }

    fn page(&mut self, number: u64) -> Option<&[u8]> {
        let slot = self.slot(number);
        if self.numbers[slot] != number {
            let residence = self.load(number, slot);
            self.empty_reads += u64::from(residence != Some(Residence::Present));
            residence?;
        }
        Some(&self.copies[slot * PAGE..][..PAGE])
    }

    #[cold]
    fn load(&mut self, number: u64, slot: usize) -> Option<Residence> {
        if self.before_read.as_mut().is_some_and(|may_read| !may_read()) {
            return None;
        }
        let address = pointer(number * PAGE_BYTES)?;
        let backing = self.regions.backing(address)?;
        let residence = self.pagemap.as_mut().and_then(|pagemap| pagemap.residence(address));
        let copy = &mut self.copies[slot * PAGE..][..PAGE];
        self.numbers[slot] = EMPTY;
        let found = match (residence, backing) {
            (Some(Residence::Swapped), _) => {
                self.swapped_reads += 1;
                return None;
            }
            // A read would give zeros too, and would cost the app a page table.
            (Some(Residence::Absent), Backing::Anonymous) => {
                copy.fill(0);
                Residence::Absent
            }
            _ => self.memory.fill(address, copy).ok().map(|()| Residence::Present)?,
        };
        self.numbers[slot] = number;
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_is_read_and_an_untouched_page_stays_untouched() {
        let pid = std::process::id();
        let mut pages = Pages::new(Memory { pid });
        assert_eq!(pages.array(b"static".as_ptr() as u64), Some(*b"static"));
        assert_eq!([pages.word(8), pages.word(1 << 55), pages.word(u64::MAX - 3)], [None; 3]);

        // The allocator maps so large a buffer afresh, and does not touch it.
        let mut buffer = vec![0u8; 64 << 20];
        buffer[100] = 7;
        let start = std::hint::black_box(&buffer).as_ptr() as u64;
        let middle = start + (32 << 20);
        assert_eq!([pages.array(start + 100), pages.array(middle)], [Some([7]), Some([0])]);
        assert_eq!(Pagemap::open(pid).unwrap().residence(middle), Some(Residence::Absent));
    }
}
