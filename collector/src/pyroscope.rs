//! Forwards profiles to Pyroscope's push API, within its default limits. It never holds up an upload.

use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use axum::body::Bytes;
use base64::prelude::{BASE64_STANDARD, Engine};
use podspy_api::Kind;
use podspy_api::archive::workload_of;
use podspy_api::text::one_line;
use podspy_profile::{ValueType, pprof};
use serde_json::json;
use tokio::sync::mpsc;

use crate::identity::Pod;
use crate::metrics::Metrics;

const PUSH_PATH: &str = "/push.v1.PusherService/Push";
const MAX_SAMPLES: usize = 16_000;
/// Pyroscope takes no piece that is larger than this once unpacked.
const MAX_PIECE_BYTES: u64 = 4 << 20;
const MAX_AGE: Duration = Duration::from_secs(3500);
const MAX_PACKED_BYTES: usize = 2 << 20;
const MAX_UNPACKED_BYTES: u64 = 8 << 20;
/// The frames of all stacks are counted together, since pieces share none.
const MAX_FRAMES: usize = 4 << 20;
const MAX_QUEUED: usize = 64;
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
    pub pod: Pod,
    pub kind: Kind,
    /// Tells captures from the feed, since they may cover the same time.
    pub source: &'static str,
    pub profile: Bytes,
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
                let outcome = push(&request, export).await;
                counts.count_export(if outcome.is_ok() { "sent" } else { "failed" });
                if let Err(error) = outcome {
                    tracing::warn!(namespace = pod.namespace, pod = pod.name, "cannot forward to Pyroscope: {error:#}");
                }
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

async fn push(request: &reqwest::RequestBuilder, export: Export) -> anyhow::Result<()> {
    for body in tokio::task::spawn_blocking(move || bodies(&export, SystemTime::now())).await?? {
        for attempt in 1.. {
            let answer = request.try_clone().context("the request cannot be built")?.body(body.clone()).send().await;
            // A push is repeated only if it cannot have been taken, since a profile that is sent twice counts twice.
            let is_worth_repeating =
                answer.as_ref().map_or_else(reqwest::Error::is_connect, |it| matches!(it.status().as_u16(), 429 | 503));
            if attempt < ATTEMPTS && is_worth_repeating {
                tokio::time::sleep(Duration::from_secs(attempt.into())).await;
                continue;
            }
            let mut answer = answer?;
            let status = answer.status();
            let text = answer.chunk().await.ok().flatten().unwrap_or_default();
            ensure!(status.is_success(), "it answered {status}: {}", one_line(&String::from_utf8_lossy(&text), 300));
            break;
        }
    }
    Ok(())
}

fn bodies(export: &Export, now: SystemTime) -> anyhow::Result<Vec<String>> {
    let mut profile = pprof::read_without_addresses(export.profile.to_vec(), MAX_UNPACKED_BYTES)?;
    let mut frames = profile.samples().flat_map(|sample| profile.walk(sample.stack));
    ensure!(frames.nth(MAX_FRAMES).is_none(), "its stacks have over {MAX_FRAMES} frames in all");
    drop(frames);
    let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(profile.start_unix_nanos.max(0).unsigned_abs());
    ensure!(
        now.duration_since(start).unwrap_or_default() < MAX_AGE,
        "it began an hour ago or more, which Pyroscope refuses"
    );
    // Pyroscope builds a profile's type from the type of its period too, so it must have one.
    profile.period.get_or_insert_with(|| (ValueType::new("space", "bytes"), 1));
    let name = match export.kind {
        Kind::Cpu => "process_cpu",
        Kind::Heap | Kind::Allocs | Kind::Growth => "memory",
        other => other.name(),
    };
    let Pod { namespace, name: pod, .. } = &export.pod;
    let service = format!("{namespace}/{}", workload_of(pod));
    let labels = [
        ("__name__", name),
        ("service_name", &service),
        ("namespace", namespace),
        ("pod", pod),
        ("source", export.source),
    ];
    let labels = labels.map(|(name, value)| json!({"name": name, "value": value}));

    // Each other label, such as a thread's name, would be a series of its own there.
    let mut pieces = profile.pieces(MAX_SAMPLES, "container");
    let mut bodies = Vec::new();
    while let Some(piece) = pieces.pop() {
        let mut packed = Vec::new();
        pprof::write(&piece, &mut packed)?;
        // Gzip ends with the unpacked size.
        if packed.last_chunk().is_some_and(|&size| u64::from(u32::from_le_bytes(size)) > MAX_PIECE_BYTES) {
            ensure!(piece.samples().len() > 1, "one of its stacks is over Pyroscope's limit");
            pieces.extend(piece.pieces(piece.samples().len().div_ceil(2), "container"));
        } else {
            bodies.push(
                json!({"series": [{"labels": labels, "samples": [{"rawProfile": BASE64_STANDARD.encode(packed)}]}]})
                    .to_string(),
            );
        }
    }
    Ok(bodies)
}

#[cfg(test)]
mod tests {
    use podspy_profile::{Profile, StackId};

    use super::*;

    #[test]
    fn a_large_profile_is_sent_whole_in_pieces_within_the_limits_and_an_old_one_not_at_all() {
        let mut profile = Profile::new(vec![ValueType::new("cpu", "nanoseconds")]);
        for number in 0..20_000 {
            let frame = profile.intern_named_frame(&format!("{number:0>300}"), "", 0);
            let (stack, label) = (profile.intern_call(StackId::default(), frame), profile.text_label("thread", "main"));
            let labels = profile.intern_labels(vec![label]);
            profile.add(stack, labels, &[5]);
        }
        let mut packed = Vec::new();
        pprof::write(&profile, &mut packed).unwrap();
        let pod = Pod { namespace: "shop".into(), name: "web-0".into(), uid: String::new() };
        let export = Export { pod, kind: Kind::Cpu, source: "capture", profile: packed.into() };

        let total = |body: &String| {
            let series = &serde_json::from_str::<serde_json::Value>(body).unwrap()["series"][0];
            assert_eq!(series["labels"][1], json!({"name": "service_name", "value": "shop/web"}));
            let raw = BASE64_STANDARD.decode(series["samples"][0]["rawProfile"].as_str().unwrap()).unwrap();
            let piece = pprof::read(raw, MAX_PIECE_BYTES).unwrap();
            assert!(
                piece.samples().len() <= MAX_SAMPLES && piece.samples().all(|it| piece.labels(it.labels).is_empty())
            );
            piece.total(0)
        };
        assert_eq!(bodies(&export, SystemTime::UNIX_EPOCH).unwrap().iter().map(total).sum::<i64>(), 100_000);
        assert!(bodies(&export, SystemTime::UNIX_EPOCH + Duration::from_secs(3600)).is_err());
    }
}
