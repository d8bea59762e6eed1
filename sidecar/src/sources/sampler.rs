//! The server's side of the sampler. Its process lives only while a capture or history needs it.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use podspy_api::{CaptureId, Problem, Settings};
use podspy_sampler::plan::{Assignment, Plan};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::ChildStdin;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep_until};

use crate::base::child;
use crate::worker::sample::{Action, Order, ROLE, Update};

/// The sampler reports at least every 30 s. One that is silent for longer than this is stuck.
const MAX_SILENCE: Duration = Duration::from_secs(75);

type Listener = UnboundedSender<Result<Update, Problem>>;

/// An order, with who listens to the recording if the order starts one.
struct Message {
    order: Order,
    listener: Option<Listener>,
}

#[derive(Clone)]
pub struct Sampler {
    messages: UnboundedSender<Message>,
}

/// A capture or a kind of history that the sampler is recording. Dropping it stops the recording.
pub struct Recording {
    id: CaptureId,
    sampler: Sampler,
    updates: UnboundedReceiver<Result<Update, Problem>>,
}

impl Sampler {
    pub fn new() -> Self {
        let (messages, inbox) = mpsc::unbounded_channel();
        tokio::spawn(run_on_demand(inbox));
        Self { messages }
    }

    pub fn start_capture(&self, id: CaptureId, settings: Settings, plan: Plan, checkpoint: PathBuf) -> Recording {
        self.start(id, Action::StartCapture { settings, plan, checkpoint })
    }

    pub fn start_history(&self, id: CaptureId, settings: Settings, segment: Duration, stem: PathBuf) -> Recording {
        self.start(id, Action::StartHistory { settings, segment, stem })
    }

    fn start(&self, id: CaptureId, action: Action) -> Recording {
        let (listener, updates) = mpsc::unbounded_channel();
        self.send(Order { id, action }, Some(listener));
        Recording { id, sampler: self.clone(), updates }
    }

    fn send(&self, order: Order, listener: Option<Listener>) {
        // If the task has gone, the listener is dropped, and its recording sees that.
        let _ = self.messages.send(Message { order, listener });
    }
}

impl Recording {
    /// The next update, or the problem that ended the sampler. Nothing follows that problem or a final update.
    pub async fn next(&mut self) -> Result<Update, Problem> {
        self.updates.recv().await.unwrap_or_else(|| Err(Problem::internal("sample", "the sampler has gone")))
    }

    /// Ends history's running segment now.
    pub fn cut(&self) {
        self.sampler.send(Order { id: self.id, action: Action::Cut }, None);
    }

    /// Ends history's running segment, and goes on at a new rate.
    pub fn set_rate(&self, rate: u32) {
        self.sampler.send(Order { id: self.id, action: Action::SetRate(rate) }, None);
    }

    /// Has history sample these processes too, in place of the last such.
    pub fn set_fallbacks(&self, fallbacks: Vec<Assignment>) {
        self.sampler.send(Order { id: self.id, action: Action::SetFallbacks(fallbacks) }, None);
    }

    /// Asks for the final update now.
    pub fn stop(&self) {
        self.sampler.send(Order { id: self.id, action: Action::Stop }, None);
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // The channel closes when the recording has ended by itself.
        if !self.updates.is_closed() {
            self.stop();
        }
    }
}

async fn run_on_demand(mut inbox: UnboundedReceiver<Message>) {
    while let Some(Message { order, listener }) = inbox.recv().await {
        // With no sampler running, there is nothing to cut or stop.
        let Some(listener) = listener else { continue };
        let mut listeners = HashMap::from([(order.id, listener)]);
        if let Err(problem) = run_sampler(order, &mut inbox, &mut listeners).await {
            for listener in listeners.into_values() {
                let _ = listener.send(Err(problem.clone()));
            }
        }
    }
}

/// Runs one sampler process, until every recording has ended or the process dies.
async fn run_sampler(
    first: Order,
    inbox: &mut UnboundedReceiver<Message>,
    listeners: &mut HashMap<CaptureId, Listener>,
) -> Result<(), Problem> {
    let spawned = child::command(ROLE).and_then(|mut it| it.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn());
    let mut worker = spawned.map_err(internal)?;
    let pipes = worker.stdin.take().zip(worker.stdout.take());
    let (mut input, output) = pipes.ok_or_else(|| internal(io::ErrorKind::BrokenPipe))?;
    let mut lines = BufReader::new(output).lines();
    let mut last_heard = Instant::now();
    write_order(&mut input, &first).await;
    while !listeners.is_empty() {
        tokio::select! {
            Some(Message { order, listener }) = inbox.recv() => {
                if let Some(listener) = listener {
                    listeners.insert(order.id, listener);
                }
                write_order(&mut input, &order).await;
            }
            line = lines.next_line() => {
                let Some(line) = line.map_err(internal)? else {
                    return Err(child::exit_problem("sample", worker.wait().await.map_err(internal)?));
                };
                last_heard = Instant::now();
                deliver(serde_json::from_str(&line).map_err(internal)?, listeners);
            }
            () = sleep_until(last_heard + MAX_SILENCE) => return Err(internal("the sampler stopped answering")),
        }
    }
    // The end is waited for, since two samplers at once could take twice the memory.
    worker.kill().await.map_err(internal)
}

async fn write_order(input: &mut ChildStdin, order: &Order) {
    // If the sampler has died, the end of its output says so.
    let _ = input.write_all(format!("{}\n", serde_json::json!(order)).as_bytes()).await;
}

fn deliver(update: Update, listeners: &mut HashMap<CaptureId, Listener>) {
    let Update { id, is_final, .. } = update;
    if let Some(listener) = listeners.get(&id) {
        // A recording that was dropped still gets its final update, which nobody reads.
        let _ = listener.send(Ok(update));
    }
    if is_final {
        listeners.remove(&id);
    }
}

fn internal(error: impl std::fmt::Display) -> Problem {
    Problem::internal("sample", error)
}
