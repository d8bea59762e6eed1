//! Chooses the stacks that say where CPU time goes, and warns if it had to make do with others.
//!
//! A thread that is seen from another CPU is seen at a moment that it had no say in. So is one that the sampler's timer
//! pushed aside, provided that the timer can do so at any moment. A sampler that weighs little beside the app manages
//! it only early in the app's time slices, and so early in each request. Its late arrivals give that away.
//!
//! A sampler that had to wait for its CPU often gets it at the kernel's tick. All CPUs tick at once, so the thread on
//! another has then often just begun its time slice. Such stacks had half of their samples in a quarter of the work.
//! A virtual CPU that waited for its host is as bad: its stacks had two fifths of their samples in a request's last quarter.

use podspy_api::{Code, Problem};

use crate::sample::{Sample, Thread, Vantage};

/// The running shares are over about this many encounters with a running thread.
const SMOOTHING: f64 = 32.0;
/// A kind of encounter that has less than this share is too rare to make a profile of.
const MIN_USABLE_SHARE: f64 = 0.1;
/// The timer is trusted while less than this share of the arrivals on the app's CPU are late.
const MAX_LATE_SHARE: f64 = 0.15;
/// If the app is seen from other CPUs too, fewer late arrivals are enough to do without the timer's stacks.
const MAX_LATE_SHARE_WITH_CHOICE: f64 = 0.02;
/// A profile that has had no stack by then takes a doubtful one, since that says more than none.
const MAX_TURNED_DOWN_WITHOUT_ANY: u64 = 3;
/// A profile gets a note if more than this share of it may be misplaced.
const MAX_UNNOTED_SHARE: f64 = 0.03;
/// Of each burst of work, this much at its two ends may go to the wrong call. On a virtual machine it takes about that
/// long to wake an idle CPU, and little of that can be seen.
const UNSEEN_NANOS_PER_BURST: u64 = 40_000;

/// How the sampler came upon a running thread.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Encounter {
    /// It was on time, and on another CPU.
    OtherCpu,
    /// It was on another CPU, for which it had had to wait.
    HeldUp,
    Displaced,
    Preempted,
}

pub struct Bias {
    /// The running share of each kind of encounter.
    other_cpu: f64,
    held_up: f64,
    displaced: f64,
    preempted: f64,
    /// `other_cpu` and `displaced` together, without the head start of the first. A starved sampler may have only a few
    /// encounters in all, and none of them on time.
    prompt: f64,
    /// The running share of the stacks that were counted.
    admitted: f64,
    counts: Counts,
}

/// What the current profile holds.
#[derive(Default)]
struct Counts {
    samples: u64,
    doubtful_samples: u64,
    turned_down: u64,
    cpu_nanos: u64,
    bursts: u64,
}

impl Bias {
    pub fn new() -> Self {
        Self {
            other_cpu: 0.25,
            displaced: 0.0,
            preempted: 0.0,
            prompt: 0.0,
            held_up: 0.0,
            admitted: 1.0,
            counts: Counts::default(),
        }
    }

    /// Takes note of a sample for which the sampler had to wait until a thread slept.
    pub fn add_lateness(&mut self, sample: &Sample) {
        let is_preempted =
            |thread: &Thread| thread.is_on_cpu && !thread.is_native && thread.vantage == Vantage::Preempted;
        if sample.is_late && !sample.threads.iter().any(is_preempted) {
            self.count(Encounter::Preempted);
        }
    }

    /// Takes note of the work of a thread that has samples.
    pub fn add_work(&mut self, cpu_nanos: u64, bursts: u64) {
        self.counts.cpu_nanos += cpu_nanos;
        self.counts.bursts += bursts;
    }

