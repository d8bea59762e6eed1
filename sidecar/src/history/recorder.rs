//! Records history while it is on.

use std::fs;
use std::sync::Arc;

use futures_util::future::join_all;
use podspy_api::{Kind, Mode};

use super::state::History;
use super::{asked, sampled, vitals};
use crate::sources::Sources;
use crate::store;

/// Runs for ever, and sleeps while history is off.
pub async fn run(history: Arc<History>, sources: Sources) {
    loop {
        // Nothing remembers what an earlier run left.
        history.contents().clear();
        history.fallbacks.send_replace(Vec::new());
        let folder = history.store.history();
        let _ = history.store.change(move || fs::remove_dir_all(folder)).await;
        history.switched_on().await;
        let folder = history.store.history();
        let create = move || fs::create_dir_all(&folder).map_err(|error| store::failure(&folder, &error));
        if let Err(problem) = history.store.change(create).await {
            tracing::warn!("{problem}");
        }
        // Each part follows the settings by itself. Starting it again would lose what it has in hand.
        let kinds = Kind::IN_HISTORY.into_iter().filter(|kind| kind.is_in_history_by(Mode::Sampled));
        let sampling = join_all(kinds.map(|kind| sampled::run(&history, &sources.sampler, kind)));
        tokio::select! {
            _ = async { tokio::join!(sampling, asked::run(&history, &sources), vitals::run(&history, &sources.containers)) } => {}
            () = log_settings_until_off(&history) => {}
        }
        tracing::info!("history is off");
    }
}

async fn log_settings_until_off(history: &History) {
    let mut changes = history.settings.subscribe();
    while let Some(settings) = { *changes.borrow_and_update() } {
        tracing::info!(seconds = settings.seconds, rate = settings.rate, go_cpu = settings.go_cpu, "keeping history");
        // The sender lives as long as `history`, so this cannot fail.
        let _ = changes.changed().await;
    }
}
