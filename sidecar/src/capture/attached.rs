//! Takes the parts of a capture that Node.js and the JVM make themselves, after the opt-in.

use std::time::Duration;

use podspy_api::attach::{self, Recording};
use podspy_api::forecast::Forecast;
use podspy_api::{Code, Kind, Problem, Settings, Target};
use podspy_sampler::plan::{Assignment, plan};

use super::division::{Origin, Taken};
use super::run::Run;
use super::waiting::Wait;
use crate::base::budget::Share;
use crate::sources::asked::Answer;
use crate::worker::attach::{Attached, Job, Task};

/// The app pays for each, and all at once.
const MAX_PROCESSES: u64 = 8;
/// A small sidecar takes fewer, so that the worker has this much for each.
const MIN_BYTES_FOR_EACH: u64 = 2 << 20;
/// The app holds the whole recording until the end, in its memory or on its disk.
const MAX_DURATION: Duration = Duration::from_secs(600);

/// Gives `allocs` and `mutex` the default duration if the capture will attach. A Go neighbour then covers that time too.
pub async fn give_duration(run: &mut Run) {
    let seconds = attach::seconds(&run.settings);
    let is_recorded = matches!(run.settings.kind, Kind::Allocs | Kind::Mutex) && !run.settings.is_opaque();
    if !run.settings.may_attach() || run.settings.seconds.is_some() || !is_recorded {
        return;
    }
    let pod = Wait::begin(run).survey_when_ready().await;
    if pod.and_then(|pod| plan(pod, &run.settings)).is_ok_and(|plan| !plan.attached.is_empty()) {
        run.settings.seconds = seconds;
        run.update(|record| record.settings.seconds = seconds);
    }
}

/// Writes each part to the store, and returns an outcome for each process.
pub async fn take(run: &Run, assignments: &[Assignment]) -> Vec<(Target, Result<Taken, Problem>)> {
    let (chosen, surplus) = choose(assignments);
    if chosen.is_empty() {
        return Vec::new();
    }
    let settings = settings_for_runtime(&run.settings);
    let shortened = (settings.seconds.is_some() && settings.seconds < run.settings.seconds).then(shortened_note);
    let task = |assignment: &Assignment| {
        let pid = assignment.process.target.pid;
        let (part, recording) = (run.store().part(run.id, pid), run.store().recording(run.id, pid));
        Task { assignment: assignment.clone(), part, recording }
    };
    let max_bytes = (run.max_answer_bytes / chosen.len() as u64).min(Share::Walk.memory_bytes() / 2);
    let job = Job { settings, tasks: chosen.iter().map(task).collect(), max_bytes };
    let (outcomes, cpu_seconds) = match run.sources.jobs.attach(&job, &run.stop).await {
        Ok(outcomes) => (outcomes.of_tasks, outcomes.cpu_seconds / chosen.len() as f64),
        Err(problem) => (chosen.iter().map(|_| Err(problem.clone())).collect(), 0.0),
    };
    let keep = |target: &Target, attached: Attached| {
        make_room(run, target, &attached)?;
        let Attached { mut notes, stopped_early, .. } = attached;
        notes.extend(shortened.clone().filter(|_| !stopped_early));
        Ok(Taken { origin: Origin::Attached, answer: Answer { stopped_early, notes }, cpu_seconds: Some(cpu_seconds) })
    };
    let replies = chosen.into_iter().zip(outcomes).map(|(Assignment { process, .. }, outcome)| {
        let outcome = outcome.and_then(|attached| keep(&process.target, attached));
        (process.target, outcome)
    });
    replies.chain(surplus.into_iter().map(|(target, problem)| (target, Err(problem)))).collect()
}

/// Says which processes [`take`] could attach to and at what cost, and sends them nothing.
pub async fn forecast(run: &Run, assignments: &[Assignment]) -> Result<Forecast, Problem> {
    let mut forecast = Forecast::default();
    let (chosen, surplus) = choose(assignments);
    if chosen.is_empty() {
        return Ok(forecast);
    }
    let outcomes = run.sources.jobs.check_attach(&chosen, &settings_for_runtime(&run.settings)).await?;
    for (Assignment { process, .. }, outcome) in chosen.into_iter().zip(outcomes) {
        if let (Ok(()), Some(runtime)) = (&outcome, process.target.runtime) {
            let cost = attach::cost(runtime, run.settings.kind);
            let note = Problem::new(Code::CostToApp, format!("attaching to {} has a cost: {cost}.", runtime.title()));
            if !forecast.notes.contains(&note) {
                forecast.notes.push(note);
            }
        }
        forecast.targets.push(Target { problem: outcome.err(), ..process.target });
    }
    forecast.targets.extend(surplus.into_iter().map(|(target, problem)| Target { problem: Some(problem), ..target }));
    Ok(forecast)
}

/// The failure of a capture in which the runtime recorded nothing. The app has still paid for it.
pub fn idle(kind: Kind, notes: &[Problem]) -> Problem {
    let absence = match kind {
        Kind::Allocs => "the runtime sampled no allocation",
        Kind::Mutex => "no thread waited long enough for a lock to be recorded",
        Kind::Threads => "no thread had a stack to show",
        _ => "the app was idle: the runtime took no CPU sample",
    };
    let costs = notes.iter().filter(|note| note.code == Code::CostToApp).map(|note| format!(" Note: {note}"));
    Problem::new(Code::Idle, format!("{absence}. Capture under load or for longer.{}", costs.collect::<String>()))
}

fn settings_for_runtime(settings: &Settings) -> Settings {
    let seconds = attach::seconds(settings).map(|seconds| seconds.min(MAX_DURATION.as_secs_f64()));
    Settings { seconds, ..settings.clone() }
}

/// The processes to attach to, and the others with the reason. Those that have used most CPU time come first.
fn choose(assignments: &[Assignment]) -> (Vec<Assignment>, Vec<(Target, Problem)>) {
    if assignments.is_empty() {
        return Default::default();
    }
    let limit = (Share::Walk.memory_bytes() / MIN_BYTES_FOR_EACH).clamp(1, MAX_PROCESSES) as usize;
    let mut chosen = assignments.to_vec();
    let cpu_millis = |it: &Assignment| it.process.identity.usage().map_or(0, |(seconds, _)| (seconds * 1e3) as u64);
    chosen.sort_by_cached_key(|assignment| std::cmp::Reverse(cpu_millis(assignment)));
    let leave_out = |Assignment { process, .. }| {
        let message = format!(
            "{} is left out, as this sidecar attaches to at most {limit} processes at once. Capture it alone, with pid.",
            process.target
        );
        (process.target, Problem::new(Code::TooLarge, message))
    };
    let surplus = chosen.split_off(limit.min(chosen.len())).into_iter().map(leave_out).collect();
    chosen.sort_by_key(|assignment| assignment.process.identity);
    (chosen, surplus)
}

fn make_room(run: &Run, target: &Target, attached: &Attached) -> Result<(), Problem> {
    let recording = attached.recording_bytes.map(|bytes| Recording { pid: target.pid, bytes });
    run.update(|record| record.recordings.extend(recording));
    if run.registry.reserve(run.id, attached.bytes) {
        return Ok(());
    }
    run.update(|record| record.recordings.retain(|recording| recording.pid != target.pid));
    Err(Problem::new(Code::StoreFailed, "the store is full of captures that are still running. Try again after them."))
}

fn shortened_note() -> Problem {
    let minutes = MAX_DURATION.as_secs() / 60;
    let message = format!("podspy stays attached for at most {minutes} minutes, so Node.js and Java cover only those.");
    Problem::new(Code::Truncated, message)
}
