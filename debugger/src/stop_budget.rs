//! How much longer the app may stay stopped.
//!
//! The kubelet kills the app after enough probes in a row have timed out, and nobody knows at which moments it probes.
//! Short runs between stops, as in stepping, may miss them all. So the budget keeps the app's whole history, and tries
//! every moment at which the probes could fall.

use std::time::Duration;

use podspy_api::debug::Liveness;

pub const TICK: Duration = Duration::from_millis(50);
/// A run this long makes up for any stop, because a leader can renew its lease in it.
const FULL_RECOVERY: Duration = Duration::from_secs(3);

pub struct StopBudget {
    liveness: Option<Liveness>,
    max_stop: Duration,
    /// For each tick, in how many of the ticks up to it the app was stopped.
    stopped_until: Vec<u32>,
    /// The stopped ticks that runs have not yet made up for. A tick of running makes up for two.
    debt_ticks: usize,
    /// For how many ticks the app has run since it was last stopped.
    running_ticks: usize,
}

fn ticks(span: Duration) -> usize {
    usize::try_from(span.as_millis() / TICK.as_millis()).unwrap_or(usize::MAX)
}

impl StopBudget {
    pub fn new(liveness: Option<Liveness>, max_stop: Duration) -> Self {
        Self { liveness, max_stop, stopped_until: vec![0], debt_ticks: 0, running_ticks: 1 }
    }

    /// Notes what the app did from the last call until `now`, which counts from the start.
    pub fn record(&mut self, now: Duration, is_stopped: bool) {
        let was_stopped = self.running_ticks == 0;
        for tick in self.stopped_until.len()..=ticks(now) {
            // If we were held up, an app that was stopped before may have stayed so until just now.
            let counts_as_stopped = is_stopped || (was_stopped && tick < ticks(now));
            self.stopped_until.push(self.stopped_until[tick - 1] + u32::from(counts_as_stopped));
            if counts_as_stopped {
                self.running_ticks = 0;
                self.debt_ticks += 1;
            } else {
                self.running_ticks += 1;
                let has_recovered = self.running_ticks >= ticks(FULL_RECOVERY);
                self.debt_ticks = if has_recovered { 0 } else { self.debt_ticks.saturating_sub(2) };
            }
        }
    }

    /// How long an app that has run for long enough may be stopped.
    pub fn full(&self) -> Duration {
        self.liveness.map_or(self.max_stop, |liveness| liveness.longest_stop().min(self.max_stop))
    }

    /// How long the app may be stopped from now on.
    pub fn time_left(&self) -> Duration {
        let left = self.max_stop.saturating_sub(TICK * self.debt_ticks as u32);
        let Some(liveness) = self.liveness else { return left };
        match (0..ticks(left + liveness.margin())).find(|&ahead| self.could_be_killed(liveness, ahead)) {
            Some(ahead) => (TICK * ahead as u32).saturating_sub(liveness.margin()),
            None => left,
        }
    }

    /// Whether a probe that ends `ahead` ticks from now could be the one that kills an app which stays stopped.
    fn could_be_killed(&self, liveness: Liveness, ahead: usize) -> bool {
        let now = self.stopped_until.len() - 1;
        let stopped_until = |tick: usize| self.stopped_until[tick.min(now)] as usize + tick.saturating_sub(now);
        let gap = ticks(liveness.gap());
        let timeout = ticks(Duration::from_secs(liveness.timeout_seconds));
        // The earliest probe is tried first, because it is the likeliest to have passed.
        (0..liveness.failure_threshold as usize).rev().all(|earlier| {
            let end = (now + ahead).saturating_sub(earlier.saturating_mul(gap));
            // An app needs some of the timeout to answer in, so a probe may fail if it was stopped for half of it.
            2 * (stopped_until(end) - stopped_until(end.saturating_sub(timeout))) >= timeout
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Liveness = Liveness { period_seconds: 10, timeout_seconds: 1, failure_threshold: 3 };

    /// The seconds that are left after the app has been stopped and has run, by turns, for these many seconds.
    fn left_after(liveness: Option<Liveness>, turns: &[f64]) -> f64 {
        let mut budget = StopBudget::new(liveness, Duration::from_secs(300));
        let mut now = Duration::from_secs(60);
        budget.record(now, false);
        for (turn, &seconds) in turns.iter().enumerate() {
            for _ in 0..ticks(Duration::from_secs_f64(seconds)) {
                now += TICK;
                budget.record(now, turn % 2 == 0);
            }
        }
        budget.time_left().as_secs_f64()
    }

    #[test]
    fn one_stop_gets_what_the_user_was_told() {
        assert_eq!(USUAL.longest_stop(), Duration::from_millis(17_500));
        assert_eq!(left_after(Some(USUAL), &[]), 17.5);
        assert_eq!(left_after(Some(USUAL), &[10.0]), 7.5);
        assert_eq!(left_after(Some(USUAL), &[30.0]), 0.0);
        assert_eq!(left_after(None, &[100.0]), 200.0);
    }

    #[test]
    fn a_run_restores_the_allowance_only_if_every_probe_must_have_met_it() {
        assert!(left_after(Some(USUAL), &[15.0, 1.0]) <= 1.5, "probes may have fallen either side of it");
        assert_eq!(left_after(Some(USUAL), &[15.0, 11.0]), 17.5);
        assert_eq!([left_after(None, &[100.0, 0.5]), left_after(None, &[100.0, 3.0])], [201.0, 300.0]);
    }

    #[test]
    fn stops_too_short_to_fail_a_probe_cost_nothing() {
        assert!(left_after(Some(USUAL), &[0.1, 0.9].repeat(60)) >= 17.0);
    }
}
