//! Sends history to the collector as it comes, for Pyroscope.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::base::config;
use crate::history::{self, History};
use crate::sources::Jobs;
use crate::worker::upload::Job;

const FEED_GAP: Duration = Duration::from_secs(30);

/// Runs for ever. A batch that fails is not sent again: the feed is no archive, and Pyroscope refuses what is old.
pub async fn feed_history(history: Arc<History>, jobs: Jobs) {
    history.keep_for_feed();
    let mut was_failing = false;
    loop {
        history.switched_on().await;
        sleep(config::shortened(FEED_GAP)).await;
        for (kind, file) in history::take_batches(&history, &jobs).await {
            let job = Job { path: format!("/v1/history/{kind}"), first_line: String::new(), file: Some(file) };
            let failure = match jobs.upload(&job).await {
                Ok(reply) if reply.is_accepted() => None,
                Ok(reply) => Some(reply.text),
                Err(problem) => Some(problem.message),
            };
            if !was_failing && let Some(cause) = &failure {
                tracing::warn!("history is not reaching the collector: {cause}");
            }
            was_failing = failure.is_some();
        }
    }
}
