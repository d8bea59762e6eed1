//! The live part of a capture: it is planned once, its parts are taken together, and they are joined.

use futures_util::future::join_all;
use podspy_api::{Code, Kind, Problem, Record, Runtime, Target};
use podspy_profile::{Assessment, stopped_too_soon};
use podspy_sampler::plan::{Plan, plan};
use podspy_sampler::survey::Process;
use podspy_sampler::{Report, Totals, notes_on_left_out};

use super::division::{Division, Origin, Taken, divide};
use super::run::Run;
use super::unattached::Unattached;
use super::waiting::Wait;
use super::{attached, sampled, vitals, walks};
use crate::sources::fallback;
use crate::store::with_short_command;
use crate::worker::assemble::{Assembled, Job, Part};

/// A process that gives a part of its own, and what came of that.
struct Reply {
    target: Target,
    outcome: Result<Taken, Problem>,
}

/// A live part that has become the capture's result.
pub struct Live {
    /// The asked process whose own bytes are the result, if they are.
    pub source: Option<Target>,
    /// It has no notes if the result is not a profile that the sidecar can open.
    pub assessment: Assessment,
}

/// `totals` gets the sampler's, even if there is no result.
pub async fn take(run: &Run, totals: &mut Option<Totals>) -> Result<Live, Problem> {
    let wait = Wait::begin(run);
    loop {
        let pod = wait.survey_when_ready().await?;
        let unattached = Unattached::among(&pod, run);
        let outcome = take_from(pod, run, totals).await;
        // An engine may need more of an interpreter than a survey does, and a snapshot has no duration to wait in.
        let is_too_early =
            run.settings.kind.is_snapshot() && outcome.as_ref().is_err_and(|it| it.code == Code::StillStarting);
        if !is_too_early || !wait.pause().await {
            return unattached.report(run, outcome);
        }
    }
}

async fn take_from(pod: Vec<Process>, run: &Run, totals: &mut Option<Totals>) -> Result<Live, Problem> {
    let plan = plan(pod.clone(), &run.settings)?;
    if run.settings.kind == Kind::Retained {
        drop(pod);
        return walks::take(run, plan).await.map(|assessment| Live { source: None, assessment });
    }
    let Division { plan, singles, handovers } = divide(run, plan, &pod).await?;
    drop(pod);
    let to_attach = plan.attached.clone();
    let of_singles = singles.iter().map(|single| single.target());
    let asked_targets: Vec<_> = of_singles.chain(to_attach.iter().map(|it| &it.process.target)).cloned().collect();
    let sampled_targets = sampled_targets(&plan);
    run.update(|record| list_targets(record, &sampled_targets, &asked_targets));

    let sampling = async {
        if sampled_targets.is_empty() {
            run.update(|record| record.notes.extend(plan.notes.iter().cloned()));
            return None;
        }
        let describe = |record: &mut Record, report: &Report| {
            list_targets(record, &report.targets, &asked_targets);
            describe_sampling(record, report);
            note_left_out(record, None);
            vitals::describe_so_far(run, record);
        };
        let notes = plan.notes.clone();
        let mut report = sampled::take(run, plan, describe).await;
        handovers.explain_failures(&mut report);
        report.notes.splice(..0, handovers.notes(&report.targets, fallback::note).into_iter().chain(notes));
        Some(report)
    };
    let asking = join_all(
        singles.iter().map(async |single| Reply { target: single.target().clone(), outcome: single.take(run).await }),
    );
    let (report, mut replies, attached) = tokio::join!(sampling, asking, attached::take(run, &to_attach));
    replies.extend(attached.into_iter().map(|(target, outcome)| Reply { target, outcome }));
    run.update(|record| describe_end(record, report.as_ref(), &replies));
    let sampler_failure = report.as_ref().and_then(|report| report.error.as_ref());
    // A snapshot that came too early is taken again, and so is still being measured.
    if !replies.is_empty() || sampler_failure.is_none_or(|failure| failure.code != Code::StillStarting) {
        vitals::settle(run).await;
    }
    let has_sampled_part = report.as_ref().is_some_and(|report| report.error.is_none());
    *totals = report.as_ref().map(|report| report.totals.clone());
    let assessment = join(run, report, &replies).await?;
    let answered: Vec<_> = replies.into_iter().filter(|reply| reply.outcome.is_ok()).collect();
    let source = match &answered[..] {
        [only] if !has_sampled_part => Some(only.target.clone()),
        _ => None,
    };
    Ok(Live { source, assessment })
}

