//! Lists the tasks that asyncio has registered, in every interpreter.
//!
//! `asyncio.tasks` has a weak set of tasks, and since 3.12 a plain set of those that are in their eager first step. Since
//! 3.14 the sets hold only tasks that are written in Python, and the others are in a linked list for each thread.

use super::layout::TaskLayout;
use crate::os::memory::Fields;
use crate::runtimes::python::dict;
use crate::runtimes::python::heap::{Heap, OB_TYPE};
use crate::sample::MAX_THREADS;

const MAX_INTERPRETERS: usize = 256;
/// A set or a module may change while it is read, but hardly this many times in a row.
const ATTEMPTS: usize = 4;
/// A set's table is read in pieces of this many entries. Each is a key and its hash.
const ENTRIES_PER_READ: u64 = 4096;
const MAX_SET_ENTRIES: u64 = 1 << 23;
/// How often the walk of a list may step back from one place before it gives up.
const MAX_SETBACKS: usize = 64;
/// The state of `_asyncio` points to its table of offsets within this many bytes.
const MODULE_STATE_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub enum Registered {
    Task(u64),
    WeakReference(u64),
}

/// An interpreter that has imported asyncio.
pub struct Asyncio {
    pub interpreter: u64,
    modules: u64,
    /// The module `asyncio.tasks`.
    tasks: u64,
}

/// The offsets that `_asyncio` publishes.
struct Lists {
    node_in_task: u64,
    head_in_interpreter: u64,
    head_in_thread: u64,
}

impl Asyncio {
    /// Takes the address of `_PyRuntime`.
    pub fn find_all(heap: &Heap, runtime: u64) -> Vec<Self> {
        let first = heap.follow(runtime, heap.layout.runtime.interpreters);
        let interpreters = std::iter::successors(first, |&it| heap.follow(it, heap.layout.interpreter.next));
        let find = |interpreter| {
            let modules = heap.follow(interpreter, heap.layout.interpreter.modules)?;
            Some(Self { interpreter, modules, tasks: dict::item(heap, modules, "asyncio.tasks")? })
        };
        interpreters.take(MAX_INTERPRETERS).filter_map(find).collect()
    }

    pub fn global(&self, heap: &Heap, module: &str, name: &str) -> Option<u64> {
        (0..ATTEMPTS).find_map(|_| dict::attribute(heap, dict::item(heap, self.modules, module)?, name))
    }

    /// The states of the interpreter's threads, the oldest first.
    pub fn threads(&self, heap: &Heap) -> Vec<u64> {
        let first = heap.follow(self.interpreter, heap.layout.interpreter.threads);
        let threads = std::iter::successors(first, |&thread| heap.follow(thread, heap.layout.thread.next));
        let mut threads: Vec<_> = threads.take(4 * MAX_THREADS).collect();
        threads.reverse();
        threads
    }

    /// Adds tasks until there are `limit`. Returns `None` if asyncio's registers could not be read.
    pub fn list(&self, heap: &Heap, layout: &TaskLayout, limit: usize, tasks: &mut Vec<Registered>) -> Option<()> {
        if heap.layout.minor >= 12 {
            // An eager task moves to the other set when it first waits, so this one is read first.
            let eager = dict::attribute(heap, self.tasks, "_eager_tasks")?;
            tasks.extend(set_keys(heap, layout, eager, limit - tasks.len())?.into_iter().map(Registered::Task));
        }
        let name = if heap.layout.minor >= 12 { "_scheduled_tasks" } else { "_all_tasks" };
        let set = dict::attribute(heap, dict::attribute(heap, self.tasks, name)?, "data")?;
        tasks.extend(set_keys(heap, layout, set, limit - tasks.len())?.into_iter().map(Registered::WeakReference));

        let Some(state) = layout.module_state else { return Some(()) };
        // An app can keep asyncio from loading its module in C, and then all its tasks are in the sets.
        let Some(module) = dict::item(heap, self.modules, "_asyncio").filter(|&it| !is_none(heap, it)) else {
            return Some(());
        };
        let lists = Lists::find(heap, layout, heap.follow(module, layout.at(state))?)?;
        // A thread that ends hands its tasks to the interpreter.
        let heads = self.threads(heap).into_iter().map(|thread| thread + lists.head_in_thread);
        for head in heads.chain([self.interpreter + lists.head_in_interpreter]) {
            let nodes = list_nodes(|node| heap.memory.array(node), head, limit - tasks.len())?;
            tasks.extend(nodes.into_iter().map(|node| Registered::Task(node - lists.node_in_task)));
        }
        Some(())
    }
}

impl Lists {
    /// The table is an array of words. It is known by its offset of a task's coroutine, which also confirms ours.
    fn find(heap: &Heap, layout: &TaskLayout, module_state: u64) -> Option<Self> {
        const TASK_BYTES: usize = 0;
        const COROUTINE: usize = 5;
        const NODE: usize = 6;
        const INTERPRETERS_HEAD: usize = 8;
        const THREADS_HEAD: usize = 12;
        let mut state = [0; MODULE_STATE_BYTES];
        heap.memory.fill_some(module_state, &mut state);
        state.chunks(8).find_map(|word| {
            let table: [u8; 8 * (THREADS_HEAD + 1)] = heap.memory.array(word.pointer(0)?)?;
            let offset = |place: usize| Some(table.word(8 * place)).filter(|offset| (1..1 << 20).contains(offset));
            if offset(COROUTINE)? != layout.at(layout.task.waiter + 8) as u64 || offset(NODE)? >= offset(TASK_BYTES)? {
                return None;
            }
            Some(Self {
                node_in_task: offset(NODE)?,
                head_in_interpreter: offset(INTERPRETERS_HEAD)?,
                head_in_thread: offset(THREADS_HEAD)?,
            })
        })
    }
}

