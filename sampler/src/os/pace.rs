//! Keeps a long read of a process, such as a walk of its heap, to its share of a CPU, and to its time.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// The walk works for about this long between two sleeps.
const SLICE: Duration = Duration::from_millis(10);
/// A walk that was held up may catch up by this much, and no more.
const MAX_CREDIT: Duration = Duration::from_millis(100);
const MIN_CORES: f64 = 0.001;

#[derive(Clone, Copy)]
pub struct Pace {
    began: Instant,
    time: Duration,
    cores: f64,
    slice_began: Instant,
    /// The CPU time that has been accounted for, and the moment until which it has used up the share.
    cpu_time: Duration,
    paid_until: Instant,
}

impl Pace {
    pub fn begin(time: Duration, cores: f64) -> Self {
        let now = Instant::now();
        Self { began: now, time, cores: cores.max(MIN_CORES), slice_began: now, cpu_time: cpu_time(), paid_until: now }
    }

    /// A function that rests as [`Self::rest`] does, for code that knows nothing of the pace.
    ///
    /// It returns false once the time is up. The work must end then, since it gets no more rests.
    pub fn keeper(shared: Rc<Cell<Self>>) -> impl FnMut() -> bool {
        move || {
            let mut pace = shared.get();
            pace.rest();
            shared.set(pace);
            pace.share_of_time() < 1.0
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// It is 1 or more once the time is up.
    pub fn share_of_time(&self) -> f64 {
        self.elapsed().div_duration_f64(self.time.max(Duration::from_nanos(1)))
    }

    /// If a slice has ended, sleeps for as long as it takes to keep to the share, and returns true.
    pub fn rest(&mut self) -> bool {
        let now = Instant::now();
        if now - self.slice_began < SLICE {
            return false;
        }
        let used = cpu_time().saturating_sub(self.cpu_time);
        self.cpu_time += used;
        let earliest = self.slice_began.checked_sub(MAX_CREDIT).unwrap_or(self.slice_began);
        self.paid_until = self.paid_until.max(earliest) + used.div_f64(self.cores);
        let time_left = self.time.saturating_sub(now - self.began);
        std::thread::sleep(self.paid_until.saturating_duration_since(now).min(time_left));
        self.slice_began = Instant::now();
        true
    }
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_spread_over_the_time_that_its_share_of_a_cpu_needs() {
        let start = cpu_time();
        let mut pace = Pace::begin(Duration::from_secs(60), 0.1);
        while !(pace.rest() && cpu_time() - start >= Duration::from_millis(40)) {}
        assert!(pace.elapsed() >= Duration::from_millis(380), "{:?}", pace.elapsed());
    }
}
