//! The server's start and end.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::budget::Share;
use crate::capture::Capturer;
use crate::config::{self, Config};
use crate::registry::Registry;
use crate::store::Store;
use crate::{history, http, outbox, rules, trigger, visit, worker};

pub const ROLE: &str = "serve";
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// It holds up the pod's end, and a Job's, only while there is something to send.
const SENDING_GRACE: Duration = Duration::from_secs(15);

pub async fn run() -> anyhow::Result<()> {
    Share::Server.confine();
    worker::end_with_parent();
    let mut terminate = signal(SignalKind::terminate())?;
    let config = Config::from_env();
    let registry = Registry::open(Store::new(&config.store_dir), config.store_bytes);
    let capturer = Arc::new(Capturer::new(registry, config.pprof));

    match config::visit() {
        Some(visit) => tokio::select! {
            _ = terminate.recv() => {}
            outcome = http::serve_visit(visit, capturer.clone()) => outcome.inspect_err(visit::say_farewell)?,
        },
        None => {
            tokio::spawn(trigger::watch(config.pod_info_dir, capturer.clone()));
            tokio::spawn(http::serve(config.port, capturer.clone()));
            tokio::spawn(history::keep(capturer.clone()));
            tokio::spawn(rules::enforce(capturer.clone()));
            if let Some(port) = config.exposed_port {
                tokio::spawn(http::serve_exposed(port, capturer.clone()));
            }
            let sending =
                config::collector().map(|it| tokio::spawn(outbox::keep_sending(capturer.clone(), it.wants_history)));
            terminate.recv().await;
            sending.inspect(|task| task.abort());
            capturer.rules.see_last_exit().await;
        }
    }
    // Whatever is still running after this is recovered from its checkpoint, should the sidecar start again.
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, capturer.registry.stop_all()).await;
    if config::collector().is_some() && tokio::time::timeout(SENDING_GRACE, outbox::finish(&capturer)).await.is_err() {
        tracing::warn!("some captures go with the pod, as the collector did not take them in time");
    }
    Ok(())
}
