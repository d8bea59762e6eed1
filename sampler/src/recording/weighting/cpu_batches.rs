//! Weighs the stacks that the kernel took by itself. They stand for the time that was watched, and for no other.

use std::time::Duration;

use podspy_api::{Code, Problem};
use podspy_procinfo::Identity;
use podspy_profile::BETWEEN_SAMPLES;
use rustc_hash::FxHashMap;

use super::context::Context;
use super::cpu_scaling::CpuScaling;
use crate::os::perf::STACK_BYTES;
use crate::recording::builder::ProcessWriter;
use crate::recording::totals::cpu_remedy;
use crate::sample::Thread;
use crate::sample::batch::{Batch, Unseen};
use crate::sample::stack::{Stack, TRUNCATED};

/// The frame for time in the kernel, where only user time may be sampled.
const UNSEEN_KERNEL: &str = "[kernel, caller unknown]";
/// What concerns less than this share of the CPU time gets no note.
const MIN_NOTED_SHARE: f64 = 0.03;
/// Nor does less time than this, which is what an idle helper uses.
const MIN_NOTED_NANOS: u64 = 20_000_000;
/// Of each burst of work, this much at its two ends is spent while the event's timer is stopped.
const UNSEEN_NANOS_PER_BURST: u64 = 10_000;

/// The figures of the current profile, for its notes.
#[derive(Default)]
pub struct Batches {
    /// The CPU time of the processes of every engine.
    total_nanos: u64,
    /// The CPU time of each process that gives batches. This alone outlasts a segment.
    process_nanos: FxHashMap<Identity, u64>,
    /// Each of the engine's notes, and the CPU time that it concerns.
    engine_notes: Vec<(Problem, u64)>,
    unseen_nanos: FxHashMap<Unseen, u64>,
    truncated_nanos: u64,
    bursts: u64,
}

impl Batches {
    pub fn add_total(&mut self, cpu_nanos: u64) {
        self.total_nanos += cpu_nanos;
    }

    /// `period` is the recording's own. The batch's is shorter while another recording asks for more samples.
    pub fn add(
        &mut self,
        (threads, batch): (&[Thread], &Batch),
        period: Duration,
        context: &Context,
        scaling: &mut CpuScaling,
        writer: &mut ProcessWriter<'_>,
    ) {
        *self.process_nanos.entry(context.identity).or_default() += context.used_cpu_nanos;
        // The first batch is of the time before the recording.
        if context.is_first {
            return;
        }
        let process = writer.labels();
        let thinning = (period.div_duration_f64(batch.period).round() as u64).max(1);
        for (thread, activity) in threads.iter().zip(&batch.activities) {
            let labels = writer.thread_labels(thread, "");
            scaling.move_to_thread(process, labels, activity.watched_nanos);
            self.bursts += activity.bursts;
            for timed in activity.stacks.iter().filter(|_| fastrand::u64(..thinning) == 0) {
                let nanos = timed.nanos * thinning;
                self.truncated_nanos += if is_truncated(&timed.stack) { nanos } else { 0 };
                let weight = scaling.weigh_sample(process, labels, nanos);
                writer.add_unwound(&timed.stack, labels, context.elapsed.saturating_sub(timed.age), &[1, weight]);
            }
            scaling.clear_pending(labels);
            let mut used_nanos = activity.watched_nanos;
            for &(cause, nanos) in &activity.unseen {
                let frame = if cause == Unseen::InKernel { UNSEEN_KERNEL } else { BETWEEN_SAMPLES };
                writer.add_by_thread_name(thread, frame, &[0, nanos.cast_signed()]);
                scaling.discharge_process(process, nanos);
                *self.unseen_nanos.entry(cause).or_default() += nanos;
                used_nanos += nanos;
            }
            self.add_engine_notes(&batch.notes, used_nanos);
        }
    }

    pub fn is_idle(&self, identity: Identity) -> bool {
        self.process_nanos.get(&identity).is_some_and(|&nanos| nanos < MIN_NOTED_NANOS)
    }

    pub fn begin_segment(&mut self) {
        *self = Self { process_nanos: std::mem::take(&mut self.process_nanos), ..Self::default() };
    }

    pub fn forget(&mut self, identity: Identity) {
        self.process_nanos.remove(&identity);
    }

    /// They hold no figure, so that they stay true of any span of history that has this profile in it.
    pub fn notes(&self) -> Vec<Problem> {
        let mut notes = self.engine_notes.clone();
        let causes = [Unseen::NoRing, Unseen::Lost, Unseen::Paused, Unseen::InKernel];
        notes.extend(causes.iter().filter_map(|cause| Some((note_on(*cause)?, *self.unseen_nanos.get(cause)?))));
        let truncated = format!(
            "some stacks begin with {TRUNCATED}: they take over {} KiB, or pass through code with no unwind tables. \
             Their callers are too narrow.",
            STACK_BYTES >> 10
        );
        notes.push((Problem::new(Code::Truncated, truncated), self.truncated_nanos));
        let bursts = "the app's threads run for only a fraction of a millisecond at a time. The CPU time of the calls in \
                      which they sleep and wake is too brief to sample exactly, so those calls may be too narrow.";
        notes.push((Problem::new(Code::Approximate, bursts), self.bursts * UNSEEN_NANOS_PER_BURST));
        notes.into_iter().filter(|&(_, nanos)| self.is_notable(nanos)).map(|(note, _)| note).collect()
    }

    fn add_engine_notes(&mut self, notes: &[Problem], nanos: u64) {
        for note in notes {
            match self.engine_notes.iter_mut().find(|(known, _)| known == note) {
                Some((_, total)) => *total += nanos,
                None => self.engine_notes.push((note.clone(), nanos)),
            }
        }
    }

    fn is_notable(&self, nanos: u64) -> bool {
        nanos >= MIN_NOTED_NANOS && nanos as f64 >= MIN_NOTED_SHARE * self.total_nanos as f64
    }
}

fn note_on(cause: Unseen) -> Option<Problem> {
    let (code, message) = match cause {
        // The assessment of the whole profile tells of this, if there is much.
        Unseen::NotFoundYet => return None,
        Unseen::NoRing => (
            Code::Approximate,
            format!(
                "there was room to sample only the busiest threads, so the time of the others is {BETWEEN_SAMPLES}. Raise \
                 the sidecar's memory with podspy/resources, or the container runtime's LimitMEMLOCK if it is under 8 MiB."
            ),
        ),
        Unseen::Lost => (
            Code::SamplesDropped,
            format!(
                "the sidecar fell behind the kernel's samples, and the time of those that it lost is {BETWEEN_SAMPLES}. \
                 Lower the rate, or {}.",
                cpu_remedy()
            ),
        ),
        Unseen::Paused => (
            Code::Approximate,
            format!(
                "the app switches threads so often that sampling would slow it by over 1%, so podspy sampled only part \
                 of the time. The rest is {BETWEEN_SAMPLES}. Capture for longer to get more samples."
            ),
        ),
        Unseen::InKernel => (
            Code::Approximate,
            format!(
                "without PERFMON this node gives samples only of user code. So the time in system calls and page faults \
                 is {UNSEEN_KERNEL}, and the functions that cause it are too narrow."
            ),
        ),
    };
    Some(Problem::new(code, message))
}

fn is_truncated(stack: &Stack) -> bool {
    stack.frames().last().is_some_and(|root| &*root.name == TRUNCATED)
}
