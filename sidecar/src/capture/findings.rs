//! Gives a capture that has ended its findings.

use podspy_profile::{findings, shows_findings};

use super::run::Run;
use crate::worker::examine::Job;

/// The record must have its vitals by now. They are evidence even if the capture has no result.
pub async fn add(run: &Run, has_result: bool) {
    let Some(record) = run.registry.get(run.id).filter(|_| !run.is_scrape()) else { return };
    let mut found = findings(&record.vitals, &[]);
    let is_profile = has_result && !record.settings.is_opaque();
    if is_profile && (shows_findings(record.kind) || !found.is_empty()) {
        let job = Job { result: run.store().result(run.id), kind: record.kind, vitals: record.vitals };
        match run.sources.jobs.examine(&job).await {
            Ok(all) => found = all,
            Err(problem) => tracing::warn!(id = %run.id, "its findings come from its vitals alone: {problem}"),
        }
    }
    run.update(|record| record.findings = found);
}
