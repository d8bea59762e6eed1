//! One capture in progress: when it is due, which processes it has met, and what it has to report.

use std::time::{Duration, Instant};

use podspy_api::record::{Cost, Quality};
use podspy_api::{CaptureId, Code, Kind, Problem, Settings, Target};
use podspy_profile::Profile;
use serde::{Deserialize, Serialize};

use crate::follow::{Followed, Method};
use crate::look::Look;
use crate::rolling::Rolling;
use crate::survey::Identity;
use crate::sys::CpuClock;
use crate::tally::Tally;

const MOST_TARGETS: usize = 128;
const FIRST_CHECKPOINT: Duration = Duration::from_secs(1);
const LONGEST_CHECKPOINT_GAP: Duration = Duration::from_secs(30);

/// The part of a capture's record that the sampler knows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub samples: u64,
    pub stopped_early: bool,
    pub targets: Vec<Target>,
    pub quality: Quality,
    pub cost: Cost,
    pub notes: Vec<Problem>,
    pub error: Option<Problem>,
}

pub struct Recording {
    pub id: CaptureId,
    pub settings: Settings,
    pub tally: Tally,
    /// The processes that it samples now.
    pub members: Vec<(Identity, Method)>,
    /// Every living process that it has tried to sample.
    pub met: Vec<Identity>,
    pub is_stopped: bool,
    /// Set if it is history, which has no end.
    pub rolling: Option<Rolling>,
    targets: Vec<Target>,
    exits: Vec<(Target, Duration)>,
    reader_notes: Vec<Problem>,
    started: Instant,
    own_cpu_at_start: Duration,
    period: Duration,
    due: Instant,
    last_tick: Option<Instant>,
    interval: Duration,
    checkpoint_after: Duration,
    ticks: u64,
    dropped: u64,
}

impl Recording {
    pub fn new(id: CaptureId, settings: Settings, now: Instant) -> Self {
        let period = Duration::from_secs(1) / settings.rate().max(1);
        Self {
            id,
            tally: Tally::new(settings.kind, period),
            settings,
            members: Vec::new(),
            met: Vec::new(),
            is_stopped: false,
            rolling: None,
            targets: Vec::new(),
            exits: Vec::new(),
            reader_notes: Vec::new(),
            started: now,
            own_cpu_at_start: CpuClock::OWN.read().unwrap_or_default(),
            period,
            due: now,
            last_tick: None,
            interval: period,
            checkpoint_after: FIRST_CHECKPOINT,
            ticks: 0,
            dropped: 0,
        }
    }

    pub fn meet(&mut self, identity: Identity, target: &Target, outcome: Result<Method, Problem>) {
        self.met.push(identity);
        self.members.extend(outcome.as_ref().ok().map(|&method| (identity, method)));
        if self.targets.len() < MOST_TARGETS {
            self.targets.push(Target { problem: outcome.err(), ..target.clone() });
        }
    }

    pub fn samples(&self, followed: &Followed) -> bool {
        self.members.contains(&(followed.identity, followed.method))
    }

    /// Lets go of a process that has exited, or else that has `problem`.
    pub fn lose(&mut self, followed: &Followed, problem: Option<&Problem>, now: Instant) {
        self.members.retain(|&member| member != (followed.identity, followed.method));
        self.tally.forget(followed.identity);
        match (problem, self.targets.iter_mut().rfind(|target| target.pid == followed.target.pid)) {
            (Some(problem), Some(target)) => target.problem = Some(problem.clone()),
            (None, Some(target)) => self.exits.push((target.clone(), now - self.started)),
            (_, None) => {}
        }
    }

    pub fn has_ticked(&self) -> bool {
        self.ticks > 0
    }

    /// When it next needs attention.
    pub fn due(&self) -> Instant {
        self.due.min(self.deadline())
    }

