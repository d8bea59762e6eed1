//! Ruby's and Python's part of history.

use std::time::{Duration, Instant};

use podspy_api::{CaptureId, Code, Kind, Problem, Settings};

use super::Segment;
use crate::capture::Capturer;

const RESTART_PAUSE: Duration = Duration::from_secs(5);

/// Runs until it is dropped.
pub async fn keep(capturer: &Capturer, kind: Kind, rate: u32) {
    let Capturer { history, sampler, registry, .. } = capturer;
    let mut cuts = history.cuts.subscribe();
    loop {
        let (id, settings) = (crate::new_capture_id(), Settings { kind, rate: Some(rate), ..Settings::default() });
        let mut updates = sampler.start(id, settings, registry.store.history().join(kind.name()), true);
        let _stop = StopOnDrop(capturer, id);
        let death = loop {
            tokio::select! {
                _ = cuts.changed() => sampler.cut(id),
                update = updates.recv() => match update {
                    Some(Ok(update)) => {
                        let (report, ended) = (update.report, Instant::now());
                        history.meet(report.targets);
                        let (file, quality, cost) = (update.segment, report.quality, report.cost);
                        let segment = Segment { number: 0, kind, ended, file, bytes: 0, go_pid: None, quality, cost };
                        history.add(segment, report.notes, registry.limit_bytes);
                    }
                    other => break other.and_then(Result::err),
                },
            }
        };
        let cause = death.unwrap_or_else(|| Problem::new(Code::Interrupted, "the sampler ended."));
        tracing::warn!("{}", super::gap(&cause));
        history.add_gap(kind, None, &cause, registry.limit_bytes);
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}

struct StopOnDrop<'a>(&'a Capturer, CaptureId);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.sampler.stop(self.1);
    }
}
