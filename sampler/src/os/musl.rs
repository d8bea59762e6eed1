//! Which futexes belong to one of musl's condition variables.
//!
//! With glibc, a thread sleeps on a futex within the variable. With musl, each sleeps on one of its own, in a record on
//! its stack, and the variable has a list of those records.

use rustc_hash::FxHashSet;

use super::memory::{Memory, pointer};

/// A waiter's futex has this value for as long as it waits.
pub const VALUE_WHILE_WAITING: u32 = 2;
/// The offset of `_c_head` in the variable, and those of `next` and `barrier` in `struct waiter`.
const NEWEST_WAITER: u64 = 8;
const NEXT: u64 = 8;
const FUTEX: u64 = 20;
const MAX_WAITERS: usize = 4096;

/// The futex of each thread that waits on the variable at `condition`. A list that changes meanwhile may hide some.
pub fn futexes_of_waiters(memory: Memory, condition: u64) -> FxHashSet<u64> {
    let follow = |address| memory.word(address).and_then(pointer);
    let mut futexes = FxHashSet::default();
    let mut link = condition + NEWEST_WAITER;
    // A thread that waits again goes to the front with the same record, which can lead a reader round in a circle.
    while let Some(waiter) = follow(link).filter(|waiter| futexes.len() < MAX_WAITERS && futexes.insert(waiter + FUTEX))
    {
        link = waiter + NEXT;
    }
    futexes
}
