//! Weighs the stacks that are on a CPU, so that each thread's add up to the CPU time that the kernel charged it.

use std::time::Duration;

use podspy_procinfo::Identity;
use podspy_profile::LabelsId;
use rustc_hash::FxHashMap;

use super::context::Context;
use super::cpu_scaling::{Corrections, CpuScaling};
use crate::recording::builder::{ProcessWriter, ProfileBuilder};
use crate::recording::per_thread::PerThread;
use crate::sample::Sample;

/// A sample that was held up for long says no more than any other, so it stands for at most this many periods.
const MAX_PERIODS_PER_SAMPLE: u32 = 8;

pub struct Cpu {
    period: Duration,
    threads: FxHashMap<Identity, PerThread<LastSeen>>,
    scaling: CpuScaling,
}

/// A thread as it was in the last sample that held it.
#[derive(Default)]
struct LastSeen {
    cpu_nanos: u64,
    /// Its labels, if it has been seen in the current profile.
    labels: Option<LabelsId>,
}

impl Cpu {
    pub fn new(period: Duration) -> Self {
        Self { period, threads: FxHashMap::default(), scaling: CpuScaling::default() }
    }

    pub fn add(&mut self, sample: &Sample, context: &Context, writer: &mut ProcessWriter<'_>) {
        let process = writer.labels();
        self.scaling.charge_process(process, context.used_cpu_nanos);
        let threads = self.threads.entry(context.identity).or_default();
        for thread in &sample.threads {
            let labels = writer.thread_labels(thread, "");
            let last_seen = threads.of(thread);
            let earlier_labels = last_seen.labels.replace(labels);
            let used_nanos = thread.cpu_nanos.saturating_sub(last_seen.cpu_nanos);
            last_seen.cpu_nanos += used_nanos;
            // The first sample only sets the threads' baselines.
            if context.is_first {
                continue;
            }
            self.scaling.move_to_thread(process, labels, used_nanos);
            // The thread's clock is up to date if it has moved, or if the thread has left its CPU. Under a new name,
            // whatever the clock still shows goes to the new labels.
            if let Some(earlier_labels) = earlier_labels
                && (used_nanos > 0 || !thread.is_on_cpu || earlier_labels != labels)
            {
                self.scaling.clear_pending(earlier_labels);
            }
            if thread.is_on_cpu && thread.stack.is_some() {
                let stands_for = context.interval.clamp(self.period, MAX_PERIODS_PER_SAMPLE * self.period);
                let weight = self.scaling.weigh_sample(process, labels, stands_for.as_nanos() as u64);
                writer.add(thread, labels, context.elapsed, &[1, weight]);
            }
        }
        threads.prune(sample);
    }

    /// Makes the profile agree with the kernel.
    pub fn correct(&mut self, builder: &mut ProfileBuilder) {
        let Corrections { factors, unsampled } = self.scaling.take_corrections();
        // This comes before the scaling, so that an entry which is no longer needed goes back to exactly 0.
        for (labels, change) in unsampled {
            builder.adjust_unsampled(labels, &[0, change]);
        }
        builder.rescale(|labels| factors.get(&labels).copied().unwrap_or(1.0));
    }

    pub fn forget(&mut self, identity: Identity) {
        self.threads.remove(&identity);
    }

    /// The threads' clocks carry over, but their labels were handles into the last profile.
    pub fn begin_segment(&mut self) {
        self.scaling = CpuScaling::default();
        for last_seen in self.threads.values_mut().flat_map(PerThread::values_mut) {
            last_seen.labels = None;
        }
    }
}
