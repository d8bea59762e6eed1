//! Reads the kernel's id for a thread out of the C library's record of it. Interpreters' own copies go stale on fork.

use std::path::Path;

use super::memory::{Memory, pointer};

/// Where glibc and musl keep the id in a pthread, on this architecture.
const OFFSETS: &[u64] = if cfg!(target_arch = "aarch64") { &[0xd0, 0x20] } else { &[0x2d0, 0x30, 0x38] };
/// The kernel gives out no higher id than this.
const MAX_TID: u32 = 1 << 22;

pub struct TidFinder {
    memory: Memory,
    /// The offset that has proved right for this process.
    offset: Option<u64>,
}

impl TidFinder {
    pub fn new(memory: Memory) -> Self {
        Self { memory, offset: None }
    }

    pub fn find(&mut self, pthread: u64) -> Option<u32> {
        let memory = self.memory;
        let tid_at = |offset: u64| memory.u32(pointer(pthread)? + offset).filter(|tid| (1..=MAX_TID).contains(tid));
        if self.offset.is_none() {
            let is_a_thread = |tid| Path::new(&format!("/proc/{}/task/{tid}", memory.pid)).exists();
            self.offset = OFFSETS.iter().copied().find(|&offset| tid_at(offset).is_some_and(is_a_thread));
        }
        tid_at(self.offset?)
    }
}
