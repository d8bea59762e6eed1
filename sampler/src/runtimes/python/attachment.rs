//! Which threads of a free-threaded build run Python code.
//!
//! With no GIL there is no holder to ask for. Instead a thread is *attached* for as long as it uses objects, and is
//! *detached* in a blocking call. A thread that stops the world *suspends* all the others.

use super::heap::Heap;
use crate::os::memory::Fields;

const DETACHED: u32 = 0;
const ATTACHED: u32 = 1;
/// Since 3.15, a thread that has waited to attach is detached with this value.
const DETACHED_AFTER_WAIT: u32 = 5;
const STATE_BYTES: usize = 4;

/// The addresses of the attached ones among these thread states, read in one system call.
pub fn attached(heap: &Heap, threads: &[u64]) -> Option<Vec<u64>> {
    let states = threads.iter().zip(read_states(heap, threads)?);
    Some(states.filter(|&(_, state)| state == ATTACHED).map(|(&thread, _)| thread).collect())
}

pub fn are_all_suspended(heap: &Heap, threads: &[u64]) -> bool {
    let is_suspended = |state| ![DETACHED, ATTACHED, DETACHED_AFTER_WAIT].contains(&state);
    read_states(heap, threads).is_some_and(|states| states.into_iter().all(is_suspended))
}

/// Whether a thread that sleeps on this futex waits for the world to start again. CPython keeps the address of what a
/// thread waits for just before the semaphore on which it sleeps.
pub fn waits_to_attach(heap: &Heap, thread: u64, futex: u64) -> bool {
    heap.layout.thread.state.is_some_and(|state| heap.memory.word(futex.wrapping_sub(8)) == Some(thread + state as u64))
}

fn read_states(heap: &Heap, threads: &[u64]) -> Option<Vec<u32>> {
    let state = heap.layout.thread.state? as u64;
    let mut bytes = Vec::new();
    heap.memory.gather(&threads.iter().map(|thread| (thread + state, STATE_BYTES)).collect::<Vec<_>>(), &mut bytes)?;
    Some(bytes.chunks(STATE_BYTES).map(|state| state.u32(0)).collect())
}
