//! Reads another process's memory through /proc/PID/mem.
//!
//! This is the slower way. It is needed because, without `SYS_PTRACE`, the default seccomp profile of older container
//! runtimes forbids `process_vm_readv`.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const MAX_OPEN_FILES: usize = 64;

thread_local! {
    static OPEN: RefCell<Vec<(u32, File)>> = const { RefCell::new(Vec::new()) };
}

/// Does the same as [`super::vm_readv::read`], with a system call for each range.
pub fn read(pid: u32, ranges: &[(u64, usize)], buffer: &mut [u8]) -> io::Result<usize> {
    OPEN.with_borrow_mut(|open| {
        if let Some(index) = open.iter().position(|(known, _)| *known == pid) {
            match read_from(&open[index].1, ranges, buffer) {
                // An open file belongs to one program, and is empty once that has exited or called `exec`.
                Ok(0) => drop(open.swap_remove(index)),
                outcome => return outcome,
            }
        }
        if open.len() >= MAX_OPEN_FILES {
            open.remove(0);
        }
        let file = File::open(format!("/proc/{pid}/mem"))?;
        let count = read_from(&file, ranges, buffer)?;
        open.push((pid, file));
        Ok(count)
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
