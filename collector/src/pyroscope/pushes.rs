//! Turns a profile into the pushes that Pyroscope takes with its default limits, and adds up rightly.

use std::time::{Duration, SystemTime};

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use podspy_api::Kind;
use podspy_api::archive::workload_of;
use podspy_profile::{Profile, ValueType, pprof};
use serde_json::{Value, json};

use super::Export;
use crate::identity::Pod;

const MAX_SAMPLES: usize = 16_000;
/// Pyroscope charges a push's unpacked size to a rate limit with a burst of 2 MiB, which the whole tenant shares.
const MAX_PIECE_BYTES: u32 = 1 << 20;
/// Each piece repeats the names that it needs, so the size of a profile does not bound the number of its pieces.
const MAX_PIECES: usize = 128;
/// Of the profiles that have the same labels and start within this time, Pyroscope keeps only one.
const PIECE_GAP_NANOS: i64 = 1_000_000;
const MAX_AGE: Duration = Duration::from_secs(3500);
const MAX_UNPACKED_BYTES: u64 = 8 << 20;
/// The frames of all stacks are counted together, since pieces share none.
const MAX_FRAMES: usize = 4 << 20;
/// Each other label, such as a thread's name, would be a series of its own there.
const KEPT_LABEL: &str = "container";

pub struct Push {
    pub body: String,
    pub unpacked_bytes: u32,
}

/// Returns no push if the profile has nothing that Pyroscope would show rightly.
pub fn of(export: &Export, now: SystemTime) -> anyhow::Result<Vec<Push>> {
    let profile = pprof::read_without_addresses(export.profile.to_vec(), MAX_UNPACKED_BYTES)?;
    let Some(mut profile) = profile.with_columns(|column| is_forwarded(column, export.is_delta)) else {
        return Ok(Vec::new());
    };
    profile.retain_labels(|key| key == KEPT_LABEL);
    // Pyroscope would drop the whole sample for one negative value.
    profile.retain_positive_values();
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
    split(&profile, &labels(export))
}

/// Pyroscope takes each value either for a level at the profile's time, or for an amount that it may add up.
fn is_forwarded(column: &ValueType, is_delta: bool) -> bool {
    match column.name.as_str() {
        // A delta has only the change of these levels.
        "inuse_objects" | "inuse_space" | "retained_objects" | "retained_space" => !is_delta,
        "goroutine" | "goroutineleak" => !is_delta,
        // A snapshot counts these from the process's start, so each would repeat all the earlier ones.
        "alloc_objects" | "alloc_space" | "contentions" | "delay" | "threadcreate" => is_delta,
        _ => true,
    }
}

fn labels(export: &Export) -> Value {
    let name = match export.kind {
        Kind::Cpu => "process_cpu",
        Kind::Heap | Kind::Allocs | Kind::Growth | Kind::Retained => "memory",
        other => other.name(),
    };
    let Pod { namespace, name: pod, .. } = &export.pod;
    let service = format!("{namespace}/{}", workload_of(pod));
    let labels = [
        ("__name__", name),
        // Without this, the storage of Pyroscope 1 would subtract the series' previous profile from allocations.
        ("__delta__", "false"),
        ("service_name", &service),
        ("namespace", namespace),
        ("pod", pod),
        ("source", export.source),
    ];
    labels.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

fn split(profile: &Profile, labels: &Value) -> anyhow::Result<Vec<Push>> {
    let mut pieces = profile.pieces(MAX_SAMPLES, KEPT_LABEL);
    let mut pushes = Vec::new();
    while let Some(mut piece) = pieces.pop() {
        ensure!(pushes.len() + pieces.len() < MAX_PIECES, "it would take over {MAX_PIECES} pushes");
        piece.start_unix_nanos = profile.start_unix_nanos.saturating_add(pushes.len() as i64 * PIECE_GAP_NANOS);
        let mut packed = Vec::new();
        pprof::write(&piece, &mut packed)?;
        // Gzip ends with the unpacked size.
        let unpacked_bytes = packed.last_chunk().map_or(0, |&size| u32::from_le_bytes(size));
        if unpacked_bytes > MAX_PIECE_BYTES {
            let samples = piece.samples().len();
            ensure!(samples > 1, "one of its stacks is over {} MiB", MAX_PIECE_BYTES >> 20);
            let parts = unpacked_bytes.div_ceil(MAX_PIECE_BYTES) as usize;
            pieces.extend(piece.pieces(samples.div_ceil(parts), KEPT_LABEL));
        } else {
            let series = json!({"labels": labels, "samples": [{"rawProfile": BASE64_STANDARD.encode(packed)}]});
            pushes.push(Push { body: json!({"series": [series]}).to_string(), unpacked_bytes });
        }
    }
    Ok(pushes)
}
