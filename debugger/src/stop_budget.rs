//! How much longer the app may stand still.
//!
//! The kubelet kills it after enough probes in a row have timed out, and nobody knows at which moments it probes. Short
//! runs between stops, as in stepping, may miss them all. So every moment is tried.

use std::time::Duration;

use podspy_api::debug::Liveness;

pub const TICK: Duration = Duration::from_millis(50);
/// Long enough for a leader to renew its lease.
const FULL_REST: Duration = Duration::from_secs(3);

pub struct Standstill {
    liveness: Option<Liveness>,
    longest_stop: Duration,
    /// For each tick, in how many of those up to it the app stood still.
    stood: Vec<u32>,
    /// Ticks of standing that runs have not yet made up for.
    standing_for: usize,
    running_for: usize,
}

fn ticks(span: Duration) -> usize {
    usize::try_from(span.as_millis() / TICK.as_millis()).unwrap_or(usize::MAX)
}

impl Standstill {
    pub fn new(liveness: Option<Liveness>, longest_stop: Duration) -> Self {
        Self { liveness, longest_stop, stood: vec![0], standing_for: 0, running_for: 1 }
    }

    /// Says what the app did from the last call until `now`, which counts from the start.
    pub fn record(&mut self, now: Duration, is_standing: bool) {
        // If we were held up, it may have stood all the while.
        let was_standing = self.running_for == 0;
        for tick in self.stood.len()..=ticks(now) {
            let has_stood = is_standing || was_standing && tick < ticks(now);
            self.stood.push(self.stood[tick - 1] + u32::from(has_stood));
            self.running_for = if has_stood { 0 } else { self.running_for + 1 };
            self.standing_for = match self.running_for {
                0 => self.standing_for + 1,
                running if running < ticks(FULL_REST) => self.standing_for.saturating_sub(2),
                _ => 0,
            };
        }
    }

    /// For an app that has run for long enough.
    pub fn whole_allowance(&self) -> Duration {
        self.liveness.map_or(self.longest_stop, |liveness| liveness.longest_stop().min(self.longest_stop))
    }

    /// If it stands still from now on.
    pub fn time_left(&self) -> Duration {
        let left = self.longest_stop.saturating_sub(TICK * self.standing_for as u32);
        let Some(liveness) = self.liveness else { return left };
        let kill = (0..ticks(left + liveness.margin())).find(|&ahead| self.could_be_killed(liveness, ahead));
        kill.map_or(left, |ahead| (TICK * ahead as u32).saturating_sub(liveness.margin()))
    }

    fn could_be_killed(&self, liveness: Liveness, ahead: usize) -> bool {
        let now = self.stood.len() - 1;
        let stood_until = |tick: usize| self.stood[tick.min(now)] as usize + tick.saturating_sub(now);
        let (gap, timeout) = (ticks(liveness.gap()), ticks(Duration::from_secs(liveness.timeout_seconds)));
        // The earliest probe first, which is the likeliest to have passed.
        (0..liveness.failure_threshold as usize).rev().all(|earlier| {
            let end = (now + ahead).saturating_sub(earlier.saturating_mul(gap));
            // An app needs some of the timeout to answer in.
            2 * (stood_until(end) - stood_until(end.saturating_sub(timeout))) >= timeout
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Liveness = Liveness { period_seconds: 10, timeout_seconds: 1, failure_threshold: 3 };

    /// After it has stood and run by turns for these times, in seconds.
    fn left_after(liveness: Option<Liveness>, turns: &[f64]) -> f64 {
        let (mut standstill, mut now) = (Standstill::new(liveness, Duration::from_secs(300)), Duration::from_secs(60));
        standstill.record(now, false);
        for (turn, &seconds) in turns.iter().enumerate() {
            for _ in 0..ticks(Duration::from_secs_f64(seconds)) {
                now += TICK;
                standstill.record(now, turn % 2 == 0);
            }
        }
        standstill.time_left().as_secs_f64()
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
