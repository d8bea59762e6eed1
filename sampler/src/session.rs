//! The one sampler that all captures share: it follows processes as they come and go, and keeps to its budget.

use std::time::{Duration, Instant};

use podspy_api::{CaptureId, Code, Engine, Problem, Settings};
use podspy_profile::Profile;
use rustc_hash::FxHashMap;

use crate::follow::{Followed, Method};
use crate::look::Want;
use crate::plan::{Decision, Plan, decide};
use crate::proc_file::{ProcFile, number};
use crate::recording::{Recording, Report};
use crate::rolling::{Rolling, SEGMENT};
use crate::step_cost::StepCost;
use crate::survey::{self, Identity, Process, Surveyor};

const SURVEY_GAP: Duration = Duration::from_millis(500);
const HISTORY_SURVEY_GAP: Duration = Duration::from_secs(2);
const FORK_CHECK_GAP: Duration = Duration::from_millis(100);
/// While processes keep starting, as with a fork for each job.
const EAGER_SURVEY_GAP: Duration = Duration::from_millis(25);
const EAGERNESS: Duration = Duration::from_secs(2);
const MOST_FOLLOWED: usize = 64;
/// The rest is room for a capture that names one of the others.
const MOST_FOLLOWED_BY_HISTORY: usize = 56;
/// A process that has just started may not have loaded its interpreter yet.
const START_UP: Duration = Duration::from_secs(1);
const BYTES_PER_ENTRY: u64 = 100;
/// Of a period, either way.
const MOST_JITTER: f64 = 0.3;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub cores: f64,
    pub memory_bytes: u64,
}

/// A capture's result, or a checkpoint of it that is worth saving in case the sampler dies.
pub struct Progress<'a> {
    pub id: CaptureId,
    pub is_final: bool,
    /// It is one piece of history, and the next begins empty.
    pub is_segment: bool,
    pub report: Report,
    pub profile: &'a Profile,
}

struct Known {
    process: Option<Process>,
    first_seen: Instant,
}

pub struct Session {
    budget: Budget,
    surveyor: Surveyor,
    known: FxHashMap<Identity, Known>,
    followed: Vec<Followed>,
    recordings: Vec<Recording>,
    next_survey: Instant,
    last_birth: Option<Instant>,
    load_average: ProcFile,
    last_pid: Option<u64>,
    next_fork_check: Instant,
    step_cost: StepCost,
    random: fastrand::Rng,
}

impl Session {
    pub fn new(budget: Budget) -> Self {
        crate::sys::ask_to_wake_promptly();
        Self {
            budget,
            surveyor: Surveyor::default(),
            known: FxHashMap::default(),
            followed: Vec::new(),
            recordings: Vec::new(),
            next_survey: Instant::now(),
            last_birth: None,
            load_average: ProcFile::new("/proc/loadavg".to_owned()),
            last_pid: None,
            next_fork_check: Instant::now(),
            step_cost: StepCost::new(),
            random: fastrand::Rng::new(),
        }
    }

    pub fn start(&mut self, id: CaptureId, settings: Settings) {
        self.start_planned(id, settings, Plan::default());
    }

    /// Starts a capture of the plan's processes, and of those that appear later.
    pub fn start_planned(&mut self, id: CaptureId, settings: Settings, plan: Plan) {
        self.step_cost.leave_out_next_step();
        self.next_survey = Instant::now();
        let mut recording = Recording::new(id, settings, self.next_survey);
        recording.met.extend(plan.asked.iter().map(|asked| asked.process.identity));
        let sampled = plan.sampled.into_iter().map(|sampled| (sampled.process, sampled.engine));
        let mut planned: Vec<_> = sampled.chain(plan.left_out.into_iter().map(|it| (it, Engine::Auto))).collect();
        planned.sort_by_key(|(process, _)| process.identity);
        for (process, engine) in planned {
            if Identity::of(process.identity.pid) == Some(process.identity) {
                let outcome = follow(&mut self.followed, &process, engine, &recording);
                recording.meet(process.identity, &process.target, outcome);
            }
        }
        self.recordings.push(recording);
    }

