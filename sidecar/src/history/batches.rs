//! What history has added lately, as one file of each kind, for the collector.

use std::fs;
use std::path::{Path, PathBuf};

use podspy_api::Kind;

use super::contents::Contents;
use super::state::History;
use crate::sources::Jobs;
use crate::worker::assemble::{Job, Part};

/// Merges the segments that have come since the last call.
pub async fn take_batches(history: &History, jobs: &Jobs) -> Vec<(Kind, PathBuf)> {
    let folder = history.store.history();
    let linked = {
        let mut contents = history.contents();
        let linked = Kind::IN_HISTORY.map(|kind| (kind, link_new_segments(&contents, kind, &folder)));
        contents.mark_fed();
        linked
    };
    let mut batches = Vec::new();
    for (kind, parts) in linked.into_iter().filter(|(_, parts)| !parts.is_empty()) {
        let job = Job { parts, notes: Vec::new(), result: folder.join(format!("batch-{kind}")) };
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
fn link_new_segments(contents: &Contents, kind: Kind, folder: &Path) -> Vec<Part> {
    let after = contents.fed_number.unwrap_or(0);
    let mut new: Vec<_> = contents.unfed.iter().chain(&contents.segments).collect();
    new.retain(|segment| segment.kind == kind && segment.number > after && segment.file.is_some());
    // Snapshots do not add up, so only the newest round of them is sent.
    if kind.is_snapshot()
        && let Some(newest) = new.last().map(|segment| segment.number)
    {
        new.retain(|segment| segment.number == newest);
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
