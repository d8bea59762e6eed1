//! A Python process's threads, in every interpreter, and which of them hold a GIL.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::attachment;
use super::gil;
use super::gil_futexes::GilFutexes;
use super::heap::Heap;
use super::layout::Gil;
use super::lent;
use super::names::{Names, name_of};
use super::snapshot::current_frame;
use crate::os::memory::{Fields, pointer};
use crate::os::platform::Platform;
use crate::os::tasks::RunCounters;
use crate::os::tid::TidFinder;
use crate::sample::stack::Stack;
use crate::sample::{Lock, MAX_THREADS, State};

const MAX_INTERPRETERS: usize = 256;
/// A list begins with the newest thread. It is followed this far, in order to reach the main thread at its end.
const MAX_LIST_LENGTH: usize = 1 << 17;

/// A thread may be renamed, so its name is read again this often, or less often if there are many.
const NAME_LIFETIME: Duration = Duration::from_secs(1);
const NAME_LIFETIME_PER_THREAD: Duration = Duration::from_millis(5);

/// A thread state that a thread of the kernel's runs.
#[derive(Clone, Copy)]
pub struct ThreadState {
    pub address: u64,
    pub tid: u32,
}

/// What is kept about a thread state from one sample to the next.
pub struct CachedThread {
    /// The pages that held its last stack.
    pub pages: Vec<u64>,
    /// The last stack of a thread that was not running, and the scheduler's counters at that time.
    pub parked: Option<(Stack, RunCounters)>,
    /// Its state when it was last found asleep, and the scheduler's counters at that time.
    idle_state: Option<(State, RunCounters)>,
    identity: Identity,
    tid: u32,
    /// Its `Thread` object, which lives as long as the thread does and is dear to find.
    object: Option<u64>,
    name: Option<Rc<str>>,
    first_seen: Instant,
    name_expires: Instant,
}

impl CachedThread {
    pub fn interpreter(&self) -> u64 {
        self.identity.interpreter
    }
}

/// A new thread state may have the address and the pthread of one that has ended, but not its id.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    interpreter: u64,
    id: u64,
    pthread: u64,
}

pub struct Threads {
    /// The address of `_PyRuntime`.
    runtime: u64,
    /// The interpreters as they were last listed, the newest first, and the address of each GIL among them.
    interpreters: Vec<u64>,
    gils: Vec<u64>,
    gil_futexes: GilFutexes,
    /// The addresses of all thread states as they were last listed, each interpreter's newest first.
    addresses: Vec<u64>,
    /// For each state that another thread runs than the one it names, the state as it reads and that thread's pthread.
    borrowers: FxHashMap<u64, (Identity, u64)>,
    tids: TidFinder,
    cache: FxHashMap<u64, CachedThread>,
    /// The address of the thread state that each of the kernel's threads was last seen to run.
    by_tid: FxHashMap<u32, u64>,
    buffer: Vec<u8>,
}

impl Threads {
    pub fn new(heap: &Heap, runtime: u64, platform: Platform) -> Self {
        Self {
            runtime,
            interpreters: Vec::new(),
            gils: Vec::new(),
            gil_futexes: GilFutexes::new(heap.memory, platform),
            addresses: Vec::new(),
            borrowers: FxHashMap::default(),
            tids: TidFinder::new(heap.memory, platform),
            cache: FxHashMap::default(),
            by_tid: FxHashMap::default(),
            buffer: Vec::new(),
        }
    }

    pub fn runtime(&self) -> u64 {
        self.runtime
    }

    pub fn only_interpreter(&self) -> Option<u64> {
        if let [only] = self.interpreters[..] { Some(only) } else { None }
    }

    /// Reads the oldest [`MAX_THREADS`] threads, which include the main one. Returns `None` if a list changed meanwhile.
    pub fn list(&mut self, heap: &Heap) -> Option<Vec<ThreadState>> {
        self.gil_futexes.forget();
        self.list_interpreters(heap)?;
        let mut listed = Vec::new();
        let mut living = FxHashSet::default();
        for interpreter in self.interpreters.clone() {
            let mut address = heap.memory.word(interpreter + heap.layout.interpreter.threads as u64)?;
            while address != 0 && listed.len() < MAX_LIST_LENGTH {
                let (identity, next) = self.read(heap, address)?;
                if identity.interpreter != interpreter || !living.insert(address) {
                    return None;
                }
                listed.push((address, identity));
                address = next;
            }
        }
        self.addresses = listed.iter().map(|&(address, _)| address).collect();
        self.borrowers.retain(|address, _| living.contains(address));
        self.find_borrowers(heap, &listed);
        self.cache.retain(|address, _| living.contains(address));
        self.by_tid.retain(|&tid, address| self.cache.get(address).is_some_and(|thread| thread.tid == tid));

        // One thread may have a state in several interpreters, and before 3.12 a new state first bears its creator's
        // pthread. The state that runs is the newest that has a frame.
        let mut states = Vec::<ThreadState>::new();
        let mut indices = FxHashMap::default();
        for (address, identity) in listed.into_iter().rev() {
            if states.len() == MAX_THREADS {
                break;
            }
            let Some(state) = self.remember(address, identity) else { continue };
            match indices.entry(state.tid) {
                Entry::Vacant(entry) => {
                    entry.insert(states.len());
                    states.push(state);
                }
                Entry::Occupied(entry) if has_frames(heap, address) => states[*entry.get()] = state,
                Entry::Occupied(_) => {}
            }
        }
        self.by_tid.extend(states.iter().map(|state| (state.tid, state.address)));
        Some(states)
    }

