//! Joins what history held to what was sampled live, where either gave anything.

use podspy_api::record::{Cost, Quality};
use podspy_api::{Problem, Record};

use super::Run;
use crate::history::Past;
use crate::worker::assemble::{Job, Part};

/// `live` is `None` if the past alone was asked for.
pub async fn join(run: &Run, past: Result<Past, Problem>, live: Option<Result<(), Problem>>) -> Result<(), Problem> {
    let without_past = |problem: Problem, outcome| {
        run.update(|record| record.notes.push(Problem { message: format!("it has no past: {problem}"), ..problem }));
        outcome
    };
    let mut past = match (past, &live) {
        (Ok(past), _) => past,
        (Err(problem), None) => return Err(problem),
        (Err(problem), Some(outcome)) => return without_past(problem, outcome.clone()),
    };
    let has_live_part = matches!(live, Some(Ok(())));
    let (result, mut parts) = (run.capturer.registry.store.result(run.id), std::mem::take(&mut past.parts));
    match live {
        Some(Ok(())) => parts.push(Part { path: result.clone(), source: None }),
        Some(Err(problem)) => {
            past.notes.push(Problem { message: format!("it has only the past: {problem}"), ..problem })
        }
        None => {}
    }
    match run.capturer.jobs.assemble(&Job { parts, result }).await {
        Ok(samples) => run.update(|record| describe(record, past, samples)),
        Err(problem) if has_live_part => return without_past(problem, Ok(())),
        Err(problem) => return Err(problem),
    }
    Ok(())
}

fn describe(record: &mut Record, past: Past, samples: u64) {
    record.samples = samples;
    let is_new = |pid| record.targets.iter().all(|known| known.pid != pid);
    let earlier: Vec<_> = past.targets.into_iter().filter(|target| is_new(target.pid)).collect();
    record.targets.extend(earlier);
    record.notes.splice(..0, past.notes);
    if let Some((before, cost)) = past.sampling {
        let live = record.quality.take().unwrap_or_default();
        let seconds = before.seconds + live.seconds;
        let rate = (before.rate * before.seconds + live.rate * live.seconds) / seconds.max(f64::EPSILON);
        record.quality = Some(Quality { seconds, rate, dropped: before.dropped + live.dropped });
        record.cost = Some(Cost { cpu_seconds: cost.cpu_seconds + record.cost.take().unwrap_or_default().cpu_seconds });
    }
}
