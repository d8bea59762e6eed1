//! The one session, from the plugin's first word to Delve's exit.

use std::time::Duration;

use podspy_api::debug::{BEAT_GAP, END, Event, Plan};
use podspy_api::visit::Visit;
use podspy_api::{Code, Problem};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::delve::Delve;
use crate::door::{self, Clients};
use crate::guard::Guard;
use crate::{copy, live};

/// How long the plugin may be silent. A live app must not wait long, and a copy may.
const LIVE_PATIENCE: Duration = Duration::from_secs(5);
const COPY_PATIENCE: Duration = Duration::from_secs(60);
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(2);
const MOST_UNSENT: usize = 1024;

pub struct Session {
    pub visit: Visit,
    pub plan: Plan,
    pub clients: Clients,
    pub plugin: Plugin,
    /// Kept here, so that however the work ends it is asked to leave.
    pub delve: Option<Delve>,
    pub guard: Option<Guard>,
}

#[derive(Clone)]
pub struct Plugin(mpsc::Sender<Event>);

impl Plugin {
    /// It never waits: a plugin that has stopped reading must not keep the app standing.
    pub fn tell(&self, event: Event) {
        let _ = self.0.try_send(event);
    }

    pub fn notice(&self, message: impl Into<String>) {
        let message = message.into();
        eprintln!("podspy: {message}");
        self.tell(Event::Notice { message });
    }
}

pub async fn run(visit: Visit, is_copy: bool) -> Result<(), Problem> {
    let handle = |kind| signal(kind).map_err(|error| Problem::internal("handle signals", error));
    let (mut terminate, mut interrupt) = (handle(SignalKind::terminate())?, handle(SignalKind::interrupt())?);
    // An app's `kill -HUP -1` must not end us, since Delve would be killed with the container.
    for kind in [SignalKind::hangup(), SignalKind::quit(), SignalKind::user_defined1(), SignalKind::user_defined2()] {
        drop(handle(kind)?);
    }
    let (mut sessions, clients) = door::open(&visit).await?;
    let opening = async {
        let start = if is_copy { Some(copy::catch_start(&visit.container).await?) } else { None };
        let (plan, mut connection) = timeout(Duration::from_secs(visit.idle_seconds), sessions.recv())
            .await
            .ok()
            .flatten()
            .ok_or_else(|| Problem::new(Code::Interrupted, "the plugin never came."))?;
        copy::receive_program(&mut connection, plan.binary_bytes.filter(|_| is_copy)).await?;
        Ok::<_, Problem>((start, plan, connection))
    };
    let (start, plan, connection) = tokio::select! {
        opened = opening => opened?,
        _ = terminate.recv() => return Ok(()),
    };
    // There is no second session.
    drop(sessions);

    let ((from_plugin, to_plugin), (sender, events)) = (tokio::io::split(connection), mpsc::channel(MOST_UNSENT));
    let sending = tokio::spawn(send(events, to_plugin));
    let time_limit = Duration::from_secs(plan.seconds);
    let mut session = Session { visit, plan, clients, plugin: Plugin(sender), delve: None, guard: None };
    let plugin = session.plugin.clone();
    let work = async {
        match start {
            Some(start) => copy::debug(&mut session, start).await,
            None => live::debug(&mut session).await,
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        outcome = listen(from_plugin, if is_copy { COPY_PATIENCE } else { LIVE_PATIENCE }) => outcome,
        () = sleep(time_limit) => {
            plugin.notice("The time limit is up. Ask for longer with --duration.");
            Ok(())
        }
        _ = terminate.recv() => Err(Problem::new(Code::Interrupted, "the pod is stopping.")),
        _ = interrupt.recv() => Err(Problem::new(Code::Interrupted, "the debugger was interrupted.")),
    };
    if let Some(delve) = &mut session.delve {
        delve.leave().await;
    }
    plugin.tell(Event::Ended { problem: outcome.clone().err() });
    let _ = timeout(LAST_WORDS_TIMEOUT, sending).await;
    // The plugin starts no second debugger while this one runs, and that one would not know of these stops.
    if let Some(guard) = &mut session.guard {
        tokio::select! {
            _ = guard.rest(false) => {}
            _ = terminate.recv() => {}
        }
    }
    outcome
}

/// Returns when the plugin asks for the end, or has gone.
async fn listen(mut plugin: impl AsyncRead + Unpin, patience: Duration) -> Result<(), Problem> {
    loop {
        match timeout(patience, plugin.read_u8()).await {
            Ok(Ok(END)) => return Ok(()),
            Ok(Ok(_)) => {}
            _ => {
                return Err(Problem::new(
                    Code::Interrupted,
                    "the plugin went silent, so the debugger let go. Start it again.",
                ));
            }
        }
    }
}

async fn send(mut events: mpsc::Receiver<Event>, mut plugin: impl AsyncWrite + Unpin) -> std::io::Result<()> {
    while let Some(event) = timeout(BEAT_GAP, events.recv()).await.unwrap_or(Some(Event::Beat)) {
        plugin.write_all(format!("{}\n", serde_json::json!(event)).as_bytes()).await?;
        if matches!(event, Event::Ended { .. }) {
            // Closing with its beats unread would reset the connection, and might lose this.
            sleep(BEAT_GAP / 2).await;
            break;
        }
    }
    Ok(())
}
