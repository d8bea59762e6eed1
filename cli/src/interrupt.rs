//! The first Ctrl-C asks a command to finish, and the second ends it.

use podspy_api::{Code, Problem};
use tokio_util::sync::CancellationToken;

/// Runs the command with a token that the first Ctrl-C cancels.
pub async fn guard<T, F: Future<Output = Result<T, Problem>>>(
    command: impl FnOnce(CancellationToken) -> F,
) -> Result<T, Problem> {
    let stop = CancellationToken::new();
    let twice = async {
        signal().await;
        stop.cancel();
        signal().await;
    };
    tokio::select! {
        // The handlers must be in place before the command does anything.
        biased;
        () = twice => Err(interrupted()),
        outcome = command(stop.clone()) => outcome,
    }
}

/// Gives up on `work` at the first Ctrl-C.
pub async fn unless<T>(stop: &CancellationToken, work: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(interrupted()))
}

fn interrupted() -> Problem {
    Problem::new(Code::Interrupted, "it was interrupted.")
}

async fn signal() {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        if let (Ok(mut terminate), Ok(mut hangup)) = (signal(SignalKind::terminate()), signal(SignalKind::hangup())) {
            return tokio::select! {
                () = ctrl_c() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            };
        }
    }
    ctrl_c().await;
}

async fn ctrl_c() {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending::<()>().await;
    }
}
