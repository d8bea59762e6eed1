//! Measures what a step of the sampler costs, and so how often it can afford one.
//!
//! If the kernel throttled the sidecar, its other work would stall and the samples would be spaced unevenly. So the
//! sampler lowers its own rate first.

use std::time::{Duration, Instant};

use crate::os::cpu_clock::own_cpu_time;

/// Reading our own CPU time is a system call, so it is done only this often.
const MEASUREMENT_GAP: Duration = Duration::from_millis(50);
/// A cost that comes once, such as attaching to a new process, must not stall a capture for longer than this.
const MAX_PAUSE: Duration = Duration::from_millis(250);

pub struct Throttle {
    /// The share of a core that the sampler may use.
    cores: f64,
    average_step_cost: Duration,
    /// Our CPU time at the last measurement, plus that of the exempt steps since.
    accounted_cpu_time: Duration,
    measured_at: Instant,
    steps_since_measurement: u32,
    /// Our CPU time before the work that is exempt, if there is any.
    exempt_from: Option<Duration>,
}

impl Throttle {
    pub fn new(cores: f64) -> Self {
        Self {
            cores,
            average_step_cost: Duration::ZERO,
            accounted_cpu_time: own_cpu_time(),
            measured_at: Instant::now(),
            steps_since_measurement: 0,
            exempt_from: None,
        }
    }

    /// Leaves out the cost of all that is done from now until the end of the next step.
    ///
    /// Starting a capture costs as much as hundreds of steps. Pausing for that would leave its start unsampled.
    pub fn exempt_next_step(&mut self) {
        self.exempt_from.get_or_insert_with(own_cpu_time);
    }

    /// How long after `now`, when the step that has just ended began, the next may begin.
    pub fn pause_after_step(&mut self, now: Instant) -> Duration {
        self.steps_since_measurement += 1;
        if let Some(before) = self.exempt_from.take() {
            self.accounted_cpu_time += own_cpu_time().saturating_sub(before);
        } else if now >= self.measured_at + MEASUREMENT_GAP {
            let cpu_time = own_cpu_time();
            let step_cost = cpu_time.saturating_sub(self.accounted_cpu_time) / self.steps_since_measurement;
            self.average_step_cost = (self.average_step_cost + step_cost) / 2;
            self.accounted_cpu_time = cpu_time;
            self.measured_at = now;
            self.steps_since_measurement = 0;
        }
        self.average_step_cost.div_f64(self.cores).min(MAX_PAUSE)
    }
}
