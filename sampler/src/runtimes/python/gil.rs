//! The GIL: who holds it, and who waits for it.

use super::attachment;
use super::gil_futexes::GilFutexes;
use super::heap::Heap;
use super::layout::Layout;
use super::threads::ThreadState;
use crate::os::memory::Fields;
use crate::os::syscall::{Sleep, Syscall};
use crate::sample::{Lock, State};

/// The part of a GIL that is read.
pub const HEADER_BYTES: usize = 24;
/// A free-threaded build has a word before the header, which says whether the GIL is turned on.
const ENABLED_BYTES: u64 = 8;
pub const INTERVAL: usize = 0;
pub const LAST_HOLDER: usize = 8;
pub const LOCKED: usize = 16;

/// The address of the header of the GIL at `gil`.
pub fn header_address(layout: &Layout, gil: u64) -> u64 {
    if layout.is_free_threaded() { gil + ENABLED_BYTES } else { gil }
}

/// Takes the addresses of the GILs' headers. A thread's wish for a GIL that has since been turned off means nothing.
pub fn is_any_in_use(heap: &Heap, gils: &[u64]) -> bool {
    let is_enabled = |gil: &u64| heap.memory.u32(gil - ENABLED_BYTES).is_some_and(|enabled| enabled != 0);
    !heap.layout.is_free_threaded() || gils.iter().any(is_enabled)
}

/// The address of the thread state that holds the GIL, if any does.
pub fn holder(header: &[u8]) -> Option<u64> {
    (header.u32(LOCKED) == 1).then(|| header.word(LAST_HOLDER))
}

pub fn is_sound(header: &[u8]) -> bool {
    header.word(INTERVAL) > 0 && header.u32(LOCKED) <= 1
}

/// What a thread without a GIL sleeps for, by its system call. `gils` are the addresses of the GILs.
///
/// Returns `None` if the thread is not asleep.
pub fn state_of_sleeper(heap: &Heap, gils: &[u64], futexes: &mut GilFutexes, thread: ThreadState) -> Option<State> {
    let (pid, tid) = (heap.memory.pid, thread.tid);
    let mut sleep = Sleep::of(pid, tid);
    Some(match sleep.syscall() {
        Some(Syscall::Running) => return None,
        Some(Syscall::Asleep { number: libc::SYS_futex, arguments: [futex, _, value, _] })
            if futexes.contains(gils, futex, value as u32) =>
        {
            State::WaitingForLock(Lock::Gil)
        }
        Some(Syscall::Asleep { number: libc::SYS_futex, arguments: [futex, ..] })
            if attachment::waits_to_attach(heap, thread.address, futex) =>
        {
            State::Paused
        }
        // A futex's fourth argument is its timeout.
        Some(Syscall::Asleep { number: libc::SYS_futex, arguments: [.., 0] }) => State::BlockedForever,
        None if sleep.is_on_futex() => State::BlockedOnLock,
        _ => State::Blocked,
    })
}
