//! Follows a graph from its roots, and counts each object once.

use podspy_profile::retained::OTHER_PATHS;
use rustc_hash::FxHashSet;

use super::frontier::{self, Frontier, Task};
use super::paths::{self, PathId, Paths, Step};
use super::sparse_set::SparseSet;
use crate::graph::{Context, Name, Object, ObjectGraph, REFERENCES_AT_ONCE, Reference, Root};

/// The supervisor has a say after about this many references.
const WORK_BETWEEN_CHECKS: usize = 512;
const MAX_QUEUED: usize = 1 << 17;
const MAX_BATCH: usize = 1 << 19;
/// So many elements of a batch are counted at a time, and are then followed while their pages are still cached.
const BATCH_SLICE: usize = 256;
/// A hash table with this many entries is just full.
const MAX_PATHS: usize = (1 << 17) / 8 * 7;
/// An object that is said to be larger was misread.
const MAX_OBJECT_BYTES: u64 = 1 << 40;
/// One object and what is stacked under it may take this share of the time before the others have their turn.
const MAX_SHARE_OF_TIME: f64 = 0.25;

/// Why a walk ended before it had followed every reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Time,
    Memory,
    /// The process has exited, or runs another program.
    Gone,
    /// To go on could cost the app more memory than it has.
    Headroom,
    /// The runtime has compacted its heap, so the addresses in hand are those of other objects.
    Moved,
}

/// Is asked now and then whether the walk may go on, and may sleep. Returns the share of the time that has been used.
pub type Supervisor<'a> = &'a mut dyn FnMut(&mut Context) -> Result<f64, Stop>;

pub struct Outcome {
    pub paths: Paths,
    pub stop: Option<Stop>,
    /// The roots that hold more than was counted.
    pub unfinished: FxHashSet<Name>,
    /// How many references led to no live object.
    pub dangling: u64,
}

pub struct Walker<'a> {
    graph: &'a mut dyn ObjectGraph,
    context: &'a mut Context,
    supervisor: Supervisor<'a>,
    max_bytes: usize,
    /// The addresses of the objects that have been claimed, in units of 16 bytes.
    seen: SparseSet,
    paths: Paths,
    frontier: Frontier,
    /// The roots that have yet to be followed, with the next one last.
    roots: Vec<Root>,
    found: Vec<Reference>,
    /// Elements of one large collection, with the lowest address last. In a cache that has been in use for long,
    /// neighbours lie far apart, and in their own order each would cost a system call or two.
    batch: Vec<u64>,
    dangling: u64,
    work: usize,
    share_of_time: f64,
}

impl<'a> Walker<'a> {
    /// `max_bytes` is for the walker and the context together.
    pub fn new(
        graph: &'a mut dyn ObjectGraph,
        context: &'a mut Context,
        supervisor: Supervisor<'a>,
        max_bytes: usize,
    ) -> Self {
        let max_paths = (max_bytes / 3 / paths::BYTES_PER_PATH).clamp(64, MAX_PATHS);
        Self {
            paths: Paths::new(max_paths, context.names.add(OTHER_PATHS)),
            frontier: Frontier::new((max_bytes / 12 / frontier::BYTES_PER_ENTRY).clamp(16, MAX_QUEUED)),
            graph,
            context,
            supervisor,
            max_bytes,
            seen: SparseSet::default(),
            roots: Vec::new(),
            found: Vec::new(),
            batch: Vec::new(),
            dangling: 0,
            work: 0,
            share_of_time: 0.0,
        }
    }

    pub fn walk(mut self, mut roots: Vec<Root>) -> Outcome {
        roots.sort_by_key(|root| root.rank);
        roots.reverse();
        self.roots = roots;
        let stop = self.walk_ranks().err();
        let unfinished = self.frontier.unfinished_roots(&self.paths).chain(self.roots.iter().map(|root| root.name));
        Outcome { unfinished: unfinished.collect(), paths: self.paths, stop, dangling: self.dangling }
    }

    fn walk_ranks(&mut self) -> Result<(), Stop> {
        while let Some(rank) = self.roots.last().map(|root| root.rank) {
            let start = self.roots.partition_point(|root| root.rank > rank);
            self.claim_roots(start)?;
            while self.roots.len() > start {
                self.check()?;
                if let Some(task) = self.roots.pop().and_then(|root| self.count_root(&root)) {
                    self.take_turn(task)?;
                }
            }
            while let Some(task) = self.frontier.next_queued().or_else(|| self.next_spilled()) {
                self.take_turn(task)?;
            }
        }
        Ok(())
    }

    /// Marks the objects of the roots from `start` on, so that no longer path takes them, and drops the roots that have
    /// none of their own. They are counted later, because there may be more of them than the tree has room for.
    fn claim_roots(&mut self, start: usize) -> Result<(), Stop> {
        let mut is_kept = vec![true; self.roots.len()];
        for index in (start..self.roots.len()).rev() {
            self.check()?;
            is_kept[index] = self.claim(self.roots[index].address).is_some();
        }
        let mut is_kept = is_kept.into_iter();
        self.roots.retain(|_| is_kept.next() == Some(true));
        Ok(())
    }

    fn count_root(&mut self, root: &Root) -> Option<Task> {
        let object = self.object(root.address)?;
        self.frontier.current = PathId::TOP;
        let path = self.count(Some(root.name), &object);
        object.has_references.then_some(Task::new(root.address, path))
    }

