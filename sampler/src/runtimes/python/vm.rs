//! The engine for Python: reads the threads of a runtime that has been found, and their stacks.

use std::time::Instant;

use podspy_api::Problem;
use rustc_hash::FxHashMap;

use super::attachment::has_stopped_the_world;
use super::blur::Blur;
use super::gc::Collector;
use super::heap::Heap;
use super::locate::Runtime;
use super::snapshot::Snapshot;
use super::tasks::{self, Census};
use super::threads::{ThreadState, Threads};
use super::walk::{Reading, Walker};
use crate::os::tasks::Tasks;
use crate::runtimes::interpreter::{Activity, Interpreter, KernelView, VmThread};
use crate::runtimes::reader::{StackRequest, TaskReader};
use crate::sample::stack::Stack;
use crate::sample::{Lock, Sample, Stacks, State};

/// The threads are listed at least this often, which is when those that have ended are forgotten.
const SAMPLES_BETWEEN_LISTS: u64 = 256;
/// A list may change while it is read, but hardly this many times in a row.
const LIST_ATTEMPTS: usize = 3;
const STACK_ATTEMPTS: usize = 2;
/// A thread counts as native once the lists have lacked it this often. Once is not enough, because a Python thread is
/// off the list too for a moment as it starts and as it ends.
const MIN_ABSENCES_OF_NATIVE_THREAD: u32 = 3;

pub struct Vm {
    heap: Heap,
    threads: Threads,
    walker: Walker,
    blur: Blur,
    collector: Collector,
    current: Current,
    sample_count: u64,
    /// For each of the kernel's threads, in how many samples it was on a CPU while the list lacked it. A thread of
    /// a C library is on the list only during a callback, so being seen there does not clear its count.
    absences: FxHashMap<u32, u32>,
}

/// What the current sample has read of the threads so far. Mostly that is only the holder of the GIL.
#[derive(Default)]
struct Current {
    holders: Vec<ThreadState>,
    /// The threads of a free-threaded build that run Python code, with or without the GIL.
    attached: Vec<ThreadState>,
    /// The kernel's ids for the threads of both lists.
    running_tids: Vec<u32>,
    /// The states of all threads, if they have been listed.
    listed: Option<Vec<ThreadState>>,
}

impl Vm {
    pub fn new(Runtime { heap, threads }: Runtime) -> Self {
        Self {
            collector: Collector::new(threads.runtime()),
            heap,
            threads,
            walker: Walker::new(),
            blur: Blur::default(),
            current: Current::default(),
            sample_count: 0,
            absences: FxHashMap::default(),
        }
    }

    fn list_threads(&mut self, sample: &mut Sample) {
        self.current.listed = (0..LIST_ATTEMPTS).find_map(|_| self.threads.list(&self.heap));
        sample.dropped += u64::from(self.current.listed.is_none());
    }

    /// Reads which threads run Python code. Returns `false` if that cannot be told without a new list.
    fn read_running(&mut self) -> bool {
        let Current { holders, attached, .. } = &mut self.current;
        self.threads.read_gil_holders(&self.heap, holders) & self.threads.read_attached(&self.heap, attached)
    }

    /// The state of a thread that holds the GIL or is on a CPU. Returns `None` if the thread is not Python's.
    fn find_thread(&mut self, tid: u32, sample: &mut Sample) -> Option<ThreadState> {
        let among = |states: &[ThreadState]| states.iter().copied().find(|state| state.tid == tid);
        let known = among(self.current.listed.as_deref().unwrap_or_default())
            .or_else(|| among(&self.current.holders))
            .or_else(|| among(&self.current.attached))
            .or_else(|| self.threads.read_state_by_tid(&self.heap, tid));
        if known.is_some() || self.is_native(tid) {
            return known;
        }
        if self.current.listed.is_none() {
            self.list_threads(sample);
        }
        let found = among(self.current.listed.as_deref()?);
        if found.is_none() {
            *self.absences.entry(tid).or_default() += 1;
        }
        found
    }

    fn read_stack(&mut self, thread: ThreadState, on_copied: &mut dyn FnMut(Instant)) -> Option<Reading> {
        let interpreter = self.threads.only_interpreter();
        let pages = &mut self.threads.cached(thread)?.pages;
        let mut snapshot = Snapshot::take(&self.heap, thread.address, pages)?;
        on_copied(snapshot.copied_at);
        let reading = self.walker.walk(&self.heap, interpreter, &mut snapshot);
        snapshot.update_expected(pages);
        reading
    }
}

impl Interpreter for Vm {
    type Handle = ThreadState;

