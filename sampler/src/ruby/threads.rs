//! A Ruby process's threads, in every Ractor, and which of them hold an interpreter lock.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::layout::{Pthread, ThreadLists};
use super::snapshot::Extent;
use crate::memory::{Fields, pointer};
use crate::stack::Stack;
use crate::tasks::MOST_THREADS;
use crate::tid::TidFinder;

const MOST_RACTORS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Runnable,
    /// In a system call, or sleeping for a time.
    Stopped,
    StoppedForever,
}

#[derive(Default)]
pub struct RubyThread {
    /// `None` while an M:N thread is parked.
    pub tid: Option<u32>,
    pub name: Option<Rc<str>>,
    pub extent: Extent,
    /// Its last stack, and its count of turns on a CPU at the time.
    pub parked: Option<(Stack, (u64, u64))>,
    /// Where its pthread is named.
    carrier: u64,
    name_object: u64,
}

/// What a thread's structure says now.
pub struct Sighting {
    pub address: u64,
    pub context: u64,
    pub status: Status,
    next: u64,
}

pub struct Threads {
    heap: Heap,
    vm: u64,
    /// From a Ractor's node in the VM's list to the head of its own list of threads.
    node_to_threads: u64,
    lock_owners: Vec<(u64, usize)>,
    tids: TidFinder,
    pub known: FxHashMap<u64, RubyThread>,
    buffer: Vec<u8>,
}

impl Threads {
    pub fn new(heap: Heap, vm: u64) -> Option<Self> {
        let (lock_owners, known, buffer) = Default::default();
        let mut threads =
            Self { heap, vm, node_to_threads: 0, lock_owners, tids: TidFinder::new(heap.memory), known, buffer };
        if let ThreadLists::InRactors { ractors, main_ractor, .. } = heap.layout.vm.threads {
            // The main Ractor is first in the VM's list, and its list's head is the one node that is no thread.
            let field = |offset: usize| pointer(heap.memory.word(vm + offset as u64)?);
            let (ractor, mut node) = (field(main_ractor)?, field(heap.layout.vm.main_thread)?);
            for _ in 0..MOST_THREADS {
                let Some(next) = threads.read(node).and_then(|bytes| bytes.pointer(0)) else { break };
                node = next;
            }
            threads.node_to_threads =
                Some(node).filter(|head| (ractor..ractor + 4096).contains(head))?.wrapping_sub(field(ractors)?);
        }
        threads.list().filter(|listed| !listed.is_empty()).map(|_| threads)
    }

    /// Every living thread. `None` if a list changed while it was read.
    pub fn list(&mut self) -> Option<Vec<Sighting>> {
        let (heads, lock_owner) = self.heads()?;
        self.lock_owners = heads.iter().map(|head| (head.wrapping_add(lock_owner), 8)).collect();
        let mut sightings = Vec::new();
        let mut budget = 0..MOST_THREADS;
        for head in heads {
            let mut node = self.heap.memory.word(head)?;
            while node != head && budget.next().is_some() {
                node = match self.sight(node) {
                    Some(sighting) => {
                        let next = sighting.next;
                        sightings.push(sighting);
                        next
                    }
                    // One that has ended stays in the list for a moment.
                    None => self.read(node)?.word(0),
                };
            }
        }
        if self.known.len() > sightings.len() {
            let living: rustc_hash::FxHashSet<_> = sightings.iter().map(|sighting| sighting.address).collect();
            self.known.retain(|address, _| living.contains(address));
        }
        Some(sightings)
    }

    pub fn lock_holders(&mut self) -> Vec<u64> {
        let is_read = self.heap.memory.gather(&self.lock_owners, &mut self.buffer).is_some();
        self.buffer.chunks(8).filter(|_| is_read).filter_map(|owner| owner.pointer(0)).collect()
    }

    /// Reads one thread, and brings what is known of it up to date. `None` if it has ended.
    pub fn sight(&mut self, address: u64) -> Option<Sighting> {
        let Self { heap, vm, .. } = *self;
        let common = heap.layout.common;
        let bytes = self.read(address)?;
        let status = *[Status::Runnable, Status::Stopped, Status::StoppedForever]
            .get(usize::from(bytes[common.thread_status] & 0b11))?;
        let sighting =
            Sighting { address, context: bytes.pointer(common.thread_context)?, status, next: bytes.word(0) };
        let (Pthread::InThread(carrier) | Pthread::InNativeThread { native: carrier, .. }) = heap.layout.pthread;
        // No name is nil, which is not 0, and the unused part of a jump buffer is.
        let name_object =
            heap.layout.thread_name_offsets().map(|offset| bytes.word(offset)).into_iter().find(|&word| word != 0);
        let (carrier, name_object) = (bytes.word(carrier), name_object.unwrap_or(u64::MAX));

        let thread = self.known.entry(address).or_default();
        if thread.carrier != carrier || thread.tid.is_none() {
            let pthread = match heap.layout.pthread {
                Pthread::InThread(_) => Some(carrier),
                Pthread::InNativeThread { pthread, .. } => {
                    pointer(carrier).and_then(|native| heap.memory.word(native + pthread as u64))
                }
            };
            (thread.carrier, thread.parked) = (carrier, None);
            thread.tid = pthread.and_then(|pthread| self.tids.find(pthread));
        }
        if thread.name_object != name_object {
            let is_main = || heap.memory.word(vm + heap.layout.vm.main_thread as u64) == Some(address);
            thread.name = heap.string(name_object).map(Rc::from).or_else(|| is_main().then(|| "main".into()));
            thread.name_object = name_object;
        }
        Some(sighting)
    }

    /// A new thread may have the address, and the pthread, of one that has ended.
    pub fn forget_ended(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.known.retain(|_, thread| thread.tid.is_none_or(&is_alive));
    }

    /// The bytes of a thread's structure, if that is what is at `address`.
    fn read(&mut self, address: u64) -> Option<&[u8]> {
        let common = self.heap.layout.common;
        self.heap
            .memory
            .gather(&[(pointer(address)?, self.heap.layout.thread_name_offsets()[1] + 8)], &mut self.buffer)?;
        (self.buffer.word(common.thread_vm) == self.vm).then_some(&self.buffer)
    }

    /// The head of each list of threads, and how far from it the owner of its lock is named.
    fn heads(&self) -> Option<(Vec<u64>, u64)> {
        match self.heap.layout.vm.threads {
            ThreadLists::InVm { list, lock_owner } => {
                Some((vec![self.vm + list as u64], (lock_owner as u64).wrapping_sub(list as u64)))
            }
            ThreadLists::InRactors { ractors, lock_owner, .. } => {
                let (list, next) = (self.vm + ractors as u64, |node: &u64| pointer(self.heap.memory.word(*node)?));
                let nodes =
                    std::iter::successors(next(&list), next).take_while(|&node| node != list).take(MOST_RACTORS);
                Some((nodes.map(|node| node.wrapping_add(self.node_to_threads)).collect(), lock_owner as u64))
            }
        }
    }
}