    fn next_spilled(&mut self) -> Option<Task> {
        loop {
            let (address, root) = self.frontier.next_spilled()?;
            if let Some(object) = self.object(address) {
                self.make_room();
                let root = self.paths.take(root);
                return Some(Task::new(address, self.paths.skip_to(root, object.class)));
            }
        }
    }

    /// Follows all the references of one object, and of those that find no room in the queue meanwhile.
    fn take_turn(&mut self, task: Task) -> Result<(), Stop> {
        let began = self.share_of_time;
        self.frontier.resume(task);
        loop {
            self.check()?;
            let Some(task) = self.frontier.next_stacked() else { return Ok(()) };
            self.follow(task);
            if self.share_of_time - began > MAX_SHARE_OF_TIME {
                self.frontier.postpone();
            }
        }
    }

    fn follow(&mut self, task: Task) {
        self.frontier.current = task.path;
        if task.is_batch {
            self.take_from_batch(task);
        } else if let Some(position) = self.read_references(task.address, task.position) {
            self.go_on_with(Task { position, ..task });
        }
        let mut found = std::mem::take(&mut self.found);
        self.work += found.len();
        for Reference { address, field } in found.drain(..) {
            let Some(object) = self.claim(address) else { continue };
            let path = self.count(field, &object);
            if object.has_references {
                self.frontier.add(address, path, &self.paths);
            }
        }
        self.found = found;
    }

    /// Fills `found`, which is empty. Returns where to go on, if there are more.
    fn read_references(&mut self, address: u64, position: u64) -> Option<u64> {
        // A collection that grows moves its elements, and an old copy of its head then points to nothing.
        if position != 0 {
            self.context.pages.forget(address);
        }
        let misses = self.context.pages.empty_reads();
        let next = self.graph.references(self.context, address, position, &mut self.found);
        if self.context.pages.empty_reads() == misses {
            return next;
        }
        self.found.clear();
        self.context.pages.forget(address);
        self.graph.references(self.context, address, position, &mut self.found)
    }

    /// Stacks the rest of a large object. If the batch is free, the next of its elements go there.
    fn go_on_with(&mut self, rest: Task) {
        let spare = self.max_bytes.saturating_sub(self.memory_bytes());
        let capacity = (spare / 2 / size_of::<u64>()).min(MAX_BATCH);
        if !self.batch.is_empty() || self.batch.try_reserve_exact(capacity).is_err() {
            return self.frontier.resume(rest);
        }
        let mut next = Some(rest.position);
        for _ in 0..capacity / REFERENCES_AT_ONCE {
            if self.batch.len() + self.found.len() > capacity || self.found.iter().any(|it| it.field.is_some()) {
                break;
            }
            self.batch.extend(self.found.drain(..).map(|reference| reference.address));
            let Some(position) = next else { break };
            next = self.read_references(rest.address, position);
        }
        self.batch.sort_unstable_by(|a, b| b.cmp(a));
        self.batch.shrink_to_fit();
        if let Some(position) = next {
            self.frontier.resume(Task { position, ..rest });
        }
        if !self.batch.is_empty() {
            self.frontier.resume(Task { is_batch: true, ..rest });
        }
    }

    fn take_from_batch(&mut self, task: Task) {
        let slice = self.batch.drain(self.batch.len().saturating_sub(BATCH_SLICE)..);
        self.found.extend(slice.rev().map(|address| Reference { address, field: None }));
        if self.batch.is_empty() {
            self.batch.shrink_to_fit();
        } else {
            self.frontier.resume(task);
        }
    }

    /// Returns the object if no path has reached it before.
    fn claim(&mut self, address: u64) -> Option<Object> {
        if self.seen.contains(address / 16) {
            return None;
        }
        let object = self.object(address)?;
        self.seen.insert(address / 16);
        Some(object)
    }

    fn object(&mut self, address: u64) -> Option<Object> {
        let object = self.graph.object(self.context, address).filter(|object| object.bytes <= MAX_OBJECT_BYTES);
        self.dangling += u64::from(object.is_none());
        object
    }

    /// Counts an object one step on from the current path.
    fn count(&mut self, field: Option<Name>, object: &Object) -> PathId {
        self.make_room();
        let path = self.paths.take(Step { from: self.frontier.current, field, class: object.class });
        self.paths.count(path, object.bytes);
        path
    }

    fn make_room(&mut self) {
        if self.paths.is_due() {
            self.paths.tend(&mut self.frontier);
        }
    }

    fn check(&mut self) -> Result<(), Stop> {
        self.work += 1;
        if self.work < WORK_BETWEEN_CHECKS {
            return Ok(());
        }
        self.work = 0;
        self.share_of_time = (self.supervisor)(self.context)?;
        if self.graph.has_moved_objects(self.context) {
            return Err(Stop::Moved);
        }
        if self.memory_bytes() > self.max_bytes { Err(Stop::Memory) } else { Ok(()) }
    }

    fn memory_bytes(&self) -> usize {
        self.context.pages.memory_bytes()
            + self.context.names.memory_bytes()
            + self.seen.memory_bytes()
            + self.paths.memory_bytes()
            + self.frontier.memory_bytes()
            + self.batch.capacity() * size_of::<u64>()
            + self.roots.capacity() * size_of::<Root>()
    }
}
