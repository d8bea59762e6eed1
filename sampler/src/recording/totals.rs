//! The figures of a recording that add up over history's segments, and the notes that follow from them.
//!
//! A note with one segment's figure would be false of a longer span. So these notes are worded only for a whole result.

use podspy_api::engine::Mode;
use podspy_api::record::{Cost, Quality};
use podspy_api::{Code, Kind, Problem, Runtime, Settings, runtime, visit};
use serde::{Deserialize, Serialize};

/// The kernel counts the CPU time of children in hundredths of a second, so less than this may be rounding.
const MIN_UNSEEN_CHILDREN_NANOS: u64 = 100_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub seconds: f64,
    /// The ticks after the first, which only sets baselines.
    pub ticks: u64,
    /// How many ticks the rate called for.
    pub planned_ticks: f64,
    /// How many of those were not taken.
    pub missed_ticks: f64,
    pub samples: u64,
    pub dropped: u64,
    /// The CPU time of the processes while they were sampled.
    pub cpu_nanos: u64,
    pub unseen_children_nanos: u64,
    pub own_cpu_seconds: f64,
    /// How many processes had their first sample.
    pub arrivals: u64,
    /// How many processes exited.
    pub exits: u64,
    /// The process that exited first, as a note names it.
    pub first_exit: Option<String>,
}

impl Totals {
    /// Adds the totals of the time that follows.
    pub fn add(&mut self, later: &Self) {
        self.seconds += later.seconds;
        self.ticks += later.ticks;
        self.planned_ticks += later.planned_ticks;
        self.missed_ticks += later.missed_ticks;
        self.samples += later.samples;
        self.dropped += later.dropped;
        self.cpu_nanos += later.cpu_nanos;
        self.unseen_children_nanos += later.unseen_children_nanos;
        self.own_cpu_seconds += later.own_cpu_seconds;
        self.arrivals += later.arrivals;
        self.exits += later.exits;
        self.first_exit = self.first_exit.take().or_else(|| later.first_exit.clone());
    }

    pub fn quality(&self) -> Quality {
        let rate = self.ticks as f64 / self.seconds.max(f64::EPSILON);
        Quality { seconds: round(self.seconds, 3), rate: round(rate, 1), dropped: self.dropped }
    }

    pub fn cost(&self) -> Cost {
        Cost { cpu_seconds: round(self.own_cpu_seconds, 6) }
    }

    /// The notes of a capture with these settings, of which these are the totals.
    pub fn notes(&self, settings: &Settings) -> Vec<Problem> {
        let notes = [
            self.exit_note(settings),
            self.rate_note(settings),
            self.dropped_note(settings),
            self.children_note(settings),
        ];
        notes.into_iter().flatten().collect()
    }

