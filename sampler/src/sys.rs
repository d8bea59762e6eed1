//! The system calls that have no safe wrapper. All of podspy's `unsafe` is here.
#![allow(unsafe_code)]

use std::io;
use std::time::Duration;

/// Copies from another process, and returns how many bytes it could. It may stop short at an unmapped page.
pub fn read_process_memory(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: buffer.len() };
    // SAFETY: the kernel writes at most `buffer.len()` bytes, to `buffer`. `remote` is only an address in the target.
    let count = unsafe { libc::process_vm_readv(pid.cast_signed(), &local, 1, &remote, 1, 0) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

/// The kernel's count of the CPU time of all of a process's threads, those that have ended included.
#[derive(Clone, Copy)]
pub struct CpuClock(libc::clockid_t);

impl CpuClock {
    pub const OWN: Self = Self(libc::CLOCK_PROCESS_CPUTIME_ID);

    pub fn of(pid: u32) -> io::Result<Self> {
        let mut clock = 0;
        // SAFETY: `clock` is a valid place for the result.
        match unsafe { libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) } {
            0 => Ok(Self(clock)),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }

    /// Fails once the process is gone.
    pub fn read(self) -> io::Result<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a valid place for the result.
        match unsafe { libc::clock_gettime(self.0, &mut time) } {
            0 => Ok(Duration::new(time.tv_sec.unsigned_abs(), time.tv_nsec as u32)),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
