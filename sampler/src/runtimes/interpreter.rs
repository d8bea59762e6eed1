//! Joins an interpreter's view of its threads with the kernel's.
//!
//! The interpreter knows each thread's name and stack, and which holds its lock. Only the kernel knows which threads
//! are on a CPU, how much time each has used, and which threads run no interpreted code at all. Every sample takes
//! the same steps, which are written once in [`InterpreterReader`]:
//!
//! 1. Poll the kernel for the threads that have run.
//! 2. Find which of those are on a CPU.
//! 3. Get the interpreter's threads, match each with the kernel's, and read the stacks that are wanted. A thread
//!    counts as on a CPU only if it is still there once its stack has been copied.
//! 4. Add the kernel's remaining threads as native ones.

use std::mem;
use std::rc::Rc;
use std::time::Instant;

use podspy_api::{Code, Problem};

use super::frame_budget::FrameBudget;
use super::reader::{StackReader, StackRequest, TaskReader};
use crate::os::tasks::{RunCounters, Scope, Tasks, UNNAMED};
use crate::sample::stack::Stack;
use crate::sample::{MAX_THREADS, Sample, Stacks, State, Thread};

/// A thread as its interpreter knows it.
pub struct VmThread<Handle> {
    /// The interpreter's id for the thread, which is used if it has no `tid`.
    pub id: u64,
    /// The kernel's id for the thread, if it has one now.
    pub tid: Option<u32>,
    pub name: Option<Rc<str>>,
    pub holds_lock: bool,
    /// The thread's state, should the kernel say that it is asleep.
    pub idle_state: State,
    /// Whatever [`Interpreter::stack`] needs in order to read its stack.
    pub handle: Handle,
}

/// What the kernel has said during the current sample.
pub struct KernelView {
    pub tasks: Tasks,
    /// The ids of the threads that are on a CPU.
    pub on_cpu: Vec<u32>,
}

/// What is known about a thread when its stack is read.
#[derive(Clone, Copy)]
pub struct Activity {
    pub is_on_cpu: bool,
    pub holds_lock: bool,
    /// The thread has not run while these stay the same, so its last stack still holds.
    pub counters: Option<RunCounters>,
}

/// An interpreter with a global lock, or with one thread. The methods are listed in the order in which a sample calls them.
///
/// A method that fails to read something counts that in [`Sample::dropped`], and carries on.
pub trait Interpreter {
    type Handle;

    /// Begins a sample. An interpreter that can cheaply name the threads which hold a lock returns the kernel's ids
    /// for them. Otherwise every thread is polled.
    fn begin(&mut self, _request: StackRequest, _sample: &mut Sample) -> Option<&[u32]> {
        None
    }

    /// Is called when threads have started or ended. A new thread may be given the memory of an ended one, so
    /// whatever is cached for a thread that `tasks` no longer knows must go.
    fn on_threads_changed(&mut self, tasks: &Tasks, sample: &mut Sample);

    /// Adds to `threads` at least those whose stacks are wanted, and all if [`StackRequest::needs_all_threads`].
    ///
    /// An interpreter that is slow to read may take threads out of [`KernelView::on_cpu`] that have stopped meanwhile.
    fn threads(
        &mut self,
        request: StackRequest,
        kernel: &mut KernelView,
        threads: &mut Vec<VmThread<Self::Handle>>,
        sample: &mut Sample,
    );

    /// Returns `None` if the stack changed while it was read. The caller counts that.
    ///
    /// Call `on_copied` with the time at which the innermost frames were copied, and again after any later copy. The
    /// later that time and that call are, the more of a thread's short bursts of work go unseen.
    fn stack(&mut self, handle: &Self::Handle, activity: Activity, on_copied: &mut dyn FnMut(Instant))
    -> Option<Stack>;

    /// Adds to a thread whatever else the last call of [`Self::stack`] has found out.
    fn complete(&self, _thread: &mut Thread) {}

    /// Whether a thread that held the lock as the sample began is known to hold it no longer.
    fn has_released_lock(&mut self, _handle: &Self::Handle) -> bool {
        false
    }

    /// Whether a thread that [`Self::threads`] left out is surely not the interpreter's, and was not merely missed.
    fn is_native(&self, _tid: u32) -> bool {
        true
    }

    /// See [`StackReader::version`].
    fn version(&self) -> Option<String> {
        None
    }