    /// Whether it takes a look now. One that is nearly due joins in, so that overlapping captures share their looks.
    ///
    /// The next look comes `stretch` periods later.
    pub fn begin_tick(&mut self, now: Instant, stretch: f64) -> bool {
        if self.ticks == 0 {
            // Attaching does not count against the duration.
            (self.started, self.due) = (now, now);
            self.tally.begin();
        }
        if let Some(rolling) = self.rolling.as_mut().filter(|_| self.settings.kind == Kind::Growth) {
            // Whatever is decided now, the coming look covers the gap that was decided before.
            self.tally.is_coarse = rolling.growth_period(now).is_none();
            rolling.note_growth(&mut self.tally.new_peak_bytes, now);
            let period = rolling.growth_period(now).unwrap_or(Duration::from_secs(1) / self.settings.rate());
            (self.period, self.due) = (period, self.due.min(now + period));
        }
        if now + self.period / 2 < self.due() && !self.is_stopped {
            return false;
        }
        // Ticks that were missed are not made up for: a burst of them would all see the same stack.
        let was_due = if now > self.due + self.period { now } else { self.due.min(now + self.period / 2) };
        self.due = was_due + self.period.mul_f64(stretch);
        self.interval = self.last_tick.replace(now).map_or(self.period, |last| now - last);
        self.ticks += 1;
        true
    }

    pub fn add(&mut self, followed: &Followed, look: &Look, now: Instant) {
        self.dropped += look.dropped;
        for note in followed.notes() {
            if !self.reader_notes.contains(note) {
                self.reader_notes.push(note.clone());
            }
        }
        self.tally.add(followed.identity, &followed.target, look, now - self.started, self.interval);
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.is_stopped || self.rolling.is_none() && (self.members.is_empty() || self.is_time_up(now))
    }

    /// Begins history's next segment.
    pub fn roll(&mut self, followed: &[Followed], now: Instant) {
        self.tally.roll(|identity| Some(followed.iter().find(|it| it.identity == identity)?.target.clone()));
        self.targets.retain(|target| self.met.iter().any(|identity| identity.pid == target.pid));
        (self.exits, self.reader_notes, self.dropped) = Default::default();
        (self.started, self.ticks, self.own_cpu_at_start) = (now, 1, CpuClock::OWN.read().unwrap_or_default());
        self.rolling.iter_mut().for_each(|rolling| rolling.begin_segment(now));
    }

    /// Saving costs more as the profile grows, so the gaps grow too.
    pub fn take_checkpoint(&mut self, now: Instant) -> bool {
        let elapsed = now - self.started;
        let is_due = elapsed >= self.checkpoint_after && self.rolling.is_none();
        if is_due {
            self.checkpoint_after = elapsed + elapsed.min(LONGEST_CHECKPOINT_GAP);
        }
        is_due
    }

    pub fn settle(&mut self, now: Instant) -> (Report, &Profile) {
        let elapsed = now - self.started;
        let seconds = elapsed.as_secs_f64();
        let rate = self.ticks.saturating_sub(1) as f64 / seconds.max(f64::EPSILON);
        let own_cpu = CpuClock::OWN.read().unwrap_or_default().saturating_sub(self.own_cpu_at_start);
        let quality = Quality { seconds: round(seconds, 3), rate: round(rate, 1), dropped: self.dropped };
        let report = Report {
            samples: self.tally.samples,
            stopped_early: !self.is_time_up(now),
            targets: self.targets.clone(),
            notes: self.notes(&quality),
            error: self.error(seconds),
            quality,
            cost: Cost { cpu_seconds: round(own_cpu.as_secs_f64(), 6) },
        };
        let profile = self.tally.settle(elapsed);
        profile.comments = report.notes.iter().chain(&report.error).map(|note| format!("podspy: {note}")).collect();
        (report, profile)
    }

    fn deadline(&self) -> Instant {
        if self.rolling.is_some() {
            return self.due + self.period;
        }
        self.started + self.settings.duration().filter(|_| !self.settings.kind.is_snapshot()).unwrap_or_default()
    }

    fn is_time_up(&self, now: Instant) -> bool {
        // The first look is only the baseline of a CPU or growth capture.
        now + self.period / 2 >= self.deadline() && (self.ticks > 1 || self.settings.kind.is_snapshot())
    }

