//! Which threads of a free-threaded build run Python code.
//!
//! With no GIL there is no holder to ask for. Instead a thread is *attached* for as long as it uses objects, and is
//! *detached* in a blocking call. A thread that stops the world *suspends* all the others.

use super::heap::Heap;
use crate::os::memory::Fields;
use crate::sample::MAX_THREADS;

const DETACHED: u32 = 0;
const ATTACHED: u32 = 1;
/// Since 3.15, a thread that has waited to attach is detached with this value.
const DETACHED_AFTER_WAIT: u32 = 5;
const STATE_BYTES: usize = 4;

/// The addresses of the attached ones among these thread states, read in one system call.
pub fn attached(heap: &Heap, threads: &[u64]) -> Option<Vec<u64>> {
    let state = heap.layout.thread.state? as u64;
    let mut bytes = Vec::new();
    heap.memory.gather(&threads.iter().map(|thread| (thread + state, STATE_BYTES)).collect::<Vec<_>>(), &mut bytes)?;
    let states = threads.iter().zip(bytes.chunks(STATE_BYTES));
    Some(states.filter(|(_, state)| state.u32(0) == ATTACHED).map(|(&thread, _)| thread).collect())
}

/// Whether this thread has suspended all others of its interpreter, or has no others.
pub fn has_stopped_the_world(heap: &Heap, interpreter: u64, thread: u64) -> bool {
    let layout = &heap.layout;
    let is_suspended = |other: u64| {
        let state = layout.thread.state.and_then(|state| heap.memory.u32(other + state as u64));
        state.is_some_and(|state| ![DETACHED, ATTACHED, DETACHED_AFTER_WAIT].contains(&state))
    };
    let newest = heap.follow(interpreter, layout.interpreter.threads);
    let threads = std::iter::successors(newest, |&other| heap.follow(other, layout.thread.next));
    threads.take(MAX_THREADS).all(|other| other == thread || is_suspended(other))
}

/// Whether a thread that sleeps on this futex waits for the world to start again. CPython keeps the address of what a
/// thread waits for just before the semaphore on which it sleeps.
pub fn waits_to_attach(heap: &Heap, thread: u64, futex: u64) -> bool {
    heap.layout.thread.state.is_some_and(|state| heap.memory.word(futex.wrapping_sub(8)) == Some(thread + state as u64))
}
