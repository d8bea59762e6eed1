//! Gives a capture that has ended its findings.

use podspy_api::Kind;
use podspy_profile::{findings, shows_findings};

use super::run::Run;
use crate::worker::assemble::Part;
use crate::worker::examine::Job;

/// The record must have its vitals by now. They are evidence even if the capture has no result.
pub async fn add(run: &Run, has_result: bool, earlier_dump: Vec<Part>) {
    let Some(record) = run.registry.get(run.id).filter(|_| !run.is_scrape()) else { return };
    let mut found = findings(&record.vitals, &[], &[]);
    let is_profile = has_result && !record.settings.is_opaque();
    if is_profile && (shows_findings(record.kind) || !earlier_dump.is_empty() || !found.is_empty()) {
        // History gives its goroutines for `threads` too.
        let kind = if earlier_dump.is_empty() { record.kind } else { Kind::Goroutine };
        let result = run.store().result(run.id);
        let job = Job { result, kind, vitals: record.vitals, targets: record.targets, earlier_dump };
        match run.sources.jobs.examine(&job).await {
            Ok(all) => found = all,
            Err(problem) => tracing::warn!(id = %run.id, "its findings come from its vitals alone: {problem}"),
        }
    }
    run.update(|record| record.findings = found);
}
