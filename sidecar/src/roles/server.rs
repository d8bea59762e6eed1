//! The server: it builds the sidecar's parts, gives each what it uses, and ends them in order.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::termination;
use crate::base::budget::Share;
use crate::base::child;
use crate::base::config::{self, Config};
use crate::capture::Captures;
use crate::history::{self, History};
use crate::http::{self, App};
use crate::outbox::{self, Outbox};
use crate::sources::asked::Connections;
use crate::sources::sampler::Sampler;
use crate::sources::{Containers, Jobs, Sources};
use crate::store::{Registry, Store};
use crate::triggers::annotations::Watcher;
use crate::triggers::rules::{self, Actor, Rulebook};

pub const ROLE: &str = "serve";
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// Sending holds up the pod's end, and a Job's, only while there is something to send.
const SENDING_GRACE: Duration = Duration::from_secs(15);
const SAVING_GRACE: Duration = Duration::from_secs(1);

pub async fn run() -> anyhow::Result<()> {
    Share::Server.confine();
    child::end_with_parent();
    let mut terminate = signal(SignalKind::terminate())?;
    let config = Config::from_env();

    let store = Store::new(&config.store_dir, config.store_bytes);
    let connections = Arc::new(Connections::new(config.pprof.clone()));
    let sources =
        Sources { jobs: Jobs::default(), sampler: Sampler::new(), containers: Containers::default(), connections };
    let registry = Arc::new(Registry::open(store.clone()));
    let history = Arc::new(History::new(store.clone()));
    let captures = Arc::new(Captures::new(registry.clone(), sources.clone(), history.clone()));
    let outbox = Outbox { registry: registry.clone(), jobs: sources.jobs.clone() };
    let rules = Arc::new(Rulebook::open(store));
    let app =
        App { captures, registry, history, rules, jobs: sources.jobs.clone(), containers: sources.containers.clone() };

    tokio::spawn(app.jobs.clone().keep_cleaning_up());
    match config::visit() {
        Some(visit) => tokio::select! {
            _ = terminate.recv() => {}
            outcome = http::serve_until_idle(visit, app.clone()) => outcome.inspect_err(termination::write_message)?,
        },
        None => serve_pod(config, &app, sources, &outbox, terminate).await,
    }
    // Whatever is still running after this is recovered from its checkpoint, should the sidecar start again.
    let _ = timeout(SHUTDOWN_GRACE, app.registry.stop_all()).await;
    if config::collector().is_some() && timeout(SENDING_GRACE, outbox.flush()).await.is_err() {
        tracing::warn!("some captures go with the pod, as the collector did not take them in time");
    }
    // A record that is lost here is recovered as that of a capture which was interrupted.
    let _ = timeout(SAVING_GRACE, app.registry.store.flush()).await;
    Ok(())
}

/// Runs everything that an injected sidecar does, until it is told to stop.
async fn serve_pod(config: Config, app: &App, sources: Sources, outbox: &Outbox, mut terminate: Signal) {
    let App { captures, registry, history, rules, jobs, containers } = app;
    let annotations = Watcher {
        captures: captures.clone(),
        registry: registry.clone(),
        history: history.clone(),
        rules: rules.clone(),
        connections: sources.connections.clone(),
    };
    let actor = Actor { captures: captures.clone(), history: history.clone(), jobs: jobs.clone() };
    tokio::spawn(annotations.run(config.pod_info_dir));
    tokio::spawn(http::serve(config.port, app.clone()));
    tokio::spawn(history::run(history.clone(), sources));
    tokio::spawn(rules::enforce(rules.clone(), containers.clone(), actor));
    if let Some(port) = config.exposed_port {
        tokio::spawn(http::serve_exposed(port, app.clone()));
    }
    let mut sending = JoinSet::new();
    if let Some(collector) = config::collector() {
        sending.spawn(outbox.clone().run());
        if collector.wants_history {
            sending.spawn(outbox::feed_history(history.clone(), jobs.clone()));
        }
    }
    terminate.recv().await;
    // The last flush takes over, in its own order.
    sending.abort_all();
    rules.wait_for_last_exit().await;
}
