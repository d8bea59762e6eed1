//! Reads the kernel's id for a thread out of the C library's record of it. Interpreters' own copies go stale on fork.

use crate::memory::{Memory, pointer};

pub struct TidFinder {
    memory: Memory,
    offset: Option<u64>,
}

impl TidFinder {
    /// glibc and musl, on x86-64 and arm64.
    const OFFSETS: &[u64] = if cfg!(target_arch = "aarch64") { &[0xd0, 0x20] } else { &[0x2d0, 0x30, 0x38] };

    pub fn new(memory: Memory) -> Self {
        Self { memory, offset: None }
    }

    pub fn find(&mut self, pthread: u64) -> Option<u32> {
        let Self { memory, offset } = *self;
        let at = |offset: u64| memory.u32(pointer(pthread)? + offset).filter(|&tid| tid > 0 && tid <= 1 << 22);
        let is_a_thread = |tid| std::path::Path::new(&format!("/proc/{}/task/{tid}", memory.pid)).exists();
        self.offset =
            offset.or_else(|| Self::OFFSETS.iter().copied().find(|&offset| at(offset).is_some_and(is_a_thread)));
        at(self.offset?)
    }
}
