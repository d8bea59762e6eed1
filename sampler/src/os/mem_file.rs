//! Reads another process's memory through /proc/PID/mem, with a system call for each range.
//!
//! Only the process's own user may open the file, whatever `SYS_PTRACE` allows.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

const MAX_PROCESSES: usize = 128;
/// A denial is forgotten after this long, because a process may change its user.
const DENIAL_LIFETIME: Duration = Duration::from_secs(10);

thread_local! {
    static KNOWN: RefCell<Vec<(u32, Access)>> = const { RefCell::new(Vec::new()) };
}

enum Access {
    Open(File),
    DeniedAt(Instant),
}

/// Whether the process's file could not be opened of late.
pub fn was_denied(pid: u32) -> bool {
    KNOWN.with_borrow(|known| {
        let access = known.iter().find(|(other, _)| *other == pid);
        matches!(access, Some((_, Access::DeniedAt(then))) if then.elapsed() < DENIAL_LIFETIME)
    })
}

/// Has the next read open the file anew. One that was opened between `vfork` and `exec` stays the parent's for good.
pub fn forget(pid: u32) {
    KNOWN.with_borrow_mut(|known| known.retain(|(other, _)| *other != pid));
}

/// Does the same as [`super::vm_readv::read`].
pub fn read(pid: u32, ranges: &[(u64, usize)], buffer: &mut [u8]) -> io::Result<usize> {
    if buffer.is_empty() {
        return Ok(0);
    }
    KNOWN.with_borrow_mut(|known| {
        if let Some(index) = known.iter().position(|(other, _)| *other == pid) {
            if let Access::Open(file) = &known[index].1 {
                match read_from(file, ranges, buffer) {
                    // An open file belongs to one program, and is empty once that has exited or called `exec`.
                    Ok(0) => {}
                    outcome => return outcome,
                }
            }
            known.remove(index);
        }
        if known.len() >= MAX_PROCESSES {
            known.remove(0);
        }
        let file = File::open(format!("/proc/{pid}/mem"))
            .inspect_err(|_| known.push((pid, Access::DeniedAt(Instant::now()))))?;
        let outcome = read_from(&file, ranges, buffer);
        known.push((pid, Access::Open(file)));
        outcome
    })
}

fn read_from(file: &File, ranges: &[(u64, usize)], buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    for &(address, length) in ranges {
        let count = match file.read_at(&mut buffer[filled..filled + length], address) {
            Err(_) if filled > 0 => 0,
            outcome => outcome?,
        };
        filled += count;
        if count < length {
            break;
        }
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_gathers_and_stops_at_an_unmapped_page_as_the_system_call_does() {
        let pid = std::process::id();
        let text = b"abcdef".as_ptr() as u64;
        for ranges in [[(text + 4, 2), (text, 2)], [(text, 2), (8, 2)], [(8, 2), (text, 2)]] {
            let mut own = [0; 4];
            let mut called = [0; 4];
            let counts = [super::read(pid, &ranges, &mut own), crate::os::vm_readv::read(pid, &ranges, &mut called)];
            assert_eq!((counts[0].as_ref().ok(), own), (counts[1].as_ref().ok(), called));
        }
    }
}
