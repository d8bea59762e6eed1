//! The server's side of the sampler. Its process lives only while a capture needs it.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use podspy_api::{CaptureId, Problem, Settings};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::worker::sample::{Order, ROLE, Update};
use crate::worker::{command, death};

/// The sampler reports at least every 30 s. One that is silent for longer is stuck.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);

/// A capture's updates. The last is a final one, or else the problem that ended the sampler.
pub type Updates = UnboundedReceiver<Result<Update, Problem>>;
type Listener = UnboundedSender<Result<Update, Problem>>;
type Message = (Order, Option<Listener>);

pub struct Sampler {
    messages: UnboundedSender<Message>,
}

impl Sampler {
    pub fn new() -> Self {
        let (messages, inbox) = mpsc::unbounded_channel();
        tokio::spawn(manage(inbox));
        Self { messages }
    }

    pub fn start(&self, id: CaptureId, settings: Settings, checkpoint: PathBuf, is_rolling: bool) -> Updates {
        let (listener, updates) = mpsc::unbounded_channel();
        // If the task has gone, the listener is dropped and the capture sees that.
        let _ = self.messages.send((Order::Start { id, settings, checkpoint, is_rolling }, Some(listener)));
        updates
    }

    /// Ends history's segment now.
    pub fn cut(&self, id: CaptureId) {
        let _ = self.messages.send((Order::Cut { id }, None));
    }

    pub fn stop(&self, id: CaptureId) {
        let _ = self.messages.send((Order::Stop { id }, None));
    }
}

async fn manage(mut inbox: UnboundedReceiver<Message>) {
    while let Some(first) = inbox.recv().await {
        let (order @ Order::Start { id, .. }, Some(listener)) = first else { continue };
        let mut listeners = HashMap::from([(id, listener)]);
        let outcome = converse(order, &mut inbox, &mut listeners).await;
        if let Err(problem) = outcome.unwrap_or_else(|error| Err(Problem::internal("sample", error))) {
            listeners.into_values().for_each(|listener| drop(listener.send(Err(problem.clone()))));
        }
    }
}

/// Runs one sampler process, until nobody listens or it dies.
async fn converse(
    first: Order,
    inbox: &mut UnboundedReceiver<Message>,
    listeners: &mut HashMap<CaptureId, Listener>,
) -> io::Result<Result<(), Problem>> {
    let mut child = command(ROLE)?.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let mut lines = BufReader::new(output).lines();
    let mut order = Some(first);
    let silence = tokio::time::sleep(LONGEST_SILENCE);
    tokio::pin!(silence);
    while !listeners.is_empty() {
        if let Some(order) = order.take() {
            // If it has died, the end of its output says so.
            let _ = input.write_all(format!("{}\n", serde_json::json!(order)).as_bytes()).await;
        }
        tokio::select! {
            Some((next, listener)) = inbox.recv() => {
                let (Order::Start { id, .. } | Order::Stop { id } | Order::Cut { id }) = next;
                listeners.extend(listener.map(|listener| (id, listener)));
                order = Some(next);
            }
            line = lines.next_line() => {
                let Some(line) = line? else { return Ok(Err(death("sample", child.wait().await?))) };
                silence.as_mut().reset(tokio::time::Instant::now() + LONGEST_SILENCE);
                let update: Update = serde_json::from_str(&line)?;
                let listener = if update.is_final { listeners.remove(&update.id) } else { listeners.get(&update.id).cloned() };
                listener.into_iter().zip([update]).for_each(|(listener, update)| drop(listener.send(Ok(update))));
            }
            () = &mut silence => return Err(io::Error::new(io::ErrorKind::TimedOut, "the sampler stopped answering")),
        }
    }
    // Two samplers at once could take twice the memory.
    child.kill().await.map(Ok)
}
