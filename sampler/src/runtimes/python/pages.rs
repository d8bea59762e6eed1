//! A copy of the pages that hold one thread's frames, made as the frames are followed.
//!
//! Frames lie in several places: on the thread's data stack, inside generators, on the C stack, and before 3.11 all over
//! the heap. But they are mostly where they were in the sample before. So once the walk reaches a page that it needed
//! then, it gets all the others in the same system call.

use rustc_hash::FxHashMap;

use crate::os::memory::{Memory, PAGE_BYTES};

/// Past this many pages, each frame is read by itself.
const MAX_PAGES: usize = 128;
/// This many pages of earlier stacks are copied too, in case the thread has gone back to them.
const SPARE_PAGES: usize = 3;
const PAGE: usize = PAGE_BYTES as usize;

pub struct Pages {
    memory: Memory,
    /// The addresses of the pages that the thread's last stacks needed, innermost first.
    expected: Vec<u64>,
    /// The same, for this stack.
    needed: Vec<u64>,
    copies: FxHashMap<u64, PageCopy>,
    bytes: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
struct PageCopy {
    /// The index in `bytes` of the read that copied the page, and the page's offset there.
    read: usize,
    offset: usize,
    is_needed: bool,
}

impl Pages {
    pub fn new(memory: Memory, expected: &[u64]) -> Self {
        Self {
            memory,
            expected: expected.to_vec(),
            needed: Vec::new(),
            copies: FxHashMap::default(),
            bytes: Vec::new(),
        }
    }

    /// Makes `expected`, which this copy began with, the pages to expect of the thread's next stack.
    pub fn update_expected(&self, expected: &mut Vec<u64>) {
        expected.retain(|page| !self.needed.contains(page));
        expected.truncate(SPARE_PAGES);
        expected.splice(..0, self.needed.iter().copied());
    }

    /// Fills a buffer that is no longer than a page, and first copies the pages that are missing for it.
    pub fn fill(&mut self, address: u64, buffer: &mut [u8]) -> Option<()> {
        for page in [page_of(address), page_of(address + buffer.len() as u64 - 1)] {
            if !self.copies.contains_key(&page) {
                if self.is_full() {
                    return self.memory.fill(address, buffer).ok();
                }
                self.copy_from(page)?;
            }
            let copy = self.copies.get_mut(&page)?;
            if !copy.is_needed {
                copy.is_needed = true;
                self.needed.push(page);
            }
        }
        self.fill_from_copies(address, buffer)
    }

    pub fn is_full(&self) -> bool {
        self.copies.len() >= MAX_PAGES
    }

    /// Like [`Self::fill`], but fails where that would read the process.
    pub fn fill_from_copies(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let page = page_of(address);
        let first = &self.page(page)?[(address - page) as usize..];
        let (start, rest) = buffer.split_at_mut(first.len().min(buffer.len()));
        start.copy_from_slice(&first[..start.len()]);
        if !rest.is_empty() {
            rest.copy_from_slice(&self.page(page + PAGE_BYTES)?[..rest.len()]);
        }
        Some(())
    }

    fn page(&self, address: u64) -> Option<&[u8]> {
        let copy = self.copies.get(&address)?;
        Some(&self.bytes[copy.read][copy.offset..][..PAGE])
    }

    /// Copies a page, together with all the others if it is one of those that were expected.
    fn copy_from(&mut self, page: u64) -> Option<()> {
        if self.expected.contains(&page) {
            let others = self.expected.drain(..).filter(|&other| other != page);
            let mut pages: Vec<_> = std::iter::once(page).chain(others).collect();
            pages.truncate(MAX_PAGES - self.copies.len());
            // One of the others may have been unmapped since.
            if self.copy(&pages).is_some() {
                return Some(());
            }
        }
        self.copy(&[page])
    }

    fn copy(&mut self, pages: &[u64]) -> Option<()> {
        let ranges: Vec<_> = pages.iter().map(|&page| (page, PAGE)).collect();
        let mut bytes = vec![0; pages.len() * PAGE];
        self.memory.gather(&ranges, &mut bytes)?;
        for (index, &page) in pages.iter().enumerate() {
            self.copies.insert(page, PageCopy { read: self.bytes.len(), offset: index * PAGE, is_needed: false });
        }
        self.bytes.push(bytes);
        Some(())
    }
}

pub fn page_of(address: u64) -> u64 {
    address & !(PAGE_BYTES - 1)
}
