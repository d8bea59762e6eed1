//! The names of threads, which only the module `threading` knows.

use rustc_hash::FxHashMap;

use super::dict;
use super::heap::{Heap, STRING_TYPE};

/// For each interpreter, the `Thread` object of each pthread. This must not be kept for longer than a sample.
#[derive(Default)]
pub struct Names {
    by_interpreter: FxHashMap<u64, FxHashMap<u64, u64>>,
}

impl Names {
    /// Returns `None` for a thread that `threading` did not start and has not met.
    pub fn object(&mut self, heap: &Heap, interpreter: u64, pthread: u64) -> Option<u64> {
        let objects = self.by_interpreter.entry(interpreter);
        objects.or_insert_with(|| thread_objects(heap, interpreter).unwrap_or_default()).get(&pthread).copied()
    }
}

/// The name in a `Thread` object.
pub fn name_of(heap: &Heap, object: u64) -> Option<String> {
    let name = dict::attribute(heap, object, "_name")?;
    if heap.is_a(name, STRING_TYPE) { heap.string(name) } else { None }
}

fn thread_objects(heap: &Heap, interpreter: u64) -> Option<FxHashMap<u64, u64>> {
    let modules = heap.follow(interpreter, heap.layout.interpreter.modules)?;
    let active = dict::attribute(heap, dict::item(heap, modules, "threading")?, "_active")?;
    let entries = dict::entries(heap, active)?;
    Some(entries.into_iter().filter_map(|entry| Some((heap.integer(entry.key)?, entry.value))).collect())
}
