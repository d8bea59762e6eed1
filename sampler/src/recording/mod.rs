//! One capture in progress: when it is due, and which processes it has met.

mod caveats;

use std::time::{Duration, Instant};

use podspy_api::record::{Cost, Quality};
use podspy_api::{CaptureId, Kind, Problem, Settings, Target};
use podspy_profile::Profile;
use serde::{Deserialize, Serialize};

use crate::follow::{Followed, Method};
use crate::look::Look;
use crate::rolling::{LONGEST_CLOSE_GAP, Rolling};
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

    pub fn has_member(&self, followed: &Followed) -> bool {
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
        if now + self.period / 2 < self.due() && !self.is_stopped {
            return false;
        }
        // Ticks that were missed are not made up for: a burst of them would all see the same stack.
        let was_due = if now > self.due + self.period { now } else { self.due.min(now + self.period / 2) };
        self.due = was_due + self.period.mul_f64(stretch);
        self.interval = self.last_tick.replace(now).map_or(self.period, |last| now - last);
        self.tally.is_coarse = self.rolling.is_some() && self.interval > LONGEST_CLOSE_GAP;
        self.ticks += 1;
        // Also when no look follows, as after an OOM kill.
        self.pace_growth(now);
        true
    }

    /// History looks at memory closely from the moment that it has seen it grow, and until that is over.
    fn pace_growth(&mut self, now: Instant) {
        let Some(rolling) = self.rolling.as_mut().filter(|_| self.settings.kind == Kind::Growth) else { return };
        rolling.note_growth(&mut self.tally.new_peak_bytes, now);
        let period = rolling.growth_period(now).unwrap_or(Duration::from_secs(1) / self.settings.rate());
        if std::mem::replace(&mut self.period, period) != period {
            self.due = now + period;
        }
    }

    pub fn add(&mut self, followed: &Followed, look: &Look, now: Instant) {
        self.dropped += look.dropped;
        for note in followed.notes() {
            if !self.reader_notes.contains(note) {
                self.reader_notes.push(note.clone());
            }
        }
        self.tally.add(followed.identity, &followed.target, look, now - self.started, self.interval);
        self.pace_growth(now);
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.is_stopped || self.rolling.is_none() && (self.members.is_empty() || self.is_time_up(now))
    }

    pub fn is_segment_over(&self, now: Instant) -> bool {
        self.rolling.as_ref().is_some_and(|rolling| now >= rolling.segment_end)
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
}

fn round(value: f64, digits: i32) -> f64 {
    (value * 10f64.powi(digits)).round() / 10f64.powi(digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_follows_growth_at_once_and_blames_no_code_for_a_long_gap() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut history = Recording::new("0000000001".parse().unwrap(), "kind=growth,rate=5".parse().unwrap(), start);
        history.rolling = Some(Rolling::new(start, crate::rolling::SEGMENT));
        // Whether code is blamed for what the look finds, and the milliseconds until the next.
        let look = |(millis, grown_bytes)| {
            assert!(history.begin_tick(at(millis), 1.0));
            if grown_bytes > 0 {
                history.tally.new_peak_bytes += grown_bytes;
                history.pace_growth(at(millis));
            }
            (!history.tally.is_coarse, (history.due() - at(millis)).as_millis())
        };
        let (quiet, growing, held_up) = ([(0, 0), (200, 0)], [(400, 1 << 20), (404, 0)], [(500, 0), (504, 0)]);
        let looks: Vec<_> = [quiet, growing, held_up, [(5000, 0), (5200, 0)]].into_iter().flatten().map(look).collect();
        assert_eq!(looks[..4], [(false, 200), (false, 200), (false, 4), (true, 4)]);
        assert_eq!(looks[4..], [(false, 4), (true, 4), (false, 200), (false, 200)]);
    }
}
