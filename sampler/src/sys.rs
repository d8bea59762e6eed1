//! The system calls that have no safe wrapper. All of podspy's `unsafe` is here.
#![allow(unsafe_code)]

use std::io;
use std::time::Duration;

/// The kernel's bound on the ranges of one call.
pub const MOST_RANGES: usize = 1024;

/// Copies `ranges`, each an address and a length, from another process into `buffer`, one after the other.
/// Returns how many bytes it could: it stops at the first unmapped page.
pub fn read_process_memory(pid: u32, ranges: &[(u64, usize)], buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote =
        |&(address, iov_len)| libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len };
    let remote: Vec<_> = ranges.iter().map(remote).collect();
    // SAFETY: the kernel writes at most `buffer.len()` bytes, to `buffer`, and reads `remote.len()` entries of `remote`,
    // which hold only addresses in the target.
    let count = unsafe { libc::process_vm_readv(pid.cast_signed(), &local, 1, remote.as_ptr(), remote.len() as _, 0) };
    #[cfg(all(test, feature = "runtimes"))]
    crate::garbling::garble(buffer);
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

/// Asks for the shortest time slice, with which Linux 6.12 and later run this thread as soon as it wakes. It gets no
/// larger share. A sampler that waits for the target's slice to end sees too much of the target's sleep.
pub fn ask_to_wake_promptly() {
    const SHORTEST_SLICE_NANOS: u64 = 100_000;
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER.cast_unsigned(),
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: SHORTEST_SLICE_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`, whose size it states. An older kernel ignores the slice.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0) };
}
