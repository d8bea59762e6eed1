//! A Ruby process's threads, in every Ractor, and which of them hold an interpreter lock.

use std::rc::Rc;

use podspy_api::{Code, Problem};
use rustc_hash::{FxHashMap, FxHashSet};

use super::heap::Heap;
use super::layout::{Pthread, ThreadLists};
use super::locate;
use super::snapshot::Extent;
use crate::os::memory::{Fields, pointer};
use crate::os::tasks::RunCounters;
use crate::os::tid::TidFinder;
use crate::sample::MAX_THREADS;
use crate::sample::stack::Stack;

const MAX_RACTORS: usize = 256;
const MAX_RACTOR_BYTES: u64 = 4096;
const MAX_LOCK_BYTES: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Runnable,
    /// The thread is in a system call, or sleeps for a time.
    Stopped,
    StoppedForever,
}

/// What is kept about a thread from one sample to the next.
#[derive(Default)]
pub struct CachedThread {
    /// The kernel's id for the thread. An M:N thread has none while it is parked.
    tid: Option<u32>,
    name: Option<Rc<str>>,
    pub extent: Extent,
    /// The last stack of a thread that was not running, and the scheduler's counters at that time.
    pub parked: Option<(Stack, RunCounters)>,
    /// The pthread that runs it, or the structure that names that pthread.
    carrier: u64,
    /// The string that `name` was read from.
    name_object: u64,
}

/// What a thread's structure says now.
#[derive(Clone, Copy)]
pub struct ThreadState {
    pub address: u64,
    /// The address of its execution context, which holds its stack.
    pub context: u64,
    pub status: Status,
    /// Whether it is in the queue for its lock. Ruby sets the status to runnable only once a thread has the lock.
    pub is_queued: bool,
    /// The node after its own in that queue.
    next_in_queue: u64,
    /// The next node in its list of threads.
    next: u64,
}

pub struct Threads {
    heap: Heap,
    vm: u64,
    /// The distance from a Ractor's node in the VM's list to the head of its own list of threads.
    node_to_threads: u64,
    /// For each lock, the range of the pointer to its holder.
    lock_owners: Vec<(u64, usize)>,
    /// Where a thread has its name, if that was found.
    name_offset: Option<usize>,
    tids: TidFinder,
    cache: FxHashMap<u64, CachedThread>,
    buffer: Vec<u8>,
}

impl Threads {
    pub fn new(heap: Heap, vm: u64) -> Option<Self> {
        let mut threads = Self {
            heap,
            vm,
            node_to_threads: 0,
            lock_owners: Vec::new(),
            name_offset: locate::thread_name_offset(&heap, vm),
            tids: TidFinder::new(heap.memory, heap.layout.platform),
            cache: FxHashMap::default(),
            buffer: Vec::new(),
        };
        if let ThreadLists::InRactors { ractors, main_ractor, .. } = heap.layout.vm.threads {
            // The main Ractor is first in the VM's list, and its list's head is the one node that is no thread.
            let field = |offset: usize| pointer(heap.memory.word(vm + offset as u64)?);
            let ractor = field(main_ractor)?;
            let mut node = field(heap.layout.vm.main_thread)?;
            // The main thread is the oldest, so the head is nearest behind it.
            for _ in 0..MAX_THREADS {
                let Some(previous) = threads.read(node).and_then(|bytes| bytes.pointer(8)) else { break };
                node = previous;
            }
            if !(ractor..ractor + MAX_RACTOR_BYTES).contains(&node) {
                return None;
            }
            threads.node_to_threads = node.wrapping_sub(field(ractors)?);
        }
        if threads.list()?.is_empty() { None } else { Some(threads) }
    }

    /// Says what could not be found of the threads that were listed last.
    pub fn notes(&self) -> impl Iterator<Item = Problem> {
        let no_names = "podspy could not find where this Ruby keeps its threads' names, so it shows the kernel's.";
        let no_tids = "podspy could not match this Ruby's threads with the kernel's, so their CPU time shows as that of \
                       native threads. It knows the threads of glibc and musl, in its own PID namespace.";
        let has_tids = self.cache.values().any(|thread| thread.tid.is_some());
        let messages = [self.name_offset.is_none().then_some(no_names), (!has_tids).then_some(no_tids)];
        messages.into_iter().flatten().map(|message| Problem::new(Code::Approximate, message))
    }

    /// Reads every living thread, up to [`MAX_THREADS`]. Returns `None` if a list changed while it was read.
    pub fn list(&mut self) -> Option<Vec<ThreadState>> {
        let (heads, lock_owner) = self.heads()?;
        self.lock_owners = heads.iter().map(|head| (head.wrapping_add(lock_owner), 8)).collect();
        let mut states = Vec::new();
        let mut nodes_read = 0;
        for head in heads {
            let mut node = self.heap.memory.word(head)?;
            while node != head && nodes_read < MAX_THREADS {
                nodes_read += 1;
                node = match self.read_state(node) {
                    Some(state) => {
                        states.push(state);
                        state.next
                    }
                    // A thread that has ended stays in the list for a moment.
                    None => self.read(node)?.word(0),
                };
            }
        }
        self.unqueue_interrupted(&mut states);
        if self.cache.len() > states.len() {
            let living: FxHashSet<_> = states.iter().map(|state| state.address).collect();
            self.cache.retain(|address, _| living.contains(address));
        }
        Some(states)
    }

