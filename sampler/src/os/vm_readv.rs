//! Reads another process's memory with `process_vm_readv`, which takes many ranges in one system call.

use std::io::{self, IoSliceMut};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// The kernel takes no more ranges than this in one call.
pub const MAX_RANGES: usize = 1024;

/// Copies `ranges`, each an address and a length, into `buffer`, one after the other.
///
/// Returns how many bytes were copied. The copy stops at the first unmapped page.
pub fn read(pid: u32, ranges: &[(u64, usize)], buffer: &mut [u8]) -> io::Result<usize> {
    let remote: Vec<_> = ranges.iter().map(|&(address, len)| RemoteIoVec { base: address as usize, len }).collect();
    Ok(process_vm_readv(Pid::from_raw(pid.cast_signed()), &mut [IoSliceMut::new(buffer)], &remote)?)
}
