//! Words what a reader must know about a recording's profile, and why a recording has none.

use podspy_api::{Code, Engine, Kind, Problem, Runtime, Settings, runtime};
use podspy_profile::stopped_too_soon;

use super::builder::ProfileBuilder;
use super::roster::Roster;
use super::schedule::Schedule;
use super::totals::{Totals, cpu_remedy, sampled_runtimes};
use crate::sample::stack::MAX_FRAMES;

/// An app that uses less than this share of a core is idle.
const MAX_IDLE_CORES: f64 = 0.01;
/// If an app uses this much CPU and has no sample, the sampler is to blame.
const MIN_BUSY_CORES: f64 = 0.1;
/// A node that starves the sampler starves the app too, so then less will do.
const MIN_BUSY_CORES_IF_STARVED: f64 = 0.04;

/// How a recording has gone so far.
pub struct Outcome<'a> {
    pub settings: &'a Settings,
    pub totals: &'a Totals,
    pub schedule: &'a Schedule,
    pub roster: &'a Roster,
    pub builder: &'a ProfileBuilder,
    /// Why the profile would be empty, if its weighting knows.
    pub absence: Option<Problem>,
}

impl Outcome<'_> {
    /// Whether the profile is only a part of some result: a segment, or the live end of a capture of the past.
    pub fn is_part(&self) -> bool {
        self.schedule.is_history() || self.settings.last.is_some()
    }

    /// A part has only the notes that stay true of any span that holds it. They give no figure of that part.
    pub fn notes(&self) -> impl Iterator<Item = Problem> {
        let mut notes = Vec::new();
        if !self.is_part() {
            notes.extend(self.exit_note());
            notes.extend(self.totals.notes(self.settings));
        }
        let lasting = [self.engine_note(), self.depth_note(), self.overflow_note(), self.timeline_note()];
        notes.into_iter().chain(lasting.into_iter().flatten())
    }

    /// Why the profile is not worth showing, if it is not.
    pub fn error(&self) -> Option<Problem> {
        if self.builder.samples() > 0 && !self.is_idle() {
            return None;
        }
        Some(self.process_error().or_else(|| self.absence.clone()).unwrap_or_else(|| self.sampling_error()))
    }

    fn exit_note(&self) -> Option<Problem> {
        let (first, others) = self.roster.exits().split_first()?;
        let mut message = format!("{} exited after {:.1} s", first.target, first.after.as_secs_f64());
        if !others.is_empty() {
            message += &format!(", and {} more later", others.len());
        }
        Some(Problem::new(Code::TargetExited, message + ". What was sampled before is kept."))
    }

    fn engine_note(&self) -> Option<Problem> {
        let engine = self.settings.engine;
        let successor = engine.successor()?;
        let runtime =
            self.roster.targets().iter().find_map(|it| it.runtime.filter(|it| it.engines().contains(&successor)))?;
        let message = format!("engine={engine} had no effect: podspy read {} with its own reader.", runtime.title());
        Some(Problem::new(Code::Approximate, message))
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

    fn overflow_note(&self) -> Option<Problem> {
        if !self.builder.is_full() {
            return None;
        }
        let shortening = if self.is_part() { "" } else { ", or shorten the capture" };
        let message = format!(
            "there were too many distinct stacks for the sidecar's memory, so later ones end in [too many stacks]. \
             Raise its memory with podspy/resources{shortening}."
        );
        Some(Problem::new(Code::Truncated, message))
    }

    fn timeline_note(&self) -> Option<Problem> {
        let message = "the sidecar had no memory to keep the order of the samples, so speedscope and rbspy's format do \
                       not show when each was taken. The totals are exact. Raise its memory with podspy/resources.";
        (self.builder.has_dropped_timeline() && !self.settings.kind.is_snapshot())
            .then(|| Problem::new(Code::Approximate, message))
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
                 longer{}.",
                sampled_runtimes(),
                self.or_take_wall("what starts them")
            )
        } else {
            return None;
        };
        Some(Problem::new(Code::TargetExited, message))
    }

    /// The reason for an empty profile of processes that could be read.
    fn sampling_error(&self) -> Problem {
        let Totals { seconds, dropped, .. } = *self.totals;
        let cpu_seconds = self.cpu_seconds();
        let is_starved = self.totals.missed_ticks > self.totals.planned_ticks / 2.0;
        if let Some(problem) = stopped_too_soon(seconds).filter(|_| self.schedule.is_stopped()) {
            return problem;
        }
        if dropped > 0 && !self.is_idle() {
            let message = format!("none of {dropped} stacks could be read whole. Try again{}.", other_engines());
            Problem::new(Code::SamplesDropped, message)
        } else if self.settings.kind == Kind::Growth {
            let message =
                format!("the app's resident memory did not grow in {seconds:.1} s. Capture under load, or for longer.");
            Problem::new(Code::Idle, message)
        } else if self.has_only_idle_workers() {
            let message = "no PHP process had a request or a script to run, and idle workers are not shown. Capture \
                           under load.";
            Problem::new(Code::Idle, message)
        } else if cpu_seconds > if is_starved { MIN_BUSY_CORES_IF_STARVED } else { MIN_BUSY_CORES } * seconds {
            let message = format!(
                "the app used {cpu_seconds:.1} s of CPU, but none of the sidecar's {} samples caught it running. \
                 Capture for longer, or {}.",
                self.schedule.ticks(),
                cpu_remedy()
            );
            Problem::new(Code::RateReduced, message)
        } else if cpu_seconds >= MAX_IDLE_CORES * seconds {
            let message = format!(
                "the app used {:.0} ms of CPU in {seconds:.1} s, and no sample caught it running. Capture under load or \
                 for longer{}.",
                cpu_seconds * 1e3,
                self.or_take_wall("where it waits")
            );
            Problem::new(Code::Idle, message)
        } else {
            let message = format!(
                "the app was idle: it used {:.0} ms of CPU in {seconds:.1} s, too little to sample. Capture under load \
                 or for longer{}.",
                cpu_seconds * 1e3,
                self.or_take_wall("where it waits")
            );
            Problem::new(Code::Idle, message)
        }
    }

    /// Any other runtime has a stack for a thread that waits, so only PHP leaves these kinds empty.
    fn has_only_idle_workers(&self) -> bool {
        matches!(self.settings.kind, Kind::Wall | Kind::Threads)
            && self.roster.targets().iter().all(|target| target.runtime == Some(Runtime::Php))
    }

    /// Ends a remedy with that kind, unless no process has it.
    fn or_take_wall(&self, purpose: &str) -> String {
        let has_wall = self.roster.targets().iter().filter_map(|it| it.runtime).any(|it| Kind::Wall.suits(it));
        if has_wall { format!(", or take kind=wall to see {purpose}") } else { String::new() }
    }

    /// A timer that a sample or two happened to catch does not make a CPU profile.
    fn is_idle(&self) -> bool {
        self.settings.kind == Kind::Cpu
            && self.builder.samples() <= 2
            && self.cpu_seconds() < MAX_IDLE_CORES * self.totals.seconds
            && self.unseen_children_seconds().is_none()
    }

    fn cpu_seconds(&self) -> f64 {
        self.totals.cpu_nanos as f64 / 1e9
    }

    fn unseen_children_seconds(&self) -> Option<f64> {
        self.totals.unseen_children_seconds(self.settings.kind)
    }
}

pub fn dump_without_memory() -> Problem {
    let message = "threads are missing from history's dump, as the sidecar was short of memory. Take kind=threads without \
                   last, or raise the memory with podspy/resources.";
    Problem::new(Code::OutOfMemory, message)
}

/// Offers each engine that the user may name, as in ", or for Ruby take engine=rbspy".
fn other_engines() -> String {
    let mut advice = String::new();
    for engine in Engine::selectable() {
        let has_choice = |runtime: Runtime| runtime.is_interpreted() && runtime.engines()[1..].contains(&engine);
        let runtimes = runtime::titles_where("or", has_choice);
        if !runtimes.is_empty() {
            advice += &format!(", or for {runtimes} take engine={engine}");
        }
    }
    advice
}
