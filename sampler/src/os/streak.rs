//! Tells from a thread's counters alone that it hardly ever leaves its CPU, which saves asking where it is.
//!
//! Such a thread may have left within the kernel's last tick, and is then wrongly taken to run. By the constants here,
//! that comes to at most 1.5% of its samples.

use std::time::{Duration, Instant};

use super::sched_files::RunCounters;

const MIN_LENGTH: Duration = Duration::from_secs(1);
/// A thread may be off its CPU for its time divided by this.
const ALLOWANCE_DIVISOR: u32 = 100;
/// The counters lag by up to one of the kernel's ticks. Where a tick is longer than this, no streak lasts.
const MAX_TIME_OFF: Duration = Duration::from_millis(5);

pub struct Streak {
    began_at: Instant,
    counters: RunCounters,
    counted_at: Instant,
    /// The time that its CPU time does not explain, less the allowance.
    time_off: Duration,
    /// For how long it ran at a time between the last two counts.
    burst: Duration,
}

impl Streak {
    pub fn new(now: Instant) -> Self {
        let counters = RunCounters::default();
        Self { began_at: now, counters, counted_at: now, time_off: Duration::ZERO, burst: Duration::ZERO }
    }

    /// Returns whether the streak is long enough, and the thread has kept one CPU since the last call.
    pub fn extend(&mut self, counters: RunCounters, now: Instant) -> bool {
        let before = std::mem::replace(&mut self.counters, counters);
        let elapsed = now - std::mem::replace(&mut self.counted_at, now);
        let used =
            Duration::from_nanos(counters.cpu_nanos.saturating_sub(before.cpu_nanos)).min(elapsed + MAX_TIME_OFF);
        let arrivals = counters.arrivals.saturating_sub(before.arrivals);
        self.burst = used / u32::try_from(arrivals + 1).unwrap_or(u32::MAX);
        self.time_off = (self.time_off + elapsed).saturating_sub(used + elapsed / ALLOWANCE_DIVISOR);
        if self.time_off > MAX_TIME_OFF {
            self.time_off = Duration::ZERO;
            self.began_at = now;
        }
        arrivals == 0 && now - self.began_at >= MIN_LENGTH
    }

    pub fn burst(&self) -> Duration {
        self.burst
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of the samples in a minute at which a streak is claimed, how many there are and how many are wrong. The thread
    /// runs for `on` and rests for `off` milliseconds in turn, and the kernel ticks every 4.
    fn claims(on: u64, off: u64) -> (u32, u32) {
        let start = Instant::now();
        let mut streak = Streak::new(start);
        let (mut claimed, mut wrong) = (0, 0);
        for millis in (0..60_000).step_by(7) {
            let (rounds, phase) = (millis / (on + off), millis % (on + off));
            let counted = if phase < on { phase / 4 * 4 } else { on };
            let counters =
                RunCounters { cpu_nanos: (rounds * on + counted) * 1_000_000, waited_nanos: 0, arrivals: rounds + 1 };
            let is_claimed = streak.extend(counters, start + Duration::from_millis(millis));
            claimed += u32::from(is_claimed);
            wrong += u32::from(is_claimed && phase >= on);
        }
        (claimed, wrong)
    }

    #[test]
    fn only_a_thread_that_hardly_rests_has_a_streak_and_that_is_seldom_wrong() {
        assert!(matches!(claims(100_000, 0), (8400.., 0)));
        for (on, off) in [(3, 3), (30, 70), (95, 5), (900, 100)] {
            assert_eq!(claims(on, off), (0, 0), "{on} ms on and {off} off");
        }
        for (on, off) in [(1010, 6), (1100, 900), (400, 3), (5000, 5000)] {
            let (_, wrong) = claims(on, off);
            let running = 60_000 / 7 * on / (on + off);
            assert!(f64::from(wrong) <= 0.015 * running as f64, "{on} ms on and {off} off: {wrong} of {running}");
        }
    }
}
