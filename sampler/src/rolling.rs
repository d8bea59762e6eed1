//! What makes a recording history: segments, and looks at memory that are frequent only while it grows.

use std::time::{Duration, Instant};

use crate::tally::Tally;

const SEGMENT: Duration = Duration::from_secs(10);
/// A process must pass its peak by this much to be looked at closely.
const NOTABLE_BYTES: u64 = 256 << 10;
const CLOSE_PERIOD: Duration = Duration::from_millis(3);
const CLOSE_FOR: Duration = Duration::from_secs(2);

pub struct Rolling {
    pub segment_end: Instant,
    close_until: Instant,
}

impl Rolling {
    pub fn new(now: Instant) -> Self {
        Self { segment_end: now + SEGMENT, close_until: now }
    }

    pub fn begin_segment(&mut self, now: Instant) {
        self.segment_end = now + SEGMENT;
    }

    /// Before each look. Returns the period, if it is to be shorter than usual.
    pub fn pace_growth(&mut self, tally: &mut Tally, now: Instant) -> Option<Duration> {
        // Whatever is decided now, the coming look covers the gap that was decided before.
        tally.is_coarse = now >= self.close_until;
        if tally.new_peak_bytes >= NOTABLE_BYTES {
            (tally.new_peak_bytes, self.close_until) = (0, now + CLOSE_FOR);
        }
        (now < self.close_until).then_some(CLOSE_PERIOD)
    }
}
