//! Finds the thread that runs a thread state which another thread made for it.
//!
//! A state bears the pthread that made it. With several mounts, uWSGI's first thread makes one for each of the others.
//! But uWSGI keeps the state that a thread runs in that thread's specific data, as CPython 3.12 to 3.14 does too. The
//! C library holds that data within or just behind its record of the thread, which is where a pthread points.

use crate::os::memory::{Fields, Memory};

/// This reaches past the first 32 keys in glibc and in musl.
const RECORD_BYTES: usize = 1296;
const MAX_THREADS: usize = 1024;

/// Each pair has the address of a spare state, and a thread among `pthreads` that refers to it.
pub fn borrowers(
    memory: Memory,
    is_spare: impl Fn(u64) -> bool,
    pthreads: impl IntoIterator<Item = u64>,
) -> Vec<(u64, u64)> {
    let mut pairs = Vec::new();
    let mut record = [0; RECORD_BYTES];
    for pthread in pthreads.into_iter().take(MAX_THREADS) {
        let length = memory.fill_some(pthread, &mut record);
        let words = record[..length].chunks(8).map(|word| word.word(0));
        pairs.extend(words.filter(|&word| is_spare(word)).map(|state| (state, pthread)));
    }
    pairs
}
