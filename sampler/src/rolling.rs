//! What makes a recording history: segments, and looks at memory that are frequent only while it grows.

use std::time::{Duration, Instant};

pub const SEGMENT: Duration = Duration::from_secs(10);
/// The app must pass its peak by this much to be looked at closely.
const NOTABLE_BYTES: u64 = 1 << 20;
const CLOSE_PERIOD: Duration = Duration::from_millis(4);
const CLOSE_FOR: Duration = Duration::from_secs(2);
/// A leak often grows in steps, one for each request of some kind. After two, the next is waited for.
const STEP_BYTES: u64 = 2 << 20;
const WAITING_PERIOD: Duration = Duration::from_millis(12);
const LONGEST_STEP_GAP: Duration = Duration::from_secs(60);
/// After a longer gap between looks, planned or not, the running code says nothing of what grew.
pub const LONGEST_CLOSE_GAP: Duration = WAITING_PERIOD.saturating_mul(3);

pub struct Rolling {
    pub segment_end: Instant,
    segment: Duration,
    close_until: Instant,
    waiting_until: Instant,
    /// Since it was last quiet.
    risen_bytes: u64,
    last_step: Option<Instant>,
}

impl Rolling {
    pub fn new(now: Instant, segment: Duration) -> Self {
        Self {
            segment_end: now + segment,
            segment,
            close_until: now,
            waiting_until: now,
            risen_bytes: 0,
            last_step: None,
        }
    }

    pub fn begin_segment(&mut self, now: Instant) {
        self.segment_end = now + self.segment;
    }

    /// The time between looks at memory, if it is short enough to tell which code made it grow.
    pub fn growth_period(&self, now: Instant) -> Option<Duration> {
        (now < self.close_until).then_some(CLOSE_PERIOD).or((now < self.waiting_until).then_some(WAITING_PERIOD))
    }

    /// Takes the bytes by which peaks have risen, once they are enough to matter.
    pub fn note_growth(&mut self, new_peak_bytes: &mut u64, now: Instant) {
        if *new_peak_bytes < NOTABLE_BYTES {
            return;
        }
        self.risen_bytes = std::mem::take(new_peak_bytes) + if now < self.close_until { self.risen_bytes } else { 0 };
        self.close_until = now + CLOSE_FOR;
        if self.risen_bytes < STEP_BYTES {
            return;
        }
        if let Some(gap) = self.last_step.replace(now).map(|last| now - last).filter(|&gap| gap <= LONGEST_STEP_GAP) {
            self.waiting_until = self.waiting_until.max(now + 2 * gap);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_its_third_step_a_leak_is_seen_closely_and_one_spike_costs_little() {
        let start = Instant::now();
        let (mut rolling, at) = (Rolling::new(start, SEGMENT), |second| start + Duration::from_secs(second));
        let step = |second| {
            let was_watched = rolling.growth_period(at(second)).is_some();
            rolling.note_growth(&mut (4 << 20), at(second));
            was_watched
        };
        assert_eq!([0, 20, 45, 60, 61, 85, 1000, 1003].map(step), [false, false, true, true, true, true, false, false]);
        // As any app's heap settles.
        [2000, 2020].into_iter().for_each(|second| rolling.note_growth(&mut (1 << 20), at(second)));
        assert_eq!(rolling.growth_period(at(2030)), None);
    }
}
