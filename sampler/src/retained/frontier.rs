//! The objects that have been counted, and whose references have yet to be followed.
//!
//! They wait in a queue, which makes the walk breadth-first and each path the shortest. While the queue is full they
//! go on a stack, so the walk finishes what it has just found. If that is full too, as in a large web of objects, only
//! their addresses and their roots are kept.

use std::collections::{BTreeMap, VecDeque};

use super::paths::{Handles, PathId, Paths, Step};
use super::sparse_set::SparseSet;
use crate::graph::{Name, REFERENCES_AT_ONCE};

/// What an entry of the queue takes, with its share of the stack.
pub const BYTES_PER_ENTRY: usize = size_of::<(u64, PathId)>() + size_of::<Task>() / QUEUE_PER_STACK;
const QUEUE_PER_STACK: usize = 4;
/// What a root takes among the spilled, beside its addresses.
const SPILLED_ROOT_BYTES: usize = 512;

#[derive(Clone, Copy)]
pub struct Task {
    pub address: u64,
    pub path: PathId,
    /// Where to go on among the object's references.
    pub position: u64,
    /// Whether it stands for the elements in the walker's batch, which have been read from the object already.
    pub is_batch: bool,
}

impl Task {
    pub fn new(address: u64, path: PathId) -> Self {
        Self { address, path, position: 0, is_batch: false }
    }
}

pub struct Frontier {
    /// The path of the object that is being followed.
    pub current: PathId,
    queue: VecDeque<(u64, PathId)>,
    stack: Vec<Task>,
    /// What was on the stack when an object had taken too long.
    postponed: Vec<Task>,
    /// Addresses in units of 8 bytes, by the name and the class of their root.
    spilled: BTreeMap<(Option<Name>, Name), SparseSet>,
    spilled_bytes: usize,
    capacity: usize,
    stack_capacity: usize,
}

impl Frontier {
    pub fn new(capacity: usize) -> Self {
        let stack_capacity = (capacity / QUEUE_PER_STACK).max(2 * REFERENCES_AT_ONCE);
        Self {
            current: PathId::TOP,
            queue: VecDeque::with_capacity(capacity),
            stack: Vec::with_capacity(stack_capacity + 2),
            postponed: Vec::new(),
            spilled: BTreeMap::new(),
            spilled_bytes: 0,
            capacity,
            stack_capacity,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.capacity * size_of::<(u64, PathId)>()
            + (self.stack_capacity + self.postponed.capacity()) * size_of::<Task>()
            + self.spilled.len() * SPILLED_ROOT_BYTES
            + self.spilled_bytes
    }

    pub fn add(&mut self, address: u64, path: PathId, paths: &Paths) {
        if self.queue.len() < self.capacity && !paths.is_crowded() {
            self.queue.push_back((address, path));
        } else if self.stack.len() < self.stack_capacity {
            self.stack.push(Task::new(address, path));
        } else {
            let root = paths.root_of(path);
            let spilled = self.spilled.entry((root.field, root.class)).or_default();
            self.spilled_bytes -= spilled.memory_bytes();
            spilled.insert(address / 8);
            self.spilled_bytes += spilled.memory_bytes();
        }
    }

    /// Makes this the next task. The stack has room for one in place of the last that was taken, and for a batch.
    pub fn resume(&mut self, task: Task) {
        self.stack.push(task);
    }

    /// Lets the queue go before all that is on the stack.
    pub fn postpone(&mut self) {
        self.postponed.append(&mut self.stack);
    }

    pub fn next_stacked(&mut self) -> Option<Task> {
        self.stack.pop()
    }

    pub fn next_queued(&mut self) -> Option<Task> {
        let queued = self.queue.pop_front().map(|(address, path)| Task::new(address, path));
        queued.or_else(|| self.postponed.pop())
    }

    /// An address, and the first step of the path that led to it.
    pub fn next_spilled(&mut self) -> Option<(u64, Step)> {
        loop {
            let mut entry = self.spilled.first_entry()?;
            let (field, class) = *entry.key();
            self.spilled_bytes -= entry.get().memory_bytes();
            if let Some(unit) = entry.get_mut().pop() {
                self.spilled_bytes += entry.get().memory_bytes();
                return Some((unit * 8, Step { from: PathId::TOP, field, class }));
            }
            entry.remove();
        }
    }

    /// The names of the roots under which something still waits, with repeats.
    pub fn unfinished_roots(&self, paths: &Paths) -> impl Iterator<Item = Name> {
        let tasks = self.stack.iter().chain(&self.postponed).map(|task| task.path);
        let waiting = tasks.chain(self.queue.iter().map(|&(_, path)| path));
        waiting.map(|path| paths.root_of(path).field).chain(self.spilled.keys().map(|&(name, _)| name)).flatten()
    }
}

impl Handles for Frontier {
    fn for_each(&mut self, visit: &mut dyn FnMut(&mut PathId)) {
        visit(&mut self.current);
        self.queue.iter_mut().for_each(|(_, path)| visit(path));
        self.stack.iter_mut().chain(&mut self.postponed).for_each(|task| visit(&mut task.path));
    }
}
