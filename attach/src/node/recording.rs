//! The steps of a capture that lasts: start a recorder on each thread, wait with the inspector closed, and fetch.

use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use podspy_api::settings::DEFAULT_DURATION;
use podspy_api::{Code, Problem};
use podspy_profile::Profile;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::budget::{Budget, MAX_PROBED_STALL};
use super::connection::{Connection, Cost, MAX_QUEUE_WAIT};
use super::internals::Internals;
use super::opening::Failure;
use super::session::{JsThread, Session, cost_note};
use crate::process::exited;
use crate::{Request, Taken, clocks, ended_early, with_cost};

/// How long the main thread may take over one step. The CPU profiler's stall is such a step.
const PATIENCE: Duration = Duration::from_secs(MAX_PROBED_STALL.as_secs() * 3 / 2);
const CHECK_GAP: Duration = Duration::from_millis(100);

pub fn duration(request: &Request<'_>) -> Duration {
    request.settings.duration().unwrap_or(DEFAULT_DURATION)
}

pub struct Recording<'a> {
    request: &'a Request<'a>,
    internals: &'a Internals<'a>,
    session: Session,
    cost: Cost,
    share_of_core: Option<f64>,
    started: SystemTime,
    stopped_early: bool,
    /// What the app has run short of, if that ended the recording.
    shortage: Option<Problem>,
}

impl<'a> Recording<'a> {
    /// Calls `start` for each JavaScript thread, if the app can afford that.
    pub fn start(
        request: &'a Request<'a>,
        internals: &'a Internals<'a>,
        start: impl Fn(&mut Session, &mut Connection<'_>, &JsThread) -> Result<(), Failure>,
    ) -> Result<Self, Problem> {
        let target = &internals.process.target;
        // Other workers of a cluster, or other pods, stretch a stall as a CPU limit does.
        let share_of_core = clocks::share_of_core(target.pid, target.pid);
        let mut cost = Cost::default();
        let mut begin = || {
            let mut connection = Connection::open(internals, &mut cost, PATIENCE, request.max_bytes)?;
            if request.stop.load(Ordering::Relaxed) {
                let message = format!("the capture was stopped before {target} had begun to record.");
                return Err(Problem::new(Code::Interrupted, message).into());
            }
            let mut session = Session::begin(&mut connection, duration(request) + 2 * MAX_QUEUE_WAIT)?;
            let heaps: Vec<_> = session.threads.iter().map(|thread| thread.heap).collect();
            // The processes before this one in the queue for the port have taken memory meanwhile.
            budget(request, share_of_core).admit(target, request.settings.kind, &heaps)?;
            for thread in session.threads.clone() {
                start(&mut session, &mut connection, &thread)?;
            }
            connection.ends = None;
            Ok(session)
        };
        let session = begin().map_err(|failure| explain(failure, internals, cost))?;
        let started = SystemTime::now();
        Ok(Self { request, internals, session, cost, share_of_core, started, stopped_early: false, shortage: None })
    }

    pub fn threads(&self) -> &[JsThread] {
        &self.session.threads
    }

    /// Waits out the capture's duration, and calls `poll` after each `gap`.
    pub fn wait(&mut self, gap: Duration, mut poll: impl FnMut()) -> Result<(), Problem> {
        let target = &self.internals.process.target;
        let end = Instant::now() + duration(self.request);
        let mut checked_at = Instant::now();
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            sleep(gap.min(left));
            poll();
            if self.request.stop.load(Ordering::Relaxed) {
                self.stopped_early = true;
                break;
            }
            if checked_at.elapsed() >= CHECK_GAP {
                checked_at = Instant::now();
                if !self.internals.process.identity.is_current() {
                    return Err(exited(self.internals.process));
                }
                if let Err(shortage) = Budget::of(target.pid, None).require_to_go_on(target) {
                    (self.stopped_early, self.shortage) = (true, Some(shortage));
                    break;
                }
            }
        }
        Ok(())
    }

    /// Stops each thread's recorder with this method of the protocol, and returns what it answers.
    pub fn fetch<T: DeserializeOwned>(&mut self, method: &str) -> Result<Vec<(JsThread, T)>, Problem> {
        let (internals, target) = (self.internals, &self.internals.process.target);
        let mut fetch = || {
            let mut connection = Connection::open(internals, &mut self.cost, PATIENCE, self.request.max_bytes)?;
            connection.ends = Some(self.session.token);
            let heap = Session::main_heap(&mut connection)?;
            budget(self.request, self.share_of_core).require_to_fetch(target, self.request.settings.kind, heap)?;
            let mut answers = Vec::new();
            for thread in self.session.threads.clone() {
                let answer = self.session.call(&mut connection, &thread, method, &json!({}))?;
                answers.extend(answer.map(|answer| (thread, answer)));
            }
            Ok(answers)
        };
        fetch().map_err(|failure| explain(failure, internals, self.cost))
    }

    pub fn finish(self, mut profile: Profile, duration: Duration, extra_cost: &str, notes: Vec<Problem>) -> Taken {
        let target = &self.internals.process.target;
        let since_epoch = self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        profile.start_unix_nanos = since_epoch.as_nanos() as i64;
        profile.duration_nanos = duration.as_nanos() as i64;
        let mut all_notes = vec![cost_note(target, self.cost, extra_cost)];
        all_notes.extend(self.shortage.as_ref().map(ended_early));
        all_notes.extend(self.session.note_on_lost_threads(target));
        all_notes.extend(notes);
        Taken { profile, notes: all_notes, stopped_early: self.stopped_early, has_recording: false }
    }
}

fn budget(request: &Request<'_>, share_of_core: Option<f64>) -> Budget {
    Budget::of(request.assignment.process.target.pid, request.probe_timeout).with_share_of_core(share_of_core)
}

fn explain(failure: Failure, internals: &Internals<'_>, cost: Cost) -> Problem {
    let problem = failure.into_problem(internals);
    if cost.openings == 0 && cost.total_stall.is_zero() {
        problem
    } else {
        with_cost(problem, &cost_note(&internals.process.target, cost, ""))
    }
}