    /// Why an empty profile does not show that the app was idle, if it does not.
    pub fn blind_spot(&self, kind: Kind) -> Option<&'static str> {
        if self.arrivals > 0 || self.exits > 0 {
            Some("a process came or went, and it counts only from its first sample to its last")
        } else if self.unseen_children_seconds(kind).is_some() {
            Some("child processes that could not be sampled used CPU")
        } else if kind == Kind::Growth && self.is_short_of_ticks() {
            // CPU time is the kernel's figure however rare the samples are. A peak can pass between two of them.
            Some("the sidecar was short of CPU")
        } else {
            None
        }
    }

    /// The CPU time of children that were not sampled, if it is enough to matter to a CPU profile.
    pub(super) fn unseen_children_seconds(&self, kind: Kind) -> Option<f64> {
        let threshold = (self.cpu_nanos / 20).max(MIN_UNSEEN_CHILDREN_NANOS);
        (kind == Kind::Cpu && self.unseen_children_nanos >= threshold).then(|| self.unseen_children_nanos as f64 / 1e9)
    }

    fn is_short_of_ticks(&self) -> bool {
        self.missed_ticks > 2.0 && self.missed_ticks > 0.1 * self.planned_ticks
    }

    /// A live capture has a note of its own, which also says when.
    fn exit_note(&self, settings: &Settings) -> Option<Problem> {
        let first = self.first_exit.as_ref().filter(|_| settings.last.is_some())?;
        let others = if self.exits > 1 { format!(", and {} more later", self.exits - 1) } else { String::new() };
        Some(Problem::new(Code::TargetExited, format!("{first} exited{others}. What was sampled before is kept.")))
    }

    fn rate_note(&self, settings: &Settings) -> Option<Problem> {
        // A snapshot has no rate, even if it takes several ticks.
        if !self.is_short_of_ticks() || settings.kind.is_snapshot() {
            return None;
        }
        // The past may have had several rates, and cannot be narrowed.
        let (taken, narrowing) = if settings.last.is_some() {
            (format!("only {:.0}% of its samples", 100.0 * (1.0 - self.missed_ticks / self.planned_ticks)), "")
        } else {
            let taken = format!("{} samples a second, not {}", self.quality().rate, settings.rate());
            (taken, ", or narrow the capture with pid")
        };
        let effect = if settings.kind == Kind::Growth { "The total is still right" } else { "Weights allow for it" };
        let message =
            format!("the sidecar was short of CPU and took {taken}. {effect}. For more, {}{narrowing}.", cpu_remedy());
        Some(Problem::new(Code::RateReduced, message))
    }

    fn dropped_note(&self, settings: &Settings) -> Option<Problem> {
        let dropped = self.dropped;
        // A snapshot has one sample of each thread, so there every loss matters.
        let tolerated = if settings.kind.is_snapshot() { 0 } else { self.samples / 20 };
        if dropped <= tolerated {
            return None;
        }
        let message = if settings.kind == Kind::Tasks {
            format!("{dropped} of the tasks ended or kept moving while they were read, and are left out.")
        } else {
            format!(
                "{dropped} stacks changed while they were read and were left out, so very short calls may be \
                 under-counted."
            )
        };
        Some(Problem::new(Code::SamplesDropped, message))
    }

    fn children_note(&self, settings: &Settings) -> Option<Problem> {
        let message = format!(
            "child processes that were too brief to follow, or are not {}, used another {:.1} s of CPU, which is not shown.",
            sampled_runtimes(),
            self.unseen_children_seconds(settings.kind)?
        );
        Some(Problem::new(Code::Approximate, message))
    }
}

/// How the sampler can be given more CPU. An ephemeral container has no resources of its own.
pub(super) fn cpu_remedy() -> &'static str {
    if std::env::var_os(visit::ENV).is_some() {
        "label the pod's template profile=enabled for a sidecar with CPU of its own"
    } else {
        "raise its CPU with podspy/resources"
    }
}

pub(super) fn sampled_runtimes() -> String {
    let is_available = |runtime: Runtime| !runtime.needs_opt_in() || podspy_procinfo::perf::is_asked_for();
    runtime::titles_where("or", |runtime| {
        runtime.has_mode(Mode::Sampled) && !runtime.is_asked() && !runtime.is_attached() && is_available(runtime)
    })
}

fn round(value: f64, digits: i32) -> f64 {
    (value * 10f64.powi(digits)).round() / 10f64.powi(digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notes_of_span(segments: &[&Totals]) -> Vec<String> {
        let mut span = Totals::default();
        segments.iter().for_each(|segment| span.add(segment));
        span.notes(&"last=5m".parse().unwrap()).into_iter().map(|note| note.message).collect()
    }

    #[test]
    fn the_notes_of_the_past_are_true_of_the_whole_span() {
        let healthy = Totals { seconds: 10.0, ticks: 70, planned_ticks: 70.0, samples: 70, ..Totals::default() };
        let starved = Totals { ticks: 20, missed_ticks: 50.0, samples: 20, dropped: 4, ..healthy.clone() };
        assert!(notes_of_span(&[vec![&starved], vec![&healthy; 29]].concat()).is_empty());

        let [rate, dropped] = &notes_of_span(&[&starved, &healthy, &starved])[..] else { panic!("not two notes") };
        assert!(rate.contains("only 52% of its samples") && !rate.contains("pid"), "{rate}");
        assert!(dropped.starts_with("8 stacks"), "{dropped}");

        let exited = |name: &str| Totals { exits: 2, first_exit: Some(name.into()), ..healthy.clone() };
        assert!(notes_of_span(&[&exited("pid 5"), &exited("pid 9")])[0].starts_with("pid 5 exited, and 3 more later"));
    }
}
