//! Notices a reader that has stopped working. What it found when it attached may have been half built, or be gone.

use std::time::{Duration, Instant};

/// Even a very busy process gives a whole stack in fewer tries than this.
const MAX_FAILURES_IN_A_ROW: u32 = 10;
const FIRST_PATIENCE: Duration = Duration::from_millis(500);
/// Attaching is costly and may not help, so it is repeated ever more rarely.
const MAX_PATIENCE: Duration = Duration::from_secs(300);
const PATIENCE_GROWTH: u32 = 4;

pub struct Watchdog {
    failing_since: Option<Instant>,
    failures: u32,
    /// For how long every read must fail before the reader is replaced.
    patience: Duration,
}

impl Watchdog {
    pub fn new() -> Self {
        Self { failing_since: None, failures: 0, patience: FIRST_PATIENCE }
    }

    /// Notes a read that gave a stack.
    pub fn note_success(&mut self) {
        self.failing_since = None;
        self.failures = 0;
    }

    /// Notes a read that lost all its stacks, and returns whether the reader is to be replaced now.
    pub fn note_failure(&mut self, now: Instant) -> bool {
        self.failures = self.failures.saturating_add(1);
        let since = *self.failing_since.get_or_insert(now);
        if self.failures < MAX_FAILURES_IN_A_ROW || now < since + self.patience {
            return false;
        }
        *self = Self { patience: (self.patience * PATIENCE_GROWTH).min(MAX_PATIENCE), ..Self::new() };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a reader is replaced, if it is read ten times a second for a minute.
    fn replacements(succeeds: impl Fn(u32) -> bool) -> Vec<u32> {
        let start = Instant::now();
        let mut watchdog = Watchdog::new();
        let mut seconds = Vec::new();
        for read in 0..600 {
            if succeeds(read) {
                watchdog.note_success();
            } else if watchdog.note_failure(start + read * Duration::from_millis(100)) {
                seconds.push(read / 10);
            }
        }
        seconds
    }

    #[test]
    fn only_a_reader_that_always_fails_is_replaced_and_ever_more_rarely() {
        assert_eq!(replacements(|_| false), [0, 3, 11, 43]);
        assert!(replacements(|read| read % 8 == 0).is_empty());
    }
}
