//! One capture in progress, or one kind of history. It turns samples into a profile and a report.
//!
//! A [`Recording`] only coordinates its parts:
//!
//! - [`schedule`] says when it samples, saves and ends.
//! - [`batching`] spares it ticks while the kernel takes its samples.
//! - [`roster`] lists the processes that it samples, has left out and has lost.
//! - [`absences`] words why a process is missing from some or all of the result.
//! - [`usage`] counts the CPU time that the kernel charged them.
//! - [`weighting`] decides what each sample stands for, which depends on the kind.
//! - [`builder`] puts the weighted stacks into the profile.
//! - [`caveats`] words what a reader must know about the result.
//! - [`totals`] does so for the figures that add up over the segments of history.

mod absences;
mod batching;
mod builder;
mod caveats;
mod per_thread;
mod roster;
mod schedule;
#[cfg(test)]
mod tests;
mod totals;
mod usage;
mod weighting;

use std::time::{Duration, Instant};

use podspy_api::record::{Cost, Quality};
use podspy_api::{CaptureId, Kind, Problem, Runtime, Settings, Target};
use podspy_procinfo::Identity;
use podspy_profile::{Assessment, Profile, Quota};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

pub use self::absences::notes_on_left_out;
use self::batching::Batching;
use self::builder::ProfileBuilder;
pub use self::builder::labels_of;
use self::caveats::Outcome;
use self::roster::Roster;
pub use self::roster::{Member, Standing};
use self::schedule::Schedule;
pub use self::schedule::{Delivery, Span};
pub use self::totals::Totals;
use self::usage::CpuUsage;
use self::weighting::{Context, Weighting};
use crate::heap;
use crate::os::cpu_clock::own_cpu_time;
use crate::process::AttachedProcess;
use crate::runtimes::note_on_greenlets;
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
    /// A part of a capture of the past leaves out the notes that follow from `totals`.
    pub notes: Vec<Problem>,
    pub error: Option<Problem>,
    pub totals: Totals,
    /// It holds only if this profile is the capture's whole result, so its notes are not among `notes`.
    pub assessment: Assessment,
}

pub struct Recording {
    id: CaptureId,
    settings: Settings,
    schedule: Schedule,
    batching: Batching,
    roster: Roster,
    usage: CpuUsage,
    weighting: Weighting,
    builder: ProfileBuilder,
    /// The notes of the engines that have read its processes.
    engine_notes: Vec<Problem>,
    /// The PHP processes that have not been seen at work. A pool starts and ends spare workers all the time.
    spare_workers: FxHashSet<Identity>,
    dropped: u64,
    /// How many processes have had their first sample.
    arrivals: u64,
    /// History's rate from its next segment on.
    next_rate: Option<u32>,
    own_cpu_at_start: Duration,
    /// The runtimes that its plan leaves unread.
    pub bystanders: Vec<Runtime>,
    /// The processes that history samples only for as long as they cannot be asked.
    pub fallback_pids: Vec<u32>,
}

