//! Makes a thread's samples add up to its CPU time.
//!
//! Samples say where the time went, and the kernel how much there was. Giving each sample the time since the
//! last would charge a short burst that no sample saw to whatever ran next.

use podspy_profile::LabelsId;
use rustc_hash::FxHashMap;

/// One for each thread, and one for each process, which keeps the time that no thread's clock showed.
#[derive(Default)]
pub struct Accounts(FxHashMap<LabelsId, Account>);

struct Account {
    cpu_nanos: i64,
    sampled_nanos: f64,
    /// The factor already applied to this thread's samples, which later ones must have too.
    scale: f64,
    unsampled_nanos: i64,
    claim: Option<Claim>,
}

/// What a thread's samples stand for since its clock last moved. The clock goes when the thread ends, and that last
/// stretch then shows only in the process's.
#[derive(Clone, Copy)]
struct Claim {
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

impl Default for Account {
    fn default() -> Self {
        Self { cpu_nanos: 0, sampled_nanos: 0.0, scale: 1.0, unsampled_nanos: 0, claim: None }
    }
}

impl Accounts {
    pub fn charge(&mut self, process: LabelsId, cpu_nanos: u64) {
        self.of(process).cpu_nanos += cpu_nanos.cast_signed();
    }

    pub fn transfer(&mut self, process: LabelsId, thread: LabelsId, cpu_nanos: u64) {
        self.of(process).cpu_nanos -= cpu_nanos.cast_signed();
        self.of(thread).cpu_nanos += cpu_nanos.cast_signed();
    }

    /// The thread's clock has caught up with its samples.
    pub fn drop_claim(&mut self, thread: LabelsId) {
        self.0.entry(thread).and_modify(|account| account.claim = None);
    }

    /// The weight to record for a sample that stands for `nanos`.
    pub fn weigh_sample(&mut self, process: LabelsId, thread: LabelsId, nanos: u64) -> i64 {
        let account = self.of(thread);
        if thread != process {
            account.claim.get_or_insert(Claim { process, nanos: 0 }).nanos += nanos;
        }
        let weight = nanos as f64 * account.scale;
        account.sampled_nanos += weight;
        weight as i64
    }

    /// The corrections since the last call. Claims are met afresh each time, as a thread's clock may yet catch up.
    pub fn balance(&mut self) -> Corrections {
        let payments = self.meet_claims();
        let mut corrections = Corrections::default();
        for (&labels, account) in &mut self.0 {
            let cpu_nanos = (account.cpu_nanos + payments.get(&labels).unwrap_or(&0)).max(0);
            let has_samples = account.sampled_nanos > 0.0;
            if has_samples && cpu_nanos > 0 {
                let factor = cpu_nanos as f64 / account.sampled_nanos;
                (account.sampled_nanos, account.scale) = (cpu_nanos as f64, account.scale * factor);
                corrections.factors.insert(labels, factor);
            }
            let wanted = if has_samples { 0 } else { cpu_nanos };
            let change = wanted - std::mem::replace(&mut account.unsampled_nanos, wanted);
            corrections.unsampled.extend((change != 0).then_some((labels, change)));
        }
        corrections
    }

    /// What each account gains or gives. A process that has too little pays all of its threads the same part.
    fn meet_claims(&self) -> FxHashMap<LabelsId, i64> {
        let claims = || self.0.iter().filter_map(|(&thread, account)| Some((thread, account.claim?)));
        let mut claimed = FxHashMap::<LabelsId, u64>::default();
        claims().for_each(|(_, claim)| *claimed.entry(claim.process).or_default() += claim.nanos);
        let mut payments = FxHashMap::default();
        for (thread, Claim { process, nanos }) in claims() {
            let left = self.0.get(&process).map_or(0, |account| account.cpu_nanos);
            let paid = (nanos as f64 * (left as f64 / claimed[&process] as f64).clamp(0.0, 1.0)) as i64;
            *payments.entry(thread).or_default() += paid;
            *payments.entry(process).or_default() -= paid;
        }
        payments
    }

    fn of(&mut self, labels: LabelsId) -> &mut Account {
        self.0.entry(labels).or_default()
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
        let ([process, thread, _], mut accounts) = (labels(), Accounts::default());
        accounts.charge(process, 1000);
        accounts.transfer(process, thread, 100);
        accounts.weigh_sample(process, thread, 200);
        let corrections = accounts.balance();
        assert_eq!((corrections.factors[&thread], corrections.unsampled), (1.5, vec![(process, 700)]));
    }

    #[test]
    fn ended_threads_get_no_more_than_their_process_used() {
        let ([process, first, second], mut accounts) = (labels(), Accounts::default());
        accounts.charge(process, 200);
        accounts.weigh_sample(process, first, 100);
        accounts.weigh_sample(process, second, 300);
        let Corrections { factors, unsampled } = accounts.balance();
        assert_eq!((factors[&first], factors[&second], unsampled), (0.5, 0.5, vec![]));
    }

    #[test]
    fn a_thread_whose_clock_catches_up_after_a_checkpoint_is_not_paid_twice() {
        let ([process, thread, _], mut accounts) = (labels(), Accounts::default());
        accounts.charge(process, 1000);
        accounts.weigh_sample(process, thread, 200);
        assert_eq!(accounts.balance().unsampled, [(process, 800)]);
        accounts.transfer(process, thread, 100);
        accounts.drop_claim(thread);
        let corrections = accounts.balance();
        assert_eq!((corrections.factors[&thread], corrections.unsampled), (0.5, vec![(process, 100)]));
    }
}
