//! The container's first process. A sidecar that exits takes its pod out of service, so it does only when told to.
//! An ephemeral container is no part of the pod's readiness, and also leaves when it is idle or in the way.

use std::process::ExitStatus;
use std::time::Duration;

use podspy_api::visit::Visit;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout};

use super::{ephemeral, server, termination};
use crate::base::child;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// The server has this long to end, which is more than its own graces together.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(20);

pub async fn run(visit: Option<Visit>) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // The app shares our PID namespace, and its `kill -HUP -1` is not meant for us.
    for kind in [SignalKind::hangup(), SignalKind::quit(), SignalKind::user_defined1(), SignalKind::user_defined2()] {
        drop(signal(kind)?);
    }
    let mut server = None;
    let serving = async {
        match &visit {
            Some(visit) => ephemeral::run_server(visit, &mut server).await.inspect_err(termination::write_message),
            None => restart_for_ever(&mut server).await,
        }
    };
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        // The server gets no grace here, since the app may need its memory now.
        outcome = serving => return Ok(outcome?),
    }
    if let Some(mut server) = server
        && let Some(pid) = server.id().and_then(|id| Pid::from_raw(id.cast_signed()))
        && kill_process(pid, Signal::TERM).is_ok()
    {
        // If the server takes longer, dropping it kills it.
        let _ = timeout(SHUTDOWN_GRACE, server.wait()).await;
    }
    Ok(())
}

async fn restart_for_ever(server: &mut Option<Child>) -> ! {
    let mut pause = FIRST_PAUSE;
    loop {
        let started = Instant::now();
        let outcome = run_once(server).await.map_or_else(|error| error.to_string(), |status| status.to_string());
        if started.elapsed() > MAX_PAUSE {
            pause = FIRST_PAUSE;
        }
        tracing::warn!("the server ended ({outcome}); starting it again in {pause:?}");
        sleep(pause).await;
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

async fn run_once(server: &mut Option<Child>) -> std::io::Result<ExitStatus> {
    server.insert(child::command(server::ROLE)?.spawn()?).wait().await
}
