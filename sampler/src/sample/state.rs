//! What a thread is doing at the moment of a sample.

/// An interpreter's global lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    Gvl,
    Gil,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The engine cannot tell.
    Unknown,
    Running,
    /// The thread could run, but other threads have the CPUs, or its container is throttled.
    WaitingForCpu,
    WaitingForLock(Lock),
    /// Another thread has stopped the world, as free-threaded Python does to collect garbage.
    Paused,
    Blocked,
    BlockedForever,
    /// The thread sleeps on a futex, and no more could be learnt. That may be the GIL.
    BlockedOnLock,
    BlockedHoldingLock(Lock),
}

impl State {
    /// The value of the label `state`. An empty one gives no label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Unknown => "",
            Self::Running => "running",
            Self::WaitingForCpu => "waiting for a CPU",
            Self::WaitingForLock(Lock::Gvl) => "waiting for the GVL",
            Self::WaitingForLock(Lock::Gil) => "waiting for the GIL",
            Self::Paused => "paused by the interpreter",
            Self::Blocked => "blocked",
            Self::BlockedForever => "blocked with no timeout",
            Self::BlockedOnLock => "blocked on a lock",
            Self::BlockedHoldingLock(Lock::Gvl) => "blocked, holding the GVL",
            Self::BlockedHoldingLock(Lock::Gil) => "blocked, holding the GIL",
        }
    }

    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Blocked | Self::BlockedForever | Self::BlockedOnLock | Self::BlockedHoldingLock(_))
    }

    /// Whether the thread waits for something that its own code did not ask for, and so its stack does not show.
    pub fn is_hidden_wait(self) -> bool {
        matches!(self, Self::WaitingForCpu | Self::WaitingForLock(_) | Self::Paused)
    }
}
