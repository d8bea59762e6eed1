//! What an engine gives whose stacks the kernel takes by itself: all that has happened since it was last read.

use std::time::{Duration, Instant};

use podspy_api::Problem;

use super::stack::Stack;

#[derive(Debug)]
pub struct Batch {
    /// A thread's CPU time between two stacks, roughly.
    pub period: Duration,
    /// Until then, the engine need not be read.
    pub next_read: Instant,
    /// What each of the sample's threads has done, in their order.
    pub activities: Vec<Activity>,
    /// What a reader must know if the process has a part in the profile. They name no process.
    pub notes: Vec<Problem>,
}

/// How one thread has spent its CPU time.
#[derive(Debug, Default)]
pub struct Activity {
    pub stacks: Vec<TimedStack>,
    /// The time during which a stack could have been taken at any moment. The stacks stand for this and no more.
    pub watched_nanos: u64,
    /// How often the thread was put on a CPU during that time.
    pub bursts: u64,
    /// The rest of the time.
    pub unseen: Vec<(Unseen, u64)>,
}

#[derive(Debug)]
pub struct TimedStack {
    pub stack: Stack,
    /// How long ago it was taken.
    pub age: Duration,
    /// The CPU time since the stack before it was due.
    pub nanos: u64,
}

/// Why no stack stands for some CPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unseen {
    /// The thread had only just been found to use CPU.
    NotFoundYet,
    /// There was no room for the thread's ring.
    NoRing,
    /// The ring was full.
    Lost,
    /// The events were off, to spare an app that switches threads very often.
    Paused,
    /// The thread was in the kernel, and only user time may be sampled.
    InKernel,
}