    /// Makes `holders` the threads that hold a GIL. Returns whether there is one interpreter and it is the one that was
    /// listed last, for only then is a thread's state known without a list.
    pub fn read_gil_holders(&mut self, heap: &Heap, holders: &mut Vec<ThreadState>) -> bool {
        holders.clear();
        let newest_interpreter = (self.runtime + heap.layout.runtime.interpreters as u64, 8);
        let ranges: Vec<_> =
            self.gils.iter().map(|&gil| (gil, gil::HEADER_BYTES)).chain([newest_interpreter]).collect();
        if heap.memory.gather(&ranges, &mut self.buffer).is_none() {
            return false;
        }
        let (gils, newest_interpreter) = self.buffer.split_at(self.gils.len() * gil::HEADER_BYTES);
        let is_simple = self.interpreters == [newest_interpreter.word(0)];
        for address in gils.chunks(gil::HEADER_BYTES).filter_map(gil::holder).collect::<Vec<_>>() {
            holders.extend(self.read_state(heap, address));
        }
        self.by_tid.extend(holders.iter().map(|state| (state.tid, state.address)));
        is_simple
    }

    /// Makes `attached` the threads of a free-threaded build that run Python code. Returns `false` if a thread may have
    /// started since the last list.
    pub fn read_attached(&mut self, heap: &Heap, attached: &mut Vec<ThreadState>) -> bool {
        attached.clear();
        if !heap.layout.is_free_threaded() {
            return true;
        }
        let Some(addresses) = attachment::attached(heap, &self.addresses) else { return false };
        attached.extend(addresses.into_iter().filter_map(|address| self.read_state(heap, address)));
        self.by_tid.extend(attached.iter().map(|state| (state.tid, state.address)));
        let newest = self.interpreters.first().and_then(|&it| heap.follow(it, heap.layout.interpreter.threads));
        newest == self.addresses.first().copied()
    }

    /// Whether what is taken for each GIL looks like one.
    pub fn has_sound_gils(&self, heap: &Heap) -> bool {
        let is_sound = |header: [u8; gil::HEADER_BYTES]| gil::is_sound(&header);
        !self.gils.is_empty() && self.gils.iter().all(|&gil| heap.memory.array(gil).is_some_and(is_sound))
    }

    /// Reads the state that the thread was last seen to run, if it still has that.
    pub fn read_state_by_tid(&mut self, heap: &Heap, tid: u32) -> Option<ThreadState> {
        self.read_state(heap, *self.by_tid.get(&tid)?).filter(|state| state.tid == tid)
    }

    /// The state of a sleeping thread that holds no GIL. It holds while the thread's `counters` stay the same.
    pub fn idle_state(&mut self, heap: &Heap, state: ThreadState, counters: Option<RunCounters>) -> State {
        let Some(thread) = self.cache.get_mut(&state.address) else { return State::Blocked };
        if let Some((idle_state, _)) = thread.idle_state.filter(|&(_, then)| Some(then) == counters) {
            return idle_state;
        }
        let wants_gil = |flag| heap.memory.u32(state.address + flag as u64) == Some(1);
        let idle_state = if heap.layout.thread.wants_gil.is_some_and(wants_gil) && gil::is_any_in_use(heap, &self.gils)
        {
            Some(State::WaitingForLock(Lock::Gil))
        } else {
            gil::state_of_sleeper(heap, &self.gils, &mut self.gil_futexes, state)
        };
        thread.idle_state = idle_state.zip(counters);
        idle_state.unwrap_or(State::Blocked)
    }

    pub fn cached(&mut self, state: ThreadState) -> Option<&mut CachedThread> {
        self.cache.get_mut(&state.address)
    }

    pub fn name(&self, state: ThreadState) -> Option<Rc<str>> {
        self.cache.get(&state.address)?.name.clone()
    }

