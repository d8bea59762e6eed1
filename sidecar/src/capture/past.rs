//! Makes a result of what history held, alone or with what was taken live.

use podspy_api::{Code, Kind, Problem};
use podspy_profile::Assessment;
use podspy_sampler::Totals;

use super::live::Live;
use super::run::Run;
use crate::history::Past;
use crate::worker::assemble::{Assembled, Job, Part};

/// Makes the capture's result of the past alone.
pub async fn deliver(run: &Run, past: Past) -> Result<Assessment, Problem> {
    let assessment = merge(run, past, None).await?;
    // Go gives a profile even of a time in which it has no sample.
    if assessment.is_empty && run.settings.kind == Kind::Cpu {
        return Err(Problem::new(Code::Idle, "history has no CPU sample of that time. Look further back."));
    }
    Ok(assessment)
}

/// Joins the past to a live part that is already the capture's result. Either is enough, with a note of the other.
///
/// `live_totals` are the sampler's, if it had a share in the live part.
pub async fn join(
    run: &Run,
    past: Result<Past, Problem>,
    live: Result<Live, Problem>,
    live_totals: Option<Totals>,
) -> Result<Assessment, Problem> {
    let cause = match (past, &live) {
        (Ok(mut past), Ok(live)) => {
            past.parts.push(Part { path: run.store().result(run.id), source: live.source.clone() });
            match merge(run, past, live_totals.as_ref()).await {
                Ok(assessment) => return Ok(assessment),
                Err(cause) => cause,
            }
        }
        (Ok(mut past), Err(cause)) => {
            past.notes.push(Problem::new(cause.code, format!("it has only the past: {cause}")));
            return merge(run, past, live_totals.as_ref()).await;
        }
        (Err(cause), _) => cause,
    };
    run.update(|record| {
        record.notes.push(Problem::new(cause.code, format!("it has no past: {cause}")));
        record.notes.extend(live_totals.iter().flat_map(|totals| totals.notes(&run.settings)));
    });
    live.map(|live| live.assessment)
}

/// The notes on how the sampler did are worded here, from the totals of all the parts.
async fn merge(run: &Run, past: Past, live_totals: Option<&Totals>) -> Result<Assessment, Problem> {
    let Past { parts, targets, mut notes, mut totals } = past;
    if let Some(live) = live_totals {
        totals.get_or_insert_default().add(live);
    }
    notes.extend(totals.iter().flat_map(|totals| totals.notes(&run.settings)));
    for note in run.registry.get(run.id).map(|record| record.notes).unwrap_or_default() {
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    let job = Job { parts, notes, result: run.store().result(run.id), is_scrape: false };
    let Assembled { assessment, notes } = assemble(run, &job).await?;
    run.update(|record| {
        record.samples = assessment.samples;
        let start = Some(assessment.start_unix_nanos).filter(|&nanos| nanos > 0);
        record.shows_from = start.and_then(|nanos| jiff::Timestamp::from_nanosecond(nanos.into()).ok());
        record.notes = [job.notes, notes].concat();
        record.quality = totals.as_ref().map(Totals::quality);
        record.cost = totals.as_ref().map(Totals::cost);
        for target in targets {
            if record.targets.iter().all(|known| known.pid != target.pid) {
                record.targets.push(target);
            }
        }
    });
    Ok(assessment)
}

/// The sampler's parts always fit in a worker's memory. An asked process's may not.
async fn assemble(run: &Run, job: &Job) -> Result<Assembled, Problem> {
    match (run.sources.jobs.assemble(job).await, &job.parts[..]) {
        // What is too large for the sidecar to open is not too large for `go tool pprof`.
        (Err(problem), [only]) if matches!(problem.code, Code::TooLarge | Code::OutOfMemory) => {
            run.store().commit(&only.path, &job.result).await?;
            Ok(Assembled { assessment: Assessment::default(), notes: vec![problem] })
        }
        (Err(problem), _) if problem.code == Code::TooLarge => {
            let message = "one of history's profiles is too large to merge in the sidecar's memory. Capture its process \
                           with pid and without last, or raise the memory with podspy/resources.";
            Err(Problem::new(Code::TooLarge, message))
        }
        (outcome, _) => outcome,
    }
}
