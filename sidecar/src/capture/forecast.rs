//! Says what a capture would do, by taking its first steps. It leaves no record, and asks no process for a profile.

use std::fs;

use futures_util::future::join_all;
use podspy_api::forecast::Forecast;
use podspy_api::{Code, Kind, Problem, Target};
use podspy_sampler::plan::{Plan, plan};

use super::division::{Division, Handovers, divide};
use super::run::Run;
use super::unattached::Unattached;
use super::{attached, sampled, waiting, walks};
use crate::history::{self, History};
use crate::sources::fallback;
use crate::store::{self, with_short_command};

/// Only attaching shows whether a process can be read, so the sampler is run for this long.
const TRIAL_SECONDS: f64 = 0.5;

/// `run` is in no registry, and its folder in the store is removed at the end.
pub async fn make(run: Run, history: &History) -> Result<Forecast, Problem> {
    let (id, store) = (run.id, run.store().clone());
    let folder = store.checkpoint(id).with_file_name("");
    store.change(move || fs::create_dir_all(&folder).map_err(|error| store::failure(&folder, &error))).await?;
    let outcome = match run.settings.last {
        Some(_) if run.settings.seconds.is_none() => {
            let past = history::recall(history, id, &run.settings, None, &run.stop).await.past;
            past.map(|past| Forecast { targets: past.targets, notes: Vec::new() })
        }
        _ => of_live_capture(run).await,
    };
    store.remove(id);
    store.flush().await;
    outcome
}

async fn of_live_capture(mut run: Run) -> Result<Forecast, Problem> {
    let pod = waiting::Wait::begin(&run).survey_when_ready().await?;
    let plan = plan(pod.clone(), &run.settings).map_err(|problem| run.consent.reword(problem))?;
    let Division { plan, singles, handovers } = divide(&run, plan, &pod).await?;
    let of_attached = attached::forecast(&run, &plan.attached).await?;
    if !run.settings.kind.is_snapshot() {
        run.settings.seconds = Some(TRIAL_SECONDS);
    }
    let trying = join_all(singles.iter().map(|single| single.try_out(&run)));
    let (sampled, tried) = tokio::join!(try_sampling(&run, plan, &handovers), trying);
    let mut forecast = sampled?;
    for (single, outcome) in singles.iter().zip(tried) {
        forecast.targets.push(Target { problem: outcome.clone().err(), ..single.target().clone() });
        forecast.notes.extend(outcome.ok().flatten());
    }
    forecast.targets.extend(of_attached.targets.into_iter().chain(Unattached::among(&pod, &run).into_targets()));
    forecast.notes.extend(of_attached.notes);
    forecast.targets = forecast.targets.into_iter().map(with_short_command).collect();
    if forecast.targets.iter().any(|target| target.problem.is_none()) {
        return Ok(forecast);
    }
    // As in a capture, a Go helper without pprof is seldom what the user was after.
    let problems = forecast.targets.into_iter().filter_map(|target| target.problem);
    let main = problems.min_by_key(|problem| matches!(problem.code, Code::NoPprof | Code::NoAttach));
    Err(main.unwrap_or_else(|| Problem::internal("check", "it had no target")))
}

async fn try_sampling(run: &Run, plan: Plan, handovers: &Handovers) -> Result<Forecast, Problem> {
    if plan.sampled.is_empty() {
        let targets = plan.left_out.into_iter().map(|process| process.target).collect();
        return Ok(Forecast { targets, notes: Vec::new() });
    }
    if run.settings.kind == Kind::Retained {
        return Ok(walks::forecast(run, plan).await);
    }
    let is_alone = plan.asked.is_empty() && plan.dumped.is_empty() && plan.attached.is_empty();
    let mut notes = plan.notes.clone();
    let mut report = sampled::take(run, plan, |_, _| {}).await;
    handovers.explain_failures(&mut report);
    notes.extend(handovers.notes(&report.targets, fallback::forecast));
    match report.error {
        Some(failure) if report.targets.is_empty() => return Err(failure),
        Some(failure) if failure.code == Code::Idle && is_alone => notes.push(idle_note(run.settings.kind)),
        // A longer capture has more to show than the trial had.
        Some(failure) if failure.code != Code::ThinPicture && is_alone => return Err(failure),
        _ => {}
    }
    Ok(Forecast { targets: report.targets, notes })
}

fn idle_note(kind: Kind) -> Problem {
    let state = match kind {
        Kind::Growth => "the app's memory is not growing",
        Kind::Tasks => "the app has no asyncio task",
        _ => "the app is idle",
    };
    Problem::new(Code::Idle, format!("{state} just now. If that lasts, a capture of {kind} fails for lack of samples."))
}
