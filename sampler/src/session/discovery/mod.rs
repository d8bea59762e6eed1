//! Finds the processes that start and end while recordings run, and offers each to the recordings that lack it.
//!
//! An inspection is never kept. Each offer makes a new one, and [`Retry`] says when that is worth its cost.

mod retry;

use std::time::{Duration, Instant};

use podspy_api::ignore::Ignore;
use podspy_api::{Code, Runtime};
use podspy_procinfo::proc_file::{ProcFile, number};
use podspy_procinfo::{Identity, ignored, perf, processes};
use rustc_hash::FxHashMap;

use self::retry::{Obstacle, Retry};
use super::attachments::Attachments;
use crate::plan::{Decision, decide, decide_for_history};
use crate::process::{Inspector, start_up};
use crate::recording::{Recording, Standing};

/// The usual time between two searches.
const SEARCH_GAP: Duration = Duration::from_millis(500);
/// The time between searches while only history runs, and no process is starting.
const HISTORY_SEARCH_GAP: Duration = Duration::from_secs(2);
/// The time between searches while a capture runs and a process is starting.
const START_UP_SEARCH_GAP: Duration = Duration::from_millis(100);
/// The time between searches while processes keep starting during a capture, as with a fork for each job.
const EAGER_SEARCH_GAP: Duration = Duration::from_millis(25);
/// Searches stay eager for this long after a wanted process has started.
const EAGER_FOR: Duration = Duration::from_secs(2);
const FORK_CHECK_GAP: Duration = Duration::from_millis(100);

pub struct Discovery {
    inspector: Inspector,
    /// Every process that the last search found.
    known: FxHashMap<Identity, Retry>,
    next_search: Instant,
    /// Whether that is sooner than usual.
    is_urgent: bool,
    /// When a process last started that a running recording wanted.
    last_birth: Option<Instant>,
    forks: ForkWatch,
    /// The containers that were not the app at the last search for history.
    ignore: Ignore,
}

impl Discovery {
    pub fn new() -> Self {
        Self {
            inspector: Inspector::default(),
            known: FxHashMap::default(),
            next_search: Instant::now(),
            is_urgent: false,
            last_birth: None,
            forks: ForkWatch::new(),
            ignore: ignored::current(),
        }
    }

    /// Makes a search due at the next step, for a new recording. That does not inherit the long waits of earlier ones.
    pub fn search_soon(&mut self) {
        let now = Instant::now();
        self.next_search = now;
        for retry in self.known.values_mut() {
            retry.restart(now);
        }
    }

    pub fn is_due(&mut self, recordings: &[Recording]) -> bool {
        let now = Instant::now();
        // History searches rarely, yet a new worker can fill the memory in a second.
        now >= self.next_search || (recordings.iter().any(Recording::is_history) && self.forks.has_forked(now))
    }

    /// A search is made within a step, and perf events need few of those. So while searches are frequent, one is due by then.
    pub fn latest_step(&self) -> Option<Instant> {
        self.is_urgent.then(|| self.next_search + EAGER_SEARCH_GAP)
    }

    pub fn search(&mut self, recordings: &mut [Recording], attachments: &mut Attachments) {
        let now = Instant::now();
        self.follow_ignore_list(recordings);
        let living = list_processes(recordings);
        self.known.retain(|identity, _| living.binary_search(identity).is_ok());
        remove_exited(&living, recordings, attachments, now);
        for identity in living {
            self.consider(identity, recordings, attachments, now);
        }
        let gap = self.gap(recordings, now);
        (self.next_search, self.is_urgent) = (now + gap, gap < SEARCH_GAP);
    }

    /// History never ends, so it must follow a change of `podspy/ignore`. A capture keeps the processes that it has.
    fn follow_ignore_list(&mut self, recordings: &mut [Recording]) {
        if !recordings.iter().any(Recording::is_history) {
            return;
        }
        let ignore = ignored::current();
        if ignore == self.ignore {
            return;
        }
        for recording in recordings.iter_mut().filter(|recording| recording.is_history()) {
            recording.dismiss(|target| target.container.as_deref().is_some_and(|name| ignore.ignores(name)));
        }
        // Every process is offered again, as if it were new.
        self.known.clear();
        self.ignore = ignore;
    }

