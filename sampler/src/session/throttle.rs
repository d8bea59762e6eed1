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
/// What the sampler did not use of its budget may be spent within this time, which is the period of a CPU limit.
///
/// In a pod that is at its limit, an ephemeral container runs only in the part of each period in which the app does.
/// That is when there is something to see, so it must not pause then for a budget that it had no chance to use.
const MAX_SAVINGS: Duration = Duration::from_millis(100);

pub struct Throttle {
    /// The share of a core that the sampler may use.
    cores: f64,
    average_step_cost: Duration,
    /// The time at which the budget will have paid for the steps so far.
    paid_at: Instant,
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
            paid_at: Instant::now(),
            accounted_cpu_time: own_cpu_time(),
            measured_at: Instant::now(),
            steps_since_measurement: 0,
            exempt_from: None,
        }
    }

    pub fn set_cores(&mut self, cores: f64) {
        self.cores = cores;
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
        self.charge_step(now)
    }

    /// Returns the pause that the step calls for.
    fn charge_step(&mut self, now: Instant) -> Duration {
        let from = self.paid_at.max(now.checked_sub(MAX_SAVINGS).unwrap_or(now));
        self.paid_at = (from + self.average_step_cost.div_f64(self.cores)).min(now + MAX_PAUSE);
        self.paid_at.saturating_duration_since(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps of 0.3 ms that 1.2% of a core gives in 10 s, if one is wanted every 10 ms of the time that it may run.
    fn steps(millis_of_each_hundred: u64) -> u32 {
        let mut throttle = Throttle { average_step_cost: Duration::from_micros(300), ..Throttle::new(0.012) };
        let (start, mut millis, mut steps) = (Instant::now(), 0_u64, 0);
        while millis < 10_000 {
            let pause = throttle.charge_step(start + Duration::from_millis(millis));
            steps += 1;
            millis += (pause.as_millis() as u64).max(10);
            if millis % 100 >= millis_of_each_hundred {
                millis = millis.next_multiple_of(100);
            }
        }
        steps
    }

    #[test]
    fn a_sampler_keeps_to_its_budget_and_does_not_pause_while_a_throttled_pod_runs() {
        assert!((395..=405).contains(&steps(100)), "{}", steps(100));
        assert!((198..=200).contains(&steps(20)), "{}", steps(20));
    }
}
