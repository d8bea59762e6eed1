//! The units and the clock in which /proc gives times.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Converts the clock ticks in which /proc counts time.
pub fn from_ticks(ticks: u64) -> Duration {
    Duration::from_nanos(ticks.saturating_mul(1_000_000_000 / rustix::param::clock_ticks_per_second()))
}

/// The time now, on the clock by which the kernel notes when a process began.
pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or(Duration::MAX)
}

/// The time now, on the clock of perf events, of V8's samples and of libuv's loop.
pub fn monotonic() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}
