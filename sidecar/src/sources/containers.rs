//! The server's side of the worker that watches the app's containers.

use std::io;
use std::process::Stdio;

use podspy_sampler::containers::Reading;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::base::child;
use crate::worker::watch;

/// The worker runs for as long as this is kept.
pub struct Readings {
    worker: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Readings {
    pub fn start() -> io::Result<Self> {
        let mut worker = child::command(watch::ROLE)?.stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(worker.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).lines();
        Ok(Self { worker, lines })
    }

    /// Waits for the next reading of each container. The worker's end is an error.
    pub async fn next(&mut self) -> io::Result<Vec<Reading>> {
        match self.lines.next_line().await? {
            Some(line) => Ok(serde_json::from_str(&line)?),
            None => Err(io::Error::other(self.worker.wait().await?.to_string())),
        }
    }
}
