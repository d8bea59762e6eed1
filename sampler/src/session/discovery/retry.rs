//! Decides when a process that is not sampled is inspected again. No outcome is final, and none is retried in haste.
//!
//! Each wait is a share of the time for which the obstacle has lasted. So a brief obstacle costs little of a profile,
//! and a lasting one costs little CPU.

use std::time::{Duration, Instant};

use podspy_procinfo::proc_file::{ProcFile, number};

use crate::os::cpu_clock::CpuClock;

const MIN_WAIT: Duration = Duration::from_millis(20);
/// The longest wait for a process that has changed since the last attempt.
const MAX_WAIT_AFTER_CHANGE: Duration = Duration::from_secs(30);
const MAX_WAIT: Duration = Duration::from_secs(300);
/// A program has usually loaded its libraries by the time it has run for this long.
const LOADING_TIME: Duration = Duration::from_secs(1);
/// A process that has been starting for longer than this is not expected to finish at any moment.
const STARTING_TIME: Duration = Duration::from_secs(60);

/// Why some recording does not sample a process. Where recordings differ, the later variant sets the pace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// It is not the app's, is native code or in another language, or is outside the capture. It may yet load an interpreter.
    Unwanted,
    /// Its interpreter is not set up yet.
    Starting,
    /// It could not be read.
    Failed,
}

/// The attempts that have been made on one process.
pub struct Retry {
    pid: u32,
    obstacle: Obstacle,
    since: Instant,
    last_attempt: Instant,
    /// The figures just before the last attempt.
    signal: Signal,
    /// Whether the last attempt left no obstacle.
    has_succeeded: bool,
    /// Whether the last attempt came too soon to take the process for native code.
    pub was_too_new: bool,
}

/// Figures that are far cheaper than an inspection, and that change if one could have a new outcome.
#[derive(Default)]
struct Signal {
    cpu_time: Option<Duration>,
    library_pages: Option<u64>,
}

impl Retry {
    pub fn new(pid: u32, now: Instant) -> Self {
        let signal = Signal::default();
        Self {
            pid,
            obstacle: Obstacle::Unwanted,
            since: now,
            last_attempt: now,
            signal,
            has_succeeded: false,
            was_too_new: false,
        }
    }

    /// Makes the waits short again.
    pub fn restart(&mut self, now: Instant) {
        self.since = now;
        self.last_attempt = now;
    }

    /// Notes how the process stands now.
    pub fn note(&mut self, obstacle: Option<Obstacle>, now: Instant) {
        let had_succeeded = std::mem::replace(&mut self.has_succeeded, obstacle.is_none());
        match obstacle {
            Some(obstacle) if obstacle != self.obstacle => {
                self.obstacle = obstacle;
                self.restart(now);
            }
            // An engine may attach and then fail, again and again. That must not make the waits short.
            Some(_) if had_succeeded => self.last_attempt = now,
            _ => {}
        }
    }

    /// Is called just before an attempt, so that a change during the attempt leads to another.
    pub fn begin_attempt(&mut self, now: Instant) {
        self.last_attempt = now;
        self.signal = Signal { cpu_time: cpu_time(self.pid), library_pages: library_pages(self.pid) };
    }

    pub fn is_due(&mut self, now: Instant) -> bool {
        let Waits { after_change, anyway } = waits(self.obstacle, self.last_attempt - self.since);
        let waited = now - self.last_attempt;
        waited >= anyway || (waited >= after_change && self.has_changed())
    }

    /// Whether the process may become readable at any moment, so that searches should be frequent.
    pub fn is_imminent(&self, now: Instant) -> bool {
        let span = match self.obstacle {
            Obstacle::Unwanted => LOADING_TIME,
            Obstacle::Starting => STARTING_TIME,
            Obstacle::Failed => Duration::ZERO,
        };
        !self.has_succeeded && now < self.since + span
    }

    fn has_changed(&mut self) -> bool {
        // Most such processes sleep, and their clock costs far less to read than a file.
        let cpu_time = cpu_time(self.pid);
        if cpu_time == self.signal.cpu_time {
            return false;
        }
        if self.obstacle == Obstacle::Unwanted && library_pages(self.pid) == self.signal.library_pages {
            self.signal.cpu_time = cpu_time;
            return false;
        }
        true
    }
}

/// The time from one attempt to the next.
struct Waits {
    /// If the process has run since, or for an unwanted one if it has mapped something.
    after_change: Duration,
    anyway: Duration,
}

/// The obstacle had `lasted` for this long at the last attempt.
fn waits(obstacle: Obstacle, lasted: Duration) -> Waits {
    let (after_change, anyway) = match obstacle {
        Obstacle::Unwanted => ((lasted / 4).min(MAX_WAIT_AFTER_CHANGE), MAX_WAIT),
        Obstacle::Starting => ((lasted / 10).min(MAX_WAIT_AFTER_CHANGE), lasted / 2),
        // A failed attach can cost a tenth of a second.
        Obstacle::Failed => (lasted * 2, lasted * 2),
    };
    Waits { after_change: after_change.clamp(MIN_WAIT, MAX_WAIT), anyway: anyway.clamp(MIN_WAIT, MAX_WAIT) }
}

fn cpu_time(pid: u32) -> Option<Duration> {
    CpuClock::of(pid).and_then(CpuClock::read).ok()
}

/// The size of what a process has mapped, without its heap and stacks. Loading a library changes it.
fn library_pages(pid: u32) -> Option<u64> {
    const ALL: usize = 0;
    const DATA_AND_STACK: usize = 5;
    ProcFile::new(format!("/proc/{pid}/statm"))
        .parse(|text| number(text, ALL)?.checked_sub(number(text, DATA_AND_STACK)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No process has this PID, so it never seems to change.
    const UNCHANGING: u32 = 1 << 23;

    /// The seconds of an hour in which a process is tried again, with a search every two.
    fn attempts(obstacle: Obstacle, attaches_and_then_fails: bool) -> Vec<u64> {
        let start = Instant::now();
        let mut retry = Retry::new(UNCHANGING, start);
        let mut seconds = Vec::new();
        for second in (0..3600).step_by(2) {
            let now = start + Duration::from_secs(second);
            retry.note(Some(obstacle), now);
            if retry.is_due(now) {
                seconds.push(second);
                retry.begin_attempt(now);
                retry.note(Some(obstacle).filter(|_| !attaches_and_then_fails), now);
            }
        }
        seconds
    }

    #[test]
    fn a_failure_is_retried_soon_and_then_every_five_minutes_for_ever() {
        let seconds = attempts(Obstacle::Failed, false);
        assert_eq!(seconds[..8], [2, 6, 18, 54, 162, 462, 762, 1062]);
        assert_eq!(seconds.last(), Some(&3462));
    }

    #[test]
    fn an_engine_that_attaches_and_then_fails_backs_off_too() {
        assert_eq!(attempts(Obstacle::Failed, true)[..6], [2, 12, 42, 132, 402, 704]);
    }

    #[test]
    fn a_program_in_another_language_is_left_alone_while_it_does_not_change() {
        assert_eq!(attempts(Obstacle::Unwanted, false)[..3], [300, 600, 900]);
    }
}
