//! podspy's own engine for Ruby: finds the VM in a process, and reads its threads and their stacks.

use std::time::Instant;

use anyhow::Context;
use podspy_api::{Code, Problem, Target};
use podspy_procinfo::maps::mapped_files;

use super::fibers;
use super::gc::{Epoch, Gc, GcState};
use super::heap::Heap;
use super::layout::{Layout, Version};
use super::locate;
use super::names::Names;
use super::resolver::Resolver;
use super::snapshot::Snapshot;
use super::support::{SIGNATURE, version_of};
use super::threads::{Status, ThreadState, Threads};
use super::walk::Walker;
use crate::os::elf::Module;
use crate::os::memory::Memory;
use crate::os::platform::Platform;
use crate::os::tasks::Tasks;
use crate::runtimes::interpreter::{Activity, Interpreter, InterpreterReader, KernelView, VmThread};
use crate::runtimes::reader::StackRequest;
use crate::sample::stack::{Frame, Stack};
use crate::sample::{Lock, Sample, State};

/// The threads are listed at least this often, which is how new Ractors are found.
const SAMPLES_BETWEEN_LISTS: u64 = 256;
/// A list or a counter may change while it is read, but hardly this many times in a row.
pub const ATTACH_ATTEMPTS: usize = 3;
pub const UNEXPECTED_LAYOUT: &str = "its memory is not laid out as that release's is, as with a debug build";

pub fn attach(target: &Target) -> anyhow::Result<InterpreterReader<Vm>> {
    let version = version_of(target).map_err(anyhow::Error::msg)?;
    let (memory, module) = open_interpreter(target)?;
    Ok(InterpreterReader::new(target.pid, Vm::find(memory, &module, version)?))
}

pub fn open_interpreter(target: &Target) -> anyhow::Result<(Memory, Module)> {
    let memory = Memory { pid: target.pid };
    let files = mapped_files(target.pid)?;
    let file = SIGNATURE.library(&files).or_else(|| SIGNATURE.program(&files));
    let file = file.context("its interpreter is no longer mapped")?;
    let module = Module::open(memory, file.address).context("its interpreter is not a 64-bit ELF module")?;
    Ok((memory, module))
}

pub fn find_roots(memory: Memory, module: &Module, version: Version) -> anyhow::Result<(Heap, locate::Roots)> {
    let platform = Platform::of(memory, module).context("its interpreter is for an unknown architecture")?;
    let layouts: Option<Vec<_>> = platform.candidates().map(|it| Layout::nearest(version, it)).collect();
    let layouts = layouts.context("podspy reads Ruby up to 4.0, and a newer podspy may read this one")?;
    locate::find(memory, module, &layouts).context(UNEXPECTED_LAYOUT)
}

pub struct Vm {
    threads: Threads,
    resolver: Resolver,
    gc: Option<Gc>,
    /// The address of the VM, from which the collector is found.
    address: u64,
    snapshot: Snapshot,
    walker: Walker,
    current: Current,
    sample_count: u64,
    buffer: Vec<u8>,
    markers: Markers,
    notes: Vec<Problem>,
}

/// What the current sample has read of the threads so far. Mostly that is only the lock holders.
#[derive(Default)]
struct Current {
    /// The addresses of the threads that hold a lock. Each Ractor has a lock of its own.
    lock_holders: Vec<u64>,
    lock_holder_tids: Vec<u32>,
    /// The states of the lock holders and of the other threads on a CPU, unless the sample began with a list.
    running: Vec<ThreadState>,
    /// The states of all threads, if they have been listed.
    listed: Option<Vec<ThreadState>>,
}

impl Current {
    fn states(&self) -> &[ThreadState] {
        self.listed.as_ref().unwrap_or(&self.running)
    }
}

struct Markers {
    collecting: Frame,
    no_code: Frame,
}

/// One attempt to read a thread's stack.
struct Reading {
    /// The stack is missing if the copy was torn, or a collection disturbed it.
    stack: Option<Stack>,
    is_collecting: bool,
}

