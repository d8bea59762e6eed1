//! Reads the kernel's id for a thread out of the C library's record of it. Interpreters' own copies go stale on fork.

use std::path::Path;

use super::memory::{Memory, pointer};
use super::platform::{Architecture, CLibrary, Platform};

/// The kernel gives out no higher id than this.
const MAX_TID: u32 = 1 << 22;

pub struct TidFinder {
    memory: Memory,
    platform: Platform,
    /// The offset that has proved right for this process.
    offset: Option<u64>,
}

impl TidFinder {
    pub fn new(memory: Memory, platform: Platform) -> Self {
        Self { memory, platform, offset: None }
    }

    pub fn find(&mut self, pthread: u64) -> Option<u32> {
        let memory = self.memory;
        let tid_at = |offset: u64| memory.u32(pointer(pthread)? + offset).filter(|tid| (1..=MAX_TID).contains(tid));
        if self.offset.is_none() {
            let is_a_thread = |tid| Path::new(&format!("/proc/{}/task/{tid}", memory.pid)).exists();
            let mut offsets = self.platform.candidates().flat_map(offsets).copied();
            self.offset = offsets.find(|&offset| tid_at(offset).is_some_and(is_a_thread));
        }
        tid_at(self.offset?)
    }
}

/// Where the C library keeps the id in a pthread. musl's second offset is that of its releases before 1.2.2.
fn offsets(platform: Platform) -> &'static [u64] {
    match (platform.architecture, platform.c_library) {
        (Architecture::Amd64, CLibrary::Musl) => &[0x30, 0x38],
        (Architecture::Arm64, CLibrary::Musl) => &[0x20, 0x38],
        (Architecture::Amd64, _) => &[0x2d0],
        (Architecture::Arm64, _) => &[0xd0],
    }
}