    /// Whether the stack of a thread that is on a CPU is to be counted.
    pub fn admits(&mut self, thread: &Thread, was_held_up: bool) -> bool {
        let encounter = match thread.vantage {
            Vantage::OtherCpu if was_held_up => Encounter::HeldUp,
            Vantage::OtherCpu => Encounter::OtherCpu,
            Vantage::Displaced => Encounter::Displaced,
            Vantage::Preempted => Encounter::Preempted,
        };
        self.count(encounter);
        let (is_sound, has_better) = match encounter {
            Encounter::OtherCpu => (true, false),
            Encounter::Displaced => {
                let has_choice = self.other_cpu >= MIN_USABLE_SHARE;
                let max_late_share = if has_choice { MAX_LATE_SHARE_WITH_CHOICE } else { MAX_LATE_SHARE };
                (self.preempted < max_late_share * (self.preempted + self.displaced), has_choice)
            }
            Encounter::Preempted => (false, self.other_cpu + self.displaced + self.held_up >= MIN_USABLE_SHARE),
            Encounter::HeldUp => {
                (false, self.prompt >= MIN_USABLE_SHARE * (self.prompt + self.held_up + self.preempted))
            }
        };
        let is_last_resort = self.counts.samples == 0 && self.counts.turned_down >= MAX_TURNED_DOWN_WITHOUT_ANY;
        let is_admitted = is_sound || !has_better || is_last_resort;
        self.admitted += (f64::from(is_admitted) - self.admitted) / SMOOTHING;
        self.counts.samples += u64::from(is_admitted);
        self.counts.doubtful_samples += u64::from(is_admitted && !is_sound);
        self.counts.turned_down += u64::from(!is_admitted);
        is_admitted
    }

    /// How many stacks were seen of late for each that was counted.
    pub fn seen_per_admitted(&self) -> f64 {
        1.0 / self.admitted.max(MIN_USABLE_SHARE)
    }

    pub fn note(&self) -> Option<Problem> {
        let Counts { samples, doubtful_samples, cpu_nanos, bursts, .. } = self.counts;
        let message = if doubtful_samples as f64 > MAX_UNNOTED_SHARE * samples as f64 {
            "the sidecar had to share the app's CPU or wait for one, and could not choose when to take its samples. The \
             total is right, but shares within a few milliseconds of work may be far off, and calls that enter the kernel \
             too wide. A larger CPU request for the sidecar helps, and so does a node with more CPUs. On a virtual \
             machine, a busy host can cause this too."
        } else if (bursts * UNSEEN_NANOS_PER_BURST) as f64 > MAX_UNNOTED_SHARE * cpu_nanos as f64 {
            "the app's threads run for only about a millisecond at a time, or less. The CPU time of the calls in which \
             they sleep and wake is too brief to sample exactly, so those calls may be too narrow or too wide."
        } else {
            return None;
        };
        Some(Problem::new(Code::Approximate, message))
    }

    pub fn begin_segment(&mut self) {
        self.counts = Counts::default();
    }