    fn begin(&mut self, request: StackRequest, sample: &mut Sample) -> Option<&[u32]> {
        self.sample_count += 1;
        self.blur.begin_sample();
        self.current.listed = None;
        let needs_list = request.needs_all_threads() || self.sample_count.is_multiple_of(SAMPLES_BETWEEN_LISTS);
        if needs_list || !self.read_running() {
            self.list_threads(sample);
            if let Some(listed) = self.current.listed.as_ref().filter(|_| request.needs_all_threads()) {
                self.threads.refresh_names(&self.heap, listed, request.all_cpu_times);
            }
            self.read_running();
        }
        // This is done now, so that it does not come between the kernel's answer and the copy of the stack.
        let Current { holders, attached, running_tids, .. } = &mut self.current;
        running_tids.clear();
        for states in [&*holders, attached] {
            self.threads.refresh_names(&self.heap, states, false);
            running_tids.extend(states.iter().map(|state| state.tid));
        }
        Some(running_tids)
    }

    fn on_threads_changed(&mut self, tasks: &Tasks, _: &mut Sample) {
        self.absences.retain(|&tid, _| tasks.is_known(tid));
    }

    fn threads(
        &mut self,
        request: StackRequest,
        kernel: &mut KernelView,
        threads: &mut Vec<VmThread<ThreadState>>,
        sample: &mut Sample,
    ) {
        let mut states = self.current.listed.clone().filter(|_| request.needs_all_threads()).unwrap_or_default();
        for tid in [&self.current.running_tids[..], &kernel.on_cpu].concat() {
            if !states.iter().any(|state| state.tid == tid) {
                states.extend(self.find_thread(tid, sample));
            }
        }
        self.threads.refresh_names(&self.heap, &states, false);
        for state in states {
            let holds_lock = self.current.holders.iter().any(|holder| holder.tid == state.tid);
            let may_wait = request.stacks == Stacks::All && !kernel.on_cpu.contains(&state.tid);
            let idle_state = if holds_lock {
                State::BlockedHoldingLock(Lock::Gil)
            } else if may_wait {
                self.threads.idle_state(&self.heap, state, kernel.tasks.counters(state.tid))
            } else {
                State::Blocked
            };
            threads.push(VmThread {
                id: state.tid.into(),
                tid: Some(state.tid),
                name: self.threads.name(state),
                holds_lock,
                idle_state,
                handle: state,
            });
        }
    }

    fn stack(
        &mut self,
        &thread: &ThreadState,
        activity: Activity,
        on_copied: &mut dyn FnMut(Instant),
    ) -> Option<Stack> {
        let parked_at = activity.counters.filter(|_| !activity.holds_lock && !activity.is_on_cpu);
        let cached = self.threads.cached(thread)?;
        match &cached.parked {
            Some((stack, counters)) if Some(*counters) == parked_at => return Some(stack.clone()),
            _ => cached.parked = None,
        }
        let reading = (0..STACK_ATTEMPTS).find_map(|_| self.read_stack(thread, on_copied))?;
        if activity.is_on_cpu {
            self.blur.count(reading.is_blurred);
        }
        let is_attached = self.current.attached.iter().any(|attached| attached.address == thread.address);
        let stack = if activity.holds_lock || is_attached {
            let interpreter = self.threads.cached(thread)?.interpreter();
            let runs_alone = || activity.holds_lock || has_stopped_the_world(&self.heap, interpreter, thread.address);
            self.collector.mark(&self.heap, interpreter, reading, runs_alone)
        } else {
            reading.stack
        };
        self.threads.cached(thread)?.parked = parked_at.map(|counters| (stack.clone(), counters));
        Some(stack)
    }

    fn has_released_lock(&mut self, thread: &ThreadState) -> bool {
        let mut holders = Vec::new();
        self.threads.read_gil_holders(&self.heap, &mut holders);
        !holders.iter().any(|holder| holder.tid == thread.tid)
    }

    fn is_native(&self, tid: u32) -> bool {
        self.absences.get(&tid).is_some_and(|&absences| absences >= MIN_ABSENCES_OF_NATIVE_THREAD)
    }

    fn tasks(&self) -> anyhow::Result<Option<Box<dyn TaskReader>>> {
        Ok(Census::begin(&self.heap, self.threads.runtime())?.map(|census| Box::new(census) as _))
    }

    fn waits_left_out(&self) -> Option<Problem> {
        tasks::note_on_waiting(&self.heap, self.threads.runtime())
    }

    fn notes(&self) -> &[Problem] {
        self.blur.notes()
    }
}
