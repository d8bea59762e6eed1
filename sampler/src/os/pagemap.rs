//! Asks the kernel whether a process's pages are in memory, which touches none of them.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// The kernel is asked about this many pages at a time.
const BLOCK_PAGES: u64 = 64;
const SLOTS: usize = 8192;
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    Present,
    Swapped,
    /// The process has never touched the page, or has given it back.
    Absent,
}

pub struct Pagemap {
    file: File,
    page_bytes: u64,
    /// The numbers of blocks, each with a bit for those of its pages that were present.
    known: Vec<(u64, u64)>,
}

impl Pagemap {
    /// Only the process's own user may open the file.
    pub fn open(pid: u32) -> Option<Self> {
        let file = File::open(format!("/proc/{pid}/pagemap")).ok()?;
        Some(Self { file, page_bytes: rustix::param::page_size() as u64, known: vec![(0, 0); SLOTS] })
    }

    /// Only that a page was present is remembered, because the process may touch any other at any time.
    pub fn residence(&mut self, address: u64) -> Option<Residence> {
        let page = address / self.page_bytes;
        let (block, index) = (page / BLOCK_PAGES, page % BLOCK_PAGES);
        let known = &mut self.known[block as usize % SLOTS];
        if known.0 == block && known.1 >> index & 1 == 1 {
            return Some(Residence::Present);
        }
        let mut entries = [[0; 8]; BLOCK_PAGES as usize];
        self.file.read_exact_at(entries.as_flattened_mut(), block * BLOCK_PAGES * 8).ok()?;
        let entries = entries.map(u64::from_ne_bytes);
        *known = (block, entries.iter().rev().fold(0, |bits, entry| bits << 1 | u64::from(entry & PRESENT != 0)));
        Some(match entries[index as usize] {
            entry if entry & PRESENT != 0 => Residence::Present,
            entry if entry & SWAPPED != 0 => Residence::Swapped,
            _ => Residence::Absent,
        })
    }
}
