//! Makes a result of what history held, alone or with what was taken live.

use podspy_api::record::{Cost, Quality};
use podspy_api::{Problem, Record, Target};

use super::run::Run;
use crate::history::Past;
use crate::worker::assemble::{Assembled, Job, Part};

/// Merges the past's parts into the capture's result.
pub async fn deliver(run: &Run, mut past: Past) -> Result<(), Problem> {
    let job = Job { parts: std::mem::take(&mut past.parts), result: run.store().result(run.id) };
    let Assembled { samples, notes } = run.sources.jobs.assemble(&job).await?;
    past.notes.extend(notes);
    run.update(|record| describe(record, past, samples));
    Ok(())
}

/// Joins the past to a live part that is already the capture's result. Either is enough, with a note of the other.
pub async fn join(
    run: &Run,
    past: Result<Past, Problem>,
    live: Result<Option<Target>, Problem>,
) -> Result<(), Problem> {
    match (past, live) {
        (Ok(mut past), Ok(source)) => {
            past.parts.push(Part { path: run.store().result(run.id), source });
            if let Err(cause) = deliver(run, past).await {
                note_missing_past(run, cause);
            }
            Ok(())
        }
        (Ok(mut past), Err(cause)) => {
            past.notes.push(Problem::new(cause.code, format!("it has only the past: {cause}")));
            deliver(run, past).await
        }
        (Err(cause), live) => {
            note_missing_past(run, cause);
            live.map(drop)
        }
    }
}

fn note_missing_past(run: &Run, cause: Problem) {
    run.update(|record| record.notes.push(Problem::new(cause.code, format!("it has no past: {cause}"))));
}

fn describe(record: &mut Record, past: Past, samples: u64) {
    record.samples = samples;
    for target in past.targets {
        if record.targets.iter().all(|known| known.pid != target.pid) {
            record.targets.push(target);
        }
    }
    record.notes.splice(..0, past.notes);
    if let Some((before, cost)) = past.sampling {
        let live = record.quality.take().unwrap_or_default();
        let seconds = before.seconds + live.seconds;
        let rate = (before.rate * before.seconds + live.rate * live.seconds) / seconds.max(f64::EPSILON);
        record.quality = Some(Quality { seconds, rate, dropped: before.dropped + live.dropped });
        record.cost = Some(Cost { cpu_seconds: cost.cpu_seconds + record.cost.take().unwrap_or_default().cpu_seconds });
    }
}
