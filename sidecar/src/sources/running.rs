//! A worker that is doing its one job.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use axum::body::Bytes;
use podspy_api::Problem;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::turns::Turn;
use crate::base::{budget, child};

/// A worker has this long for each part of its output. That allows for a small CPU limit, and is twice the longest
/// walk of a heap.
const WORK_TIMEOUT: Duration = Duration::from_secs(120);
const CHUNK_BYTES: usize = 8 << 10;

pub struct Running {
    child: Child,
    doing: &'static str,
    turn: Turn,
}

impl Running {
    pub async fn start(turn: Turn, role: &str, doing: &'static str, job: &impl Serialize) -> Result<Self, Problem> {
        Ok(Self::start_with_open_input(turn, role, doing, job).await?.0)
    }

    /// The job is the first line of the worker's input, which ends when the second value is dropped.
    pub async fn start_with_open_input(
        turn: Turn,
        role: &str,
        doing: &'static str,
        job: &impl Serialize,
    ) -> Result<(Self, Option<ChildStdin>), Problem> {
        let spawned = child::command(role).and_then(|mut command| {
            command.envs(turn.is_beside_walk().then_some((budget::ENV_BESIDE_WALK, "true")));
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
        });
        let mut child = spawned.map_err(|error| Problem::internal(doing, error))?;
        let mut input = child.stdin.take();
        if let Some(input) = &mut input {
            // A worker that has died is judged by how it ends.
            let _ = input.write_all(format!("{}\n", serde_json::json!(job)).as_bytes()).await;
        }
        Ok((Self { child, doing, turn }, input))
    }

    pub async fn answer<T: DeserializeOwned>(mut self) -> Result<T, Problem> {
        self.read_answer().await
    }

    /// Returns `None` if `stop` comes first, once the worker has ended.
    pub async fn answer_unless<T: DeserializeOwned>(mut self, stop: &CancellationToken) -> Option<Result<T, Problem>> {
        let answer = stop.run_until_cancelled(self.read_answer()).await;
        self.kill().await;
        answer
    }

    /// The caller must limit the time.
    pub async fn answer_in_any_time<T: DeserializeOwned>(&mut self) -> Result<T, Problem> {
        let mut output = Vec::new();
        while let Some(chunk) = self.read().await? {
            output.extend(chunk);
        }
        serde_json::from_slice(&output).map_err(|error| Problem::internal(self.doing, error))
    }

    async fn read_answer<T: DeserializeOwned>(&mut self) -> Result<T, Problem> {
        let mut output = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            output.extend(chunk);
        }
        serde_json::from_slice(&output).map_err(|error| Problem::internal(self.doing, error))
    }

    /// Returns `None` once the worker has ended well.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, Problem> {
        let doing = self.doing;
        timeout(WORK_TIMEOUT, self.read()).await.unwrap_or_else(|elapsed| Err(Problem::internal(doing, elapsed)))
    }

    /// The end is waited for, since the next worker needs the memory.
    pub async fn kill(self) {
        self.kill_and_keep_turn().await;
    }

    pub async fn kill_and_keep_turn(mut self) -> Turn {
        // A worker that cannot be killed has ended already.
        let _ = self.child.kill().await;
        self.turn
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
