//! Weighs the stacks that are on a CPU, so that each thread's add up to the CPU time that the kernel charged it.

use std::time::Duration;

use podspy_api::Problem;
use podspy_procinfo::Identity;
use podspy_profile::LabelsId;
use rustc_hash::FxHashMap;

use super::bias::Bias;
use super::context::Context;
use super::cpu_batches::Batches;
use super::cpu_scaling::{Corrections, CpuScaling};
use crate::os::wake;
use crate::recording::builder::{ProcessWriter, ProfileBuilder};
use crate::recording::per_thread::PerThread;
use crate::sample::{Sample, Thread, Vantage};

/// A sample that was held up for long says no more than any other, so one gap counts as at most this many usual ones.
const MAX_GAPS_PER_SAMPLE: u64 = 8;
/// The running average of the gaps is over about this many samples.
const SMOOTHING: u64 = 16;

pub struct Cpu {
    period: Duration,
    threads: FxHashMap<Identity, PerThread<LastSeen>>,
    scaling: CpuScaling,
    bias: Bias,
    batches: Batches,
}

/// A thread as it was in the last sample that held it.
#[derive(Default)]
struct LastSeen {
    cpu_nanos: u64,
    bursts: u64,
    /// Its labels, if it has been seen in the current profile.
    labels: Option<LabelsId>,
    /// The CPU time that it has used since its last stack was counted.
    gap_nanos: u64,
    /// The running average of those gaps, or 0 before its first stack.
    usual_gap_nanos: u64,
}

impl LastSeen {
    /// The CPU time that a stack of the thread stands for, which grows while the thread is harder to catch running.
    ///
    /// The last gap alone would charge a burst that no sample saw to whatever ran next, so this takes the average.
    /// A stack's own gap counts only from the next stack on, since it is longer for a stack late in a request.
    fn close_gap(&mut self, tick_nanos: u64) -> u64 {
        let usual = if self.usual_gap_nanos == 0 { tick_nanos } else { self.usual_gap_nanos };
        let gap = std::mem::take(&mut self.gap_nanos).min(MAX_GAPS_PER_SAMPLE * usual.max(tick_nanos));
        self.usual_gap_nanos = ((usual * (SMOOTHING - 1) + gap) / SMOOTHING).max(1);
        usual
    }
}

impl Cpu {
    pub fn new(period: Duration) -> Self {
        Self {
            period,
            threads: FxHashMap::default(),
            scaling: CpuScaling::default(),
            bias: Bias::new(),
            batches: Batches::default(),
        }
    }

    pub fn set_period(&mut self, period: Duration) {
        self.period = period;
        // The gaps of the old rate would make the first samples of the new one far too heavy, or too light.
        for last_seen in self.threads.values_mut().flat_map(PerThread::values_mut) {
            last_seen.gap_nanos = 0;
            last_seen.usual_gap_nanos = 0;
        }
    }

    pub fn add(&mut self, sample: &Sample, context: &Context, writer: &mut ProcessWriter<'_>) {
        let process = writer.labels();
        self.scaling.charge_process(process, context.used_cpu_nanos);
        self.batches.add_total(context.used_cpu_nanos);
        if let Some(batch) = &sample.batch {
            return self.batches.add((&sample.threads, batch), self.period, context, &mut self.scaling, writer);
        }
        self.bias.add_lateness(sample);
        let threads = self.threads.entry(context.identity).or_default();
        for thread in &sample.threads {
            let labels = writer.thread_labels(thread, "");
            let last_seen = threads.of(thread);
            let earlier_labels = last_seen.labels.replace(labels);
            let used_nanos = thread.cpu_nanos.saturating_sub(last_seen.cpu_nanos);
            last_seen.cpu_nanos += used_nanos;
            let bursts = thread.bursts.saturating_sub(std::mem::replace(&mut last_seen.bursts, thread.bursts));
            // The first sample only sets the threads' baselines.
            if context.is_first {
                continue;
            }
            last_seen.gap_nanos += used_nanos;
            if last_seen.usual_gap_nanos > 0 {
                self.bias.add_work(used_nanos, bursts);
            }
            self.scaling.move_to_thread(process, labels, used_nanos);
            // The thread's clock is up to date if it has moved, or if the thread has left its CPU. Under a new name,
            // whatever the clock still shows goes to the new labels.
            if let Some(earlier_labels) = earlier_labels
                && (used_nanos > 0 || !thread.is_on_cpu || earlier_labels != labels)
            {
                self.scaling.clear_pending(earlier_labels);
            }
            if !thread.is_on_cpu || thread.stack.is_none() {
                continue;
            }
            // A native thread has only one frame, so it makes no difference where it was seen.
            if !thread.is_native && !self.bias.admits(thread, sample.was_held_up) {
                // If the sampler stayed on the app's CPU, it would turn down every stack for seconds, and miss whatever ran then.
                if thread.vantage != Vantage::OtherCpu {
                    wake::ask_for_other_cpu();
                }
                continue;
            }
            let tick = context.interval.clamp(self.period, MAX_GAPS_PER_SAMPLE as u32 * self.period);
            // A thread that ends soon has no gaps of its own to show that stacks are being turned down.
            let tick = if thread.is_native { tick } else { tick.mul_f64(self.bias.seen_per_admitted()) };
            let weight = self.scaling.weigh_sample(process, labels, last_seen.close_gap(tick.as_nanos() as u64));
            let grafted = thread.with_native_frames.clone().filter(|_| context.has_native_frames);
            let grafted = grafted.map(|stack| Thread { stack: Some(stack), ..thread.clone() });
            writer.add(grafted.as_ref().unwrap_or(thread), labels, context.elapsed, &[1, weight]);
        }
        threads.prune(sample);
    }

    pub fn notes(&self) -> Vec<Problem> {
        self.bias.note().into_iter().chain(self.batches.notes()).collect()
    }

    pub fn is_idle(&self, identity: Identity) -> bool {
        self.batches.is_idle(identity)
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
        self.batches.forget(identity);
    }

    /// The threads' clocks carry over, but their labels were handles into the last profile.
    pub fn begin_segment(&mut self) {
        self.scaling = CpuScaling::default();
        self.bias.begin_segment();
        self.batches.begin_segment();
        for last_seen in self.threads.values_mut().flat_map(PerThread::values_mut) {
            last_seen.labels = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_after_long_gaps_weigh_no_more_than_those_after_short_ones() {
        let mut thread = LastSeen::default();
        let mut random = fastrand::Rng::with_seed(1);
        // Each entry is the number of stacks and their weight.
        let mut after_gap = [(0.0, 0.0); 2];
        for _ in 0..100_000 {
            let is_long = random.bool();
            thread.gap_nanos = if is_long { 3000 } else { 1000 };
            let (stacks, weight) = &mut after_gap[usize::from(is_long)];
            *stacks += 1.0;
            *weight += thread.close_gap(1000) as f64;
        }
        for (stacks, weight) in after_gap {
            assert!((weight / stacks - 2000.0).abs() < 20.0, "{after_gap:?}");
        }
    }
}