/// The processes that the sampler reports on, in the order of their PIDs.
fn sampled_targets(plan: &Plan) -> Vec<Target> {
    let processes = plan.sampled.iter().map(|assignment| &assignment.process).chain(&plan.left_out);
    let mut targets: Vec<_> = processes.map(|process| process.target.clone()).collect();
    targets.sort_by_key(|target| target.pid);
    targets
}

fn list_targets(record: &mut Record, sampled: &[Target], asked: &[Target]) {
    record.targets = sampled.iter().chain(asked).cloned().map(with_short_command).collect();
}

fn describe_sampling(record: &mut Record, report: &Report) {
    record.notes.clone_from(&report.notes);
    record.samples = report.samples;
    record.stopped_early = report.stopped_early;
    record.quality = Some(report.quality.clone());
    record.cost = Some(report.cost.clone());
}

fn describe_end(record: &mut Record, report: Option<&Report>, replies: &[Reply]) {
    let with_problem =
        |reply: &Reply| Target { problem: reply.outcome.as_ref().err().cloned(), ..reply.target.clone() };
    let asked_targets: Vec<_> = replies.iter().map(with_problem).collect();
    list_targets(record, report.map_or(&[], |report| &report.targets), &asked_targets);
    if let Some(report) = report {
        describe_sampling(record, report);
    }
    for Taken { answer, cpu_seconds, .. } in taken(replies) {
        let new_notes: Vec<_> = answer.notes.iter().filter(|note| !record.notes.contains(note)).cloned().collect();
        record.notes.extend(new_notes);
        record.stopped_early |= answer.stopped_early;
        if let Some(cpu_seconds) = cpu_seconds {
            record.cost.get_or_insert_default().cpu_seconds += cpu_seconds;
        }
    }
    for Taken { origin, .. } in taken(replies) {
        let Origin::Asked(connection) = origin else { continue };
        for note in connection.client.notes(&record.settings) {
            if !record.notes.contains(&note) {
                record.notes.push(note);
            }
        }
    }
    // The sampler's failure is only a note if another part may still be the result.
    let report = report.filter(|report| !replies.is_empty() && !is_of_idle_helpers(report));
    note_left_out(record, report.and_then(|report| report.error.as_ref()));
}

/// Nearly every pod has a compiled program that sleeps, and it is not the app.
fn is_of_idle_helpers(report: &Report) -> bool {
    report.error.as_ref().is_some_and(|error| error.code == Code::Idle)
        && report.targets.iter().all(|target| target.runtime == Some(Runtime::Native))
}

/// In a result that has other parts, a process that was left out is something that the reader must know.
fn note_left_out(record: &mut Record, sampler_failure: Option<&Problem>) {
    if record.targets.iter().all(|target| target.problem.is_some()) {
        return;
    }
    let missed = notes_on_left_out(&record.targets);
    let sampler_failure = sampler_failure.filter(|failure| missed.iter().all(|note| note.code != failure.code));
    record.notes.extend(missed.into_iter().chain(sampler_failure.cloned()));
}

fn taken(replies: &[Reply]) -> impl Iterator<Item = &Taken> {
    replies.iter().filter_map(|reply| reply.outcome.as_ref().ok())
}

