//! Reads through /proc/PID/mem. Without `SYS_PTRACE`, older runtimes' default seccomp profile forbids the faster call.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const MOST_OPEN: usize = 64;

thread_local! {
    static OPEN: RefCell<Vec<(u32, File)>> = const { RefCell::new(Vec::new()) };
}

/// As [`crate::sys::read_process_memory`].
pub fn read(pid: u32, ranges: &[(u64, usize)], buffer: &mut [u8]) -> io::Result<usize> {
    OPEN.with_borrow_mut(|open| {
        if let Some(index) = open.iter().position(|(known, _)| *known == pid) {
            match read_from(&open[index].1, ranges, buffer) {
                // The file is of one program, and has nothing once that has ended or been replaced.
                Ok(0) => drop(open.swap_remove(index)),
                outcome => return outcome,
            }
        }
        if open.len() >= MOST_OPEN {
            open.remove(0);
        }
        let file = File::open(format!("/proc/{pid}/mem"))?;
        read_from(&file, ranges, buffer).inspect(|_| open.push((pid, file)))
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
        let (pid, text) = (std::process::id(), b"abcdef".as_ptr() as u64);
        for ranges in [[(text + 4, 2), (text, 2)], [(text, 2), (8, 2)], [(8, 2), (text, 2)]] {
            let (mut own, mut called) = ([0; 4], [0; 4]);
            let counts =
                [super::read(pid, &ranges, &mut own), crate::sys::read_process_memory(pid, &ranges, &mut called)];
            assert_eq!((counts[0].as_ref().ok(), own), (counts[1].as_ref().ok(), called));
        }
    }
}
