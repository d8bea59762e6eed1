//! What history has added lately, as one file of each kind, for the collector.

use std::fs;
use std::path::{Path, PathBuf};

use podspy_api::Kind;

use super::contents::{Contents, snapshot_spread};
use super::state::History;
use crate::sources::Jobs;
use crate::worker::assemble::{Job, Part};

/// Merges the segments that came after the number `cursor`, and moves the cursor past them.
pub async fn take_batches(history: &History, jobs: &Jobs, cursor: &mut u64) -> Vec<(Kind, PathBuf)> {
    let folder = history.store.history();
    let linked = {
        let contents = history.contents();
        // Numbers begin again when history is switched off.
        let after = if *cursor <= contents.last_number { *cursor } else { 0 };
        *cursor = contents.last_number;
        Kind::IN_HISTORY.map(|kind| (kind, link_new_segments(&contents, kind, after, &folder)))
    };
    let mut batches = Vec::new();
    for (kind, parts) in linked.into_iter().filter(|(_, parts)| !parts.is_empty()) {
        let job = Job { parts, result: folder.join(format!("batch-{kind}")) };
        if jobs.assemble(&job).await.is_ok() {
            batches.push((kind, job.result));
        }
        for part in job.parts {
            let _ = fs::remove_file(part.path);
        }
    }
    batches
}

/// The links keep the files while history drops its own.
fn link_new_segments(contents: &Contents, kind: Kind, after: u64, folder: &Path) -> Vec<Part> {
    let mut new: Vec<_> = contents.segments.iter().filter(|it| it.kind == kind && it.number > after).collect();
    // Snapshots do not add up, so only the newest round of them is sent.
    if kind.is_snapshot()
        && let Some(newest) = new.last().map(|segment| segment.ended)
    {
        new.retain(|segment| newest - segment.ended < snapshot_spread());
    }
    let mut parts = Vec::new();
    for (number, segment) in new.into_iter().enumerate() {
        let Some(file) = &segment.file else { continue };
        let path = folder.join(format!("sending-{kind}-{number}"));
        let _ = fs::remove_file(&path);
        if fs::hard_link(file, &path).is_ok() {
            parts.push(Part { path, source: contents.target_of(segment) });
        }
    }
    parts
}
