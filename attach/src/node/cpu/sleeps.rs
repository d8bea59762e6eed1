//! Tells from polls of the kernel whether a thread slept at the moment of one of V8's samples.
//!
//! One poll's state proves little. On a busy node podspy gets its turn just when the app goes to sleep, and a thread that
//! a sample has woken waits long for a CPU. So the thread's CPU clock must agree, from the poll before to the one after.

use std::time::Duration;

use podspy_procinfo::clock::monotonic;

use crate::node::activity::{State, Thread};

/// To take a sample, V8 wakes a sleeping thread with a signal. That costs the thread less CPU time than this.
const MAX_WAKE_COST: Duration = Duration::from_micros(100);
/// More than this may be the work of a thread that is starved, however long the span.
const MAX_ASLEEP_CPU: Duration = Duration::from_micros(600);
/// A sleep is proven only if two polls fall into it.
const MIN_POLL_GAP: Duration = Duration::from_millis(4);
/// Polls are kept until the end. The main thread has this many, and the worker threads as many together.
const MAX_POLLS: u32 = 16_000;

pub struct Schedule {
    /// The time between two rounds, in each of which the main thread is polled.
    pub gap: Duration,
    pub rounds_per_worker_poll: u32,
}

impl Schedule {
    pub fn of(duration: Duration, workers: usize) -> Self {
        let gap = MIN_POLL_GAP.max(duration / MAX_POLLS);
        let rounds = duration.div_duration_f64(gap) as u32;
        Self { gap, rounds_per_worker_poll: (rounds * workers as u32).div_ceil(MAX_POLLS).max(1) }
    }
}

#[derive(Clone, Copy)]
pub struct Poll {
    pub at: Duration,
    pub cpu_time: Duration,
    pub state: State,
}

impl Poll {
    pub fn of(thread: &mut Thread) -> Option<Self> {
        Some(Self { at: monotonic(), state: thread.state()?, cpu_time: thread.cpu_time()? })
    }
}

/// The share of the polls that found the thread asleep outside its loop.
pub fn share_asleep(polls: &[Poll]) -> f64 {
    let asleep = polls.iter().filter(|poll| matches!(poll.state, State::Parked | State::Sleeping));
    asleep.count() as f64 / polls.len().max(1) as f64
}

/// The end of each span between two polls, and the thread's state in it if that is proven.
pub struct Spans(Vec<(Duration, Option<State>)>);

impl Spans {
    /// `period` is the time between V8's samples.
    pub fn of(polls: &[Poll], period: Duration) -> Self {
        let mut spans: Vec<_> = polls.iter().map(|poll| (poll.at, None)).collect();
        let mut last_asleep = None;
        for (index, after) in polls.iter().enumerate() {
            let used =
                |before: Poll| (after.cpu_time.saturating_sub(before.cpu_time), after.at.saturating_sub(before.at));
            if after.state == State::Runnable {
                let before = polls[index.saturating_sub(1)];
                let (cpu_time, elapsed) = used(before);
                if before.state == State::Runnable && 2 * cpu_time > elapsed {
                    spans[index].1 = Some(State::Runnable);
                }
            } else if let Some(first) = last_asleep.replace(index) {
                let (cpu_time, elapsed) = used(polls[first]);
                if cpu_time < MAX_WAKE_COST.mul_f64(1.0 + elapsed.div_duration_f64(period)).min(MAX_ASLEEP_CPU) {
                    // A thread that went from its loop to another wait may have been sampled on the way.
                    let state = Some(after.state).filter(|&state| state == polls[first].state);
                    spans[first + 1..=index].iter_mut().for_each(|span| span.1 = state);
                }
            }
        }
        Self(spans)
    }

    pub fn state_at(&self, moment: Duration) -> Option<State> {
        self.0.get(self.0.partition_point(|(end, _)| *end < moment))?.1
    }
}

#[cfg(test)]
mod tests {
    use super::State::{Parked, Runnable};
    use super::*;

    #[test]
    fn a_long_capture_or_many_worker_threads_take_no_more_polls() {
        let schedule = |(seconds, workers)| {
            let Schedule { gap, rounds_per_worker_poll } = Schedule::of(Duration::from_secs(seconds), workers);
            (gap.as_millis(), rounds_per_worker_poll)
        };
        assert_eq!([(30, 0), (30, 2), (30, 64), (600, 64)].map(schedule), [(4, 1), (4, 1), (4, 30), (37, 64)]);
    }

    #[test]
    fn a_state_counts_only_where_the_cpu_clock_agrees() {
        let rows = [(0, Parked), (0, Runnable), (50, Parked), (50, Runnable), (4000, Runnable), (9000, Parked)];
        let at = |index: usize| Duration::from_millis(5 * index as u64);
        let poll = |(index, (micros, state))| Poll { at: at(index), cpu_time: Duration::from_micros(micros), state };
        let spans = Spans::of(&Vec::from_iter(rows.into_iter().enumerate().map(poll)), Duration::from_millis(10));
        let states = [1, 2, 3, 4, 5, 6].map(|index| spans.state_at(at(index)));
        assert_eq!(states, [Some(Parked), Some(Parked), None, Some(Runnable), None, None]);
    }
}