    /// See [`StackReader::tasks`].
    fn tasks(&self) -> anyhow::Result<Option<Box<dyn TaskReader>>> {
        anyhow::bail!("the engine that reads it knows no tasks")
    }

    /// See [`StackReader::waits_left_out`].
    fn waits_left_out(&self) -> Option<Problem> {
        None
    }

    /// See [`StackReader::notes`].
    fn notes(&self) -> &[Problem] {
        &[]
    }
}

/// Makes a [`StackReader`] of an [`Interpreter`].
pub struct InterpreterReader<I: Interpreter> {
    interpreter: I,
    kernel: KernelView,
    /// This is empty between samples, and is kept only for its allocation.
    vm_threads: Vec<VmThread<I::Handle>>,
    /// The threads that the last sample found on a CPU.
    running: Vec<VmThread<I::Handle>>,
    /// If the last sample may have left threads out, this has the interpreter's notes and those that say so.
    notes_at_thread_limit: Vec<Problem>,
}

impl<I: Interpreter> InterpreterReader<I> {
    pub fn new(pid: u32, interpreter: I) -> Self {
        Self {
            interpreter,
            kernel: KernelView { tasks: Tasks::new(pid), on_cpu: Vec::new() },
            vm_threads: Vec::new(),
            running: Vec::new(),
            notes_at_thread_limit: Vec::new(),
        }
    }

    fn poll_kernel(&mut self, request: StackRequest, sample: &mut Sample) {
        let lock_holders = self.interpreter.begin(request, sample);
        let scope = if request.needs_all_threads() || lock_holders.is_none() { Scope::All } else { Scope::Likely };
        if self.kernel.tasks.poll(sample.cpu_nanos, lock_holders.unwrap_or_default(), scope) {
            self.interpreter.on_threads_changed(&self.kernel.tasks, sample);
        }
    }

    fn add_vm_threads(&mut self, request: StackRequest, sample: &mut Sample) {
        let mut vm_threads = mem::take(&mut self.vm_threads);
        self.interpreter.threads(request, &mut self.kernel, &mut vm_threads, sample);
        self.note_thread_limit(request, vm_threads.len());
        // The threads that are on a CPU come first, because they may not stay there for long.
        let on_cpu = mem::take(&mut self.kernel.on_cpu);
        self.running.clear();
        for vm_thread in vm_threads.extract_if(.., |thread| thread.tid.is_some_and(|tid| on_cpu.contains(&tid))) {
            let thread = self.read_thread_on_cpu(&vm_thread, sample);
            sample.threads.push(thread);
            self.running.push(vm_thread);
        }
        self.kernel.on_cpu = on_cpu;
        let mut budget = FrameBudget::for_one_sample();
        let mut is_cut = false;
        for vm_thread in vm_threads.drain(..) {
            // A thread that is not to be read must still be claimed, or it would be taken for a native one.
            let has_room = budget.has_room() || vm_thread.holds_lock;
            let stacks = if has_room { request.stacks } else { Stacks::OnCpu };
            is_cut |= !has_room && request.stacks == Stacks::All;
            let thread = self.read_thread_off_cpu(vm_thread, StackRequest { stacks, ..request }, sample);
            budget.spend(thread.stack.as_ref());
            sample.threads.push(thread);
        }
        if is_cut {
            self.note_omission(FrameBudget::note());
        }
        self.vm_threads = vm_threads;
    }

    fn read_thread_on_cpu(&mut self, vm_thread: &VmThread<I::Handle>, sample: &mut Sample) -> Thread {
        let mut thread = Thread { state: State::Running, is_on_cpu: true, ..self.claim(vm_thread) };
        let tasks = &mut self.kernel.tasks;
        let activity = Activity { is_on_cpu: true, holds_lock: vm_thread.holds_lock, counters: None };
        let mut confirm = |at| thread.is_on_cpu = vm_thread.tid.is_some_and(|tid| tasks.has_stayed_on_cpu(tid, at));
        thread.stack = self.interpreter.stack(&vm_thread.handle, activity, &mut confirm);
        self.interpreter.complete(&mut thread);
        sample.dropped += u64::from(thread.stack.is_none());
        thread
    }

