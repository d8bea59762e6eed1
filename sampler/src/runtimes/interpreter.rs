//! Joins an interpreter's view of its threads with the kernel's.
//!
//! The interpreter knows each thread's name and stack, and which holds its lock. Only the kernel knows which threads
//! are on a CPU, how much time each has used, and which threads run no interpreted code at all. Every sample takes
//! the same steps, which are written once in [`InterpreterReader`]:
//!
//! 1. Poll the kernel for the threads that have run.
//! 2. Find which of those are on a CPU.
//! 3. Get the interpreter's threads, match each with the kernel's, and read the stacks that are wanted.
//! 4. Add the kernel's remaining threads as native ones.

use std::rc::Rc;

use podspy_api::Problem;

use super::reader::{StackReader, StackRequest};
use crate::os::tasks::{RunCounters, Scope, Tasks, UNNAMED};
use crate::sample::stack::Stack;
use crate::sample::{Sample, Stacks, Thread};

/// A thread as its interpreter knows it.
pub struct VmThread<Handle> {
    /// The interpreter's id for the thread, which is used if it has no `tid`.
    pub id: u64,
    /// The kernel's id for the thread, if it has one now.
    pub tid: Option<u32>,
    pub name: Option<Rc<str>>,
    pub holds_lock: bool,
    /// The label `state`, should the thread prove not to be on a CPU.
    pub idle_state: &'static str,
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

/// An interpreter with a global lock. The methods are listed in the order in which a sample calls them.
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

    /// Whether the thread may be running under a lock. Say `true` if there is no cheap way to know.
    fn may_hold_lock(&self, _tid: u32) -> bool {
        true
    }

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
    fn stack(&mut self, handle: &Self::Handle, activity: Activity) -> Option<Stack>;

    /// Whether a thread that [`Self::threads`] left out is surely not the interpreter's, and was not merely missed.
    fn is_native(&self, _tid: u32) -> bool {
        true
    }

    /// See [`StackReader::version`].
    fn version(&self) -> Option<String> {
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
}

impl<I: Interpreter> InterpreterReader<I> {
    pub fn new(pid: u32, interpreter: I) -> Self {
        Self { interpreter, kernel: KernelView { tasks: Tasks::new(pid), on_cpu: Vec::new() }, vm_threads: Vec::new() }
    }

    fn poll_kernel(&mut self, request: StackRequest, sample: &mut Sample) {
        let lock_holders = self.interpreter.begin(request, sample);
        let scope = if request.needs_all_threads() || lock_holders.is_none() { Scope::All } else { Scope::Likely };
        if self.kernel.tasks.poll(sample.cpu_nanos, lock_holders.unwrap_or_default(), scope) {
            self.interpreter.on_threads_changed(&self.kernel.tasks, sample);
        }
    }

    fn find_threads_on_cpu(&mut self) {
        let KernelView { tasks, on_cpu } = &mut self.kernel;
        on_cpu.clear();
        on_cpu.extend(tasks.active());
        on_cpu.retain(|&tid| tasks.is_on_cpu(tid, self.interpreter.may_hold_lock(tid)));
    }

    fn add_vm_threads(&mut self, request: StackRequest, sample: &mut Sample) {
        self.interpreter.threads(request, &mut self.kernel, &mut self.vm_threads, sample);
        let KernelView { tasks, on_cpu } = &mut self.kernel;
        for VmThread { id, tid, name, holds_lock, idle_state, handle } in self.vm_threads.drain(..) {
            let is_on_cpu = tid.is_some_and(|tid| on_cpu.contains(&tid));
            let claimed = tid.and_then(|tid| tasks.claim(tid, name.as_ref()));
            let mut thread = claimed.unwrap_or_else(|| Thread::new(id, name.unwrap_or_else(|| UNNAMED.into())));
            thread.is_on_cpu = is_on_cpu;
            thread.holds_lock = holds_lock;
            thread.state = if is_on_cpu { "running" } else { idle_state };
            let is_stack_wanted = match request.stacks {
                Stacks::OnCpu => is_on_cpu,
                Stacks::Running => is_on_cpu || holds_lock,
                Stacks::All => true,
            };
            if is_stack_wanted {
                let counters = tid.and_then(|tid| tasks.counters(tid));
                thread.stack = self.interpreter.stack(&handle, Activity { is_on_cpu, holds_lock, counters });
                sample.dropped += u64::from(thread.stack.is_none());
            }
            sample.threads.push(thread);
        }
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
        self.find_threads_on_cpu();
        self.add_vm_threads(request, sample);
        self.add_native_threads(sample);
        Ok(())
    }

    fn version(&self) -> Option<String> {
        self.interpreter.version()
    }

    fn notes(&self) -> &[Problem] {
        self.interpreter.notes()
    }
}
