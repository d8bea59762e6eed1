//! One capture in progress, or one kind of history. It turns samples into a profile and a report.
//!
//! A [`Recording`] only coordinates its parts:
//!
//! - [`schedule`] says when it samples, saves and ends.
//! - [`roster`] lists the processes that it samples, has left out and has lost.
//! - [`absences`] words why a process is missing from some or all of the result.
//! - [`usage`] counts the CPU time that the kernel charged them.
//! - [`weighting`] decides what each sample stands for, which depends on the kind.
//! - [`builder`] puts the weighted stacks into the profile.
//! - [`caveats`] words what a reader must know about the result.

mod absences;
mod builder;
mod caveats;
mod per_thread;
mod roster;
mod schedule;
#[cfg(test)]
mod tests;
mod usage;
mod weighting;

use std::time::{Duration, Instant};

use podspy_api::record::{Cost, Quality};
use podspy_api::{CaptureId, Problem, Settings, Target};
use podspy_procinfo::Identity;
use podspy_profile::{Profile, Quota};
use serde::{Deserialize, Serialize};

pub use self::absences::notes_on_left_out;
use self::builder::ProfileBuilder;
pub use self::builder::labels_of;
use self::caveats::Outcome;
use self::roster::Roster;
pub use self::roster::{Member, Standing};
use self::schedule::Schedule;
pub use self::schedule::{Delivery, Span};
use self::usage::CpuUsage;
use self::weighting::{Context, Weighting};
use crate::os::cpu_clock::own_cpu_time;
use crate::sample::{Sample, SampleRequest};

/// The part of a capture's record that the sampler knows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub samples: u64,
    pub stopped_early: bool,
    /// The processes that were sampled or left out. One that is asked for its profile is never among them.
    pub targets: Vec<Target>,
    pub quality: Quality,
    pub cost: Cost,
    pub notes: Vec<Problem>,
    pub error: Option<Problem>,
}

pub struct Recording {
    id: CaptureId,
    settings: Settings,
    schedule: Schedule,
    roster: Roster,
    usage: CpuUsage,
    weighting: Weighting,
    builder: ProfileBuilder,
    /// The notes of the engines that have read its processes.
    engine_notes: Vec<Problem>,
    dropped: u64,
    own_cpu_at_start: Duration,
}

impl Recording {
    pub fn new(id: CaptureId, settings: Settings, span: Span, now: Instant) -> Self {
        let period = Duration::from_secs(1) / settings.rate().max(1);
        let weighting = Weighting::new(settings.kind, period, span, now);
        Self {
            id,
            schedule: Schedule::new(&settings, span, period, now),
            roster: Roster::default(),
            usage: CpuUsage::default(),
            builder: ProfileBuilder::new(weighting.empty_profile(period)),
            weighting,
            engine_notes: Vec::new(),
            dropped: 0,
            own_cpu_at_start: own_cpu_time(),
            settings,
        }
    }

