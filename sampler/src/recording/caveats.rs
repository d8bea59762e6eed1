//! Words what a reader must know about a recording's profile, and why a recording has none.

use podspy_api::engine::Mode;
use podspy_api::record::Quality;
use podspy_api::{Code, Engine, Kind, Problem, Settings, runtime};

use super::builder::ProfileBuilder;
use super::roster::Roster;
use super::schedule::Schedule;
use super::usage::CpuUsage;
use crate::sample::stack::MAX_FRAMES;

/// The kernel counts the CPU time of children in hundredths of a second, so less than this may be rounding.
const MIN_UNSEEN_CHILDREN_NANOS: u64 = 100_000_000;

/// How a recording has gone so far.
pub struct Outcome<'a> {
    pub settings: &'a Settings,
    pub quality: &'a Quality,
    /// The recording's length, without the rounding of `quality`.
    pub seconds: f64,
    pub schedule: &'a Schedule,
    pub roster: &'a Roster,
    pub usage: &'a CpuUsage,
    pub builder: &'a ProfileBuilder,
}

impl Outcome<'_> {
    pub fn notes(&self) -> impl Iterator<Item = Problem> {
        let notes = [
            self.exit_note(),
            self.rate_note(),
            self.dropped_note(),
            self.depth_note(),
            self.children_note(),
            self.overflow_note(),
            self.timeline_note(),
        ];
        notes.into_iter().flatten()
    }

    /// Why the profile is not worth showing, if it is not.
    pub fn error(&self) -> Option<Problem> {
        if self.builder.samples() > 0 && !self.is_idle() {
            return None;
        }
        Some(self.process_error().unwrap_or_else(|| self.sampling_error()))
    }

    fn exit_note(&self) -> Option<Problem> {
        let (first, others) = self.roster.exits().split_first()?;
        let mut message = format!("{} exited", first.target);
        // The start of a segment means nothing to someone who reads several as one.
        if !self.schedule.is_history() {
            message += &format!(" after {:.1} s", first.after.as_secs_f64());
        }
        if !others.is_empty() {
            message += &format!(", and {} more later", others.len());
        }
        Some(Problem::new(Code::TargetExited, message + ". What was sampled before is kept."))
    }

    fn rate_note(&self) -> Option<Problem> {
        let asked = f64::from(self.settings.rate());
        let reached = self.quality.rate;
        let missed_ticks = self.quality.seconds * (asked - reached);
        if missed_ticks <= 2.0 || reached >= 0.9 * asked {
            return None;
        }
        let message = format!(
            "the sidecar was short of CPU and took {reached} samples a second, not {asked}. Weights allow for it. For \
             more, raise its CPU with podspy/resources, or narrow the capture with pid."
        );
        Some(Problem::new(Code::RateReduced, message))
    }

    fn dropped_note(&self) -> Option<Problem> {
        let dropped = self.quality.dropped;
        // A snapshot has one sample of each thread, so there every loss matters.
        let tolerated = if self.settings.kind.is_snapshot() { 0 } else { self.builder.samples() / 20 };
        if dropped <= tolerated {
            return None;
        }
        let message = format!(
            "{dropped} stacks changed while they were read and were left out, so very short calls may be under-counted."
        );
        Some(Problem::new(Code::SamplesDropped, message))
    }

    fn depth_note(&self) -> Option<Problem> {
        if !self.builder.has_truncated_stack() {
            return None;
        }
        let message = format!(
            "some stacks were over {MAX_FRAMES} frames deep, and begin with [truncated] in place of their outermost."
        );
        Some(Problem::new(Code::Truncated, message))
    }

    fn children_note(&self) -> Option<Problem> {
        let seconds = self.unseen_children_seconds()?;
        // Segments are merged, and then a figure for one of them would mislead.
        let amount = if self.schedule.is_history() { "more".to_owned() } else { format!("another {seconds:.1} s of") };
        let message = format!(
            "child processes that were too brief to follow, or are not {}, used {amount} CPU, which is not shown.",
            sampled_runtimes()
        );
        Some(Problem::new(Code::Approximate, message))
    }

    fn overflow_note(&self) -> Option<Problem> {
        if !self.builder.is_full() {
            return None;
        }
        let message = "there were too many distinct stacks for the sidecar's memory, so later ones end in \
                       [too many stacks]. Raise its memory with podspy/resources, or shorten the capture.";
        Some(Problem::new(Code::Truncated, message))
    }

    fn timeline_note(&self) -> Option<Problem> {
        let message = "the sidecar had no memory to keep the order of the samples, so speedscope and rbspy's format do \
                       not show when each was taken. The totals are exact. Raise its memory with podspy/resources.";
        self.builder.has_dropped_timeline().then(|| Problem::new(Code::Approximate, message))
    }

    /// The reason for an empty profile, if it lies with the processes.
    fn process_error(&self) -> Option<Problem> {
        if let Some(problem) = self.roster.targets().iter().find_map(|target| target.problem.as_ref()) {
            return Some(problem.clone());
        }
        let message = if let Some(exit) = self.roster.exits().first().filter(|_| !self.roster.has_members()) {
            format!("{} exited before it was seen running. Capture again once it has restarted.", exit.target)
        } else if self.roster.targets().is_empty() {
            "the process exited as the capture began. Capture again once it has restarted.".to_owned()
        } else if self.unseen_children_seconds().is_some() {
            format!(
                "the app's work is done in child processes that end too soon to be sampled, or are not {}. Capture for \
                 longer, or take kind=wall to see what starts them.",
                sampled_runtimes()
            )
        } else {
            return None;
        };
        Some(Problem::new(Code::TargetExited, message))
    }

    /// The reason for an empty profile of processes that could be read.
    fn sampling_error(&self) -> Problem {
        let seconds = self.seconds;
        let cpu_seconds = self.cpu_seconds();
        if self.quality.dropped > 0 && !self.is_idle() {
            let message =
                format!("none of {} stacks could be read whole. Try again{}.", self.quality.dropped, other_engines());
            Problem::new(Code::SamplesDropped, message)
        } else if self.settings.kind == Kind::Growth {
            let message =
                format!("the app's resident memory did not grow in {seconds:.1} s. Capture under load, or for longer.");
            Problem::new(Code::Idle, message)
        } else if cpu_seconds > 0.1 * seconds {
            let message = format!(
                "the app used {cpu_seconds:.1} s of CPU, but none of the sidecar's {} samples caught it running. \
                 Capture for longer, or raise the sidecar's CPU with podspy/resources.",
                self.schedule.ticks()
            );
            Problem::new(Code::RateReduced, message)
        } else {
            let message = format!(
                "the app was idle: it used {:.0} ms of CPU in {seconds:.1} s, too little to sample. Capture under load \
                 or for longer, or take kind=wall to see where it waits.",
                cpu_seconds * 1e3
            );
            Problem::new(Code::Idle, message)
        }
    }

    /// A timer that a sample or two happened to catch does not make a CPU profile.
    fn is_idle(&self) -> bool {
        self.settings.kind == Kind::Cpu
            && self.builder.samples() <= 2
            && self.cpu_seconds() < 0.01 * self.seconds
            && self.unseen_children_seconds().is_none()
    }

    fn cpu_seconds(&self) -> f64 {
        self.usage.total_nanos() as f64 / 1e9
    }

    /// The CPU time of children that were not sampled, if it is enough to matter to a CPU profile.
    fn unseen_children_seconds(&self) -> Option<f64> {
        let nanos = self.usage.unseen_children_nanos();
        let threshold = (self.usage.total_nanos() / 20).max(MIN_UNSEEN_CHILDREN_NANOS);
        if self.settings.kind != Kind::Cpu || nanos < threshold.cast_signed() {
            return None;
        }
        Some(nanos as f64 / 1e9)
    }
}

fn sampled_runtimes() -> String {
    runtime::titles_where("or", |runtime| runtime.has_mode(Mode::Sampled))
}

/// Offers each engine that the user may name, as in ", or for Ruby take engine=rbspy".
fn other_engines() -> String {
    let mut advice = String::new();
    for engine in Engine::selectable() {
        let runtimes = runtime::titles_where("or", |runtime| runtime.engines().contains(&engine));
        if !runtimes.is_empty() {
            advice += &format!(", or for {runtimes} take engine={engine}");
        }
    }
    advice
}