    /// Offers a process to the recordings that lack it, if that is due.
    fn consider(
        &mut self,
        identity: Identity,
        recordings: &mut [Recording],
        attachments: &mut Attachments,
        now: Instant,
    ) {
        let is_new = !self.known.contains_key(&identity);
        let retry = self.known.entry(identity).or_insert_with(|| Retry::new(identity.pid, now));
        let is_too_new = || perf::is_asked_for() && start_up::is_too_new_for_native(identity);
        let before = obstacle(identity, recordings);
        retry.note(before, now);
        let is_retry_due = before.is_some() && (retry.is_due(now) || (retry.was_too_new && !is_too_new()));
        let is_due = |recording: &Recording| match recording.standing(identity) {
            Standing::Settled => false,
            Standing::Unlisted => is_new || !recording.has_ticked() || is_retry_due,
            Standing::LeftOut(Code::TooLarge) => attachments.has_room(recording, recording.is_native(identity)),
            // A recording that is about to begin has only just been given its plan.
            Standing::LeftOut(_) | Standing::Provisional => is_retry_due && recording.has_ticked(),
        };
        // This is settled for all at once, because the attachment that takes the last place may serve several.
        let due: Vec<_> = (0..recordings.len()).filter(|&index| is_due(&recordings[index])).collect();
        if due.is_empty() {
            return;
        }

        retry.begin_attempt(now);
        retry.was_too_new = is_too_new();
        let Some(process) = self.inspector.inspect(identity) else { return };
        for index in due {
            let recording = &mut recordings[index];
            if recording.standing(identity) == Standing::Provisional {
                if process.target.runtime == Some(Runtime::Native) {
                    continue;
                }
                recording.reclassify(identity, &process.target);
            }
            let decide = if recording.is_history() { decide_for_history } else { decide };
            if process.target.runtime.is_some_and(|runtime| recording.bystanders.contains(&runtime)) {
                recording.unlist(identity);
                continue;
            }
            let outcome = match decide(&process.target, recording.settings()) {
                Decision::Sample(engine) => attachments.attach(&process, engine, recording),
                Decision::LeaveOut(problem) => Err(problem),
                Decision::Ask(_) | Decision::Dump(_) | Decision::Attach(_) | Decision::Ignore => {
                    recording.unlist(identity);
                    continue;
                }
            };
            if is_new && recording.has_ticked() {
                self.last_birth = Some(now);
            }
            // A process that has just exited or called `exec` cannot be read either, but that is no fault.
            if outcome.is_ok() || identity.is_current() {
                recording.enrol(identity, &process.target, outcome, now);
            }
        }
        retry.note(obstacle(identity, recordings), now);
    }

    fn gap(&self, recordings: &[Recording], now: Instant) -> Duration {
        let is_any_starting = self.known.values().any(|retry| retry.is_imminent(now));
        if recordings.iter().all(Recording::is_history) {
            if is_any_starting { SEARCH_GAP } else { HISTORY_SEARCH_GAP }
        } else if self.last_birth.is_some_and(|birth| now < birth + EAGER_FOR) {
            EAGER_SEARCH_GAP
        } else if is_any_starting {
            START_UP_SEARCH_GAP
        } else {
            SEARCH_GAP
        }
    }
}

/// What keeps a process out of some recording. The limit on processes does not count, as its end can be seen.
fn obstacle(identity: Identity, recordings: &[Recording]) -> Option<Obstacle> {
    let obstacles = recordings.iter().filter_map(|recording| match recording.standing(identity) {
        Standing::Settled | Standing::LeftOut(Code::TooLarge) => None,
        Standing::Unlisted | Standing::Provisional => Some(Obstacle::Unwanted),
        Standing::LeftOut(Code::StillStarting) => Some(Obstacle::Starting),
        Standing::LeftOut(_) => Some(Obstacle::Failed),
    });
    obstacles.max()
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
