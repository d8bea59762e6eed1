//! Tells whether a thread has a fiber scheduler, as the async gem's do. Its stack shows only one fiber.

use podspy_api::{Code, Problem};

use super::heap::Heap;
use super::threads::ThreadState;
use crate::os::memory::Fields;

pub fn note(heap: &Heap, threads: &[ThreadState]) -> Option<Problem> {
    let message = "a thread of the app has a fiber scheduler, and shows only the fiber that is running. Those that wait are \
                   left out, and their time shows as the scheduler's. No kind reads them.";
    let has_any = heap.layout.is_at_least(3, 0) && threads.iter().any(|thread| has_scheduler(heap, thread.address));
    has_any.then(|| Problem::new(Code::WaitsLeftOut, message))
}

/// In every release, a thread's scheduler is followed by a counter and then by its name, which is never 0.
fn has_scheduler(heap: &Heap, thread: u64) -> bool {
    const NAME: usize = 16;
    let read = |name: usize| heap.memory.array::<{ NAME + 8 }>(thread + (name - NAME) as u64);
    let fields = heap.layout.thread_name_offsets().into_iter().filter_map(read).find(|fields| fields.word(NAME) != 0);
    fields.is_some_and(|fields| fields.pointer(0).is_some())
}