    fn notes(&self, quality: &Quality) -> Vec<Problem> {
        let mut notes = self.reader_notes.clone();
        let mut note = |code, message| notes.push(Problem::new(code, message));
        if let Some((target, after)) = self.exits.first() {
            let others =
                if self.exits.len() > 1 { format!(", and {} more later", self.exits.len() - 1) } else { String::new() };
            // A segment's start means nothing to whoever reads several as one.
            let when =
                if self.rolling.is_some() { String::new() } else { format!(" after {:.1} s", after.as_secs_f64()) };
            note(Code::TargetExited, format!("{target} exited{when}{others}. What was sampled before is kept."));
        }
        let asked = f64::from(self.settings.rate());
        if quality.seconds * (asked - quality.rate) > 2.0 && quality.rate < 0.9 * asked {
            let reached = quality.rate;
            note(
                Code::RateReduced,
                format!(
                    "the sidecar was short of CPU and took {reached} samples a second, not {asked}. Weights allow for it. For more, \
                 raise its CPU with podspy/resources, or narrow the capture with pid."
                ),
            );
        }
        if self.dropped * 20 > self.tally.samples || self.dropped > 0 && self.settings.kind.is_snapshot() {
            note(
                Code::SamplesDropped,
                format!(
                    "{} stacks changed while they were read and were left out, so very short calls may be under-counted.",
                    self.dropped
                ),
            );
        }
        if let Some(seconds) = self.unseen_children_seconds() {
            note(
                Code::Approximate,
                format!(
                    "child processes that were too brief to follow, or are not Ruby or Python, used another {seconds:.1} s of CPU, which \
                 is not shown."
                ),
            );
        }
        if self.tally.is_full {
            note(
                Code::Truncated,
                "there were too many distinct stacks for the sidecar's memory, so later ones end in \
                 [too many stacks]. Raise its memory with podspy/resources, or shorten the capture."
                    .to_owned(),
            );
        }
        notes
    }

    /// If it is enough to matter. The kernel counts it in hundredths of a second.
    fn unseen_children_seconds(&self) -> Option<f64> {
        let least = (self.tally.cpu_nanos / 20).max(100_000_000).cast_signed();
        Some(self.tally.unseen_children_nanos)
            .filter(|&nanos| nanos >= least && self.settings.kind == Kind::Cpu)
            .map(|nanos| nanos as f64 / 1e9)
    }

    fn error(&self, seconds: f64) -> Option<Problem> {
        let cpu_seconds = self.tally.cpu_nanos as f64 / 1e9;
        // A timer that a sample or two happened to catch does not make a picture.
        let is_idle = self.settings.kind == Kind::Cpu
            && self.tally.samples <= 2
            && cpu_seconds < 0.01 * seconds
            && self.unseen_children_seconds().is_none();
        if self.tally.samples > 0 && !is_idle {
            return None;
        }
        let problem = self.targets.iter().find_map(|target| target.problem.clone());
        Some(match (problem, self.exits.first()) {
            (Some(problem), _) => problem,
            (None, Some((target, _))) if self.members.is_empty() => Problem::new(
                Code::TargetExited,
                format!("{target} exited before it was seen running. Capture again once it has restarted."),
            ),
            _ if self.targets.is_empty() => Problem::new(
                Code::TargetExited,
                "the process exited as the capture began. Capture again once it has restarted.",
            ),
            _ if self.unseen_children_seconds().is_some() => Problem::new(
                Code::TargetExited,
                "the app's work is done in child processes that end too soon to be sampled, or are not Ruby or Python. Capture \
                 for longer, or take kind=wall to see what starts them.",
            ),
            _ if self.dropped > 0 && !is_idle => Problem::new(
                Code::SamplesDropped,
                format!(
                    "none of {} stacks could be read whole. Try again, or for Ruby take engine=rbspy.",
                    self.dropped
                ),
            ),
            _ if self.settings.kind == Kind::Growth => Problem::new(
                Code::Idle,
                format!("the app's resident memory did not grow in {seconds:.1} s. Capture under load, or for longer."),
            ),
            _ if cpu_seconds > 0.1 * seconds => Problem::new(
                Code::RateReduced,
                format!(
                    "the app used {cpu_seconds:.1} s of CPU, but none of the sidecar's {} looks caught it running. Capture for \
                     longer, or raise the sidecar's CPU with podspy/resources.",
                    self.ticks
                ),
            ),
            _ => Problem::new(
                Code::Idle,
                format!(
                    "the app was idle: it used {:.0} ms of CPU in {seconds:.1} s, too little to sample. Capture under load or for \
                 longer, or take kind=wall to see where it waits.",
                    cpu_seconds * 1e3
                ),
            ),
        })
    }
}

fn round(value: f64, digits: i32) -> f64 {
    (value * 10f64.powi(digits)).round() / 10f64.powi(digits)
}
