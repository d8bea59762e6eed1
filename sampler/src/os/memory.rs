//! Reads another process's memory while it runs.
//!
//! `process_vm_readv` pins what it reads, and the kernel first gives a forked worker its own copy of such a page. So one
//! range is read through /proc/PID/mem, which costs the same and copies nothing. Several ranges at once are mostly
//! stacks, whose pages the process has made its own already.

use std::cell::Cell;
use std::io;
use std::sync::LazyLock;

use super::mem_file;
use super::vm_readv::{self, MAX_RANGES};

pub const PAGE_BYTES: u64 = 4096;

/// The memory of one process. Each method makes one system call, unless it says otherwise.
#[derive(Clone, Copy)]
pub struct Memory {
    pub pid: u32,
}

/// Without `SYS_PTRACE`, the default seccomp profile of older container runtimes forbids the call. Reading our own
/// memory needs no privilege, so nothing else can make this false.
static IS_VM_READV_ALLOWED: LazyLock<bool> =
    LazyLock::new(|| vm_readv::read(std::process::id(), &[(b"x".as_ptr() as u64, 1)], &mut [0]).is_ok());

thread_local! {
    static IS_FILE_ONLY: Cell<bool> = const { Cell::new(false) };
}

/// While this exists, the thread reads only through /proc/PID/mem, and a read fails where that is closed.
pub struct FileOnly(());

impl FileOnly {
    pub fn begin() -> Self {
        IS_FILE_ONLY.set(true);
        Self(())
    }
}

impl Drop for FileOnly {
    fn drop(&mut self) {
        IS_FILE_ONLY.set(false);
    }
}

impl Memory {
    /// Must be called for a process that may run another program than when it was last read.
    pub fn reopen(self) {
        mem_file::forget(self.pid);
    }

    fn read(self, ranges: &[(u64, usize)], buffer: &mut [u8]) -> io::Result<usize> {
        self.read_preferring_file(ranges.len() == 1, ranges, buffer)
    }

    fn read_preferring_file(self, prefers_file: bool, ranges: &[(u64, usize)], buffer: &mut [u8]) -> io::Result<usize> {
        let has_choice = *IS_VM_READV_ALLOWED && !IS_FILE_ONLY.get();
        let count = if has_choice && (!prefers_file || mem_file::was_denied(self.pid)) {
            vm_readv::read(self.pid, ranges, buffer)?
        } else {
            match mem_file::read(self.pid, ranges, buffer) {
                Err(_) if has_choice && mem_file::was_denied(self.pid) => vm_readv::read(self.pid, ranges, buffer)?,
                outcome => outcome?,
            }
        };
        #[cfg(all(test, feature = "runtimes"))]
        super::garble::after_read(buffer);
        Ok(count)
    }

    pub fn fill(self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        if self.read(&[(address, buffer.len())], buffer)? < buffer.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }

    /// Fills the buffer up to the first unmapped page, and returns how far that was.
    pub fn fill_some(self, address: u64, buffer: &mut [u8]) -> usize {
        self.read(&[(address, buffer.len())], buffer).unwrap_or(0)
    }

    /// Makes `buffer` the bytes of all `ranges`, which are read in order and in as few system calls as possible.
    pub fn gather(self, ranges: &[(u64, usize)], buffer: &mut Vec<u8>) -> Option<()> {
        buffer.resize(total_length(ranges), 0);
        let mut rest = &mut buffer[..];
        for ranges in ranges.chunks(MAX_RANGES) {
            let part = rest.split_off_mut(..total_length(ranges))?;
            if self.read(ranges, part).ok()? < part.len() {
                return None;
            }
        }
        Some(())
    }

    /// Like [`Self::gather`], for up to [`MAX_RANGES`] pieces that a forked worker probably shares, such as names. Each
    /// may take a system call.
    pub fn gather_shared(self, ranges: &[(u64, usize)], buffer: &mut Vec<u8>) -> Option<()> {
        buffer.resize(total_length(ranges), 0);
        (self.read_preferring_file(true, ranges, buffer).ok()? == buffer.len()).then_some(())
    }

    /// Whether we may not read it. The kernel checks that before it looks at the address.
    pub fn is_denied(self) -> bool {
        self.fill(0, &mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    pub fn word(self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    pub fn array<const N: usize>(self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).ok().map(|()| bytes)
    }

    pub fn u32(self, address: u64) -> Option<u32> {
        self.array(address).map(u32::from_ne_bytes)
    }

    /// The caller bounds `length`.
    pub fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.fill(address, &mut bytes).ok().map(|()| bytes)
    }

    /// Reads a string that ends with a zero within `limit` bytes.
    pub fn c_string(self, address: u64, limit: usize) -> Option<String> {
        let mut bytes = vec![0; limit];
        let count = self.fill_some(address, &mut bytes);
        let end = bytes[..count].iter().position(|&byte| byte == 0)?;
        Some(String::from_utf8_lossy(&bytes[..end]).into_owned())
    }
}

fn total_length(ranges: &[(u64, usize)]) -> usize {
    ranges.iter().map(|&(_, length)| length).sum()
}

/// Returns the value if it could be the address of a structure. Adding an offset to such a value cannot overflow.
pub fn pointer(value: u64) -> Option<u64> {
    (value.is_multiple_of(8) && (1 << 20..1 << 56).contains(&value)).then_some(value)
}

/// Reads the fields of a structure that was copied from a target. A field that lies past the copy reads as 0.
pub trait Fields {
    fn field<const N: usize>(&self, offset: usize) -> [u8; N];

    fn word(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.field(offset))
    }

    fn pointer(&self, offset: usize) -> Option<u64> {
        pointer(self.word(offset))
    }

    fn u32(&self, offset: usize) -> u32 {
        u32::from_ne_bytes(self.field(offset))
    }

    fn u16(&self, offset: usize) -> u16 {
        u16::from_ne_bytes(self.field(offset))
    }
}

impl Fields for [u8] {
    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        self.get(offset..).and_then(|rest| rest.first_chunk()).copied().unwrap_or([0; N])
    }
}
