//! How often the events of one process sample, and how often they are read.
//!
//! Waking up costs the sampler more than a sample does, so it sleeps until a ring may be well filled. But a new thread
//! is unwatched until the next read, so reads are frequent for a while after one has come.

use std::time::{Duration, Instant};

use crate::os::perf::RECORD_BYTES;

/// A ring should last for this long, which covers a gap and the longest pause of a sampler that is short of CPU.
const RING_SPAN: Duration = Duration::from_millis(500);
const MIN_RING_SAMPLES: u128 = 7;
const MAX_RING_BYTES: usize = 2 << 20;
const MAX_GAP: Duration = Duration::from_millis(400);
const MAX_PERIODS_PER_GAP: u32 = 40;
/// A read is due once a ring has room for only this long.
const SPARE_TIME: Duration = Duration::from_millis(200);
/// But it waits until the ring is half full, or holds this many samples.
const MIN_FILL: usize = 16;
/// A gap is at most the time since the last new thread, divided by this.
const CALM_PER_GAP: u32 = 4;
/// What a ring or a thread has done is taken for a habit for this long.
const MEMORY: Duration = Duration::from_secs(1);
const MAX_SLOWDOWN: u32 = 16;
/// The rate is doubled again once no ring has been fuller than this for a while.
const MAX_FILL_TO_SPEED_UP: f64 = 0.4;

pub struct Pace {
    asked_period: Duration,
    /// The events sample this many times less often than they were asked to, because the sampler cannot keep up.
    slowdown: u32,
    /// Whether a ring has overflowed since the last call of [`Self::adapt`].
    has_overflowed: bool,
    last_overflow: Option<Instant>,
    last_well_filled: Instant,
    last_new_thread: Instant,
    last_ended_thread: Option<Instant>,
}

impl Pace {
    pub fn new(rate: u32, now: Instant) -> Self {
        Self {
            asked_period: period_of(rate),
            slowdown: 1,
            has_overflowed: false,
            last_overflow: None,
            last_well_filled: now,
            last_new_thread: now,
            last_ended_thread: None,
        }
    }

    pub fn set_rate(&mut self, rate: u32, now: Instant) {
        if period_of(rate) != self.asked_period {
            *self = Self::new(rate, now);
        }
    }

    pub fn period(&self) -> Duration {
        self.asked_period * self.slowdown
    }

    pub fn shortest_gap(&self) -> Duration {
        self.asked_period
    }

    /// The size of ring that suits the rate.
    pub fn ring_bytes(&self) -> usize {
        let samples = (RING_SPAN.as_nanos() / self.asked_period.as_nanos()).max(MIN_RING_SAMPLES);
        (samples as usize * RECORD_BYTES).next_power_of_two().min(MAX_RING_BYTES)
    }

    /// The time until the next read, if the smallest ring holds `capacity` samples.
    pub fn gap(&self, capacity: Option<usize>, now: Instant) -> Duration {
        let of_ring = capacity.map_or(Duration::MAX, |capacity| {
            let lasts = |samples: usize| self.asked_period * samples as u32;
            lasts(capacity).saturating_sub(SPARE_TIME).max(lasts((capacity / 2).min(MIN_FILL)))
        });
        let of_calm = (now - self.last_new_thread) / CALM_PER_GAP;
        let longest = (self.asked_period * MAX_PERIODS_PER_GAP).min(MAX_GAP).min(of_ring).min(of_calm);
        // The reads switch the events on and off, which must not fall into step with the app.
        longest.mul_f64(1.0 - 0.2 * fastrand::f64()).max(self.shortest_gap())
    }

    pub fn note_new_thread(&mut self, now: Instant) {
        self.last_new_thread = now;
    }

    pub fn note_ended_thread(&mut self, now: Instant) {
        self.last_ended_thread = Some(now);
    }

    pub fn do_threads_end(&self, now: Instant) -> bool {
        self.last_ended_thread.is_some_and(|last| now < last + MEMORY)
    }

    /// Notes how many samples a ring held when it was drained.
    pub fn note_fill(&mut self, samples: usize, capacity: usize, now: Instant) {
        self.has_overflowed |= samples >= capacity;
        if samples as f64 > MAX_FILL_TO_SPEED_UP * capacity as f64 {
            self.last_well_filled = now;
        }
    }

    /// Halves the rate if rings keep overflowing, since fewer samples of all the time are better than gaps.
    pub fn adapt(&mut self, now: Instant) {
        if std::mem::take(&mut self.has_overflowed) {
            if self.last_overflow.replace(now).is_some_and(|last| now < last + MEMORY) {
                self.slowdown = (2 * self.slowdown).min(MAX_SLOWDOWN);
            }
        } else if self.slowdown > 1 && now >= self.last_well_filled + MEMORY {
            self.slowdown /= 2;
            self.last_well_filled = now;
        }
    }
}

fn period_of(rate: u32) -> Duration {
    Duration::from_secs(1) / rate.max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_falls_while_reads_are_late_and_recovers_afterwards() {
        let mut now = Instant::now();
        let mut pace = Pace::new(1000, now);
        let mut period_after = |reads: u32, gap_millis: u64| {
            for _ in 0..reads {
                now += Duration::from_millis(gap_millis);
                pace.note_fill((gap_millis as u128 / pace.period().as_millis()).min(63) as usize, 63, now);
                pace.adapt(now);
            }
            pace.period().as_millis()
        };
        assert_eq!(period_after(1, 200), 1, "one late read is chance");
        assert_eq!(period_after(50, 200), 4);
        assert_eq!(period_after(200, 16), 1);
    }

    #[test]
    fn reads_are_rare_unless_a_thread_is_new_or_a_ring_is_small() {
        let start = Instant::now();
        let (pace, later) = (Pace::new(100, start), start + Duration::from_secs(5));
        assert!((320..=400).contains(&pace.gap(Some(61), later).as_millis()));
        assert!((12..=16).contains(&Pace::new(1000, start).gap(Some(61), later).as_millis()));
        assert!((120..=150).contains(&pace.gap(Some(31), later).as_millis()));
        assert_eq!([pace.gap(Some(31), start), pace.gap(Some(3), later)], [Duration::from_millis(10); 2]);
    }
}
