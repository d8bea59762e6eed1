//! Runs the one session, from the plugin's first message to Delve's exit.

use std::time::Duration;

use podspy_api::debug::{Event, Plan};
use podspy_api::visit::Visit;
use podspy_api::{Code, Problem};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::app::Invocation;
use crate::listener::{self, Connection, Sessions};
use crate::plugin::{self, Plugin};
use crate::session::Session;
use crate::{copy, live};

/// How long the plugin's last event may take to be sent.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How long Delve may take to start. A live app is let go sooner if it has stood still for as long as it may.
const READY_TIMEOUT: Duration = Duration::from_secs(600);

/// What is debugged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The app that is running in the pod.
    Live,
    /// The app from its start, in a copy of its pod.
    Copy,
}

impl Mode {
    /// How long the plugin may be silent. A live app must not wait long, and a copy may.
    fn max_silence(self) -> Duration {
        match self {
            Self::Live => Duration::from_secs(5),
            Self::Copy => Duration::from_secs(60),
        }
    }
}

/// What is needed for a session to begin.
struct Opening {
    plan: Plan,
    connection: Connection,
    /// How the app is to be started, in a copy.
    invocation: Option<Invocation>,
}

pub async fn run(visit: Visit, mode: Mode) -> Result<(), Problem> {
    let mut terminate = handle(SignalKind::terminate())?;
    let mut interrupt = handle(SignalKind::interrupt())?;
    // An app's `kill -HUP -1` must not end us, because Delve would be killed with the container.
    for kind in [SignalKind::hangup(), SignalKind::quit(), SignalKind::user_defined1(), SignalKind::user_defined2()] {
        drop(handle(kind)?);
    }
    let (sessions, clients, listening) = listener::start(&visit).await?;
    let Opening { plan, connection, invocation } = tokio::select! {
        opening = open(&visit, mode, sessions) => opening?,
        _ = terminate.recv() => return Ok(()),
    };

    let (from_plugin, to_plugin) = tokio::io::split(connection);
    let (plugin, sending) = Plugin::start(to_plugin);
    let time_limit = Duration::from_secs(plan.seconds);
    let mut session = Session { visit, plan, clients, plugin: plugin.clone(), delve: None, guard: None };
    let debugging = async {
        match invocation {
            Some(invocation) => copy::debug(&mut session, invocation).await,
            None => live::debug(&mut session).await,
        }
    };
    let outcome = tokio::select! {
        outcome = debugging => outcome,
        outcome = plugin::wait_for_end(from_plugin, mode.max_silence()) => outcome,
        outcome = wait_out(time_limit, &plugin) => outcome,
        _ = terminate.recv() => Err(Problem::new(Code::Interrupted, "the pod is stopping.")),
        _ = interrupt.recv() => Err(Problem::new(Code::Interrupted, "the debugger was interrupted.")),
    };

    if let Some(delve) = &mut session.delve {
        delve.shut_down().await;
    }
    // The closed port tells the next plugin that this debugger is about to leave, and is worth waiting for.
    listening.abort();
    plugin.send(Event::Ended { problem: outcome.clone().err() });
    let _ = timeout(FLUSH_TIMEOUT, sending).await;
    // The next debugger would not know of this one's stops. The plugin starts none while this one runs, so this one
    // stays until the app has made up for them.
    if let Some(guard) = &mut session.guard {
        tokio::select! {
            _ = guard.wait_for_recovery() => {}
            _ = terminate.recv() => {}
        }
    }
    outcome
}

/// The time limit counts from when Delve is ready, so that a slow start neither uses it up nor hides a failure.
async fn wait_out(time_limit: Duration, plugin: &Plugin) -> Result<(), Problem> {
    if timeout(READY_TIMEOUT, plugin.wait_until_ready()).await.is_err() {
        let message = format!("Delve was not ready after {} s. Give the pod more CPU.", READY_TIMEOUT.as_secs());
        return Err(Problem::new(Code::DelveFailed, message));
    }
    sleep(time_limit).await;
    plugin.notice("The time limit is up. Ask for longer with --duration.");
    Ok(())
}

/// Waits for the plugin. `sessions` is dropped afterwards, because there is no second session.
async fn open(visit: &Visit, mode: Mode, mut sessions: Sessions) -> Result<Opening, Problem> {
    let invocation = match mode {
        Mode::Live => None,
        Mode::Copy => Some(copy::intercept_start(&visit.container).await?),
    };
    let Ok(Some((plan, mut connection))) = timeout(Duration::from_secs(visit.idle_seconds), sessions.recv()).await
    else {
        return Err(Problem::new(Code::Interrupted, "the plugin never came."));
    };
    if let (Mode::Copy, Some(bytes)) = (mode, plan.binary_bytes) {
        copy::receive_program(&mut connection, bytes).await?;
    }
    Ok(Opening { plan, connection, invocation })
}

fn handle(kind: SignalKind) -> Result<Signal, Problem> {
    signal(kind).map_err(|error| Problem::internal("handle signals", error))
}
