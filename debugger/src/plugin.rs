//! The connection to the plugin: events go out, and heartbeats come in.

use std::time::Duration;

use podspy_api::debug::{BEAT_GAP, END, Event};
use podspy_api::{Code, Problem};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const MAX_QUEUED_EVENTS: usize = 1024;

/// Sends events to the plugin.
#[derive(Clone)]
pub struct Plugin {
    events: mpsc::Sender<Event>,
    is_ready: watch::Sender<bool>,
}

impl Plugin {
    /// Starts the task that writes to the plugin. It ends once it has sent [`Event::Ended`].
    pub fn start(connection: impl AsyncWrite + Unpin + Send + 'static) -> (Self, JoinHandle<std::io::Result<()>>) {
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        (Self { events: sender, is_ready: watch::Sender::new(false) }, tokio::spawn(write_events(events, connection)))
    }

    /// Never waits, because a plugin that has stopped reading must not keep the app stopped.
    pub fn send(&self, event: Event) {
        if matches!(event, Event::Ready(_)) {
            self.is_ready.send_replace(true);
        }
        let _ = self.events.try_send(event);
    }

    /// Returns once [`Event::Ready`] has been sent.
    pub async fn wait_until_ready(&self) {
        // This holds the sender, so the channel cannot close.
        let _ = self.is_ready.subscribe().wait_for(|&is_ready| is_ready).await;
    }

    /// Shows a message to the user, and logs it.
    pub fn notice(&self, message: impl Into<String>) {
        let message = message.into();
        eprintln!("podspy: {message}");
        self.send(Event::Notice { message });
    }
}

/// Returns when the plugin asks for the end. Fails when it disconnects, or is silent for `max_silence`.
pub async fn wait_for_end(mut connection: impl AsyncRead + Unpin, max_silence: Duration) -> Result<(), Problem> {
    while let Ok(Ok(byte)) = timeout(max_silence, connection.read_u8()).await {
        if byte == END {
            return Ok(());
        }
    }
    Err(Problem::new(Code::Interrupted, "the plugin went silent, so the debugger let go. Start it again."))
}

/// Sends a heartbeat whenever there has been no event for a while.
async fn write_events(
    mut events: mpsc::Receiver<Event>,
    mut connection: impl AsyncWrite + Unpin,
) -> std::io::Result<()> {
    while let Some(event) = timeout(BEAT_GAP, events.recv()).await.unwrap_or(Some(Event::Beat)) {
        connection.write_all(format!("{}\n", serde_json::json!(event)).as_bytes()).await?;
        if matches!(event, Event::Ended { .. }) {
            // Closing with the plugin's heartbeats unread would reset the connection, and might lose this event.
            sleep(BEAT_GAP / 2).await;
            break;
        }
    }
    Ok(())
}