    fn read_thread_off_cpu(
        &mut self,
        vm_thread: VmThread<I::Handle>,
        request: StackRequest,
        sample: &mut Sample,
    ) -> Thread {
        let VmThread { tid, holds_lock, idle_state, .. } = vm_thread;
        let mut thread = Thread { state: idle_state, ..self.claim(&vm_thread) };
        let is_stack_wanted = match request.stacks {
            Stacks::OnCpu => false,
            Stacks::Running => holds_lock,
            Stacks::All => true,
        };
        if request.stacks == Stacks::All {
            thread.state = self.exact_state(&vm_thread);
        }
        if is_stack_wanted {
            // The counters are from before the thread woke, so they would vouch for a stack that it has left.
            let counters =
                tid.filter(|_| thread.state != State::Running).and_then(|tid| self.kernel.tasks.counters(tid));
            let activity = Activity { is_on_cpu: false, holds_lock, counters };
            thread.stack = self.interpreter.stack(&vm_thread.handle, activity, &mut |_| {});
            self.interpreter.complete(&mut thread);
            sample.dropped += u64::from(thread.stack.is_none());
        }
        thread
    }

    /// The state of a thread that was not on a CPU. Much may have happened since the sample began.
    fn exact_state(&mut self, vm_thread: &VmThread<I::Handle>) -> State {
        let awake = vm_thread.tid.and_then(|tid| self.kernel.tasks.state_if_awake(tid));
        awake.unwrap_or_else(|| match vm_thread.idle_state {
            State::BlockedHoldingLock(_) if self.interpreter.has_released_lock(&vm_thread.handle) => State::Blocked,
            state => state,
        })
    }

    /// Matches one of the interpreter's threads with the kernel's.
    fn claim(&mut self, vm_thread: &VmThread<I::Handle>) -> Thread {
        let VmThread { id, tid, ref name, holds_lock, .. } = *vm_thread;
        let claimed = tid.and_then(|tid| self.kernel.tasks.claim(tid, name.as_ref()));
        let thread = claimed.unwrap_or_else(|| Thread::new(id, name.clone().unwrap_or_else(|| UNNAMED.into())));
        Thread { holds_lock, ..thread }
    }

    fn note_thread_limit(&mut self, request: StackRequest, vm_threads: usize) {
        self.notes_at_thread_limit.clear();
        if request.stacks == Stacks::All && (vm_threads >= MAX_THREADS || self.kernel.tasks.is_full()) {
            let message = format!(
                "a process has {MAX_THREADS} threads or more. Only that many are shown, and any other while it holds \
                 the interpreter's lock."
            );
            self.note_omission(Problem::new(Code::Truncated, message));
        }
    }

    fn note_omission(&mut self, note: Problem) {
        if self.notes_at_thread_limit.is_empty() {
            self.notes_at_thread_limit.extend_from_slice(self.interpreter.notes());
        }
        self.notes_at_thread_limit.push(note);
    }

    fn add_native_threads(&mut self, sample: &mut Sample) {
        let KernelView { tasks, on_cpu } = &mut self.kernel;
        on_cpu.retain(|&tid| self.interpreter.is_native(tid));
        tasks.add_unclaimed(on_cpu, sample);
    }
}

impl<I: Interpreter> StackReader for InterpreterReader<I> {
    fn read(&mut self, request: StackRequest, sample: &mut Sample) -> anyhow::Result<()> {
        self.poll_kernel(request, sample);
        self.kernel.tasks.find_on_cpu(&mut self.kernel.on_cpu, sample);
        self.add_vm_threads(request, sample);
        self.add_native_threads(sample);
        Ok(())
    }

    fn read_again(&mut self, tid: u32) -> Option<Stack> {
        let vm_thread = self.running.iter().find(|thread| thread.tid == Some(tid))?;
        // It is no sample, and so must not count among those of running threads.
        let activity = Activity { is_on_cpu: false, holds_lock: vm_thread.holds_lock, counters: None };
        self.interpreter.stack(&vm_thread.handle, activity, &mut |_| {})
    }

    fn version(&self) -> Option<String> {
        self.interpreter.version()
    }

    fn tasks(&self) -> anyhow::Result<Option<Box<dyn TaskReader>>> {
        self.interpreter.tasks()
    }

    fn waits_left_out(&self) -> Option<Problem> {
        self.interpreter.waits_left_out()
    }

    fn notes(&self) -> &[Problem] {
        if self.notes_at_thread_limit.is_empty() { self.interpreter.notes() } else { &self.notes_at_thread_limit }
    }
}
