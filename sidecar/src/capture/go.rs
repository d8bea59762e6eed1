//! Takes one Go process's part of a capture.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use futures_util::future::OptionFuture;
use podspy_api::{CaptureId, Code, Kind, Problem};
use podspy_gopprof::{BUSY_WAIT, Fetched};
use podspy_sampler::survey::Process;
use tokio::time::{Instant, timeout};

use super::Run;
use crate::registry::Registry;
use crate::store;

/// A process's sockets close a moment before it is seen to have exited.
const EXIT_LAG: Duration = Duration::from_millis(100);
/// More than Go's rounding to whole seconds and its time to write.
const NOTABLE_DELAY: Duration = Duration::from_secs(2);

pub async fn fetch(run: &Run, process: &Process, has_peers: bool) -> Result<Fetched, Problem> {
    let outcome = fetch_from_endpoint(run, process, has_peers).await;
    let is_broken = match &outcome {
        Ok(fetched) => fetched.stopped_early && !run.stop.is_cancelled(),
        Err(problem) => matches!(problem.code, Code::PprofFailed | Code::NoPprof),
    };
    if !is_broken {
        return outcome;
    }
    run.capturer.endpoints.forget(process.identity);
    tokio::time::sleep(EXIT_LAG).await;
    if process.identity.is_alive() {
        return outcome;
    }
    let exited =
        |fate| Problem::new(Code::TargetExited, format!("{} exited during the capture. {fate}", process.target));
    let mut fetched = outcome
        .map_err(|_| exited("Go sends a profile only at its end, so nothing is left. Take shorter captures."))?;
    fetched.notes.insert(0, exited("What it had sent is kept."));
    Ok(fetched)
}

async fn fetch_from_endpoint(run: &Run, process: &Process, has_peers: bool) -> Result<Fetched, Problem> {
    let registry = &run.capturer.registry;
    let stopped = || Problem::new(Code::Interrupted, "the capture was stopped before Go began it.");
    let endpoint =
        run.stop.run_until_cancelled(run.capturer.endpoints.find(process, has_peers)).await.ok_or_else(stopped)??;
    let began = Instant::now();
    let turn = match run.settings.kind {
        Kind::Cpu => Some(&endpoint.cpu_turn),
        Kind::Trace => Some(&endpoint.trace_turn),
        _ => None,
    };
    if run.settings.kind == Kind::Cpu {
        registry.stop_scrapes_for(run.id);
    }
    let busy = |_| {
        let message = format!(
            "Go takes one {} profile at a time, and an earlier capture of {} is still running. Stop that one, or wait for it.",
            run.settings.kind, process.target
        );
        Problem::new(Code::ProfilerBusy, message)
    };
    let waiting = OptionFuture::from(turn.map(|turn| timeout(BUSY_WAIT, turn.lock())));
    let _turn = run.stop.run_until_cancelled(waiting).await.ok_or_else(stopped)?.transpose().map_err(busy)?;
    let path = registry.store.part(run.id, process.target.pid);
    let file = File::create(&path).map_err(|error| store::failure(&path, &error))?;
    let mut out = Metered { file, registry, id: run.id };
    let mut fetched = endpoint.client.capture(&run.settings, &mut out, run.most_go_bytes, &run.stop).await?;
    let delay = began.elapsed().saturating_sub(run.settings.duration().unwrap_or_default());
    if turn.is_some() && delay > NOTABLE_DELAY {
        let message = format!(
            "the profile of {} began about {} s late, as Go was taking another.",
            process.target,
            delay.as_secs()
        );
        fetched.notes.push(Problem::new(Code::ProfilerBusy, message));
    }
    Ok(fetched)
}

/// Keeps the store within its bound while a result is still arriving.
struct Metered<'a> {
    file: File,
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
