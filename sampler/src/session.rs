//! The one sampler that all captures share: it follows processes as they come and go, and keeps to its budget.

use std::time::{Duration, Instant};

use podspy_api::{CaptureId, Code, Problem, Runtime, Settings};
use podspy_profile::Profile;
use rustc_hash::FxHashMap;

use crate::follow::{Followed, Method};
use crate::look::Want;
use crate::recording::{Recording, Report};
use crate::survey::{self, Identity, Process, Surveyor};
use crate::sys::CpuClock;

const SURVEY_GAP: Duration = Duration::from_millis(500);
const MOST_FOLLOWED: usize = 64;
/// A process that has just started may not have loaded its interpreter yet.
const TRIES_PER_PROCESS: u8 = 3;
const BYTES_PER_ENTRY: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub cores: f64,
    pub memory_bytes: u64,
}

/// A capture's result, or a checkpoint of it that is worth saving in case the sampler dies.
pub struct Progress<'a> {
    pub id: CaptureId,
    pub is_final: bool,
    pub report: Report,
    pub profile: &'a Profile,
}

struct Known {
    process: Option<Process>,
    tries: u8,
}

pub struct Session {
    budget: Budget,
    surveyor: Surveyor,
    known: FxHashMap<Identity, Known>,
    followed: Vec<Followed>,
    recordings: Vec<Recording>,
    next_survey: Instant,
    own_cpu: Duration,
    /// When the CPU time spent so far is paid off, at the budget's rate.
    solvent_at: Instant,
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
            own_cpu: CpuClock::OWN.read().unwrap_or_default(),
            solvent_at: Instant::now(),
        }
    }

    pub fn start(&mut self, id: CaptureId, settings: Settings) {
        self.next_survey = Instant::now();
        self.recordings.push(Recording::new(id, settings, self.next_survey));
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
        if Instant::now() >= self.next_survey {
            self.survey();
        }
        let now = Instant::now();
        if !self.tick(now) {
            // A process has gone. Its successor may be there already.
            self.survey();
        }
        let is_full = self.recordings.iter().map(|recording| recording.tally.entries() as u64).sum::<u64>()
            > self.budget.memory_bytes / BYTES_PER_ENTRY;
        self.recordings.retain_mut(|recording| {
            recording.tally.is_full |= is_full;
            let (id, is_final) = (recording.id, recording.is_over(now));
            if is_final || recording.take_checkpoint(now) {
                let (report, profile) = recording.settle(now);
                deliver(Progress { id, is_final, report, profile });
            }
            !is_final
        });
        self.followed.retain(|followed| self.recordings.iter().any(|recording| recording.samples(followed)));
        let affordable_at = self.affordable_at(now);
        Some(self.recordings.iter().map(Recording::due).min()?.max(affordable_at))
    }

    /// Takes the looks that are due. Returns whether every process answered.
    fn tick(&mut self, now: Instant) -> bool {
        let is_due: Vec<_> = self.recordings.iter_mut().map(|recording| recording.begin_tick(now)).collect();
        let count = self.followed.len();
        self.followed.retain_mut(|followed| {
            let due = self
                .recordings
                .iter()
                .zip(&is_due)
                .filter(|(recording, is_due)| **is_due && recording.samples(followed));
            let wants = due.map(|(recording, _)| recording.tally.want(followed.identity, recording.is_over(now)));
            let Some(want) = wants.reduce(Want::and) else { return true };
            let look = followed.look(want);
            let is_same_process = look.is_ok() || Identity::of(followed.identity.pid) == Some(followed.identity);
            for (recording, &is_due) in
                self.recordings.iter_mut().zip(&is_due).filter(|(recording, _)| recording.samples(followed))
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

    /// Being throttled would stall the sidecar's other work and space the samples unevenly, so the rate drops first.
    fn affordable_at(&mut self, now: Instant) -> Instant {
        const CREDIT: Duration = Duration::from_millis(100);
        const LONGEST_PAUSE: Duration = Duration::from_millis(250);
        let own_cpu = CpuClock::OWN.read().unwrap_or_default();
        let spent = own_cpu.saturating_sub(std::mem::replace(&mut self.own_cpu, own_cpu));
        // A cost that comes once, such as attaching, must not stall a whole capture.
        self.solvent_at =
            (self.solvent_at.max(now - CREDIT) + spent.div_f64(self.budget.cores)).min(now + LONGEST_PAUSE);
        self.solvent_at
    }

    fn survey(&mut self) {
        let now = Instant::now();
        self.next_survey = now + SURVEY_GAP;
        let wanted: Vec<_> = self.recordings.iter().map(|recording| &recording.settings).collect();
        let living = survey::identities(Some(&wanted));
        self.known.retain(|identity, _| living.binary_search(identity).is_ok());
        for gone in self.followed.extract_if(.., |followed| living.binary_search(&followed.identity).is_err()) {
            let members = self.recordings.iter_mut().filter(|recording| recording.samples(&gone));
            members.for_each(|recording| recording.lose(&gone, None, now));
        }
        for recording in &mut self.recordings {
            recording.met.retain(|identity| living.binary_search(identity).is_ok());
        }
        for identity in living {
            let known = self.known.entry(identity).or_insert(Known { process: None, tries: 0 });
            let is_settled = known.process.as_ref().is_some_and(|process| process.target.version.is_some());
            if known.tries < TRIES_PER_PROCESS && !is_settled {
                known.process = self.surveyor.inspect(identity);
            }
            known.tries = known.tries.saturating_add(1);
            let Some(process) = known.process.as_ref().filter(|process| process.target.runtime != Some(Runtime::Go))
            else {
                continue;
            };
            for recording in &mut self.recordings {
                if recording.met.contains(&identity) || !survey::matches(&process.target, &recording.settings) {
                    continue;
                }
                let outcome = follow(&mut self.followed, process, &recording.settings);
                let may_wait = known.tries < TRIES_PER_PROCESS && recording.has_ticked();
                if outcome.is_ok() || !may_wait {
                    recording.meet(identity, &process.target, outcome);
                }
            }
        }
    }
}

/// Attaches to the process, unless that is done already.
fn follow(followed: &mut Vec<Followed>, process: &Process, settings: &Settings) -> Result<Method, Problem> {
    if let Some(problem) = &process.target.problem {
        return Err(problem.clone());
    }
    let method = Method::choose(&process.target, settings)?;
    if !followed.iter().any(|followed| (followed.identity, followed.method) == (process.identity, method)) {
        if followed.len() >= MOST_FOLLOWED {
            let message = format!(
                "podspy samples up to {MOST_FOLLOWED} processes at once. Narrow the capture with container or pid."
            );
            return Err(Problem::new(Code::TooLarge, message));
        }
        followed.push(Followed::attach(process, method)?);
    }
    Ok(method)
}
