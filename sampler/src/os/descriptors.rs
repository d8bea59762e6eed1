//! The descriptors that a sleeping system call waits for.

use super::memory::{Fields, Memory};
use super::syscall::Syscall;

/// A call that watches more than this many is an event loop's, and waits for none of them in particular.
const MAX_DESCRIPTORS: usize = 8;
const POLL_ENTRY_BYTES: usize = size_of::<libc::pollfd>();
/// Ruby's `select` takes sets that are larger than the C library's.
const MAX_SELECTED_DESCRIPTOR: u64 = 1 << 16;

/// Returns none for any other kind of call, and for one that watches many.
pub fn awaited_by(call: Syscall, memory: Memory) -> Vec<u32> {
    let Syscall::Asleep { number, arguments: [first, second, third, _] } = call else { return Vec::new() };
    // An `int` fills only the lower half of its register.
    let descriptors = match number {
        libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_connect => Some(vec![first as u32]),
        libc::SYS_ppoll => polled(memory, first, second as u32),
        libc::SYS_pselect6 => selected(memory, first as u32, [second, third]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => polled(memory, first, second as u32),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => selected(memory, first as u32, [second, third]),
        _ => None,
    };
    descriptors.filter(|descriptors| descriptors.len() <= MAX_DESCRIPTORS).unwrap_or_default()
}

fn polled(memory: Memory, array: u64, count: u32) -> Option<Vec<u32>> {
    let count = Some(count as usize).filter(|count| (1..=MAX_DESCRIPTORS).contains(count))?;
    let entries = memory.bytes(array, count * POLL_ENTRY_BYTES)?;
    Some(entries.chunks(POLL_ENTRY_BYTES).map(|entry| entry.u32(0)).collect())
}

/// `sets` are the addresses of the bitmaps for reading and for writing. Either may be null.
fn selected(memory: Memory, count: u32, sets: [u64; 2]) -> Option<Vec<u32>> {
    let mut descriptors = Vec::new();
    if u64::from(count) > MAX_SELECTED_DESCRIPTOR {
        return None;
    }
    for set in sets.into_iter().filter(|&set| set != 0) {
        let bits = memory.bytes(set, count.div_ceil(8) as usize)?;
        descriptors.extend((0..count).filter(|&descriptor| bits[descriptor as usize / 8] >> (descriptor % 8) & 1 == 1));
    }
    descriptors.sort_unstable();
    descriptors.dedup();
    Some(descriptors)
}
