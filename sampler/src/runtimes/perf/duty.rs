//! Switches a process's events off for part of the time, if they would cost the app too much.
//!
//! The kernel stops an event's timer whenever its thread leaves a CPU, and starts it when the thread comes back. That
//! costs the thread the same at any rate of sampling. All events go off together, so that threads stay comparable.

use std::time::Duration;

/// What an event adds to each switch, as measured in a virtual machine.
const NANOS_PER_SWITCH: f64 = 2600.0;
/// The events may cost this share of the app's CPU time.
const MAX_SHARE: f64 = 0.01;
/// An app that uses fewer cores than this has the allowance of one that uses this many.
const MIN_CORES: f64 = 0.5;
/// Savings do not grow beyond one core's allowance for this many of the shortest gaps between reads.
const MAX_BALANCE_GAPS: f64 = 200.0;
/// A burst of switches is noticed only after a whole gap. So that it is paid for, a debt may be this many times as large.
const MAX_DEBT_RATIO: f64 = 5.0;

#[derive(Default)]
pub struct Duty {
    /// The allowance that has not been spent. The events are off while it is negative.
    balance_nanos: f64,
    is_costly: bool,
}

impl Duty {
    /// Takes what the process has done since the last read. `switches` are those of the threads with events.
    pub fn update(&mut self, elapsed: Duration, used_nanos: u64, switches: u64, shortest_gap: Duration) {
        let allowance = MAX_SHARE * (used_nanos as f64).max(MIN_CORES * elapsed.as_nanos() as f64);
        let cost = switches as f64 * NANOS_PER_SWITCH;
        let spent = if self.is_on() { cost } else { 0.0 };
        let cores = (used_nanos as f64 / (elapsed.as_nanos() as f64 + 1.0)).max(1.0);
        let bound = MAX_BALANCE_GAPS * MAX_SHARE * cores * shortest_gap.as_nanos() as f64;
        self.balance_nanos = (self.balance_nanos + allowance - spent).clamp(-MAX_DEBT_RATIO * bound, bound);
        self.is_costly = cost > allowance;
    }

    pub fn is_on(&self) -> bool {
        // The clocks lag, so a short read can show a few switches with no CPU time to pay for them.
        const GRACE_NANOS: f64 = 500_000.0;
        self.balance_nanos > -GRACE_NANOS
    }

    /// Whether the events are on, and cost more than they earn.
    pub fn is_overspending(&self) -> bool {
        self.is_on() && self.is_costly
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a minute for which the events are on.
    fn share_on(cores: f64, switches_per_second: u64) -> f64 {
        let gap = Duration::from_millis(10);
        let mut duty = Duty::default();
        let mut is_on_after_read = || {
            duty.update(gap, (cores * 1e7) as u64, switches_per_second / 100, gap);
            duty.is_on()
        };
        (0..6000).filter(|_| is_on_after_read()).count() as f64 / 6000.0
    }

    #[test]
    fn the_events_are_on_for_as_long_as_a_hundredth_of_the_apps_time_pays_for() {
        assert_eq!([share_on(1.0, 3000), share_on(0.05, 1500), share_on(8.0, 30_000)], [1.0; 3]);
        for switches_per_second in [10_000, 200_000] {
            let cost = share_on(1.0, switches_per_second) * switches_per_second as f64 * NANOS_PER_SWITCH / 1e9;
            assert!((0.009..0.011).contains(&cost), "{switches_per_second}: {cost}");
        }
    }
}
