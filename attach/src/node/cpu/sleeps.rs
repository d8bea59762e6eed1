//! Tells from polls of the kernel whether a thread slept at the moment of one of V8's samples.

use std::time::Duration;

use crate::node::activity::{State, Thread, now};

/// To take a sample, V8 wakes a sleeping thread with a signal. That costs the thread less CPU time than this.
const MAX_WAKE_COST: Duration = Duration::from_micros(200);

#[derive(Clone, Copy)]
pub struct Poll {
    pub at: Duration,
    pub cpu_time: Duration,
    pub state: State,
}

/// The polls of one thread, in the order of time.
#[derive(Default)]
pub struct Polls(pub Vec<Poll>);

impl Polls {
    pub fn poll(&mut self, thread: &Thread) {
        let at = now();
        if let (Some(state), Some(cpu_time)) = (thread.state(), thread.cpu_time()) {
            self.0.push(Poll { at, cpu_time, state });
        }
    }

    /// On a busy node, a thread that a sample has woken waits long for a CPU, only to sleep again. That counts as sleep.
    pub fn drop_brief_wakes(&mut self, period: Duration) {
        let mut last_asleep = None;
        for index in 0..self.0.len() {
            let after = self.0[index];
            if after.state == State::Runnable {
                continue;
            }
            if let Some(first) = last_asleep.replace(index) {
                let before = self.0[first];
                let wakes = 1.0 + after.at.saturating_sub(before.at).div_duration_f64(period);
                if after.cpu_time.saturating_sub(before.cpu_time) < MAX_WAKE_COST.mul_f64(wakes) {
                    self.0[first + 1..index].iter_mut().for_each(|poll| poll.state = before.state);
                }
            }
        }
    }

    /// The first poll after a moment, and how much later it was.
    pub fn after(&self, moment: Duration) -> Option<(State, Duration)> {
        let poll = self.0.get(self.0.partition_point(|poll| poll.at < moment))?;
        Some((poll.state, poll.at - moment))
    }
}

#[cfg(test)]
mod tests {
    use super::State::{Parked, Runnable};
    use super::*;

    #[test]
    fn a_thread_that_could_run_and_hardly_did_was_asleep() {
        let rows = [(0, Parked), (0, Runnable), (50, Parked), (50, Runnable), (4000, Runnable), (9000, Parked)];
        let poll = |(index, (cpu_micros, state)): (usize, (u64, State))| Poll {
            at: Duration::from_millis(5 * index as u64),
            cpu_time: Duration::from_micros(cpu_micros),
            state,
        };
        let mut polls = Polls(rows.into_iter().enumerate().map(poll).collect());
        polls.drop_brief_wakes(Duration::from_millis(10));
        let states: Vec<_> = polls.0.iter().map(|poll| poll.state).collect();
        assert_eq!(states, [Parked, Parked, Parked, Runnable, Runnable, Parked]);
    }
}