impl Recording {
    pub fn new(id: CaptureId, settings: Settings, span: Span, now: Instant) -> Self {
        let period = period_of(&settings);
        let weighting = Weighting::new(settings.kind, period, span, now);
        Self {
            id,
            schedule: Schedule::new(&settings, span, period, now),
            batching: Batching::default(),
            roster: Roster::default(),
            usage: CpuUsage::default(),
            builder: ProfileBuilder::new(weighting.empty_profile(period)),
            weighting,
            engine_notes: Vec::new(),
            spare_workers: FxHashSet::default(),
            dropped: 0,
            arrivals: 0,
            next_rate: None,
            own_cpu_at_start: own_cpu_time(),
            bystanders: Vec::new(),
            fallback_pids: Vec::new(),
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
        match self.batching.next_read(self.roster.member_count()) {
            Some(next_read) => self.schedule.due_from(next_read),
            None => self.schedule.due(),
        }
    }

    /// Makes the next step its last.
    pub fn stop(&mut self) {
        self.schedule.stop();
    }

    /// Makes the next step the last of history's segment.
    pub fn cut_segment(&mut self, now: Instant) {
        self.schedule.cut_segment(now);
    }

    /// Changes history's rate. The segment is cut first, so that each has one rate.
    pub fn set_rate(&mut self, rate: u32, now: Instant) {
        self.next_rate = Some(rate);
        self.cut_segment(now);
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

    pub fn is_native(&self, identity: Identity) -> bool {
        self.roster.is_native(identity)
    }

    /// Whether the process has been sampled before.
    pub fn knows(&self, identity: Identity) -> bool {
        self.usage.knows(identity)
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
        let has_company = self.is_history() || self.roster.member_count() > 1;
        let is_idle = self.is_idle_native(member.identity) || self.spare_workers.contains(&member.identity);
        if problem.is_none() && has_company && is_idle {
            self.roster.erase(member.identity);
        } else {
            self.roster.remove(member, problem, self.schedule.elapsed(now), now);
        }
        self.forget(member.identity);
    }

    /// Stops sampling a process as native code, since it has turned out to be `target`.
    pub fn reclassify(&mut self, identity: Identity, target: &Target) {
        if self.knows(identity) && !self.is_idle_native(identity) {
            self.add_notes(&[absences::reclassified(target)]);
        }
        self.roster.erase(identity);
        self.forget(identity);
    }

    /// Such a process has left nothing in the profile, so its end is no news.
    fn is_idle_native(&self, identity: Identity) -> bool {
        self.is_native(identity) && self.weighting.is_idle(identity)
    }

    /// Stops sampling the processes that are no longer wanted.
    pub fn dismiss(&mut self, is_unwanted: impl Fn(&Target) -> bool) {
        for identity in self.roster.dismiss(is_unwanted) {
            self.forget(identity);
        }
    }

    /// See [`Roster::unlist`].
    pub fn unlist(&mut self, identity: Identity) {
        self.roster.unlist(identity);
    }

    fn forget(&mut self, identity: Identity) {
        self.spare_workers.remove(&identity);
        self.batching.forget(identity);
        self.usage.forget(identity);
        self.weighting.forget(identity);
        self.builder.forget(identity);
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
        if self.schedule.is_series_of_dumps() {
            self.builder.begin();
        }
        self.batching.count_tick(self.roster.member_count(), self.schedule.interval(), period_of(&self.settings));
        self.weighting.begin_tick(self.schedule.interval());
        // The period must also adapt when no sample follows, as after an OOM kill.
        self.adapt_period(now);
        true
    }

    /// What this tick's sample of a process must hold.
    pub fn request(&mut self, identity: Identity, now: Instant) -> SampleRequest {
        // A reader keeps the stacks that it has read, and dumps that nobody asked for must not crowd out the rest.
        if self.schedule.is_series_of_dumps() && heap::is_half_used() {
            self.add_notes(&[caveats::dump_without_memory()]);
            return SampleRequest { is_for_history: true, ..SampleRequest::default() };
        }
        let is_last = self.is_over(now) || self.schedule.is_segment_over(now);
        let request = self.weighting.request(identity, !self.usage.knows(identity) || is_last);
        SampleRequest { is_for_history: self.is_history(), native_frames: self.has_native_frames(), ..request }
    }

    /// Finding them makes a sample several times dearer, which history must not be.
    fn has_native_frames(&self) -> bool {
        self.settings.kind == Kind::Cpu && !self.is_history()
    }

    pub fn add(&mut self, identity: Identity, target: &Target, sample: &Sample, now: Instant) {
        self.dropped += sample.dropped;
        self.roster.note_sample(identity, sample);
        if let Some(batch) = &sample.batch {
            self.batching.note(identity, batch);
        }
        let context = Context {
            identity,
            is_first: !self.usage.knows(identity),
            has_native_frames: self.has_native_frames(),
            used_cpu_nanos: self.usage.add(identity, sample),
            elapsed: self.schedule.elapsed(now),
            interval: self.schedule.interval(),
        };
        self.arrivals += u64::from(context.is_first);
        if target.runtime == Some(Runtime::Php) {
            if sample.has_stacks() {
                self.spare_workers.remove(&identity);
            } else if context.is_first {
                self.spare_workers.insert(identity);
            }
        }
        self.weighting.add(sample, &context, &mut self.builder.process(identity, target, sample));
        self.adapt_period(now);
    }

    /// Reads the process's tasks if they are the capture's kind. A capture of all threads only asks whether it leaves any
    /// out, and only at the process's first sample and its last. Call this before [`Self::add`].
    pub fn look_beyond_threads(&mut self, process: &AttachedProcess, sample: &Sample, now: Instant) {
        let identity = process.identity;
        if let Weighting::Tasks(tasks) = &mut self.weighting {
            self.dropped += tasks.read(process, &mut self.builder.process(identity, &process.target, sample));
        } else if self.shows_waits() && !self.is_history() && (!self.usage.knows(identity) || self.is_over(now)) {
            self.add_notes(process.waits_left_out().as_slice());
        } else if self.has_native_frames() {
            self.add_notes(process.note_on_native_frames().as_slice());
        }
    }

    fn shows_waits(&self) -> bool {
        matches!(self.settings.kind, Kind::Wall | Kind::Threads)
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
        if self.schedule.is_series_of_dumps() {
            // The processes that have gone since the last dump are no part of this one.
            self.roster.begin_segment();
        }
        let totals = self.totals(now);
        let outcome = Outcome {
            settings: &self.settings,
            totals: &totals,
            schedule: &self.schedule,
            roster: &self.roster,
            builder: &self.builder,
            absence: self.weighting.absence(),
        };
        let mut notes = self.engine_notes.clone();
        notes.extend(self.weighting.notes());
        notes.extend(self.shows_waits().then(|| note_on_greenlets(self.builder.functions())).flatten());
        notes.extend(outcome.notes());
        notes.extend(absences::notes(&self.roster, self.is_history()));
        let error = outcome.error().map(|error| absences::error(&self.roster).unwrap_or(error));
        // Merging keeps every comment, and what is true of a part need not be true of the whole.
        let comments =
            if outcome.is_part() { Vec::new() } else { notes.iter().chain(&error).map(comment_of).collect() };
        self.weighting.correct(&mut self.builder);
        let profile = self.builder.finish(self.schedule.elapsed(now), comments);
        let report = Report {
            samples: totals.samples,
            stopped_early: !self.schedule.is_time_up(now) || self.weighting.is_unfinished(),
            targets: self.roster.targets(),
            quality: totals.quality(),
            cost: totals.cost(),
            notes,
            error,
            totals,
            assessment: if self.schedule.is_history() { Assessment::default() } else { Assessment::of(profile) },
        };
        (report, profile)
    }

    /// Begins history's next segment with an empty profile. The processes and their baselines carry over.
    pub fn begin_segment(&mut self, now: Instant) {
        self.schedule.begin_segment(now, self.builder.samples());
        self.roster.begin_segment();
        self.batching.begin_segment();
        self.usage.begin_segment();
        self.weighting.begin_segment();
        self.builder.begin_segment();
        self.engine_notes.clear();
        self.dropped = 0;
        self.arrivals = 0;
        self.own_cpu_at_start = own_cpu_time();
        if let Some(rate) = self.next_rate.take() {
            self.settings.rate = Some(rate);
            let period = period_of(&self.settings);
            self.schedule.set_period(period, now);
            self.weighting.set_period(period);
            self.builder.set_period(period);
        }
    }

    fn totals(&self, now: Instant) -> Totals {
        let seconds = self.schedule.elapsed(now).as_secs_f64();
        let ticks = self.batching.effective_ticks(self.schedule.ticks().saturating_sub(1));
        let planned_ticks = seconds * f64::from(self.settings.rate());
        Totals {
            seconds,
            ticks,
            planned_ticks,
            // Jitter may put a segment a tick ahead. Any more are `growth`'s, and make up for no other segment.
            missed_ticks: (planned_ticks - ticks as f64).max(-1.0),
            samples: self.builder.samples(),
            dropped: self.dropped,
            cpu_nanos: self.usage.total_nanos(),
            unseen_children_nanos: self.usage.unseen_children_nanos().max(0).cast_unsigned(),
            own_cpu_seconds: own_cpu_time().saturating_sub(self.own_cpu_at_start).as_secs_f64(),
            arrivals: self.arrivals,
            exits: self.roster.exits().len() as u64,
            first_exit: self.roster.exits().first().map(|exit| exit.target.to_string()),
        }
    }

    /// History waits for processes to come, and a capture ends with the last that it samples or expects.
    fn is_over(&self, now: Instant) -> bool {
        if self.schedule.is_stopped() {
            return true;
        }
        let is_deserted = !self.roster.has_members() && !self.roster.expects_member(now);
        let is_complete = self.schedule.is_time_up(now) && !self.weighting.is_unfinished();
        !self.is_history() && (is_deserted || is_complete)
    }

    fn adapt_period(&mut self, now: Instant) {
        if let Some(period) = self.weighting.adapt_period(now) {
            self.schedule.set_period(period, now);
        }
    }
}

/// A note as a pprof file carries it.
pub fn comment_of(note: &Problem) -> String {
    format!("podspy: {note}")
}

fn period_of(settings: &Settings) -> Duration {
    Duration::from_secs(1) / settings.rate().max(1)
}
