//! What a step of the sampler costs, and so how often it can afford one.
//!
//! Being throttled would stall the sidecar's other work and space the samples unevenly, so the rate drops first.

use std::time::{Duration, Instant};

use crate::sys::CpuClock;

/// Reading our own CPU time is a system call, so it is not done at each step.
const READING_GAP: Duration = Duration::from_millis(50);
/// A cost that comes once, such as attaching to a new process, must not stall a whole capture.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct StepCost {
    average: Duration,
    /// Our CPU time that is accounted for, when it was read, and how many steps ago.
    counted: Duration,
    read_at: Instant,
    steps: u32,
    /// Our CPU time before a step that does not count.
    left_out_from: Option<Duration>,
}

impl StepCost {
    pub fn new() -> Self {
        Self { average: Duration::ZERO, counted: own_cpu(), read_at: Instant::now(), steps: 0, left_out_from: None }
    }

    /// A capture's first step costs as much as hundreds of others. Pausing for it would leave the start unsampled.
    pub fn leave_out_next_step(&mut self) {
        self.left_out_from = Some(own_cpu());
    }

    /// How long after the start of the step that has just ended the next may begin, to stay within `cores`.
    pub fn pause_after_step(&mut self, now: Instant, cores: f64) -> Duration {
        self.steps += 1;
        if let Some(before) = self.left_out_from.take() {
            self.counted += own_cpu().saturating_sub(before);
        } else if now >= self.read_at + READING_GAP {
            let used = own_cpu();
            self.average = (self.average + used.saturating_sub(self.counted) / self.steps) / 2;
            (self.counted, self.read_at, self.steps) = (used, now, 0);
        }
        self.average.div_f64(cores).min(LONGEST_PAUSE)
    }
}

fn own_cpu() -> Duration {
    CpuClock::OWN.read().unwrap_or_default()
}
