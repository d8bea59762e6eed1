//! A limit on how fast something may be used.

use std::time::{Duration, Instant};

/// A token bucket.
#[derive(Clone, Debug)]
pub struct TokenBucket {
    capacity: f64,
    per_second: f64,
    left: f64,
    at: Instant,
}

impl TokenBucket {
    /// A full bucket, which takes `refill` to fill up again from empty.
    pub fn new(capacity: u64, refill: Duration, now: Instant) -> Self {
        Self {
            capacity: capacity as f64,
            per_second: capacity as f64 / refill.as_secs_f64(),
            left: capacity as f64,
            at: now,
        }
    }

    /// Takes `amount` if the bucket holds that much, and returns whether it did.
    pub fn take(&mut self, amount: u64, now: Instant) -> bool {
        self.left =
            self.capacity.min(self.left + self.per_second * now.saturating_duration_since(self.at).as_secs_f64());
        self.at = now;
        let is_enough = self.left >= amount as f64;
        if is_enough {
            self.left -= amount as f64;
        }
        is_enough
    }

    pub fn give_back(&mut self, amount: u64) {
        self.left += amount as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_comes_back_evenly_and_does_not_pile_up() {
        let start = Instant::now();
        let (mut bucket, at) =
            (TokenBucket::new(10, Duration::from_secs(10), start), |second| start + Duration::from_secs(second));
        let taken = [(10, 0), (1, 0), (3, 2), (3, 3), (11, 1000), (10, 1000)]
            .map(|(amount, second)| bucket.take(amount, at(second)));
        assert_eq!(taken, [true, false, false, true, false, true]);
    }
}
