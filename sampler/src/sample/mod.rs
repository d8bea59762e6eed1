//! One sample of one process: what every engine produces, and every recording consumes.

pub mod batch;
pub mod stack;
mod state;
pub mod tasks;

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use self::batch::Batch;
use self::stack::Stack;
pub use self::state::{Lock, State};

/// No more threads of one process are read than this.
pub const MAX_THREADS: usize = 4096;

/// Whose stacks are wanted. Each variant includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stacks {
    /// The threads that are on a CPU.
    OnCpu,
    /// Those, and a thread that holds the interpreter's lock while it is off the CPU.
    Running,
    All,
}

/// What the recordings that are due need from a sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleRequest {
    pub stacks: Option<Stacks>,
    /// Asks for the resident memory, and for the running stacks if it is above this many bytes.
    pub resident_threshold: Option<u64>,
    /// Asks for the CPU time of every thread and of the children, as a capture's first and last samples do.
    pub all_cpu_times: bool,
    /// Whether only history wants the sample, which is always on and so must be cheaper.
    pub is_for_history: bool,
    /// Asks for [`Thread::with_native_frames`], if the pod has asked for perf events.
    pub native_frames: bool,
}

impl SampleRequest {
    /// The request whose answer serves both.
    pub fn merge(self, other: Self) -> Self {
        let resident_threshold = match (self.resident_threshold, other.resident_threshold) {
            (Some(own), Some(others)) => Some(own.min(others)),
            (own, others) => own.or(others),
        };
        Self {
            stacks: self.stacks.max(other.stacks),
            resident_threshold,
            all_cpu_times: self.all_cpu_times || other.all_cpu_times,
            is_for_history: self.is_for_history && other.is_for_history,
            native_frames: self.native_frames || other.native_frames,
        }
    }
}

/// How the sampler came to see a thread that is on a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vantage {
    /// The thread ran on beside the sampler.
    OtherCpu,
    /// The sampler's timer pushed the thread off its CPU.
    Displaced,
    /// The thread ran until it gave way to the waiting sampler, which is too often at a system call. This is also the
    /// most that a kernel without scheduler statistics can say of a runnable thread.
    Preempted,
}

#[derive(Clone, Debug)]
pub struct Thread {
    /// The kernel's id, or an address for a thread that has none now, or [`Self::UNKNOWN_ID`].
    pub id: u64,
    pub name: Rc<str>,
    /// The state is exact only if all stacks were requested.
    pub state: State,
    /// The thread's CPU time since it began.
    pub cpu_nanos: u64,
    /// How often the thread has been put on a CPU since it began.
    pub bursts: u64,
    pub is_on_cpu: bool,
    /// How the sampler saw the thread, if it is on a CPU.
    pub vantage: Vantage,
    /// For how long the thread kept the sampler off its CPU, if it gave way only by going to sleep.
    pub delay_before_sleep: Option<Duration>,
    /// Whether it holds the interpreter's lock, such as Ruby's GVL or Python's GIL.
    pub holds_lock: bool,
    /// Its page faults since it was last seen as memory rose. They are counted only where no lock names one suspect.
    pub new_faults: Option<u64>,
    /// Whether the interpreter does not know it, as with a thread that a C library started, or PHP's between requests.
    pub is_native: bool,
    /// The server that it waits for, if all stacks were requested and the kernel tells.
    pub remote: Option<SocketAddr>,
    /// The script that it runs, where one process serves many, as PHP's workers do.
    pub script: Option<Rc<str>>,
    /// The stack is missing if it was not needed, or could not be read whole.
    pub stack: Option<Stack>,
    /// The same stack, and under it the compiled code that an interpreter has called, if that was requested and found.
    pub with_native_frames: Option<Stack>,
}

impl Thread {
    /// The id that an engine gives if it cannot tell threads apart.
    pub const UNKNOWN_ID: u64 = 0;

    /// A thread of which nothing else is known yet.
    pub fn new(id: u64, name: Rc<str>) -> Self {
        Self {
            id,
            name,
            state: State::Unknown,
            cpu_nanos: 0,
            is_on_cpu: false,
            vantage: Vantage::OtherCpu,
            delay_before_sleep: None,
            bursts: 0,
            holds_lock: false,
            new_faults: None,
            is_native: false,
            remote: None,
            script: None,
            stack: None,
            with_native_frames: None,
        }
    }
}

/// Goroutines that have the same stack and state. There may be far too many of them to follow one by one.
#[derive(Clone, Debug)]
pub struct Group {
    /// Groups with the same id have the same stack, in later samples too.
    pub id: u64,
    pub stack: Stack,
    /// The runtime's own word for the state.
    pub state: Rc<str>,
    /// Whether they could run, and so no longer wait for what their stack shows.
    pub waits_for_cpu: bool,
    /// Whether the runtime has given them threads, which the kernel may still keep waiting. The last frame says so.
    pub has_threads: bool,
    pub count: u64,
    /// How many goroutines each stands for, which is more than one if the sample holds only a part of them.
    pub scale: f64,
}

#[derive(Debug, Default)]
pub struct Sample {
    /// The CPU time of the whole process since it began.
    pub cpu_nanos: u64,
    /// The CPU time of the children that it has waited for, if all CPU times were requested.
    pub children_cpu_nanos: Option<u64>,
    pub resident_bytes: Option<u64>,
    /// The process's threads. One that has not run since the last sample may be left out.
    pub threads: Vec<Thread>,
    /// A runtime with goroutines has these in place of threads.
    pub groups: Vec<Group>,
    /// How many stacks were left out because they changed while they were read.
    pub dropped: u64,
    /// Whether one of the process's threads put the sample off, by keeping the sampler's CPU.
    pub is_late: bool,
    /// Whether the sampler had to wait for its CPU, behind whoever had it on this machine or on its host.
    pub was_held_up: bool,
    /// All the stacks since the last sample, if the kernel takes them by itself.
    pub batch: Option<Batch>,
}

impl Sample {
    /// Whether any stack of the app's code was read.
    pub fn has_stacks(&self) -> bool {
        !self.groups.is_empty() || self.interpreted_threads().next().is_some()
    }

    /// The interpreter's threads whose stacks were read.
    pub fn interpreted_threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.iter().filter(|thread| !thread.is_native && thread.stack.is_some())
    }
}
