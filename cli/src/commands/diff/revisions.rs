//! A Deployment's revisions, and the archived captures of one that has no pods left.

use std::cmp::Reverse;
use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use podspy_api::archive::Entry;
use podspy_api::{Code, Problem, Settings, Trigger};
use serde::Deserialize;

use crate::cluster::Cluster;
use crate::result::Source;
use crate::stored::archive::{Archive, Filter};
use crate::target::{Pods, WorkloadType};

const REVISION: &str = "deployment.kubernetes.io/revision";
/// So many pods stand for a revision in the archive.
const MAX_ARCHIVED_PODS: usize = 8;

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

/// Returns the ReplicaSets of the previous revision and of the current one.
pub async fn last_two(cluster: &Cluster, deployment: &str) -> Result<[Pods; 2], Problem> {
    let path = format!("{}/{deployment}", WorkloadType::Deployment.path(&cluster.namespace));
    let uid = cluster.get::<Object>(&path).await?.metadata.uid.unwrap_or_default();
    let mut revisions = Vec::new();
    for Object { metadata } in cluster.list(&WorkloadType::ReplicaSet.path(&cluster.namespace), "").await? {
        let is_owned = metadata.owner_references.iter().flatten().any(|owner| owner.uid == uid);
        let number = metadata.annotations.as_ref().and_then(|all| all.get(REVISION)?.parse::<u64>().ok());
        revisions.extend(number.zip(metadata.name).filter(|_| is_owned));
    }
    // A rollback gives an old ReplicaSet the next number, so age would be the wrong order.
    revisions.sort();
    let [.., (_, previous), (_, current)] = &revisions[..] else {
        let message = format!(
            "deploy/{deployment} has no earlier revision. To compare two times, name captures as deploy/{deployment}@2h \
             and deploy/{deployment}@now."
        );
        return Err(Problem::new(Code::NotFound, message));
    };
    Ok([previous, current].map(|name| Pods::Workload(WorkloadType::ReplicaSet, name.clone())))
}

/// Fetches one capture of each pod that `wanted` once had.
pub async fn archived(cluster: &Cluster, wanted: &Pods, settings: &Settings) -> Result<Vec<Source>, Problem> {
    let missing = |reason: String| {
        let message = format!("{wanted} has no pods in namespace {}, and {reason}", cluster.namespace);
        Problem::new(Code::NotFound, message)
    };
    let remedy = "Compare during a rollout, or save a capture as .pb.gz before the next one and name that file.";
    let archive = match Archive::find(cluster).await {
        Ok(Some(archive)) => archive,
        Ok(None) => return Err(missing(format!("there is no archive, as the chart has no collector. {remedy}"))),
        Err(problem) => return Err(Problem { code: problem.code, ..missing(problem.message) }),
    };
    let mut filter = Filter::default();
    filter.kind = Some(settings.kind);
    let entries = choose(archive.entries(wanted, None, &filter).await?.entries, settings);
    if entries.is_empty() {
        let part = settings.container.as_ref().map(|name| format!("container {name} of ")).unwrap_or_default();
        return Err(missing(format!("the archive has no {} capture of {part}its pods. {remedy}", settings.kind)));
    }
    let mut sources = Vec::new();
    for entry in entries {
        let record = &entry.record;
        let outcome = archive.download(&entry).await.map(|mut captured| {
            captured.notes.insert(0, format!("From the archive: {} of {:.0}.", record.id, record.started_at));
            captured
        });
        sources.push(Source { namespace: Some(entry.namespace), name: entry.pod, outcome });
    }
    Ok(sources)
}

/// Takes each pod's newest capture. One that a rule took shows an unusual moment, so it is the last resort.
fn choose(mut entries: Vec<Entry>, settings: &Settings) -> Vec<Entry> {
    entries.retain(|Entry { record, .. }| {
        let has_result = record.error.as_ref().is_none_or(|error| error.code == Code::Idle);
        let is_same_part = record.settings.pid.is_none() && record.settings.container == settings.container;
        has_result && is_same_part && !record.settings.is_opaque()
    });
    let is_by_rule = |entry: &Entry| matches!(entry.record.trigger, Trigger::Rule { .. });
    if !entries.iter().all(is_by_rule) {
        entries.retain(|entry| !is_by_rule(entry));
    }
    entries.sort_by_key(|entry| Reverse(entry.record.started_at));
    let mut seen = HashSet::new();
    entries.into_iter().filter(|entry| seen.insert(entry.pod_uid.clone())).take(MAX_ARCHIVED_PODS).collect()
}
