//! Makes a thread's samples add up to its CPU time.
//!
//! Samples say where the time went, and the kernel says how much there was. Giving each sample the time since the last
//! would charge a short burst that no sample saw to whatever ran next. So all of a thread's samples are scaled by one
//! factor, and the time of a thread that has no sample goes to `[between samples]`.
//!
//! A thread's clock lags a little and vanishes when the thread ends, so its last stretch shows only in the process's
//! clock. Samples that a thread's clock has not caught up with are therefore *pending*, and are paid for from the
//! process's time that no thread accounts for.

use podspy_profile::LabelsId;
use rustc_hash::FxHashMap;

/// Threads and processes are named by their labels in the profile.
#[derive(Default)]
pub struct CpuScaling {
    /// The totals of each thread, and of each process. A process keeps only the time that no thread's clock showed.
    totals: FxHashMap<LabelsId, Totals>,
}

struct Totals {
    /// The time by the kernel's clock.
    cpu_nanos: i64,
    /// The weight of the samples in the profile.
    sampled_nanos: f64,
    /// The factor that has been applied to those samples, and that later ones must have too.
    scale: f64,
    /// The weight of `[between samples]` in the profile.
    unsampled_nanos: i64,
    pending: Option<Pending>,
}

impl Default for Totals {
    fn default() -> Self {
        Self { cpu_nanos: 0, sampled_nanos: 0.0, scale: 1.0, unsampled_nanos: 0, pending: None }
    }
}

/// The time that a thread's samples stand for since its clock last moved.
#[derive(Clone, Copy)]
struct Pending {
    process: LabelsId,
    nanos: u64,
}

/// What a profile needs in order to agree with the kernel.
#[derive(Default)]
pub struct Corrections {
    pub factors: FxHashMap<LabelsId, f64>,
    /// Changes to the time that no sample stands for.
    pub unsampled: Vec<(LabelsId, i64)>,
}

impl CpuScaling {
    /// Adds time that the process's clock showed.
    pub fn charge_process(&mut self, process: LabelsId, cpu_nanos: u64) {
        self.of(process).cpu_nanos += cpu_nanos.cast_signed();
    }

    /// Takes time from the process that the profile holds in a row of its own.
    pub fn discharge_process(&mut self, process: LabelsId, cpu_nanos: u64) {
        self.of(process).cpu_nanos -= cpu_nanos.cast_signed();
    }

    /// Hands the time that a thread's clock showed from the process to that thread.
    pub fn move_to_thread(&mut self, process: LabelsId, thread: LabelsId, cpu_nanos: u64) {
        self.of(process).cpu_nanos -= cpu_nanos.cast_signed();
        self.of(thread).cpu_nanos += cpu_nanos.cast_signed();
    }

    /// Notes that the thread's clock has caught up with its samples.
    pub fn clear_pending(&mut self, thread: LabelsId) {
        if let Some(totals) = self.totals.get_mut(&thread) {
            totals.pending = None;
        }
    }

    /// The weight to record for a sample that stands for `nanos`.
    pub fn weigh_sample(&mut self, process: LabelsId, thread: LabelsId, nanos: u64) -> i64 {
        let totals = self.of(thread);
        if thread != process {
            totals.pending.get_or_insert(Pending { process, nanos: 0 }).nanos += nanos;
        }
        let weight = nanos as f64 * totals.scale;
        totals.sampled_nanos += weight;
        weight as i64
    }

    /// The corrections since the last call. Pending time is shared out afresh each time, as a clock may yet catch up.
    pub fn take_corrections(&mut self) -> Corrections {
        let adjustments = self.share_out_pending();
        let mut corrections = Corrections::default();
        for (&labels, totals) in &mut self.totals {
            let cpu_nanos = (totals.cpu_nanos + adjustments.get(&labels).unwrap_or(&0)).max(0);
            let has_samples = totals.sampled_nanos > 0.0;
            if has_samples && cpu_nanos > 0 {
                let factor = cpu_nanos as f64 / totals.sampled_nanos;
                totals.sampled_nanos = cpu_nanos as f64;
                totals.scale *= factor;
                corrections.factors.insert(labels, factor);
            }
            let unsampled_nanos = if has_samples { 0 } else { cpu_nanos };
            if unsampled_nanos != totals.unsampled_nanos {
                corrections.unsampled.push((labels, unsampled_nanos - totals.unsampled_nanos));
                totals.unsampled_nanos = unsampled_nanos;
            }
        }
        corrections
    }

    /// How much time each thread gains for its pending samples, and each process gives up for them.
    ///
    /// If a process has too little, all of its threads get the same share of what is pending.
    fn share_out_pending(&self) -> FxHashMap<LabelsId, i64> {
        let all_pending = || self.totals.iter().filter_map(|(&thread, totals)| Some((thread, totals.pending?)));
        let mut pending_by_process = FxHashMap::<LabelsId, u64>::default();
        for (_, Pending { process, nanos }) in all_pending() {
            *pending_by_process.entry(process).or_default() += nanos;
        }
        let mut adjustments = FxHashMap::default();
        for (thread, Pending { process, nanos }) in all_pending() {
            let available = self.totals.get(&process).map_or(0, |totals| totals.cpu_nanos);
            let share = (available as f64 / pending_by_process[&process] as f64).clamp(0.0, 1.0);
            let granted = (nanos as f64 * share) as i64;
            *adjustments.entry(thread).or_default() += granted;
            *adjustments.entry(process).or_default() -= granted;
        }
        adjustments
    }

    fn of(&mut self, labels: LabelsId) -> &mut Totals {
        self.totals.entry(labels).or_default()
    }
}

#[cfg(test)]
mod tests {
    use podspy_profile::{Profile, ValueType};

    use super::*;

    fn labels() -> [LabelsId; 3] {
        let mut profile = Profile::new(vec![ValueType::new("cpu", "nanoseconds")]);
        [1, 2, 3].map(|id| {
            let label = profile.number_label("tid", id);
            profile.intern_labels(vec![label])
        })
    }

    #[test]
    fn an_ended_thread_gets_what_its_last_samples_stand_for_and_no_more() {
        let [process, thread, _] = labels();
        let mut scaling = CpuScaling::default();
        scaling.charge_process(process, 1000);
        scaling.move_to_thread(process, thread, 100);
        scaling.weigh_sample(process, thread, 200);
        let corrections = scaling.take_corrections();
        assert_eq!((corrections.factors[&thread], corrections.unsampled), (1.5, vec![(process, 700)]));
    }

    #[test]
    fn ended_threads_get_no_more_than_their_process_used() {
        let [process, first, second] = labels();
        let mut scaling = CpuScaling::default();
        scaling.charge_process(process, 200);
        scaling.weigh_sample(process, first, 100);
        scaling.weigh_sample(process, second, 300);
        let Corrections { factors, unsampled } = scaling.take_corrections();
        assert_eq!((factors[&first], factors[&second], unsampled), (0.5, 0.5, vec![]));
    }

    #[test]
    fn a_thread_whose_clock_catches_up_after_a_checkpoint_is_not_paid_twice() {
        let [process, thread, _] = labels();
        let mut scaling = CpuScaling::default();
        scaling.charge_process(process, 1000);
        scaling.weigh_sample(process, thread, 200);
        assert_eq!(scaling.take_corrections().unsampled, [(process, 800)]);
        scaling.move_to_thread(process, thread, 100);
        scaling.clear_pending(thread);
        let corrections = scaling.take_corrections();
        assert_eq!((corrections.factors[&thread], corrections.unsampled), (0.5, vec![(process, 100)]));
    }
}
