//! Forwards profiles to Pyroscope's push API, within its default limits. It never holds up an upload.

mod pushes;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use axum::body::Bytes;
use podspy_api::text::one_line;
use podspy_api::{Kind, Record};
use tokio::sync::mpsc;

use crate::identity::Pod;
use crate::metrics::Metrics;

const PUSH_PATH: &str = "/push.v1.PusherService/Push";
const MAX_PACKED_BYTES: usize = 2 << 20;
const MAX_QUEUED: usize = 64;
/// Pyroscope's default rate limit, in unpacked bytes.
const BYTES_A_SECOND: u32 = 4 << 20;
const ATTEMPTS: u32 = 3;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(id = "pyroscope")]
pub struct Args {
    #[arg(long)]
    pyroscope_url: Option<reqwest::Url>,
    #[arg(long)]
    pyroscope_tenant: Option<String>,
    #[arg(long)]
    pyroscope_history: bool,
    #[arg(long, env = "PYROSCOPE_USERNAME")]
    pyroscope_username: Option<String>,
    #[arg(long, env = "PYROSCOPE_PASSWORD", hide_env_values = true)]
    pyroscope_password: Option<String>,
}

pub struct Export {
    pod: Pod,
    kind: Kind,
    /// Whether it holds the change between two snapshots, which the profile itself does not tell.
    is_delta: bool,
    /// Tells captures from the feed, since they may cover the same time.
    source: &'static str,
    profile: Bytes,
}

impl Export {
    pub fn of_capture(pod: Pod, record: &Record, profile: Bytes) -> Self {
        let is_delta = record.kind.is_snapshot() && record.settings.seconds.is_some();
        Self { pod, kind: record.kind, is_delta, source: "capture", profile }
    }

    /// No release's history takes deltas.
    pub fn of_history(pod: Pod, kind: Kind, profile: Bytes) -> Self {
        Self { pod, kind, is_delta: false, source: "history", profile }
    }
}

pub struct Pyroscope {
    pub takes_history: bool,
    queue: mpsc::Sender<Export>,
    metrics: Metrics,
}

impl Pyroscope {
    pub fn start(args: &Args, metrics: Metrics) -> anyhow::Result<Option<Self>> {
        let Some(url) = &args.pyroscope_url else { return Ok(None) };
        let client =
            reqwest::Client::builder().timeout(REQUEST_TIMEOUT).redirect(reqwest::redirect::Policy::none()).build()?;
        let mut request = client
            .post(format!("{}{PUSH_PATH}", url.as_str().trim_end_matches('/')))
            .header("content-type", "application/json");
        if let Some(tenant) = &args.pyroscope_tenant {
            request = request.header("x-scope-orgid", tenant);
        }
        if let Some(username) = &args.pyroscope_username {
            request = request.basic_auth(username.trim(), args.pyroscope_password.as_deref().map(str::trim));
        }
        let (queue, mut waiting) = mpsc::channel::<Export>(MAX_QUEUED);
        let counts = metrics.clone();
        tokio::spawn(async move {
            while let Some(export) = waiting.recv().await {
                let pod = export.pod.clone();
                let outcome = forward(&request, export).await.unwrap_or_else(|error| {
                    tracing::warn!(namespace = pod.namespace, pod = pod.name, "cannot forward to Pyroscope: {error:#}");
                    "failed"
                });
                counts.count_export(outcome);
            }
        });
        Ok(Some(Self { takes_history: args.pyroscope_history, queue, metrics }))
    }

    pub fn export(&self, export: Export) {
        // A kind's word names a series there, so with unknown ones any pod could make up any number of series.
        if !export.kind.is_known() || export.profile.len() > MAX_PACKED_BYTES || self.queue.try_send(export).is_err() {
            self.metrics.count_export("dropped");
        }
    }
}

/// Returns the outcome for the metrics.
async fn forward(request: &reqwest::RequestBuilder, export: Export) -> anyhow::Result<&'static str> {
    let pushes = tokio::task::spawn_blocking(move || pushes::of(&export, SystemTime::now())).await??;
    let outcome = if pushes.is_empty() { "skipped" } else { "sent" };
    for (index, push) in pushes.into_iter().enumerate() {
        // Pieces that came all at once would use up the burst, and have the tenant's other senders refused.
        if index > 0 {
            tokio::time::sleep(Duration::from_secs(push.unpacked_bytes.into()) / BYTES_A_SECOND).await;
        }
        send(request, push.body.into()).await?;
    }
    Ok(outcome)
}

async fn send(request: &reqwest::RequestBuilder, body: Bytes) -> anyhow::Result<()> {
    let mut attempt = 1;
    let mut answer = loop {
        let answer = request.try_clone().context("the request cannot be built")?.body(body.clone()).send().await;
        // A push is repeated only if it cannot have been taken, since a profile that is sent twice may count twice.
        let is_worth_repeating =
            answer.as_ref().map_or_else(reqwest::Error::is_connect, |it| matches!(it.status().as_u16(), 429 | 503));
        if attempt == ATTEMPTS || !is_worth_repeating {
            break answer?;
        }
        tokio::time::sleep(Duration::from_secs(attempt.into())).await;
        attempt += 1;
    };
    let status = answer.status();
    let text = answer.chunk().await.ok().flatten().unwrap_or_default();
    ensure!(status.is_success(), "it answered {status}: {}", one_line(&String::from_utf8_lossy(&text), 300));
    Ok(())
}
