//! Takes the sampler's part of a capture.

use podspy_api::{Problem, Record};
use podspy_sampler::Report;
use podspy_sampler::plan::Plan;

use super::run::Run;

/// Returns the final report. At each checkpoint, `describe` puts the report so far into the record.
pub async fn take(run: &Run, plan: Plan, describe: impl Fn(&mut Record, &Report)) -> Report {
    let checkpoint = run.store().checkpoint(run.id);
    let mut recording = run.sources.sampler.start_capture(run.id, run.settings.clone(), plan, checkpoint.clone());
    let mut last = Report::default();
    let mut is_stopping = false;
    loop {
        tokio::select! {
            () = run.stop.cancelled(), if !is_stopping => {
                is_stopping = true;
                recording.stop();
            }
            update = recording.next() => match update {
                Ok(update) if update.is_final => return update.report,
                Ok(update) => {
                    last = update.report;
                    let bytes = checkpoint.metadata().map_or(0, |file| file.len());
                    run.update(|record| {
                        record.bytes = record.bytes.max(bytes);
                        describe(record, &last);
                    });
                }
                Err(cause) => return after_death(last, cause),
            },
        }
    }
}

/// The report of a capture whose sampler died: its last checkpoint if that has anything, and otherwise a failure.
fn after_death(mut last: Report, cause: Problem) -> Report {
    if last.samples > 0 && last.error.is_none() {
        last.notes.push(Problem::new(cause.code, format!("{cause} What it had saved by then is kept.")));
    } else {
        last.error = Some(cause);
    }
    last
}
