//! Notices when the pods of one capture run different revisions of a workload.

use std::collections::BTreeMap;

use jiff::Timestamp;
use podspy_api::text::enumerate;

/// Which revision of which workload a pod runs.
pub struct PodRevision {
    pub namespace: String,
    pub pod: String,
    pub workload: String,
    /// A ReplicaSet as `rs/NAME`, or else the name or hash of a controller's revision.
    pub revision: String,
    pub created: Option<Timestamp>,
}

/// Gives a line for each workload that has several revisions among `pods`.
pub(super) fn warnings<'a>(pods: impl Iterator<Item = &'a PodRevision>) -> Vec<String> {
    let mut by_age: Vec<_> = pods.collect();
    by_age.sort_by_key(|pod| pod.created);
    let mut workloads = BTreeMap::<_, Vec<(&str, usize)>>::new();
    for pod in by_age {
        let revisions = workloads.entry((&pod.namespace, &pod.workload)).or_default();
        match revisions.iter_mut().find(|(name, _)| *name == pod.revision) {
            Some((_, count)) => *count += 1,
            None => revisions.push((&pod.revision, 1)),
        }
    }
    workloads.retain(|_, revisions| revisions.len() > 1);
    workloads.into_iter().map(|((_, workload), revisions)| describe(workload, &revisions)).collect()
}

/// `revisions` are each a name and a number of pods, with the oldest first.
fn describe(workload: &str, revisions: &[(&str, usize)]) -> String {
    let each = revisions.iter().map(|(name, pods)| format!("{name} ({pods} pod{})", if *pods == 1 { "" } else { "s" }));
    let comparison = match revisions {
        [.., (old, _), (new, _)] if new.starts_with("rs/") => {
            format!(", and kubectl podspy diff {old} {new} compares them")
        }
        _ => String::new(),
    };
    format!(
        "Warning: this merges {} revisions of {workload}: {}. --by revision splits them{comparison}.",
        revisions.len(),
        enumerate(each, "and")
    )
}
