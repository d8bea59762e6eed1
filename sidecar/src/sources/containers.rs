//! The server's side of the worker that reads the app's containers. Rules, history and captures share one.

use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use podspy_api::Problem;
use podspy_sampler::containers::{Detail, Readings};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::timeout;

use crate::base::{child, lock};
use crate::worker::watch;

/// This allows for a sidecar that is starved of CPU.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
const DOING: &str = "read the containers' cgroups";

type Shared = tokio::sync::Mutex<Option<Worker>>;

#[derive(Clone, Default)]
pub struct Containers {
    shared: Arc<Mutex<Weak<Shared>>>,
}

/// The worker runs from the first reading for as long as any of these is kept.
#[derive(Clone)]
pub struct Watch(Arc<Shared>);

struct Worker {
    process: Child,
    orders: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    /// A caller that gives up leaves its answer in the pipe.
    unread_answers: usize,
}

impl Containers {
    pub fn watch(&self) -> Watch {
        let mut shared = lock(&self.shared);
        let worker = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&worker);
        Watch(worker)
    }
}

impl Watch {
    /// Reads each container now. After a failure, the next call starts another worker.
    pub async fn read(&self, detail: Detail) -> Result<Readings, Problem> {
        let mut slot = self.0.lock().await;
        let worker = match &mut *slot {
            Some(worker) => worker,
            None => slot.insert(Worker::start().map_err(|error| Problem::internal(DOING, error))?),
        };
        let outcome = timeout(READ_TIMEOUT, worker.ask(detail)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        outcome.inspect_err(|_| *slot = None).map_err(|error| Problem::internal(DOING, error))
    }
}

impl Worker {
    fn start() -> io::Result<Self> {
        let mut process = child::command(watch::ROLE)?.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (orders, output) = process.stdin.take().zip(process.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { process, orders, answers: BufReader::new(output).lines(), unread_answers: 0 })
    }

    async fn ask(&mut self, detail: Detail) -> io::Result<Readings> {
        self.orders.write_u8(detail as u8).await?;
        self.unread_answers += 1;
        loop {
            let Some(line) = self.answers.next_line().await? else {
                return Err(io::Error::other(self.process.wait().await?.to_string()));
            };
            self.unread_answers -= 1;
            if self.unread_answers == 0 {
                return Ok(serde_json::from_str(&line)?);
            }
        }
    }
}
