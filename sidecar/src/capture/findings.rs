//! Gives a capture that has ended its findings.

use podspy_api::{Code, Finding, FindingCode, Kind, Record};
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
    run.update(|record| {
        record.findings = found;
        own_up_to_attaching(record);
    });
}

/// A runtime that profiles itself does so with the app's CPU and memory, during the span of the vitals.
fn own_up_to_attaching(record: &mut Record) {
    use FindingCode::{CpuThrottled, MemoryGrowing, MemoryNearLimit};
    if record.kind == Kind::Threads || !record.notes.iter().any(|note| note.code == Code::CostToApp) {
        return;
    }
    let attached = record.targets.iter().filter(|target| target.runtime.is_some_and(|it| it.is_attached()));
    let has_paid = |finding: &Finding| attached.clone().any(|target| target.container == finding.container);
    for finding in record.findings.iter_mut().filter(|finding| has_paid(finding)) {
        if matches!(finding.code, CpuThrottled | MemoryNearLimit | MemoryGrowing) {
            finding.message +=
                " These figures include the cost of attaching, which kubectl podspy diagnose leaves out.";
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_finding_that_attaching_may_have_caused_says_so() {
        let finding = |code, container| json!({"code": code, "container": container, "message": "So."});
        let mut record: Record = from_value(json!({
            "id": "3n70jtmjxi", "state": "done", "kind": "cpu", "settings": {"kind": "cpu"}, "trigger": {"type": "http"},
            "started_at": "2026-01-01T00:00:00Z", "stopped_early": false, "samples": 500, "bytes": 100,
            "targets": [{"pid": 7, "container": "app", "runtime": "jvm", "command": "java"}],
            "notes": [{"code": "cost_to_app", "message": "JFR took 1 s to start."}],
            "findings": [finding("cpu_throttled", "app"), finding("cpu_throttled", "proxy"), finding("gc_heavy", "app")],
        }))
        .unwrap();
        own_up_to_attaching(&mut record);
        let says_so: Vec<_> = record.findings.iter().map(|it| it.message.contains("cost of attaching")).collect();
        assert_eq!(says_so, [true, false, false]);
    }
}
