//! Takes one asked process's part of a capture.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use podspy_api::{CaptureId, Code, Kind, Problem};
use podspy_gopprof::BUSY_WAIT;
use tokio::time::Instant;

use super::run::Run;
use crate::sources::asked::{Answer, Connection, Retry, Subject};
use crate::store::{Registry, Spool};

/// A profile that is later than this had to wait. Less is Go's rounding to whole seconds, and its time to write.
const NOTABLE_DELAY: Duration = Duration::from_secs(2);

/// Writes the part to the store.
pub async fn take(run: &Run, subject: &Subject) -> Result<(Arc<Connection>, Answer), Problem> {
    fetch(run, subject).await.map_err(|problem| match problem.code {
        Code::TargetExited => Problem::new(problem.code, format!("{problem} Take shorter captures.")),
        _ => problem,
    })
}

async fn fetch(run: &Run, subject: &Subject) -> Result<(Arc<Connection>, Answer), Problem> {
    let (target, kind) = (&subject.process.target, run.settings.kind);
    let runtime = subject.runtime();
    let stopped = || Problem::new(Code::Interrupted, format!("the capture was stopped before {runtime} began it."));
    let connections = &run.sources.connections;
    let connecting = connections.connect(subject, retry_for(run, subject));
    let connection = run.stop.run_until_cancelled(connecting).await.ok_or_else(stopped)??;

    let began = Instant::now();
    // CPU is the only exclusive kind that a scrape can take.
    if kind == Kind::Cpu {
        run.registry.stop_scrapes_for(run.id);
    }
    let turn = run.stop.run_until_cancelled(connection.wait_for_turn(kind, BUSY_WAIT)).await.ok_or_else(stopped)?;
    let turn = turn.ok_or_else(|| {
        let message = format!(
            "{runtime} takes one {kind} profile at a time, and an earlier capture of {target} is still running. Stop \
             that one, or wait for it."
        );
        Problem::new(Code::ProfilerBusy, message)
    })?;

    let path = run.store().part(run.id, target.pid);
    let fetch = async |file: &mut Spool| {
        let mut out = Metered { file, registry: &run.registry, id: run.id };
        connections.fetch(turn, &run.settings, &mut out, run.max_answer_bytes, &run.stop).await
    };
    let mut answer = run.store().receive(&path, fetch).await?;
    let delay = began.elapsed().saturating_sub(run.settings.duration().unwrap_or_default());
    if connection.is_exclusive(kind) && delay > NOTABLE_DELAY {
        let message =
            format!("the profile of {target} began about {} s late, as {runtime} was taking another.", delay.as_secs());
        answer.notes.push(Problem::new(Code::ProfilerBusy, message));
    }
    Ok((connection, answer))
}

/// A remembered miss may spare a capture the wait for a neighbour, but must not cost it the process that it is for.
pub fn retry_for(run: &Run, subject: &Subject) -> Retry {
    let is_singled_out = subject.is_alone || run.settings.pid.is_some() || run.settings.container.is_some();
    if is_singled_out && !run.is_scrape() { Retry::Now } else { Retry::AfterPause }
}

/// Fails if several of the processes would answer, since traces and text dumps cannot be merged.
pub async fn require_one(run: &Run, subjects: &[Subject]) -> Result<(), Problem> {
    if subjects.len() < 2 {
        return Ok(());
    }
    let connect = |subject| run.sources.connections.connect(subject, retry_for(run, subject));
    let found = join_all(subjects.iter().map(connect)).await;
    let names: Vec<_> = found.into_iter().flatten().map(|it| it.subject.process.target.to_string()).collect();
    if names.len() < 2 {
        return Ok(());
    }
    let message =
        format!("a trace or a text dump is of one process. Choose with container or pid: {}.", names.join(", "));
    Err(Problem::new(Code::AmbiguousTarget, message))
}

/// Keeps the store within its bound while a result is still arriving.
struct Metered<'a> {
    file: &'a mut Spool,
    registry: &'a Registry,
    id: CaptureId,
}

impl Write for Metered<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.registry.reserve(self.id, bytes.len() as u64) {
            return Err(io::Error::other("the store is full of captures that are still running. Try again after them"));
        }
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
