//! Weighs each thread's stack by the time that has passed, whether the thread ran or waited.

use std::time::Duration;

use podspy_api::{Code, Problem};
use podspy_procinfo::Identity;
use podspy_profile::LabelsId;
use rustc_hash::FxHashMap;

use super::context::Context;
use super::wall_of_groups::WallOfGroups;
use crate::recording::builder::ProcessWriter;
use crate::recording::per_thread::PerThread;
use crate::sample::stack::{Frame, Stack};
use crate::sample::{Sample, State, Thread};

/// A stack that could not be read leaves its time to the thread's next one, but only that of this many ticks.
const MAX_TICKS_PER_SAMPLE: u32 = 8;
/// A profile gets a note if the app put off more than this share of the samples.
const MAX_UNNOTED_LATE_SHARE: f64 = 0.03;

#[derive(Default)]
pub struct Wall {
    threads: FxHashMap<Identity, PerThread<LastSeen>>,
    groups: FxHashMap<Identity, WallOfGroups>,
    samples: u64,
    late_samples: u64,
}

#[derive(Default)]
struct LastSeen {
    /// When the thread's stack was last sampled, as a time since the profile began.
    at: Option<Duration>,
    sample_number: u64,
    /// Its last stack that ended in a wait. Giving the builder the very same stack again saves it all its work.
    waiting: Stack,
    /// Its last stack, unless it was asleep then.
    working: Option<Stack>,
}

impl Wall {
    pub fn add(&mut self, sample: &Sample, context: &Context, writer: &mut ProcessWriter<'_>) {
        self.samples += 1;
        self.late_samples += u64::from(sample.is_late);
        let threads = self.threads.entry(context.identity).or_default();
        for thread in sample.interpreted_threads() {
            let last_seen = threads.of(thread);
            let is_working = matches!(thread.state, State::Running | State::WaitingForCpu);
            let worked_in = std::mem::replace(&mut last_seen.working, thread.stack.clone().filter(|_| is_working));
            // A sample that had to wait until the thread slept was due while it ran, and so belongs to its work.
            let overdue = thread.delay_before_sleep.zip(worked_in);
            let due = context.elapsed.saturating_sub(overdue.as_ref().map_or(Duration::ZERO, |(delay, _)| *delay));
            let as_it_was =
                overdue.map(|(_, stack)| Thread { stack: Some(stack), state: State::Running, ..thread.clone() });
            let weight = match last_seen.at.replace(due) {
                Some(before) => due.saturating_sub(before).min(MAX_TICKS_PER_SAMPLE * context.interval),
                None => context.interval,
            };
            last_seen.sample_number = self.samples;
            let thread = as_it_was.as_ref().unwrap_or(thread);
            let labels = writer.thread_labels(thread, thread.state.label());
            add_thread(thread, labels, &mut last_seen.waiting, context, &[1, weight.as_nanos() as i64], writer);
        }
        // The time that a worker spends between requests is not that of its next stack.
        for thread in sample.threads.iter().filter(|thread| thread.is_native) {
            if threads.knows(thread) {
                threads.of(thread).at = Some(context.elapsed);
            }
        }
        if !sample.groups.is_empty() {
            self.groups.entry(context.identity).or_default().add(&sample.groups, context, writer);
        }
        threads.prune(sample);
        // The stack of a thread that has ended may be deep.
        for ended in threads.values_mut().filter(|last_seen| last_seen.sample_number != self.samples) {
            (ended.waiting, ended.working) = (Stack::default(), None);
        }
    }

    pub fn bias_note(&self) -> Option<Problem> {
        let message = "the sidecar had to share the app's CPU, and often got it only when the app made a system call or \
                       went to sleep. Those calls and waits may be too wide, at the cost of the few milliseconds of work \
                       before them. A lower rate helps, and so do a larger CPU request for the sidecar and more CPUs.";
        (self.late_samples as f64 > MAX_UNNOTED_LATE_SHARE * self.samples as f64)
            .then(|| Problem::new(Code::Approximate, message))
    }

    pub fn forget(&mut self, identity: Identity) {
        self.threads.remove(&identity);
        self.groups.remove(&identity);
    }
}

/// Adds a thread's stack under its state. A wait for a CPU or for the interpreter's lock becomes the last frame.
pub(super) fn add_thread(
    thread: &Thread,
    labels: LabelsId,
    waiting: &mut Stack,
    context: &Context,
    values: &[i64],
    writer: &mut ProcessWriter<'_>,
) {
    let state = thread.state.label();
    let Some(stack) = thread.stack.as_ref().filter(|_| thread.state.is_hidden_wait()) else {
        return writer.add(thread, labels, context.elapsed, values);
    };
    let is_unchanged = waiting
        .innermost()
        .is_some_and(|wait| wait.callers.ptr_eq(stack) && wait.frame.name.trim_matches(['[', ']']) == state);
    if !is_unchanged {
        *waiting = stack.clone().call(Frame::marker(&format!("[{state}]")));
    }
    writer.add(&Thread { stack: Some(waiting.clone()), ..thread.clone() }, labels, context.elapsed, values);
}
