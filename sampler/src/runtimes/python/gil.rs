//! The GIL: who holds it, and who waits for it.

use std::sync::LazyLock;

use podspy_procinfo::proc_file::ProcFile;
use procfs::KernelVersion;

use crate::os::memory::Fields;

/// The part of a GIL that is read.
pub const HEADER_BYTES: usize = 24;
const INTERVAL: usize = 0;
const LAST_HOLDER: usize = 8;
const LOCKED: usize = 16;
/// Two condition variables and two mutexes follow the header. A GIL is at least this large with any C library.
const BYTES: u64 = 208;

static MAY_ASK_KERNEL: LazyLock<bool> = LazyLock::new(|| KernelVersion::current().is_ok_and(is_safe_to_ask));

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
    if !*MAY_ASK_KERNEL {
        return Some(false);
    }
    let judge = |text: &[u8]| {
        let is_in_gil = |address| gils.iter().any(|&gil| (gil..gil + BYTES).contains(&address));
        Some((!text.starts_with(b"running")).then(|| first_argument(text).is_some_and(is_in_gil)))
    };
    ProcFile::new(format!("/proc/{pid}/task/{tid}/syscall")).parse(judge).unwrap_or(Some(false))
}

/// The file has the number of the system call, and then its arguments in hexadecimal.
fn first_argument(syscall: &[u8]) -> Option<u64> {
    let argument = str::from_utf8(syscall).ok()?.split(' ').nth(1)?;
    u64::from_str_radix(argument.strip_prefix("0x")?, 16).ok()
}

/// To read a thread's `syscall` file, the kernel first waits until the thread is off its run queue. Linux 6.12 to 6.17
/// may leave a sleeping thread queued, and if its cgroup is throttled, some of them then never wake that thread again.
fn is_safe_to_ask(kernel: KernelVersion) -> bool {
    !((6, 12)..(6, 18)).contains(&(kernel.major, kernel.minor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kernel_is_asked_that_could_lose_the_thread() {
        let releases =
            ["5.15.0-1051-aws", "6.11.11", "6.12.0", "6.12.53-69.119.amzn2023", "6.17.13", "6.18.0", "7.0.1"];
        let verdicts = releases.map(|release| is_safe_to_ask(release.parse().unwrap()));
        assert_eq!(verdicts, [true, true, false, false, false, true, true]);
    }
}
