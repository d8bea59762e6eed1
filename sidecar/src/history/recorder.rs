//! Records history while it is on.

use std::fs;
use std::sync::Arc;

use futures_util::future::join_all;
use podspy_api::{Kind, Mode};

use super::contents::Contents;
use super::state::History;
use super::{asked, sampled};
use crate::sources::Sources;
use crate::store;

/// Runs for ever, and sleeps while history is off.
pub async fn run(history: Arc<History>, sources: Sources) {
    let folder = history.store.history();
    let mut changes = history.settings.subscribe();
    loop {
        // Nothing remembers what an earlier run left.
        let _ = fs::remove_dir_all(&folder);
        *history.contents() = Contents::default();
        history.switched_on().await;
        if let Err(error) = fs::create_dir_all(&folder) {
            tracing::warn!("{}", store::failure(&folder, &error));
        }
        while let Some(settings) = { *changes.borrow_and_update() } {
            tracing::info!(
                seconds = settings.seconds,
                rate = settings.rate,
                go_cpu = settings.go_cpu,
                "keeping history"
            );
            let kinds = Kind::IN_HISTORY.into_iter().filter(|kind| kind.is_in_history_by(Mode::Sampled));
            let sampling = join_all(kinds.map(|kind| sampled::run(&history, &sources.sampler, kind, settings.rate)));
            tokio::select! {
                _ = async { tokio::join!(sampling, asked::run(&history, &sources, settings)) } => {}
                _ = changes.changed() => {}
            }
        }
        tracing::info!("history is off");
    }
}
