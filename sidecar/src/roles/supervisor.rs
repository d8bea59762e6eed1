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
use crate::sources::clean_up_if_owed;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// The server has this long to end, which is more than its own graces together.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(23);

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
    let outcome = tokio::select! {
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
        outcome = serving => Some(outcome),
    };
    if let Some(mut server) = server {
        // A server that is in the app's way gets no grace, since the app may need its memory now.
        if outcome.is_none()
            && let Some(pid) = server.id().and_then(|id| Pid::from_raw(id.cast_signed()))
            && kill_process(pid, Signal::TERM).is_ok()
        {
            let _ = timeout(SHUTDOWN_GRACE, server.wait()).await;
        }
        // A server that cannot be killed has ended already. Its workers end with it.
        let _ = server.kill().await;
    }
    clean_up_if_owed().await;
    Ok(outcome.unwrap_or(Ok(()))?)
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
    clean_up_if_owed().await;
    server.insert(child::command(server::ROLE)?.spawn()?).wait().await
}