impl Vm {
    fn find(memory: Memory, module: &Module, version: Version) -> anyhow::Result<Self> {
        let (heap, roots) = find_roots(memory, module, version)?;
        let layout = heap.layout;
        let threads = (0..ATTACH_ATTEMPTS).find_map(|_| Threads::new(heap, roots.vm)).context(UNEXPECTED_LAYOUT)?;
        let gc = (0..ATTACH_ATTEMPTS).find_map(|_| Gc::find(&heap, roots.vm));

        // A class whose name is known shows whether names are read rightly.
        let mut names = Names::new(heap, roots.vm, roots.symbols);
        let object_class = module.export("rb_cObject").and_then(|variable| memory.word(variable));
        let qualifier = object_class.and_then(|class| names.qualifier(class));
        anyhow::ensure!(qualifier.as_deref() == Some("Object#"), UNEXPECTED_LAYOUT);

        let mut notes = Vec::new();
        if layout.version != version {
            let message = format!(
                "Ruby {version} is newer than podspy knows, so it was read as {}. Its threads, stacks and names passed \
                 the checks for that.",
                layout.version
            );
            notes.push(Problem::new(Code::Approximate, message));
        }
        notes.extend(threads.notes());
        notes.extend(gc.is_none().then(missing_gc_note));
        Ok(Self {
            threads,
            resolver: Resolver::new(heap, names),
            gc,
            address: roots.vm,
            snapshot: Snapshot::default(),
            walker: Walker::default(),
            current: Current::default(),
            sample_count: 0,
            buffer: Vec::new(),
            markers: Markers { collecting: Frame::marker("[GC]"), no_code: Frame::marker("[no Ruby code]") },
            notes,
        })
    }

    /// Tries twice, because a list may change while it is read.
    fn list_threads(&mut self, sample: &mut Sample) {
        self.current.listed = self.threads.list().or_else(|| self.threads.list());
        sample.dropped += u64::from(self.current.listed.is_none());
    }

    /// Makes sure that the sample has the state of a thread that works without the lock, as in a system call.
    fn find_thread_on_cpu(&mut self, tid: u32, sample: &mut Sample) {
        if self.current.listed.is_some() || self.current.lock_holder_tids.contains(&tid) {
            return;
        }
        match self.threads.read_state_by_tid(tid) {
            Some(state) if self.current.lock_holders.contains(&state.address) => {}
            Some(state) => self.current.running.push(state),
            None => self.list_threads(sample),
        }
    }

    fn read_stack(
        &mut self,
        thread: &ThreadState,
        may_be_running: bool,
        on_copied: &mut dyn FnMut(Instant),
    ) -> Option<Reading> {
        let Heap { memory, layout } = self.resolver.heap;
        let before = self.gc_state()?;
        self.resolver.epoch = before.epoch;
        let extent = &mut self.threads.cached(thread.address)?.extent;
        self.snapshot.take(memory, layout.common.frame_bytes as u64, thread.context, extent)?;
        on_copied(Instant::now());
        // This is asked before the walk, which may outlast a short collection.
        let is_collecting = before.is_collecting && self.gc_state().is_some_and(|now| now.is_collecting);
        let stack = self.walker.walk(&mut self.snapshot, &mut self.resolver, may_be_running);

        // If we were held up, a collection may have freed what the copy points to, or reused what the caches hold.
        let is_undisturbed = self.gc_state().is_some_and(|after| before.epoch.is_continued_by(after.epoch));
        if is_undisturbed {
            self.resolver.commit();
            return Some(Reading { stack, is_collecting });
        }
        self.resolver.roll_back();
        self.walker = Walker::default();
        Some(Reading { stack: None, is_collecting })
    }

    /// The counters do not add up as a collection begins, and a throttled process may have been held just there.
    fn find_gc_again(&mut self) {
        self.gc = Gc::find(&self.resolver.heap, self.address);
        if self.gc.is_some() {
            self.notes.retain(|note| *note != missing_gc_note());
        }
    }

    fn gc_state(&mut self) -> Option<GcState> {
        match self.gc {
            Some(gc) => gc.read(self.resolver.heap.memory, &mut self.buffer),
            None => Some(GcState { epoch: Epoch::unknown(self.sample_count), is_collecting: false }),
        }
    }
}

fn missing_gc_note() -> Problem {
    let message = "podspy could not find this Ruby's garbage collector, so its time counts as that of the code which \
                   allocated, and sampling costs more.";
    Problem::new(Code::Approximate, message)
}

impl Interpreter for Vm {
    type Handle = ThreadState;

