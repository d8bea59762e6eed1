//! Sends history to the collector as it comes, for Pyroscope.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use podspy_api::Kind;
use tokio::time::sleep;

use super::{History, SNAPSHOT_ROUND, Segment};
use crate::capture::Capturer;
use crate::lock;
use crate::worker::assemble::{Job, Part};
use crate::worker::upload;

const FEED_GAP: Duration = Duration::from_secs(30);

/// A gap in it is not made up for: it is no archive, and Pyroscope refuses what is old.
pub async fn feed(capturer: &Capturer) {
    let (mut sent_up_to, mut is_failing) = (0, false);
    loop {
        capturer.history.switched_on().await;
        sleep(FEED_GAP).await;
        for (kind, file) in capturer.history.batches_after(capturer, &mut sent_up_to).await {
            let job = upload::Job { path: format!("/v1/history/{kind}"), first_line: String::new(), file: Some(file) };
            let failure = match capturer.jobs.upload(&job).await {
                Ok(reply) => (reply.status != 204).then_some(reply.text),
                Err(problem) => Some(problem.message),
            };
            if let Some(cause) = failure.as_ref().filter(|_| !is_failing) {
                tracing::warn!("history is not reaching the collector: {cause}");
            }
            is_failing = failure.is_some();
        }
    }
}

impl History {
    /// One file of each kind, of what has been added since `sent_up_to`, which is moved on.
    async fn batches_after(&self, capturer: &Capturer, sent_up_to: &mut u64) -> Vec<(Kind, PathBuf)> {
        let folder = capturer.registry.store.history();
        let jobs: Vec<_> = {
            let contents = lock(&self.contents);
            // Numbers begin again when history is switched off.
            let after = Some(std::mem::replace(sent_up_to, contents.last_number))
                .filter(|&it| it <= contents.last_number)
                .unwrap_or(0);
            let job = |kind: Kind| {
                let mut new: Vec<_> =
                    contents.segments.iter().filter(|it| it.kind == kind && it.number > after).collect();
                let newest = new.last().map(|segment| segment.ended);
                new.retain(|it| !kind.is_snapshot() || newest.is_some_and(|newest| newest - it.ended < SNAPSHOT_ROUND));
                let link = |(number, segment): (usize, &&Segment)| {
                    let path = folder.join(format!("sending-{kind}-{number}"));
                    let _ = fs::remove_file(&path);
                    fs::hard_link(segment.file.as_ref()?, &path)
                        .ok()
                        .map(|()| Part { path, source: contents.source_of(segment) })
                };
                (
                    kind,
                    Job {
                        parts: new.iter().enumerate().filter_map(link).collect(),
                        result: folder.join(format!("batch-{kind}")),
                    },
                )
            };
            Kind::IN_HISTORY.into_iter().map(job).filter(|(_, job)| !job.parts.is_empty()).collect()
        };
        let mut batches = Vec::new();
        for (kind, job) in jobs {
            batches.extend(capturer.jobs.assemble(&job).await.is_ok().then(|| (kind, job.result.clone())));
            job.parts.iter().for_each(|part| drop(fs::remove_file(&part.path)));
        }
        batches
    }
}