    /// Starts history with segments of ten seconds.
    pub fn start_rolling(&mut self, id: CaptureId, settings: Settings) {
        self.start_history(id, settings, SEGMENT);
    }

    /// Samples until it is stopped, and delivers a segment at a time. The settings' duration does not count.
    pub fn start_history(&mut self, id: CaptureId, settings: Settings, segment: Duration) {
        self.start(id, settings);
        if let Some(recording) = self.recordings.last_mut() {
            recording.rolling = Some(Rolling::new(self.next_survey, segment));
            recording.tally.is_above_peak = true;
        }
    }

    /// Its segment ends at the next step.
    pub fn cut(&mut self, id: CaptureId) {
        let named = self.recordings.iter_mut().filter(|recording| recording.id == id);
        named.flat_map(|recording| &mut recording.rolling).for_each(|rolling| rolling.segment_end = Instant::now());
    }

    /// The capture ends at the next step, with what it has.
    pub fn stop(&mut self, id: CaptureId) {
        self.recordings
            .iter_mut()
            .filter(|recording| recording.id == id)
            .for_each(|recording| recording.is_stopped = true);
    }

    /// Does what is due, and returns when to call again, or `None` if no capture is running.
    pub fn step(&mut self, mut deliver: impl FnMut(Progress<'_>)) -> Option<Instant> {
        if Instant::now() >= self.next_survey || self.has_pod_forked() {
            self.survey();
        }
        let now = Instant::now();
        if !self.tick(now) {
            // A process has gone. Its successor may be there already.
            self.survey();
        }
        // A long capture leaves room for others, and a new one always has a little.
        let room = (self.budget.memory_bytes / BYTES_PER_ENTRY) as usize;
        let used: usize = self.recordings.iter().map(|recording| recording.tally.entries()).sum();
        let most_entries = if used < room { room * 2 / 3 } else { room / 64 };
        self.recordings.retain_mut(|recording| {
            recording.tally.is_full |= recording.tally.entries() > most_entries;
            let (id, is_final) = (recording.id, recording.is_over(now));
            let is_segment = !is_final && recording.is_segment_over(now);
            if is_final || is_segment || recording.take_checkpoint(now) {
                let (report, profile) = recording.settle(now);
                deliver(Progress { id, is_final, is_segment, report, profile });
            }
            if is_segment {
                recording.roll(&self.followed, now);
            }
            !is_final
        });
        self.followed.retain(|followed| self.recordings.iter().any(|recording| recording.has_member(followed)));
        let affordable_at = now + self.step_cost.pause_after_step(now, self.budget.cores);
        Some(self.recordings.iter().map(Recording::due).min()?.max(affordable_at))
    }

    /// History surveys rarely, yet a new worker can fill the memory in a second. This asks for far less than a survey.
    fn has_pod_forked(&mut self) -> bool {
        let now = Instant::now();
        if now < self.next_fork_check || self.recordings.iter().all(|recording| recording.rolling.is_none()) {
            return false;
        }
        self.next_fork_check = now + FORK_CHECK_GAP;
        // The last PID that was given out in this namespace.
        let last_pid = self.load_average.parse(|text| number(text, 4));
        std::mem::replace(&mut self.last_pid, last_pid) != last_pid
    }

    /// Takes the looks that are due. Returns whether every process answered.
    fn tick(&mut self, now: Instant) -> bool {
        // At even gaps, a program that repeats in step with us would be seen at the same few points of its round.
        let stretch = 1.0 + MOST_JITTER * (2.0 * self.random.f64() - 1.0);
        let is_due: Vec<_> = self.recordings.iter_mut().map(|recording| recording.begin_tick(now, stretch)).collect();
        let count = self.followed.len();
        self.followed.retain_mut(|followed| {
            let due = self
                .recordings
                .iter()
                .zip(&is_due)
                .filter(|(recording, is_due)| **is_due && recording.has_member(followed));
            let wants = due.map(|(recording, _)| {
                recording.tally.want(followed.identity, recording.is_over(now) || recording.is_segment_over(now))
            });
            let Some(want) = wants.reduce(Want::and) else { return true };
            let look = followed.look(want);
            let is_same_process = look.is_ok() || Identity::of(followed.identity.pid) == Some(followed.identity);
            for (recording, &is_due) in
                self.recordings.iter_mut().zip(&is_due).filter(|(recording, _)| recording.has_member(followed))
            {
                match &look {
                    Ok(look) if is_due => recording.add(followed, look, now),
                    Ok(_) => {}
                    Err(problem) => recording.lose(followed, is_same_process.then_some(problem), now),
                }
            }
            look.is_ok()
        });
        self.followed.len() == count
    }

    fn survey(&mut self) {
        let now = Instant::now();
        let wanted: Vec<_> = self.recordings.iter().map(|recording| &recording.settings).collect();
        let living = survey::identities(Some(&wanted));
        self.known.retain(|identity, _| living.binary_search(identity).is_ok());
        for gone in self.followed.extract_if(.., |followed| living.binary_search(&followed.identity).is_err()) {
            let members = self.recordings.iter_mut().filter(|recording| recording.has_member(&gone));
            members.for_each(|recording| recording.lose(&gone, None, now));
        }
        for recording in &mut self.recordings {
            recording.met.retain(|identity| living.binary_search(identity).is_ok());
        }
        for identity in living {
            let is_new = !self.known.contains_key(&identity);
            let known = self.known.entry(identity).or_insert(Known { process: None, first_seen: now });
            let is_starting = now < known.first_seen + START_UP;
            if is_starting && known.process.as_ref().is_none_or(|process| process.target.version.is_none()) {
                known.process = self.surveyor.inspect(identity);
            }
            let Some(process) = &known.process else { continue };
            for recording in self.recordings.iter_mut().filter(|recording| !recording.met.contains(&identity)) {
                let outcome = match decide(&process.target, &recording.settings) {
                    Decision::Sample(engine) => follow(&mut self.followed, process, engine, recording),
                    Decision::LeaveOut(problem) => Err(problem),
                    Decision::Ask(_) | Decision::Ignore => continue,
                };
                self.last_birth = (is_new && recording.has_ticked()).then_some(now).or(self.last_birth);
                let may_wait = is_starting && recording.has_ticked();
                if outcome.is_ok() || !may_wait {
                    recording.meet(identity, &process.target, outcome);
                }
            }
        }
        let is_eager = self.last_birth.is_some_and(|birth| now < birth + EAGERNESS);
        let is_history_alone = self.recordings.iter().all(|recording| recording.rolling.is_some());
        let is_any_starting = self.known.values().any(|known| now < known.first_seen + START_UP);
        self.next_survey = now
            + match (is_history_alone, is_eager) {
                (true, _) if !is_any_starting => HISTORY_SURVEY_GAP,
                (false, true) => EAGER_SURVEY_GAP,
                _ => SURVEY_GAP,
            };
    }
}

/// Attaches to the process, unless that is done already.
fn follow(
    followed: &mut Vec<Followed>,
    process: &Process,
    engine: Engine,
    recording: &Recording,
) -> Result<Method, Problem> {
    if let Some(problem) = &process.target.problem {
        return Err(problem.clone());
    }
    let method = Method::of(engine, &process.target, &recording.settings)?;
    let most = if recording.rolling.is_some() { MOST_FOLLOWED_BY_HISTORY } else { MOST_FOLLOWED };
    if !followed.iter().any(|followed| (followed.identity, followed.method) == (process.identity, method)) {
        if followed.len() >= most {
            let message =
                format!("podspy samples up to {most} processes at once. Narrow the capture with container or pid.");
            return Err(Problem::new(Code::TooLarge, message));
        }
        followed.push(Followed::attach(process, method)?);
    }
    Ok(method)
}