    pub fn id(&self) -> CaptureId {
        self.id
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn is_history(&self) -> bool {
        self.schedule.is_history()
    }

    pub fn has_ticked(&self) -> bool {
        self.schedule.ticks() > 0
    }

    /// When the recording next needs a step.
    pub fn due(&self) -> Instant {
        self.schedule.due()
    }

    /// Makes the next step its last.
    pub fn stop(&mut self) {
        self.schedule.stop();
    }

    /// Makes the next step the last of history's segment.
    pub fn cut_segment(&mut self, now: Instant) {
        self.schedule.cut_segment(now);
    }

    /// Notes that the process is sampled from now on, or why it cannot be for now.
    pub fn enrol(&mut self, identity: Identity, target: &Target, outcome: Result<Member, Problem>, now: Instant) {
        self.roster.enrol(identity, target, outcome, now);
    }

    /// Notes that a process ended its program before it was enrolled. If it called `exec`, the capture waits for it.
    pub fn await_next_program(&mut self, identity: Identity, target: &Target) {
        self.roster.await_next_program(identity, target);
    }

    /// Notes that the process is none of the sampler's business. It is not tried again, and not reported.
    pub fn pass_over(&mut self, identity: Identity) {
        self.roster.pass_over(identity);
    }

    pub fn standing(&self, identity: Identity) -> Standing {
        self.roster.standing(identity)
    }

    pub fn has_member(&self, member: Member) -> bool {
        self.roster.has_member(member)
    }

    /// Notes that the processes which are not among `living` have gone. The list is sorted.
    pub fn forget_exited(&mut self, living: &[Identity]) {
        self.roster.forget_exited(living);
    }

    /// Stops sampling a process because of `problem`, or without one because it has exited or called `exec`.
    pub fn remove(&mut self, member: Member, problem: Option<&Problem>, now: Instant) {
        self.roster.remove(member, problem, self.schedule.elapsed(now), now);
        self.usage.forget(member.identity);
        self.weighting.forget(member.identity);
        self.builder.forget(member.identity);
    }

    /// Returns whether the recording takes samples now. If so, its next tick is `stretch` periods away.
    pub fn begin_tick(&mut self, now: Instant, stretch: f64) -> bool {
        if !self.has_ticked() {
            self.builder.begin();
            self.usage.begin();
        }
        if !self.schedule.begin_tick(now, stretch) {
            return false;
        }
        self.weighting.begin_tick(self.schedule.interval());
        // The period must also adapt when no sample follows, as after an OOM kill.
        self.adapt_period(now);
        true
    }

    /// What this tick's sample of a process must hold.
    pub fn request(&self, identity: Identity, now: Instant) -> SampleRequest {
        let is_last = self.is_over(now) || self.schedule.is_segment_over(now);
        self.weighting.request(identity, !self.usage.knows(identity) || is_last)
    }

    pub fn add(&mut self, identity: Identity, target: &Target, sample: &Sample, now: Instant) {
        self.dropped += sample.dropped;
        self.roster.note_sample(identity, sample);
        let context = Context {
            identity,
            is_first: !self.usage.knows(identity),
            used_cpu_nanos: self.usage.add(identity, sample),
            elapsed: self.schedule.elapsed(now),
            interval: self.schedule.interval(),
        };
        self.weighting.add(sample, &context, &mut self.builder.process(identity, target, sample));
        self.adapt_period(now);
    }

    /// Keeps each of an engine's notes once.
    pub fn add_notes(&mut self, notes: &[Problem]) {
        for note in notes {
            if !self.engine_notes.contains(note) {
                self.engine_notes.push(note.clone());
            }
        }
    }

    pub fn samples(&self) -> u64 {
        self.builder.samples()
    }

    /// The memory that its profile holds.
    pub fn memory_bytes(&self) -> u64 {
        self.builder.memory_bytes()
    }

    pub fn set_quota(&mut self, quota: Quota) {
        self.builder.set_quota(quota);
    }

    /// What is to be handed over at this step, if anything.
    pub fn take_delivery(&mut self, now: Instant) -> Option<Delivery> {
        if self.is_over(now) { Some(Delivery::Final) } else { self.schedule.take_interim_delivery(now) }
    }

    /// The report and the profile so far. More samples may be added afterwards.
    pub fn result(&mut self, now: Instant) -> (Report, &Profile) {
        let elapsed = self.schedule.elapsed(now);
        let seconds = elapsed.as_secs_f64();
        let rate = self.schedule.ticks().saturating_sub(1) as f64 / seconds.max(f64::EPSILON);
        let quality = Quality { seconds: round(seconds, 3), rate: round(rate, 1), dropped: self.dropped };
        let outcome = Outcome {
            settings: &self.settings,
            quality: &quality,
            seconds,
            schedule: &self.schedule,
            roster: &self.roster,
            usage: &self.usage,
            builder: &self.builder,
        };
        let own_cpu = own_cpu_time().saturating_sub(self.own_cpu_at_start);
        let absences = absences::notes(&self.roster, self.is_history());
        let report = Report {
            samples: self.builder.samples(),
            stopped_early: !self.schedule.is_time_up(now),
            targets: self.roster.targets(),
            notes: self
                .engine_notes
                .iter()
                .cloned()
                .chain(self.weighting.bias_note())
                .chain(outcome.notes())
                .chain(absences)
                .collect(),
            error: outcome.error().map(|error| absences::error(&self.roster).unwrap_or(error)),
            quality,
            cost: Cost { cpu_seconds: round(own_cpu.as_secs_f64(), 6) },
        };
        self.weighting.correct(&mut self.builder);
        let comments = report.notes.iter().chain(&report.error).map(|note| format!("podspy: {note}")).collect();
        (report, self.builder.finish(elapsed, comments))
    }

    /// Begins history's next segment with an empty profile. The processes and their baselines carry over.
    pub fn begin_segment(&mut self, now: Instant) {
        self.schedule.begin_segment(now);
        self.roster.begin_segment();
        self.usage.begin_segment();
        self.weighting.begin_segment();
        self.builder.begin_segment();
        self.engine_notes.clear();
        self.dropped = 0;
        self.own_cpu_at_start = own_cpu_time();
    }

    /// History waits for processes to come, and a capture ends with the last that it samples or expects.
    fn is_over(&self, now: Instant) -> bool {
        if self.schedule.is_stopped() {
            return true;
        }
        let is_deserted = !self.roster.has_members() && !self.roster.expects_member(now);
        !self.is_history() && (is_deserted || self.schedule.is_time_up(now))
    }

    fn adapt_period(&mut self, now: Instant) {
        if let Some(period) = self.weighting.adapt_period(now) {
            self.schedule.set_period(period, now);
        }
    }
}

fn round(value: f64, digits: i32) -> f64 {
    (value * 10f64.powi(digits)).round() / 10f64.powi(digits)
}
