//! Takes the part of a capture that is read from one Go process's memory: a snapshot, or the change between two.

use std::path::PathBuf;
use std::time::Duration;

use podspy_api::{Code, Problem};
use podspy_sampler::survey::Process;
use tokio::time::{Instant, sleep_until};

use super::run::Run;
use crate::sources::asked::Answer;
use crate::sources::fallback::UNATTENDED_TIME;
use crate::worker::dump::{Dumped, Job};

/// A snapshot for a person or a rule may take this long. Most take a hundredth of it.
const MAX_TIME: Duration = Duration::from_secs(20);

/// Returns the workers' CPU seconds too. `way` is the note on why pprof was not used, unless the user chose that.
pub async fn take(run: &Run, process: &Process, way: Option<Problem>) -> Result<(Answer, f64), Problem> {
    let pid = process.target.pid;
    let mut notes = Vec::from_iter(way);
    notes.extend(run.settings.gc.then(gc_note));
    let mut job = job(run, process, run.store().part(run.id, pid));
    let (mut cpu_seconds, mut stopped_early) = (0.0, false);
    if let Some(seconds) = run.settings.go_seconds() {
        let earlier = run.store().walk(run.id, pid, 0);
        job.must_be_whole = true;
        let began = Instant::now();
        let first = Job { must_be_whole: true, ..self::job(run, process, earlier.clone()) };
        cpu_seconds += unless_stopped(run, &first).await?.cpu_seconds;
        let waiting = sleep_until(began + Duration::from_secs_f64(seconds));
        stopped_early = run.stop.run_until_cancelled(waiting).await.is_none();
        job.earlier = Some(earlier);
        notes.push(change_note(if stopped_early { began.elapsed().as_secs_f64().ceil() } else { seconds }));
    }
    job.notes.clone_from(&notes);
    // A person who stops a change early gets what has changed so far. A scrape is stopped when its client has left.
    let is_finishing = stopped_early && !run.is_scrape();
    let last = if is_finishing { dump(run, &job).await? } else { unless_stopped(run, &job).await? };
    notes.extend(last.notes);
    Ok((Answer { stopped_early, notes }, cpu_seconds + last.cpu_seconds))
}

/// Fails as [`take`] would, as far as a brief reading can tell.
pub async fn try_out(run: &Run, process: &Process) -> Result<(), Problem> {
    let job = Job { time: UNATTENDED_TIME, ..job(run, process, run.store().part(run.id, process.target.pid)) };
    run.sources.jobs.dump(&job).await.map(drop)
}

fn job(run: &Run, process: &Process, part: PathBuf) -> Job {
    Job {
        process: process.clone(),
        kind: run.settings.kind,
        time: if run.is_scrape() { UNATTENDED_TIME } else { MAX_TIME },
        // A scraper reads no note, and would take a part for the whole.
        must_be_whole: run.is_scrape(),
        earlier: None,
        notes: Vec::new(),
        is_scrape: run.is_scrape(),
        part,
    }
}

async fn unless_stopped(run: &Run, job: &Job) -> Result<Dumped, Problem> {
    let stopped = || Problem::new(Code::Interrupted, "the capture was stopped before Go's memory had been read.");
    run.stop.run_until_cancelled(dump(run, job)).await.ok_or_else(stopped)?
}

async fn dump(run: &Run, job: &Job) -> Result<Dumped, Problem> {
    let dumped = run.sources.jobs.dump(job).await?;
    if !run.registry.reserve(run.id, dumped.bytes) {
        let message = "the store is full of captures that are still running. Try again after them.";
        return Err(Problem::new(Code::StoreFailed, message));
    }
    Ok(dumped)
}

fn gc_note() -> Problem {
    let message = "only pprof can have Go collect garbage, so gc had no effect. This is the heap as Go's own last \
                   collection left it.";
    Problem::new(Code::Approximate, message)
}

fn change_note(seconds: f64) -> Problem {
    let message = format!("this is only what changed in {seconds} s. For the whole, leave out the duration.");
    Problem::new(Code::Approximate, message)
}