/// Makes the capture's result of the parts that there are.
async fn join(run: &Run, report: Option<Report>, replies: &[Reply]) -> Result<Assessment, Problem> {
    let checkpoint = run.store().checkpoint(run.id);
    let result = run.store().result(run.id);
    let mut parts = Vec::new();
    let mut failures = Vec::new();
    let mut sampled = Assessment::default();
    if let Some(report) = report {
        sampled = report.assessment;
        match report.error {
            None => parts.push(Part { path: checkpoint.clone(), source: None }),
            Some(problem) => failures.push(problem),
        }
    }
    // Only the first part is kept if they cannot be merged, and a process with pprof is likelier to be the app.
    let is_from_memory =
        |reply: &&Reply| reply.outcome.as_ref().is_ok_and(|taken| matches!(taken.origin, Origin::Memory));
    let (from_memory, others): (Vec<_>, Vec<_>) = replies.iter().partition(is_from_memory);
    for Reply { target, outcome } in others.iter().chain(&from_memory) {
        match outcome {
            Ok(_) => parts.push(Part { path: run.store().part(run.id, target.pid), source: Some(target.clone()) }),
            Err(problem) => failures.push(problem.clone()),
        }
    }
    // A Go helper without pprof is seldom what the user was after, so any other failure comes first.
    let main_failure = failures.iter().find(|problem| problem.code != Code::NoPprof);
    // A scrape has no notes, so a helper's memory must not stand in for an app that has failed.
    if let Some(failure) = main_failure.filter(|it| !matches!(it.code, Code::ProfilingOff | Code::Idle))
        && run.is_scrape()
        && parts.len() == from_memory.len()
    {
        return Err(failure.clone());
    }
    match &parts[..] {
        [] => {
            let failure = main_failure.or(failures.first()).cloned();
            let failure = failure.unwrap_or_else(|| Problem::internal("capture", "it had no target"));
            if failure.code == Code::Idle {
                // `/debug/pprof` answers an idle capture with its empty profile, as Go does.
                run.store().commit(&checkpoint, &result).await?;
            }
            Err(failure)
        }
        [only] if (only.source.is_none() && !run.is_scrape()) || run.settings.is_opaque() => {
            run.store().commit(&only.path, &result).await.map(|()| sampled)
        }
        _ => {
            let job = Job { parts, notes: Vec::new(), result, is_scrape: run.is_scrape() };
            let Some(assessment) = assemble(run, job).await? else { return Ok(Assessment::default()) };
            run.update(|record| record.samples = assessment.samples);
            for part in taken(replies) {
                if let Err(idle) = part.require_samples(&assessment, &run.settings) {
                    let stop = stopped_too_soon(assessment.seconds).filter(|_| part.answer.stopped_early);
                    // A part that failed may have had the samples, so its failure comes before "idle".
                    return Err(main_failure.cloned().or(stop).unwrap_or(idle));
                }
            }
            Ok(assessment)
        }
    }
}

/// Returns `None` if the parts were too large and the first alone is the result.
async fn assemble(run: &Run, job: Job) -> Result<Option<Assessment>, Problem> {
    match (run.sources.jobs.assemble(&job).await, &job.parts[..]) {
        (Ok(Assembled { assessment, notes }), _) => {
            run.update(|record| record.notes.extend(notes));
            Ok(Some(assessment))
        }
        // What is too large for the sidecar to open is not too large for `go tool pprof`.
        (Err(problem), [first, others @ ..]) if matches!(problem.code, Code::TooLarge | Code::OutOfMemory) => {
            run.store().commit(&first.path, &job.result).await?;
            run.update(|record| {
                for target in others.iter().filter_map(|part| part.source.as_ref()) {
                    let message = format!("{target} could not be merged in. Capture it alone, with pid.");
                    record.notes.push(Problem::new(problem.code, message));
                }
                record.notes.push(problem);
            });
            Ok(None)
        }
        (Err(problem), _) => Err(problem),
    }
}
