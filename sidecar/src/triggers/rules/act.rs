//! What is captured when a rule fires.

use std::sync::Arc;
use std::time::Duration;

use podspy_api::rules::{Condition, Rule};
use podspy_api::{Kind, Settings, Trigger};
use podspy_sampler::plan::plan;
use podspy_sampler::survey::{Process, can_be_tried};
use tokio::time::{Instant, sleep};

use super::judge::Match;
use crate::base::consent::Consent;
use crate::base::{config, new_capture_id};
use crate::capture::Captures;
use crate::history::History;
use crate::sources::Jobs;

/// How much of history a rule takes, unless its own span is longer.
pub const LOOK_BACK: Duration = Duration::from_secs(60);
const LIVE_SPAN: Duration = Duration::from_secs(10);
const START_SPAN: Duration = Duration::from_secs(30);
/// A script may run for a while before it starts the app.
const START_PATIENCE: Duration = Duration::from_secs(120);
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Actor {
    pub captures: Arc<Captures>,
    pub history: Arc<History>,
    pub jobs: Jobs,
}

impl Actor {
    pub fn fire(&self, rule: Rule, Match { container, cause, age_seconds }: Match) {
        let trigger = Trigger::Rule { rule: rule.to_string(), container: container.clone(), cause };
        let look_back = config::shortened(LOOK_BACK).max(rule.span.unwrap_or_default());
        let this = self.clone();
        match rule.condition {
            // Nothing is awaited first, since the pod may be ending.
            Condition::Exit => self.capture_exit(&container, age_seconds, &trigger),
            Condition::Cpu(_) | Condition::Throttled(_) => {
                self.capture_now_and_before(Kind::Cpu, look_back, &container, &trigger)
            }
            Condition::Memory(_) => {
                tokio::spawn(async move { this.capture_memory(look_back, &container, &trigger).await });
            }
            Condition::Start => {
                let span = rule.span.unwrap_or(config::shortened(START_SPAN));
                tokio::spawn(async move { this.capture_start(span, &container, &trigger).await });
            }
        }
    }

    fn capture_exit(&self, container: &str, age_seconds: f64, trigger: &Trigger) {
        // The threads of another container, or of an earlier run, would pass for those that ended.
        let has_dump = self.history.has_dump_of(container, age_seconds);
        for kind in self.history.kinds().into_iter().filter(|&kind| kind != Kind::Threads || has_dump) {
            let last = if kind.is_snapshot() { Duration::from_secs(1) } else { config::shortened(LOOK_BACK) };
            self.start(past(kind, last), trigger);
        }
    }

    /// Takes a short live capture, with what led up to it if history has that.
    fn capture_now_and_before(&self, kind: Kind, look_back: Duration, container: &str, trigger: &Trigger) {
        // History is of the whole pod, so it cannot be narrowed to the container.
        let scope = if self.has_past(kind) { past(kind, look_back) } else { present(kind, container) };
        self.start(Settings { seconds: Some(config::shortened(LIVE_SPAN).as_secs_f64()), ..scope }, trigger);
    }

    async fn capture_memory(&self, look_back: Duration, container: &str, trigger: &Trigger) {
        let processes = self.processes_of(container).await;
        let can_take = |kind: Kind| processes.iter().any(|it| it.target.runtime.is_some_and(|it| kind.suits(it)));
        // The walk goes first, since the process may be about to be killed. It is a single one for the same reason.
        // An interpreter that is too old for it would only add a failure to each firing.
        let walk = present(Kind::Retained, container);
        if can_walk(processes.clone(), &walk) {
            self.start(walk, trigger);
        }
        // With nothing to profile, the failure of `growth` says why.
        if can_take(Kind::Growth) || !can_take(Kind::Heap) {
            self.capture_now_and_before(Kind::Growth, look_back, container, trigger);
        }
        if can_take(Kind::Heap) {
            // The earlier heap is there to be compared with.
            if self.has_past(Kind::Heap) {
                self.start(past(Kind::Heap, look_back), trigger);
            }
            self.start(present(Kind::Heap, container), trigger);
        }
    }

    /// The waiting comes before the capture has a record, so that nobody is told of a start-up as a failure.
    async fn capture_start(&self, span: Duration, container: &str, trigger: &Trigger) {
        self.wait_for_app(container, Consent::of(None, trigger) == Consent::Given).await;
        self.start(Settings { seconds: Some(span.as_secs_f64()), ..present(Kind::Cpu, container) }, trigger);
    }

    /// Waits until the container has a process that can be profiled, or for [`START_PATIENCE`].
    async fn wait_for_app(&self, container: &str, may_attach: bool) {
        let settings = Settings { attach: Some(may_attach), ..Settings::default() };
        let began = Instant::now();
        while began.elapsed() <= START_PATIENCE {
            let processes = self.processes_of(container).await;
            let ready = processes.iter().find(|process| can_be_tried(process, &settings));
            // A process that is asked may be about to open the port that matters, so it gets one more pause.
            if ready.is_none_or(|process| !process.listeners.is_empty()) {
                sleep((began.elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE)).await;
            }
            if ready.is_some() {
                return;
            }
        }
    }

    async fn processes_of(&self, container: &str) -> Vec<Process> {
        let mut processes = self.jobs.survey(None).await.unwrap_or_default();
        processes.retain(|process| process.target.container.as_deref() == Some(container));
        processes
    }

    fn has_past(&self, kind: Kind) -> bool {
        self.history.is_on() && self.history.kinds().contains(&kind)
    }

    fn start(&self, settings: Settings, trigger: &Trigger) {
        self.captures.start_or_record(new_capture_id(), Ok(settings), trigger.clone());
    }
}

fn can_walk(processes: Vec<Process>, walk: &Settings) -> bool {
    plan(processes, walk).is_ok_and(|plan| !plan.sampled.is_empty())
}

fn present(kind: Kind, container: &str) -> Settings {
    Settings { kind, seconds: None, container: Some(container.to_owned()), ..Settings::default() }
}

fn past(kind: Kind, last: Duration) -> Settings {
    Settings { kind, seconds: None, last: Some(last.as_secs_f64()), ..Settings::default() }
}

#[cfg(test)]
mod tests {
    use podspy_api::{Runtime, Target};
    use podspy_procinfo::Identity;

    use super::*;

    #[test]
    fn an_interpreter_that_is_too_old_gets_no_walk() {
        let is_walked = |version: &str| {
            let (container, version) = (Some("web".into()), Some(version.into()));
            let target = Target { container, runtime: Some(Runtime::Python), version, ..Target::default() };
            let process =
                Process { identity: Identity::of(std::process::id()).unwrap(), target, listeners: Vec::new() };
            can_walk(vec![process], &present(Kind::Retained, "web"))
        };
        assert!(is_walked("3.12.1") && !is_walked("3.7.9"));
    }
}