    fn count(&mut self, encounter: Encounter) {
        let shares = [
            (&mut self.other_cpu, encounter == Encounter::OtherCpu),
            (&mut self.held_up, encounter == Encounter::HeldUp),
            (&mut self.displaced, encounter == Encounter::Displaced),
            (&mut self.preempted, encounter == Encounter::Preempted),
            (&mut self.prompt, matches!(encounter, Encounter::OtherCpu | Encounter::Displaced)),
        ];
        for (share, is_this_one) in shares {
            *share += (f64::from(is_this_one) - *share) / SMOOTHING;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Vantage::{Displaced, OtherCpu, Preempted};
    use super::*;

    /// Meets the vantages in turn for a long time. Returns which the last round admitted, and whether there is a note.
    fn settle(round: &[Vantage]) -> (Vec<bool>, bool) {
        let mut bias = Bias::new();
        let mut admit_round = || {
            round.iter().map(|&vantage| bias.admits(&Thread { vantage, ..Thread::new(1, "".into()) }, false)).collect()
        };
        let admitted = (0..500).map(|_| admit_round()).last().unwrap();
        (admitted, bias.note().is_some())
    }

    #[test]
    fn doubtful_stacks_count_only_if_there_are_no_better_and_then_with_a_note() {
        assert_eq!(settle(&[OtherCpu, Displaced]), (vec![true, true], false));
        assert_eq!(settle(&[Displaced]), (vec![true], false));
        assert_eq!(settle(&[OtherCpu, Preempted, Displaced]), (vec![true, false, false], false));
        assert_eq!(settle(&[Displaced, Preempted]), (vec![true, false], true));
        assert_eq!(settle(&[Preempted]), (vec![true], true));
    }

    #[test]
    fn what_a_sampler_sees_after_it_was_held_up_counts_only_if_it_is_hardly_ever_prompt() {
        let settle = |late_per_prompt: usize| {
            let (mut bias, thread) = (Bias::new(), Thread::new(1, "".into()));
            let turns = (0..2000).map(|turn| turn % (late_per_prompt + 1) > 0);
            let late_ones = turns.filter(|&was_held_up| bias.admits(&thread, was_held_up) && was_held_up).count();
            (late_ones > 0, bias.note().is_some())
        };
        assert_eq!([3, 30].map(settle), [(false, false), (true, true)]);
        assert!(Bias::new().admits(&Thread::new(1, "".into()), true), "it may never be prompt");
    }

    #[test]
    fn with_hardly_a_sound_stack_one_from_another_cpu_is_still_better_than_one_that_was_preempted() {
        let mut bias = Bias::new();
        let mut admits =
            |vantage, was_held_up| bias.admits(&Thread { vantage, ..Thread::new(1, "".into()) }, was_held_up);
        let mut admit_round = || {
            admits(OtherCpu, false);
            [(); 7].map(|()| [admits(OtherCpu, true), admits(Preempted, true)])
        };
        assert_eq!((0..100).map(|_| admit_round()).last().unwrap(), [[true, false]; 7]);
    }

    #[test]
    fn a_profile_that_would_stay_empty_takes_one_doubtful_stack_and_says_so() {
        let mut bias = Bias::new();
        let preempted = Thread { vantage: Preempted, ..Thread::new(1, "".into()) };
        for _ in 0..2 {
            assert_eq!([(); 5].map(|()| bias.admits(&preempted, true)), [false, false, false, true, false]);
            assert!(bias.note().is_some());
            bias.begin_segment();
        }
    }

    #[test]
    fn a_stack_that_counts_stands_for_those_that_were_turned_down() {
        let (mut bias, thread) = (Bias::new(), Thread::new(1, "".into()));
        assert_eq!(bias.seen_per_admitted(), 1.0);
        for turn in 0..1000 {
            bias.admits(&thread, turn % 2 == 1);
        }
        assert!((bias.seen_per_admitted() - 2.0).abs() < 0.1);
    }

    #[test]
    fn a_timer_that_is_now_and_then_late_is_used_only_if_there_is_no_other_cpu() {
        let round = |others: usize| [vec![OtherCpu; others], vec![Preempted], vec![Displaced; 19]].concat();
        let is_last_admitted = |others| settle(&round(others)).0.pop().unwrap();
        assert_eq!([0, 20].map(is_last_admitted), [true, false]);
    }

    #[test]
    fn short_bursts_of_work_are_noted_from_any_cpu() {
        let has_note = |vantage, burst_micros: u64| {
            let mut bias = Bias::new();
            bias.admits(&Thread { vantage, ..Thread::new(1, "".into()) }, false);
            bias.add_work(burst_micros * 1000 * 1000, 1000);
            bias.note().is_some()
        };
        assert_eq!([100, 1000, 2000].map(|micros| has_note(OtherCpu, micros)), [true, true, false]);
        assert_eq!([100, 1000, 2000].map(|micros| has_note(Displaced, micros)), [true, true, false]);
    }
}
