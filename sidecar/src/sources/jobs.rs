//! The server's side of the workers that do one job and exit.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use futures_util::Stream;
use podspy_api::Problem;
use podspy_sampler::survey::Process;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};
use tokio::time::timeout;

use crate::base::child;
use crate::worker::{assemble, render, survey, upload};

/// A job has this long for its work, and as long again to send its output. That allows for a small CPU limit.
const WORK_TIMEOUT: Duration = Duration::from_secs(120);
/// A client that stops reading must not hold up every other job.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);
const CHUNK_BYTES: usize = 32 << 10;

/// Runs one survey, one upload and one other job at a time, as the memory budget assumes.
#[derive(Clone, Default)]
pub struct Jobs {
    survey_turn: Arc<Mutex<()>>,
    job_turn: Arc<Mutex<()>>,
    upload_turn: Arc<Mutex<()>>,
}

impl Jobs {
    pub async fn survey(&self, only: Option<u32>) -> Result<Vec<Process>, Problem> {
        Running::start(&self.survey_turn, survey::ROLE, "list the pod's processes", &only).await?.answer().await
    }

    /// Returns the number of samples.
    pub async fn assemble(&self, job: &assemble::Job) -> Result<u64, Problem> {
        Running::start(&self.job_turn, assemble::ROLE, "read the result", job).await?.answer().await
    }

    pub async fn upload(&self, job: &upload::Job) -> Result<upload::Reply, Problem> {
        Running::start(&self.upload_turn, upload::ROLE, "send to the collector", job).await?.answer().await
    }

    /// A failure after the first chunk ends the stream with an error, so a client never takes a part for the whole.
    pub async fn render(&self, job: &render::Job) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>, Problem> {
        let mut running = Running::start(&self.job_turn, render::ROLE, "draw the profile", job).await?;
        let mut next = running.next_chunk().await?;
        let (sender, mut receiver) = mpsc::channel(2);
        let (end_sender, end) = tokio::sync::oneshot::channel();
        // The timeout keeps a client that reads very slowly from holding up every other job.
        tokio::spawn(timeout(WORK_TIMEOUT, async move {
            while let Some(chunk) = next {
                sender.send_timeout(chunk, STALL_TIMEOUT).await.ok()?;
                next = running.next_chunk().await.ok()?;
            }
            end_sender.send(()).ok()
        }));
        let chunks = futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx).map(|chunk| chunk.map(Ok)));
        let verdict = futures_util::stream::once(async { end.await.map(|()| Bytes::new()).map_err(io::Error::other) });
        Ok(futures_util::StreamExt::chain(chunks, verdict))
    }
}

struct Running {
    child: Child,
    doing: &'static str,
    _turn: OwnedMutexGuard<()>,
}

impl Running {
    async fn start(
        turns: &Arc<Mutex<()>>,
        role: &str,
        doing: &'static str,
        job: &impl Serialize,
    ) -> Result<Self, Problem> {
        let turn = turns.clone().lock_owned().await;
        let spawned = child::command(role).and_then(|mut command| {
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
        });
        let mut child = spawned.map_err(|error| Problem::internal(doing, error))?;
        if let Some(mut input) = child.stdin.take() {
            // A worker that has died is judged by how it ends.
            let _ = input.write_all(serde_json::json!(job).to_string().as_bytes()).await;
        }
        Ok(Self { child, doing, _turn: turn })
    }

    async fn answer<T: DeserializeOwned>(mut self) -> Result<T, Problem> {
        let mut output = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            output.extend(chunk);
        }
        serde_json::from_slice(&output).map_err(|error| Problem::internal(self.doing, error))
    }

    /// Returns `None` once the worker has ended well.
    async fn next_chunk(&mut self) -> Result<Option<Bytes>, Problem> {
        let doing = self.doing;
        timeout(WORK_TIMEOUT, self.read()).await.unwrap_or_else(|elapsed| Err(Problem::internal(doing, elapsed)))
    }

    async fn read(&mut self) -> Result<Option<Bytes>, Problem> {
        let doing = self.doing;
        let internal = |error: io::Error| Problem::internal(doing, error);
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        if let Some(output) = &mut self.child.stdout
            && output.read_buf(&mut chunk).await.map_err(internal)? > 0
        {
            return Ok(Some(chunk.into()));
        }
        let mut errors = String::new();
        if let Some(output) = &mut self.child.stderr {
            output.read_to_string(&mut errors).await.map_err(internal)?;
        }
        let status = self.child.wait().await.map_err(internal)?;
        if status.success() {
            return Ok(None);
        }
        let reported = serde_json::from_str(errors.lines().last().unwrap_or_default());
        Err(reported.unwrap_or_else(|_| {
            tracing::warn!("a worker failed to {doing}: {}", errors.trim());
            child::exit_problem(doing, status)
        }))
    }
}
