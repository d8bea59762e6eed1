//! Finds the processes that start and end while recordings run, and offers each new one to every recording.

use std::time::{Duration, Instant};

use podspy_procinfo::proc_file::{ProcFile, number};
use podspy_procinfo::{Identity, processes};
use rustc_hash::FxHashMap;

use super::attachments::Attachments;
use crate::plan::{Decision, decide, decide_for_history};
use crate::process::{Inspector, Process};
use crate::recording::Recording;

/// The usual time between two searches.
const SEARCH_GAP: Duration = Duration::from_millis(500);
/// The time between searches while only history runs, and no process is starting.
const HISTORY_SEARCH_GAP: Duration = Duration::from_secs(2);
/// The time between searches while processes keep starting during a capture, as with a fork for each job.
const EAGER_SEARCH_GAP: Duration = Duration::from_millis(25);
/// Searches stay eager for this long after a wanted process has started.
const EAGER_FOR: Duration = Duration::from_secs(2);
const FORK_CHECK_GAP: Duration = Duration::from_millis(100);
/// For this long after it is first seen, a process may not have loaded its interpreter yet.
const START_UP: Duration = Duration::from_secs(1);

pub struct Discovery {
    inspector: Inspector,
    known: FxHashMap<Identity, Known>,
    next_search: Instant,
    /// When a process last started that a running recording wanted.
    last_birth: Option<Instant>,
    forks: ForkWatch,
}

struct Known {
    first_seen: Instant,
    inspection: Inspection,
}

enum Inspection {
    /// No recording has needed one.
    NotMade,
    /// The process is not the app's.
    Foreign,
    Made(Process),
}

impl Discovery {
    pub fn new() -> Self {
        Self {
            inspector: Inspector::default(),
            known: FxHashMap::default(),
            next_search: Instant::now(),
            last_birth: None,
            forks: ForkWatch::new(),
        }
    }

    /// Makes a search due at the next step.
    pub fn search_soon(&mut self) {
        self.next_search = Instant::now();
    }

    pub fn is_due(&mut self, recordings: &[Recording]) -> bool {
        let now = Instant::now();
        // History searches rarely, yet a new worker can fill the memory in a second.
        now >= self.next_search || (recordings.iter().any(Recording::is_history) && self.forks.has_forked(now))
    }

    pub fn search(&mut self, recordings: &mut [Recording], attachments: &mut Attachments) {
        let now = Instant::now();
        let living = list_processes(recordings);
        self.known.retain(|identity, _| living.binary_search(identity).is_ok());
        remove_exited(&living, recordings, attachments, now);
        for identity in living {
            self.offer(identity, recordings, attachments, now);
        }
        self.next_search = now + self.gap(recordings, now);
    }

    /// Offers a process to the recordings that have not made up their minds about it.
    fn offer(&mut self, identity: Identity, recordings: &mut [Recording], attachments: &mut Attachments, now: Instant) {
        let is_new = !self.known.contains_key(&identity);
        let known = self.known.entry(identity).or_insert(Known { first_seen: now, inspection: Inspection::NotMade });
        if recordings.iter().all(|recording| recording.has_tried(identity)) {
            known.inspection = Inspection::NotMade;
            return;
        }
        if known.needs_inspection(now) {
            known.inspection = self.inspector.inspect(identity).map_or(Inspection::Foreign, Inspection::Made);
        }
        let Inspection::Made(process) = &known.inspection else { return };
        for recording in recordings.iter_mut().filter(|recording| !recording.has_tried(identity)) {
            let decide = if recording.is_history() { decide_for_history } else { decide };
            let outcome = match decide(&process.target, recording.settings()) {
                Decision::Sample(engine) => attachments.attach(process, engine, recording),
                Decision::LeaveOut(problem) => Err(problem),
                Decision::Ask(_) | Decision::Ignore => continue,
            };
            if is_new && recording.has_ticked() {
                self.last_birth = Some(now);
            }
            // A process that is still starting is tried again, but a recording that is about to begin cannot wait.
            let is_worth_retrying = outcome.is_err() && known.is_starting(now) && recording.has_ticked();
            if !is_worth_retrying {
                recording.enrol(identity, &process.target, outcome);
            }
        }
    }

    fn gap(&self, recordings: &[Recording], now: Instant) -> Duration {
        if recordings.iter().all(Recording::is_history) {
            let is_any_starting = self.known.values().any(|known| known.is_starting(now));
            if is_any_starting { SEARCH_GAP } else { HISTORY_SEARCH_GAP }
        } else if self.last_birth.is_some_and(|birth| now < birth + EAGER_FOR) {
            EAGER_SEARCH_GAP
        } else {
            SEARCH_GAP
        }
    }
}

impl Known {
    fn is_starting(&self, now: Instant) -> bool {
        now < self.first_seen + START_UP
    }

    /// While a process is starting, it is inspected again until it states a version.
    fn needs_inspection(&self, now: Instant) -> bool {
        match &self.inspection {
            Inspection::NotMade => true,
            Inspection::Foreign => self.is_starting(now),
            Inspection::Made(process) => self.is_starting(now) && process.target.version.is_none(),
        }
    }
}

/// The running processes in order. If every recording names a PID, only those are listed.
fn list_processes(recordings: &[Recording]) -> Vec<Identity> {
    match recordings.iter().map(|recording| recording.settings().pid).collect() {
        Some(named) => processes::among(named),
        None => processes::all(),
    }
}

fn remove_exited(living: &[Identity], recordings: &mut [Recording], attachments: &mut Attachments, now: Instant) {
    attachments.retain(|member, _| {
        if living.binary_search(&member.identity).is_ok() {
            return true;
        }
        for recording in recordings.iter_mut().filter(|recording| recording.has_member(member)) {
            recording.remove(member, None, now);
        }
        false
    });
    for recording in recordings {
        recording.forget_exited(living);
    }
}

/// Notices that a process or thread has started in the pod, for far less than a search costs.
struct ForkWatch {
    load_average: ProcFile,
    last_pid: Option<u64>,
    next_check: Instant,
}

impl ForkWatch {
    fn new() -> Self {
        Self { load_average: ProcFile::new("/proc/loadavg".to_owned()), last_pid: None, next_check: Instant::now() }
    }

    fn has_forked(&mut self, now: Instant) -> bool {
        if now < self.next_check {
            return false;
        }
        self.next_check = now + FORK_CHECK_GAP;
        // The file's fifth word is the last PID that was given out in this namespace.
        let last_pid = self.load_average.parse(|text| number(text, 4));
        std::mem::replace(&mut self.last_pid, last_pid) != last_pid
    }
}