    fn begin(&mut self, request: StackRequest, sample: &mut Sample) -> Option<&[u32]> {
        self.sample_count += 1;
        if self.gc.is_none() && self.sample_count.is_power_of_two() {
            self.find_gc_again();
        }
        self.current.listed = None;
        if request.needs_all_threads() || self.sample_count.is_multiple_of(SAMPLES_BETWEEN_LISTS) {
            self.list_threads(sample);
        }
        let Current { lock_holders, lock_holder_tids, running, listed } = &mut self.current;
        self.threads.read_lock_holders(lock_holders);
        running.clear();
        if listed.is_none() {
            running.extend(lock_holders.iter().filter_map(|&address| self.threads.read_state(address)));
        }
        lock_holder_tids.clear();
        lock_holder_tids.extend(lock_holders.iter().filter_map(|&address| self.threads.tid(address)));
        Some(lock_holder_tids)
    }

    fn on_threads_changed(&mut self, tasks: &Tasks, sample: &mut Sample) {
        self.threads.forget_ended(|tid| tasks.is_known(tid));
        self.list_threads(sample);
    }

    fn threads(
        &mut self,
        _: StackRequest,
        kernel: &mut KernelView,
        threads: &mut Vec<VmThread<ThreadState>>,
        sample: &mut Sample,
    ) {
        for &tid in &kernel.on_cpu {
            self.find_thread_on_cpu(tid, sample);
        }
        // A list that stopped at its limit may lack a lock holder.
        let Current { lock_holders, listed, .. } = &mut self.current;
        if let Some(listed) = listed {
            for &address in lock_holders.iter() {
                if !listed.iter().any(|state| state.address == address) {
                    listed.extend(self.threads.read_state(address));
                }
            }
        }
        for &state in self.current.states() {
            let holds_lock = self.current.lock_holders.contains(&state.address);
            threads.push(VmThread {
                id: state.address,
                tid: self.threads.tid(state.address),
                name: self.threads.name(state.address),
                holds_lock,
                idle_state: idle_state(state, holds_lock),
                handle: state,
            });
        }
    }

    fn stack(&mut self, thread: &ThreadState, activity: Activity, on_copied: &mut dyn FnMut(Instant)) -> Option<Stack> {
        let may_be_running = activity.holds_lock || activity.is_on_cpu;
        let parked_at = activity.counters.filter(|_| !may_be_running);
        let cached = self.threads.cached(thread.address)?;
        match &cached.parked {
            Some((stack, counters)) if Some(*counters) == parked_at => return Some(stack.clone()),
            _ => cached.parked = None,
        }

        // A thread that seemed to be parked may have woken, so the second attempt does not assume that it is.
        let reading = match self.read_stack(thread, may_be_running, on_copied) {
            Some(reading) if reading.stack.is_some() => reading,
            _ => self.read_stack(thread, true, on_copied)?,
        };
        let stack = if reading.is_collecting && activity.holds_lock {
            // Names cannot be read while objects move, but the time is still the collector's.
            reading.stack.unwrap_or_default().call(self.markers.collecting.clone())
        } else {
            let stack = reading.stack?;
            if stack.depth() == 0 { stack.call(self.markers.no_code.clone()) } else { stack }
        };
        self.threads.cached(thread.address)?.parked = parked_at.map(|counters| (stack.clone(), counters));
        Some(stack)
    }

    fn has_released_lock(&mut self, thread: &ThreadState) -> bool {
        let mut holders = Vec::new();
        self.threads.read_lock_holders(&mut holders);
        !holders.contains(&thread.address)
    }

    fn waits_left_out(&self) -> Option<Problem> {
        fibers::note(&self.resolver.heap, self.current.states())
    }

    fn notes(&self) -> &[Problem] {
        &self.notes
    }
}

/// What a thread is doing if the kernel says that it is asleep.
fn idle_state(thread: ThreadState, holds_lock: bool) -> State {
    match thread.status {
        Status::Runnable if holds_lock => State::BlockedHoldingLock(Lock::Gvl),
        // A thread that is back from a system call stays stopped in the queue, and until it wakes with the lock.
        _ if thread.is_queued || holds_lock => State::WaitingForLock(Lock::Gvl),
        Status::Runnable => State::WaitingForLock(Lock::Gvl),
        Status::Stopped => State::Blocked,
        Status::StoppedForever => State::BlockedForever,
    }
}