    /// Reads the names of those threads whose names are old, or of all if `is_forced`.
    pub fn refresh_names(&mut self, heap: &Heap, states: &[ThreadState], is_forced: bool) {
        let now = Instant::now();
        let lifetime = NAME_LIFETIME.max(NAME_LIFETIME_PER_THREAD * self.cache.len() as u32);
        let mut names = Names::default();
        for state in states {
            let Some(thread) = self.cache.get_mut(&state.address) else { continue };
            if now < thread.name_expires && !is_forced {
                continue;
            }
            let known = thread.object.filter(|_| !is_forced);
            let object = known.or_else(|| names.object(heap, thread.identity.interpreter, thread.identity.pthread));
            let name = object.and_then(|object| name_of(heap, object));
            thread.object = object.filter(|_| name.is_some());
            if let Some(name) = name.filter(|name| thread.name.as_deref() != Some(name)) {
                thread.name = Some(name.into());
            }
            // A thread enters `threading`'s table just after it starts, or mostly never.
            thread.name_expires =
                now + if thread.name.is_some() { lifetime } else { lifetime.min(now - thread.first_seen) };
        }
    }

    fn list_interpreters(&mut self, heap: &Heap) -> Option<()> {
        self.interpreters.clear();
        self.gils.clear();
        let mut interpreter = heap.memory.word(self.runtime + heap.layout.runtime.interpreters as u64)?;
        while interpreter != 0 && self.interpreters.len() < MAX_INTERPRETERS {
            self.interpreters.push(pointer(interpreter)?);
            let gil = match heap.layout.gil {
                Gil::InRuntime(offset) => Some(self.runtime + offset as u64),
                Gil::OfInterpreter(offset) => {
                    heap.follow(interpreter, offset).map(|gil| gil::header_address(&heap.layout, gil))
                }
            };
            self.gils.extend(gil.filter(|gil| !self.gils.contains(gil)));
            interpreter = heap.memory.word(interpreter + heap.layout.interpreter.next as u64)?;
        }
        Some(())
    }

    /// A thread needs only one state in an interpreter, so any more that name it may have been made for other threads.
    fn find_borrowers(&mut self, heap: &Heap, listed: &[(u64, Identity)]) {
        if self.interpreters.len() == 1 {
            return;
        }
        let mut seen = FxHashSet::default();
        let spare = listed.iter().rev().filter(|(_, it)| !seen.insert((it.interpreter, it.pthread)));
        let spare: BTreeMap<_, _> = spare.copied().collect();
        if spare.is_empty() {
            return;
        }
        let pthreads: BTreeSet<_> = listed.iter().map(|(_, identity)| identity.pthread).collect();
        for (address, pthread) in lent::borrowers(heap.memory, |address| spare.contains_key(&address), pthreads) {
            self.borrowers.insert(address, (spare[&address], pthread));
        }
    }

    fn read_state(&mut self, heap: &Heap, address: u64) -> Option<ThreadState> {
        let (identity, _) = self.read(heap, address)?;
        if self.interpreters.contains(&identity.interpreter) { self.remember(address, identity) } else { None }
    }

    /// Reads a thread state, and the address of the next in its list.
    fn read(&mut self, heap: &Heap, address: u64) -> Option<(Identity, u64)> {
        let thread = &heap.layout.thread;
        heap.memory.gather(&[(pointer(address)?, thread.id.max(thread.pthread) + 8)], &mut self.buffer)?;
        let field = |offset| self.buffer.word(offset);
        let identity =
            Identity { interpreter: field(thread.interpreter), id: field(thread.id), pthread: field(thread.pthread) };
        Some((identity, field(thread.next)))
    }

    /// Returns `None` if no thread runs the state, because the thread has yet to start or has ended.
    fn remember(&mut self, address: u64, mut identity: Identity) -> Option<ThreadState> {
        if let Some(&(_, pthread)) = self.borrowers.get(&address).filter(|(lent, _)| *lent == identity) {
            identity.pthread = pthread;
        }
        if let Some(thread) = self.cache.get(&address).filter(|thread| thread.identity == identity) {
            return Some(ThreadState { address, tid: thread.tid });
        }
        let tid = self.tids.find(identity.pthread)?;
        let now = Instant::now();
        let thread = CachedThread {
            pages: Vec::new(),
            parked: None,
            idle_state: None,
            identity,
            tid,
            object: None,
            name: None,
            first_seen: now,
            name_expires: now,
        };
        self.cache.insert(address, thread);
        Some(ThreadState { address, tid })
    }
}

fn has_frames(heap: &Heap, thread: u64) -> bool {
    // Since 3.15, every thread has one frame that only marks the end of its chain.
    let has_caller = |frame| heap.layout.minor < 15 || heap.follow(frame, heap.layout.frame.previous).is_some();
    current_frame(heap, thread).is_some_and(|frame| frame != 0 && has_caller(frame))
}
