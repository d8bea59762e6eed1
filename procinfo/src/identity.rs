//! Tells a process from a later one with the same PID.

use std::time::Duration;

use procfs::FromRead;
use procfs::process::{Stat, Status};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::clock::from_ticks;

/// One run of one program. It differs after the PID is used again, and after `exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    start_ticks: u64,
    /// `exec` keeps the PID and the start time, but moves the stack.
    stack_address: u64,
}

impl Identity {
    /// Returns `None` once the process has exited, and for a thread of the kernel.
    pub fn of(pid: u32) -> Option<Self> {
        let stat = read_stat(pid).filter(|stat| !matches!(stat.state, 'Z' | 'X') && stat.vsize > 0)?;
        Some(Self { pid, start_ticks: stat.starttime, stack_address: stat.startstack })
    }

    /// When the process began, on the clock of [`crate::clock::since_boot`].
    pub fn start_time(self) -> Duration {
        from_ticks(self.start_ticks)
    }

    /// Whether the process began at `since_boot` or later. The kernel rounds a start time down to a tick.
    pub fn began_since(self, since_boot: Duration) -> bool {
        self.start_time() >= since_boot.saturating_sub(from_ticks(1))
    }

    /// The CPU time of the children that the process has waited for.
    pub fn children_cpu_nanos(self) -> Option<u64> {
        read_stat(self.pid).map(|stat| from_ticks((stat.cutime + stat.cstime).unsigned_abs()).as_nanos() as u64)
    }

    /// The process's CPU time in seconds, and its resident memory in bytes.
    pub fn usage(self) -> Option<(f64, u64)> {
        let stat = read_stat(self.pid).filter(|stat| stat.starttime == self.start_ticks)?;
        Some((from_ticks(stat.utime + stat.stime).as_secs_f64(), stat.rss * rustix::param::page_size() as u64))
    }

    /// Whether the process still runs, with any program. This needs no privilege, as any user may read a start time.
    pub fn is_alive(self) -> bool {
        Self::of(self.pid).is_some_and(|now| now.is_same_process(self))
    }

    /// Whether SIGKILL has been sent to the process. A starved one may live on for a while after that.
    pub(crate) fn is_being_killed(self) -> bool {
        const SIGKILL_BIT: u64 = 1 << (Signal::KILL.as_raw() - 1);
        Status::from_file(format!("/proc/{}/status", self.pid)).is_ok_and(|status| status.shdpnd & SIGKILL_BIT != 0)
    }

    /// Whether the process still runs the same program.
    pub fn is_current(self) -> bool {
        Self::of(self.pid) == Some(self)
    }

    /// Whether both are one process, which may have called `exec` in between.
    pub fn is_same_process(self, other: Self) -> bool {
        self.pid == other.pid && self.start_ticks == other.start_ticks
    }
}

pub(crate) fn read_stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_shows_from_when_it_is_sent() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let identity = Identity { pid: child.id(), start_ticks: 0, stack_address: 0 };
        let before = identity.is_being_killed();
        child.kill().unwrap();
        let after = identity.is_being_killed();
        child.wait().unwrap();
        assert_eq!((before, after), (false, true));
    }
}
