//! Finds captures in the pods that hold them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use podspy_api::text::enumerate;
use podspy_api::{CaptureId, Code, Kind, Problem, Record, State};

use super::lost;
use crate::clients::sidecar::{Listed, Sidecar};
use crate::cluster::{Cluster, Pod};
use crate::exit::Exit;
use crate::reach::sidecars;
use crate::result::Captured;
use crate::target::Pods;
use crate::terminal::{complain, say};

const MAX_CONCURRENT_PODS: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Listing {
    /// Every sidecar that answered.
    pub sidecars: Vec<Sidecar>,
    /// Each capture with the sidecar that holds it, newest first.
    pub captures: Vec<(Sidecar, Record)>,
    pub exit: Exit,
}

pub struct Found {
    pub sidecar: Sidecar,
    /// There is no record if the newest capture was asked for and the pods hold none.
    pub record: Option<Record>,
    pub exit: Exit,
}

/// Fails only if every pod does. A pod or a record that cannot be read is reported, and makes the listing partial.
pub async fn list(cluster: &Cluster, pods: &[Pod], kind: Option<Kind>) -> Result<Listing, Problem> {
    let asking = stream::iter(pods).map(|pod| records_in(cluster, pod));
    let answers: Vec<_> = asking.buffered(MAX_CONCURRENT_PODS).collect().await;
    let have_all_failed = answers.iter().all(Result::is_err);
    let mut listing = Listing { sidecars: Vec::new(), captures: Vec::new(), exit: Exit::Success };
    for (pod, answer) in pods.iter().zip(answers) {
        match answer {
            Err(problem) if have_all_failed => return Err(problem),
            Err(problem) => {
                complain(Some(&pod.name), &problem);
                listing.exit = Exit::Partial;
            }
            Ok(held) => {
                for (sidecar, records) in held {
                    if records.unreadable > 0 {
                        listing.exit = Exit::Partial;
                    }
                    listing.captures.extend(records.entries.into_iter().map(|record| (sidecar.clone(), record)));
                    listing.sidecars.push(sidecar);
                }
            }
        }
    }
    listing.captures.retain(|(_, record)| kind.is_none_or(|kind| kind == record.kind));
    listing.captures.sort_by_key(|(_, record)| Reverse(record.started_at));
    Ok(listing)
}

async fn records_in(cluster: &Cluster, pod: &Pod) -> Result<Vec<(Sidecar, Listed<Record>)>, Problem> {
    let mut held = Vec::new();
    for sidecar in sidecars::all(cluster, pod).await? {
        let records = sidecar.records().await?;
        held.push((sidecar, records));
    }
    Ok(held)
}

/// Finds the capture with this id, or with no id the newest.
pub async fn find(
    cluster: &Cluster,
    wanted: &Pods,
    id: Option<CaptureId>,
    kind: Option<Kind>,
) -> Result<Found, Problem> {
    let Listing { sidecars, captures, exit } = list(cluster, &cluster.require_pods(wanted).await?, None).await?;
    let (captures, others): (Vec<_>, Vec<_>) =
        captures.into_iter().partition(|(_, record)| kind.is_none_or(|kind| kind == record.kind));
    if let Some(kind) = kind.filter(|_| id.is_none() && captures.is_empty() && !others.is_empty()) {
        let held: BTreeSet<_> = others.iter().map(|(_, record)| record.kind.to_string()).collect();
        let message = format!(
            "{wanted} holds no {kind} capture, only {}. Take one with kubectl podspy capture -k {kind}.",
            enumerate(held, "and")
        );
        return Err(Problem::new(Code::UnknownCapture, message));
    }
    // What could not be read may be a newer capture, but not the one that was named and found.
    let exit = if id.is_some() { Exit::Success } else { exit };
    if let Some((sidecar, record)) = captures.into_iter().find(|(_, record)| id.is_none_or(|id| id == record.id)) {
        return Ok(Found { sidecar, record: Some(record), exit });
    }
    match (id, &sidecars[..]) {
        (_, []) => {
            let message =
                format!("{wanted} has no sidecar, so it holds no captures. Take one with kubectl podspy capture.");
            Err(Problem::new(Code::UnknownCapture, message))
        }
        (None, [first, ..]) => Ok(Found { sidecar: first.clone(), record: None, exit }),
        // The request may still be on its way to the sidecar, which waits for it when asked by id.
        (Some(id), [only]) => Ok(Found { sidecar: only.clone(), record: Some(only.record(id).await?), exit }),
        (Some(id), _) => Err(unknown_capture(&format!("no pod holds capture {id}."))),
    }
}

pub(super) fn unknown_capture(cause: &str) -> Problem {
    Problem::new(Code::UnknownCapture, format!("{cause} kubectl podspy list shows them."))
}

/// Turns to the archive if the pod goes away meanwhile.
pub async fn wait_for_result(sidecar: &Sidecar, record: Record) -> Result<Captured, Problem> {
    let id = record.id;
    match wait_in_pod(sidecar, record).await {
        Err(problem) => lost::recover(sidecar, id, problem).await,
        captured => captured,
    }
}

async fn wait_in_pod(sidecar: &Sidecar, mut record: Record) -> Result<Captured, Problem> {
    if record.state == State::Running {
        say(format!("Waiting for capture {} to end.", record.id));
    }
    while record.state == State::Running {
        tokio::time::sleep(POLL_INTERVAL).await;
        record = sidecar.record(record.id).await?;
    }
    sidecar.result(record).await
}
