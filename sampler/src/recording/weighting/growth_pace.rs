//! Decides how often history samples memory: slowly until a process passes its peak, and then fast for a while.

use std::time::{Duration, Instant};

/// History samples fast once peaks have risen by this much.
const NOTABLE_BYTES: u64 = 1 << 20;
/// Peaks that creep up more slowly than this do not count. Any warm app has them, and the short time of sampling fast
/// would see only a few of their pages.
const CREEP_BYTES_PER_SECOND: f64 = 65_536.0;
const FAST_PERIOD: Duration = Duration::from_millis(4);
const FAST_FOR: Duration = Duration::from_secs(2);
/// A leak often grows in steps, one for each request of some kind. A rise of this much counts as a step.
const STEP_BYTES: u64 = 2 << 20;
/// After two steps that are no further apart than this, history expects a third.
const MAX_STEP_GAP: Duration = Duration::from_secs(60);
/// History samples at this period while it expects a step.
pub const EXPECTANT_PERIOD: Duration = Duration::from_millis(12);
/// The sample that tells whether memory is still rising comes this soon.
const FOLLOW_UP_PERIOD: Duration = Duration::from_millis(1);

pub struct Pace {
    slow_period: Duration,
    /// By how much peaks have risen since that last changed the pace, less what may have been creep.
    unnoticed_bytes: u64,
    adapted_at: Instant,
    /// By how much peaks have risen since sampling became fast.
    burst_bytes: u64,
    fast_until: Instant,
    expectant_until: Instant,
    last_step: Option<Instant>,
    follow_up: FollowUp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FollowUp {
    None,
    NextTick,
    /// A follow-up gets none of its own, so that follow-ups at most double the cost.
    ThisTick,
}

impl Pace {
    pub fn new(slow_period: Duration, now: Instant) -> Self {
        Self {
            slow_period,
            unnoticed_bytes: 0,
            adapted_at: now,
            burst_bytes: 0,
            fast_until: now,
            expectant_until: now,
            last_step: None,
            follow_up: FollowUp::None,
        }
    }

    pub fn set_slow_period(&mut self, period: Duration) {
        self.slow_period = period;
    }

    pub fn begin_tick(&mut self) {
        self.follow_up = if self.follow_up == FollowUp::NextTick { FollowUp::ThisTick } else { FollowUp::None };
    }

    pub fn add_peak_growth(&mut self, bytes: u64) {
        self.unnoticed_bytes += bytes;
    }

    /// Asks for the next tick to come at once.
    pub fn follow_up(&mut self) {
        if self.follow_up == FollowUp::None {
            self.follow_up = FollowUp::NextTick;
        }
    }

    /// Takes note of the latest rises, and returns the time between samples from now on.
    pub fn adapt(&mut self, now: Instant) -> Duration {
        if self.unnoticed_bytes >= NOTABLE_BYTES {
            self.speed_up(now);
        }
        let creep = CREEP_BYTES_PER_SECOND * (now - std::mem::replace(&mut self.adapted_at, now)).as_secs_f64();
        self.unnoticed_bytes = self.unnoticed_bytes.saturating_sub(creep as u64);
        if self.follow_up == FollowUp::NextTick {
            FOLLOW_UP_PERIOD
        } else if now < self.fast_until {
            FAST_PERIOD
        } else if now < self.expectant_until {
            EXPECTANT_PERIOD
        } else {
            self.slow_period
        }
    }

    fn speed_up(&mut self, now: Instant) {
        if now >= self.fast_until {
            self.burst_bytes = 0;
        }
        self.burst_bytes += std::mem::take(&mut self.unnoticed_bytes);
        self.fast_until = now + FAST_FOR;
        if self.burst_bytes < STEP_BYTES {
            return;
        }
        if let Some(last_step) = self.last_step.replace(now) {
            let gap = now - last_step;
            if gap <= MAX_STEP_GAP {
                self.expectant_until = self.expectant_until.max(now + 2 * gap);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_its_third_step_a_leak_is_seen_closely_and_one_spike_costs_little() {
        let start = Instant::now();
        let mut pace = Pace::new(Duration::from_millis(200), start);
        // Returns whether history was sampling often enough to blame code for the rise.
        let mut rise = |second, bytes| {
            let now = start + Duration::from_secs(second);
            let was_watched = pace.adapt(now) <= EXPECTANT_PERIOD;
            pace.add_peak_growth(bytes);
            pace.adapt(now);
            was_watched
        };
        let watched = [0, 20, 45, 60, 61, 85, 1000, 1003].map(|second| rise(second, 4 << 20));
        assert_eq!(watched, [false, false, true, true, true, true, false, false]);
        // Small rises, which any app has while its heap settles, are no steps.
        assert_eq!([2000, 2020, 2030].map(|second| rise(second, 1 << 20)), [false; 3]);
    }

    #[test]
    fn a_peak_that_creeps_is_never_sampled_fast_and_one_that_climbs_is() {
        let fast_seconds = |bytes_per_second| {
            let start = Instant::now();
            let mut pace = Pace::new(Duration::from_millis(200), start);
            let is_fast = |&second: &u64| {
                pace.add_peak_growth(bytes_per_second);
                pace.adapt(start + Duration::from_secs(second)) == FAST_PERIOD
            };
            (1..=100).filter(is_fast).count()
        };
        assert_eq!([60 << 10, 320 << 10, 1 << 20].map(fast_seconds), [0, 49, 100]);
    }
}