    /// Makes `holders` the addresses of the threads that hold a lock, in one system call.
    pub fn read_lock_holders(&mut self, holders: &mut Vec<u64>) {
        holders.clear();
        if self.heap.memory.gather(&self.lock_owners, &mut self.buffer).is_some() {
            holders.extend(self.buffer.chunks(8).filter_map(|owner| owner.pointer(0)));
        }
    }

    /// Reads one thread, and brings what is cached about it up to date. Returns `None` if it has ended.
    pub fn read_state(&mut self, address: u64) -> Option<ThreadState> {
        let Self { heap, vm, name_offset, .. } = *self;
        let common = heap.layout.common;
        let bytes = self.read(address)?;
        let status = *[Status::Runnable, Status::Stopped, Status::StoppedForever]
            .get(usize::from(bytes[common.thread_status] & 0b11))?;
        let next_in_queue = bytes.word(common.thread_queue_node);
        // A node that is in no list is blank, or points to itself.
        let is_queued = next_in_queue != 0 && next_in_queue != address + common.thread_queue_node as u64;
        let context = bytes.pointer(common.thread_context)?;
        let state = ThreadState { address, context, status, is_queued, next_in_queue, next: bytes.word(0) };
        let (Pthread::InThread(carrier) | Pthread::InNativeThread { native: carrier, .. }) = heap.layout.pthread;
        let name_object = name_offset.map_or(heap.layout.nil(), |offset| bytes.word(offset));
        let carrier = bytes.word(carrier);

        let thread = self.cache.entry(address).or_default();
        if thread.carrier != carrier || thread.tid.is_none() {
            let pthread = match heap.layout.pthread {
                Pthread::InThread(_) => Some(carrier),
                Pthread::InNativeThread { pthread, .. } => {
                    pointer(carrier).and_then(|native| heap.memory.word(native + pthread as u64))
                }
            };
            thread.carrier = carrier;
            thread.parked = None;
            thread.tid = pthread.and_then(|pthread| self.tids.find(pthread));
        }
        if thread.name_object != name_object {
            let is_main = || heap.memory.word(vm + heap.layout.vm.main_thread as u64) == Some(address);
            thread.name = match heap.string(name_object) {
                Some(name) => Some(name.into()),
                None if is_main() => Some("main".into()),
                None => None,
            };
            thread.name_object = name_object;
        }
        Some(state)
    }

    pub fn cached(&mut self, address: u64) -> Option<&mut CachedThread> {
        self.cache.get_mut(&address)
    }

    pub fn tid(&self, address: u64) -> Option<u32> {
        self.cache.get(&address)?.tid
    }

    /// Reads the thread that had this id when it was last read, if it still has.
    pub fn read_state_by_tid(&mut self, tid: u32) -> Option<ThreadState> {
        let (&address, _) = self.cache.iter().find(|(_, thread)| thread.tid == Some(tid))?;
        self.read_state(address).filter(|_| self.tid(address) == Some(tid))
    }

    pub fn name(&self, address: u64) -> Option<Rc<str>> {
        self.cache.get(&address)?.name.clone()
    }

    /// A new thread may have the address, and the pthread, of one that has ended.
    pub fn forget_ended(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.cache.retain(|_, thread| thread.tid.is_none_or(&is_alive));
    }

    /// Up to 3.2, the same node links the threads that are being interrupted in a system call. That list's head is a
    /// variable of the interpreter, whereas the head of a queue lies beside its lock.
    fn unqueue_interrupted(&self, states: &mut [ThreadState]) {
        let offset = self.heap.layout.common.thread_queue_node as u64;
        if self.heap.layout.is_at_least(3, 3) || !states.iter().any(|state| state.is_queued) {
            return;
        }
        let nodes: FxHashSet<_> = states.iter().map(|state| state.address + offset).collect();
        let is_queue_head = |node: u64| self.lock_owners.iter().any(|(owner, _)| owner.abs_diff(node) < MAX_LOCK_BYTES);
        let mut successors = states.iter().filter(|state| state.is_queued).map(|state| state.next_in_queue);
        let Some(mut node) = successors.find(|&node| !nodes.contains(&node) && !is_queue_head(node)) else { return };
        while let Some(state) = states.iter_mut().find(|state| state.is_queued && state.next_in_queue == node) {
            state.is_queued = false;
            node = state.address + offset;
        }
    }

    /// The bytes of a thread's structure, if that is what is at `address`.
    fn read(&mut self, address: u64) -> Option<&[u8]> {
        let common = self.heap.layout.common;
        let length = self.name_offset.unwrap_or(self.heap.layout.thread_name_offsets()[0]) + 8;
        self.heap.memory.gather(&[(pointer(address)?, length)], &mut self.buffer)?;
        if self.buffer.word(common.thread_vm) == self.vm { Some(&self.buffer) } else { None }
    }

    /// The head of each list of threads, and the distance from a head to the pointer to that list's lock holder.
    fn heads(&self) -> Option<(Vec<u64>, u64)> {
        match self.heap.layout.vm.threads {
            ThreadLists::InVm { list, lock_owner } => {
                Some((vec![self.vm + list as u64], (lock_owner as u64).wrapping_sub(list as u64)))
            }
            ThreadLists::InRactors { ractors, lock_owner, .. } => {
                let list = self.vm + ractors as u64;
                let next = |node: &u64| pointer(self.heap.memory.word(*node)?);
                let nodes = std::iter::successors(next(&list), next).take_while(|&node| node != list).take(MAX_RACTORS);
                Some((nodes.map(|node| node.wrapping_add(self.node_to_threads)).collect(), lock_owner as u64))
            }
        }
    }
}
