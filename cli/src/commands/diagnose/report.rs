//! What a diagnosis holds. This is also the output of `-o json`.

use jiff::Timestamp;
use podspy_api::{CaptureId, Code, Finding, FindingCode, Kind, Problem, Vitals};
use podspy_profile::Profile;
use serde::Serialize;

use super::holders::{Largest, WalkSummary};
use super::tasks::TaskWait;
use crate::cluster::events::Event;
use crate::cluster::health::Health;
use crate::commands::hotspots::{Share, Wait};
use crate::result::Via;

#[derive(Serialize)]
pub struct Diagnosis {
    pub target: String,
    pub at: Timestamp,
    /// The findings of all the pods, most important first.
    pub findings: Vec<PodFinding>,
    pub pods: Vec<Report>,
    /// The pods that were not examined, for the limit on their number.
    pub left_out: Vec<String>,
    pub file: Option<String>,
}

#[derive(Serialize)]
pub struct PodFinding {
    pub namespace: String,
    pub pod: String,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub namespace: String,
    pub name: String,
    pub node: Option<String>,
    /// How the running app was reached, if it was.
    pub via: Option<Via>,
    #[serde(skip)]
    pub findings: Vec<Finding>,
    pub containers: Vec<Health>,
    pub vitals: Vec<Vitals>,
    /// The app's own functions that used most CPU, in cores.
    pub hottest: Vec<Share>,
    pub waits: Vec<Wait>,
    /// What most of its asyncio tasks wait for.
    pub task_waits: Vec<TaskWait>,
    /// What holds most memory, or grew most. The heap is walked only if a finding is about memory.
    pub holders: Option<Largest>,
    /// The Go code that took most of the live memory. That too is looked at only if a finding is about memory.
    pub heap: Vec<Share>,
    pub last_exit: Option<LastExit>,
    pub last_walk: Option<WalkSummary>,
    pub events: Vec<Event>,
    pub captures: Vec<Capture>,
    pub checked: Vec<&'static str>,
    pub not_checked: Vec<Gap>,
}

/// What the app was doing just before a container ended.
#[derive(Serialize)]
pub struct LastExit {
    pub container: String,
    pub at: Timestamp,
    pub hottest: Vec<Share>,
    /// The app's own functions that ran as memory grew, in bytes.
    pub growth: Vec<Share>,
    /// The app's own functions that had allocated the memory that was live, in bytes.
    pub heap: Vec<Share>,
    pub waits: Vec<Wait>,
}

#[derive(Serialize)]
pub struct Capture {
    pub kind: Kind,
    pub id: Option<CaptureId>,
    /// Whether a rule took it at or before the last exit, and not this command.
    pub at_exit: bool,
    pub samples: u64,
    pub notes: Vec<Problem>,
    #[serde(skip)]
    pub profile: Profile,
}

/// Something that could not be checked, and why.
#[derive(Debug, PartialEq, Serialize)]
pub struct Gap {
    pub what: String,
    pub code: Code,
    pub message: String,
}

impl Diagnosis {
    pub fn new(target: String, at: Timestamp, mut pods: Vec<Report>, left_out: Vec<String>) -> Self {
        pods.sort_by_key(|pod| pod.findings.iter().map(|finding| tier(finding.code)).min().unwrap_or(u8::MAX));
        let of_pod = |pod: &Report| {
            let place = |finding| PodFinding { namespace: pod.namespace.clone(), pod: pod.name.clone(), finding };
            pod.findings.iter().cloned().map(place).collect()
        };
        let findings = merge(pods.iter().map(of_pod).collect(), |entry: &PodFinding| entry.finding.code);
        Self { target, at, findings, pods, left_out, file: None }
    }

    pub fn is_conclusive(&self) -> bool {
        self.pods.iter().all(Report::is_conclusive)
    }
}

impl Report {
    pub fn name_peer(&mut self, remote: &str, peer: &str) {
        for wait in self.waits.iter_mut().filter(|wait| wait.remote.as_deref() == Some(remote)) {
            wait.peer = Some(peer.to_owned());
        }
        for finding in &mut self.findings {
            if finding.message.split(' ').any(|word| word.trim_end_matches([',', '.']) == remote) {
                finding.message += &format!(" {remote} is {peer}.");
            }
        }
    }

    pub fn capture(&self, kind: Kind, at_exit: bool) -> Option<&Capture> {
        self.captures.iter().find(|capture| capture.kind == kind && capture.at_exit == at_exit)
    }

    /// A pod with no finding is not known to be well unless the app itself was seen, or has run to its end.
    pub fn is_conclusive(&self) -> bool {
        let has_completed = !self.containers.is_empty() && self.containers.iter().all(|health| health.completed);
        let was_seen = !self.vitals.is_empty() || self.captures.iter().any(|capture| !capture.at_exit);
        !self.findings.is_empty() || was_seen || has_completed
    }
}

/// Joins lists of findings by [`tier`]. Each keeps its own order, in which a cause comes before its symptoms.
pub fn merge<T>(lists: Vec<Vec<T>>, code: impl Fn(&T) -> FindingCode) -> Vec<T> {
    let mut ranked = Vec::new();
    for list in lists {
        let tiers: Vec<_> = list.iter().map(|finding| tier(code(finding))).collect();
        ranked.extend(list.into_iter().enumerate().map(|(at, finding)| (tiers[at..].iter().copied().min(), finding)));
    }
    ranked.sort_by_key(|(tier, _)| *tier);
    ranked.into_iter().map(|(_, finding)| finding).collect()
}

/// What kills a container comes first, then that it dies, then what slows it.
fn tier(code: FindingCode) -> u8 {
    match code {
        FindingCode::OomKilled => 0,
        FindingCode::ThreadsStuck => 1,
        FindingCode::CrashLoop | FindingCode::NotRunning => 2,
        FindingCode::Restarted | FindingCode::NotReady => 4,
        _ => 3,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_kills_leads_and_a_cause_stays_before_its_symptom() {
        use FindingCode::*;
        let lists =
            vec![vec![Restarted], vec![CrashLoop], vec![SlowDownstream, ThreadsStuck, GcHeavy], vec![OomKilled]];
        assert_eq!(
            merge(lists, |code| *code),
            [OomKilled, SlowDownstream, ThreadsStuck, CrashLoop, GcHeavy, Restarted]
        );
    }
}
