//! The GIL: who holds it, and who waits for it.

use crate::os::memory::Fields;
use crate::os::syscall::{self, Syscall};

/// The part of a GIL that is read.
pub const HEADER_BYTES: usize = 24;
const INTERVAL: usize = 0;
const LAST_HOLDER: usize = 8;
const LOCKED: usize = 16;
/// Two condition variables and two mutexes follow the header. A GIL is at least this large with any C library.
const BYTES: u64 = 208;

/// The address of the thread state that holds the GIL, if any does.
pub fn holder(header: &[u8]) -> Option<u64> {
    (header.u32(LOCKED) == 1).then(|| header.word(LAST_HOLDER))
}

pub fn is_sound(header: &[u8]) -> bool {
    header.word(INTERVAL) > 0 && header.u32(LOCKED) <= 1
}

/// Whether a thread sleeps in a system call on a futex that is inside one of the GILs at these addresses.
///
/// Returns `None` if the thread is not asleep. The kernel tells only the process's own user, so any other gets `false`.
pub fn is_asleep_on(gils: &[u64], pid: u32, tid: u32) -> Option<bool> {
    match syscall::of(pid, tid) {
        Some(Syscall::Running) => None,
        Some(Syscall::Asleep { arguments: [address, ..], .. }) => {
            Some(gils.iter().any(|&gil| (gil..gil + BYTES).contains(&address)))
        }
        None => Some(false),
    }
}