pub fn is_none(heap: &Heap, object: u64) -> bool {
    let class = heap.follow_field(object, OB_TYPE);
    class.and_then(|class| heap.type_name(class)).is_some_and(|name| name == "NoneType")
}

/// A set that grows gets a new table, so a copy counts only if the set still has the same one afterwards.
fn set_keys(heap: &Heap, layout: &TaskLayout, set: u64, limit: usize) -> Option<Vec<u64>> {
    const MASK_AND_TABLE: usize = 16;
    const HASH_OF_REMOVED: u64 = u64::MAX;
    let extent = || heap.memory.array::<16>(set + layout.at(MASK_AND_TABLE) as u64);
    (0..ATTEMPTS).find_map(|_| {
        let before = extent()?;
        let size = before.word(0).checked_add(1).filter(|size| size.is_power_of_two() && *size <= MAX_SET_ENTRIES)?;
        let table = before.pointer(8)?;
        let mut keys = Vec::new();
        for start in (0..size).step_by(ENTRIES_PER_READ as usize) {
            let entries = heap.memory.bytes(table + 16 * start, 16 * size.min(ENTRIES_PER_READ) as usize)?;
            let entries = entries.chunks(16).filter(|entry| entry.word(8) != HASH_OF_REMOVED);
            keys.extend(entries.filter_map(|entry| entry.pointer(0)).take(limit - keys.len()));
            if keys.len() == limit {
                break;
            }
        }
        (extent()? == before).then_some(keys)
    })
}

/// Follows a circular list while nodes come and go. `read` gives a node's successor and its predecessor.
///
/// A node counts only if it points back to the one before. If not, one of the two has left the list, and the walk steps
/// back until it stands on a node that is still in its place.
fn list_nodes(mut read: impl FnMut(u64) -> Option<[u8; 16]>, head: u64, limit: usize) -> Option<Vec<u64>> {
    let mut nodes = Vec::new();
    let mut node = head;
    let (mut furthest, mut setbacks_left) = (0, MAX_SETBACKS);
    let mut is_at_start = true;
    while nodes.len() < limit && (is_at_start || node != head) {
        let previous = nodes.last().copied().unwrap_or(head);
        let links = read(node).filter(|links| is_at_start || links.word(8) == previous);
        if let Some(next) = links.and_then(|links| links.pointer(0)) {
            nodes.extend((!is_at_start).then_some(node));
            (node, is_at_start) = (next, false);
            if nodes.len() > furthest {
                // The way back may be as long as the way here.
                (furthest, setbacks_left) = (nodes.len(), nodes.len() + MAX_SETBACKS);
            }
        } else if is_at_start {
            // The thread has ended, and its state is gone.
            break;
        } else {
            setbacks_left = setbacks_left.checked_sub(1)?;
            (node, is_at_start) = nodes.pop().map_or((head, true), |last| (last, false));
        }
    }
    Some(nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: u64 = 1 << 20;

    fn address(number: u64) -> u64 {
        HEAD + 16 * number
    }

    /// Walks a list of the nodes `before`, which becomes `after` once so many `reads` have been made.
    fn walk(before: &[u64], reads: usize, after: &[u64]) -> Option<Vec<u64>> {
        let mut count = 0;
        let read = |node| {
            count += 1;
            let numbers = if count <= reads { before } else { after };
            let ring: Vec<_> = [0].iter().chain(numbers).copied().map(address).collect();
            let links = ring
                .iter()
                .position(|&it| it == node)
                .map_or([0, 0], |index| [ring[(index + 1) % ring.len()], ring[(index + ring.len() - 1) % ring.len()]]);
            links.map(u64::to_ne_bytes).concat().try_into().ok()
        };
        Some(list_nodes(read, HEAD, 100)?.into_iter().map(|node| (node - HEAD) / 16).collect())
    }

    #[test]
    fn a_task_that_stays_in_the_list_is_found_whichever_others_leave_it() {
        let before = [1, 2, 3, 4, 5, 6];
        // In the last two, a new task at the end has the address of one that has left.
        for after in
            [&[1, 2, 3, 4, 5, 6][..], &[], &[6], &[1, 2, 4, 5, 6], &[1, 5, 6], &[1, 2, 4, 5, 6, 3], &[4, 5, 6, 2, 1]]
        {
            for reads in 0..8 {
                let found = walk(&before, reads, after).unwrap();
                let stayers = after.iter().take_while(|&&number| number < 6).chain(after.iter().find(|&&it| it == 6));
                assert!(stayers.into_iter().all(|number| found.contains(number)), "{after:?} at {reads}: {found:?}");
            }
        }
    }

    #[test]
    fn a_broken_list_is_given_up() {
        let read = |node: u64| [node + 16, HEAD].map(u64::to_ne_bytes).concat().try_into().ok();
        assert_eq!(list_nodes(read, HEAD, 100), None);
    }
}
