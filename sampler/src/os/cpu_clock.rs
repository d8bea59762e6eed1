//! The kernel's count of a process's CPU time.

use std::io;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;

/// Counts the CPU time of all of a process's threads, including those that have ended.
#[derive(Clone, Copy)]
pub struct CpuClock(ClockId);

impl CpuClock {
    pub fn of(pid: u32) -> io::Result<Self> {
        Ok(Self(ClockId::pid_cpu_clock_id(Pid::from_raw(pid.cast_signed()))?))
    }

    /// Fails once the process has exited.
    pub fn read(self) -> io::Result<Duration> {
        Ok(self.0.now()?.into())
    }
}

/// The CPU time that the sampler itself has used.
pub fn own_cpu_time() -> Duration {
    CpuClock(ClockId::CLOCK_PROCESS_CPUTIME_ID).read().unwrap_or_default()
}
