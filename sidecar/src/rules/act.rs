//! What is captured when a rule fires.

use std::sync::Arc;
use std::time::Duration;

use podspy_api::rules::{Condition, Rule};
use podspy_api::{CaptureId, Code, Kind, Record, Runtime, Settings, Trigger};
use podspy_sampler::survey::Process;
use tokio::time::{Instant, sleep};

use crate::capture::Capturer;

pub const LOOK_BACK: Duration = Duration::from_secs(60);
const LIVE_SPAN: Duration = Duration::from_secs(10);
const START_SPAN: Duration = Duration::from_secs(30);
/// A script may run for a while before it starts the app.
const START_PATIENCE: Duration = Duration::from_secs(120);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

pub fn fire(capturer: &Arc<Capturer>, rule: Rule, container: String, cause: String) {
    let trigger = Trigger::Rule { rule: rule.to_string(), container: container.clone(), cause };
    let of = |kind: Kind, live: Option<Duration>, last: Option<Duration>| Settings {
        kind,
        seconds: live.map(|span| span.as_secs_f64()),
        last: last.map(|span| span.as_secs_f64()),
        ..Settings::default()
    };
    // At once, since the pod may be ending.
    if rule.condition == Condition::Exit {
        let past =
            |kind: Kind| of(kind, None, Some(if kind.is_snapshot() { Duration::from_secs(1) } else { LOOK_BACK }));
        return capturer.history.kinds().into_iter().for_each(|kind| _ = start(capturer, past(kind), &trigger));
    }
    let capturer = capturer.clone();
    tokio::spawn(async move {
        let processes = find(&capturer, &container, rule.condition == Condition::Start).await;
        let has_go = processes.iter().any(|process| process.target.runtime == Some(Runtime::Go));
        let is_sampled = !has_go || processes.iter().any(|process| process.target.runtime != Some(Runtime::Go));
        let history = &capturer.history;
        let past = |kind| {
            (history.is_on() && history.kinds().contains(&kind)).then_some(LOOK_BACK.max(rule.span.unwrap_or_default()))
        };
        let wanted = match rule.condition {
            Condition::Cpu(_) => vec![of(Kind::Cpu, Some(LIVE_SPAN), past(Kind::Cpu))],
            Condition::Memory(_) => {
                let growth = is_sampled.then(|| of(Kind::Growth, Some(LIVE_SPAN), past(Kind::Growth)));
                // The earlier heap is there to be compared with.
                let earlier = past(Kind::Heap).filter(|_| has_go).map(|ago| of(Kind::Heap, None, Some(ago)));
                growth.into_iter().chain(earlier).chain(has_go.then(|| of(Kind::Heap, None, None))).collect()
            }
            _ => {
                let settings = of(Kind::Cpu, rule.span.or(Some(START_SPAN)), None);
                return catch_start(&capturer, Settings { container: Some(container), ..settings }, &trigger).await;
            }
        };
        for settings in wanted {
            // History is of the whole pod.
            let container = settings.last.is_none().then(|| container.clone());
            start(&capturer, Settings { container, ..settings }, &trigger);
        }
    });
}

/// The container's processes of a supported runtime. With `waits`, once one can be profiled.
async fn find(capturer: &Capturer, container: &str, waits: bool) -> Vec<Process> {
    let began = Instant::now();
    loop {
        let mut processes = capturer.jobs.survey(None).await.unwrap_or_default();
        processes.retain(|process| {
            process.target.container.as_deref() == Some(container) && process.target.runtime.is_some()
        });
        let is_ready = processes.iter().any(|it| it.target.runtime != Some(Runtime::Go) || !it.listeners.is_empty());
        if !waits || began.elapsed() > START_PATIENCE {
            return processes;
        }
        // Also once it is there, for an interpreter to set itself up or Go to open its other ports.
        sleep((began.elapsed() / 10).clamp(SHORTEST_PAUSE, 20 * SHORTEST_PAUSE)).await;
        if is_ready {
            return processes;
        }
    }
}

/// An interpreter that is still setting itself up cannot be told from one that podspy cannot read.
async fn catch_start(capturer: &Arc<Capturer>, settings: Settings, trigger: &Trigger) {
    for doubling in 1..=5 {
        let record = capturer.registry.finished(start(capturer, settings.clone(), trigger)).await;
        let is_unreadable =
            |record: &Record| record.error.as_ref().is_some_and(|it| it.code == Code::UnsupportedRuntime);
        let Some(early) = record.filter(|record| is_unreadable(record) && doubling < 5) else { return };
        capturer.registry.remove(early.id);
        sleep(SHORTEST_PAUSE * (1 << doubling)).await;
    }
}

fn start(capturer: &Arc<Capturer>, settings: Settings, trigger: &Trigger) -> CaptureId {
    let id = crate::new_capture_id();
    capturer.start_or_record(id, Ok(settings), trigger.clone());
    id
}
