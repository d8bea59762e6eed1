//! What history has added lately, as one file of each kind, for the collector.

use std::path::PathBuf;

use podspy_api::{Kind, Problem};

use super::contents::Contents;
use super::state::History;
use crate::sources::Jobs;
use crate::store::Store;
use crate::worker::assemble::{Job, Part};

/// Merges the segments that have come since the last call.
pub async fn take_batches(history: &History, jobs: &Jobs) -> Vec<(Kind, PathBuf)> {
    let folder = history.store.history();
    let linked = {
        let mut contents = history.contents();
        let linked = Kind::IN_HISTORY.map(|kind| (kind, link_new_segments(&contents, kind, &history.store)));
        history.store.discard(contents.mark_fed());
        linked
    };
    let mut batches = Vec::new();
    for (kind, (parts, linking)) in linked.into_iter().filter(|(_, (parts, _))| !parts.is_empty()) {
        let job = Job { parts, notes: Vec::new(), result: folder.join(format!("batch-{kind}")), is_scrape: false };
        if linking.await.is_ok() && jobs.assemble(&job).await.is_ok() {
            batches.push((kind, job.result));
        }
        history.store.discard(job.parts.into_iter().map(|part| part.path).collect());
    }
    batches
}

/// The links keep the files while history drops its own.
fn link_new_segments(
    contents: &Contents,
    kind: Kind,
    store: &Store,
) -> (Vec<Part>, impl Future<Output = Result<(), Problem>> + use<>) {
    let after = contents.fed_number.unwrap_or(0);
    let mut new: Vec<_> = contents.unfed.iter().chain(&contents.segments).collect();
    new.retain(|segment| {
        segment.kind == kind && segment.is_for_feed() && segment.number > after && segment.file.is_some()
    });
    // Snapshots do not add up, so only the newest round of them is sent.
    if kind.is_snapshot()
        && let Some(newest) = new.last().map(|segment| segment.number)
    {
        new.retain(|segment| segment.number == newest);
    }
    let (mut parts, mut links) = (Vec::new(), Vec::new());
    for (index, segment) in new.into_iter().enumerate() {
        let Some(file) = &segment.file else { continue };
        let path = store.history().join(format!("sending-{kind}-{}-{index}", segment.number));
        links.push((file.clone(), path.clone()));
        parts.push(Part { path, source: contents.target_of(segment) });
    }
    (parts, store.link(links))
}
