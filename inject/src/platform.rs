//! What EKS Fargate, OpenShift and GKE Autopilot allow a pod, as far as the pod, its namespace and the chart tell.
//!
//! The first two have marked a pod before our webhook sees it: OpenShift's SCC admission runs before every webhook, and
//! webhooks run in the order of their names, where Fargate's begins with `0500`.

use podspy_api::keys;
use podspy_api::text::quote;

use crate::pod::Pod;
use crate::{Config, Namespace};

pub const FARGATE_SCHEDULER: &str = "fargate-scheduler";
const FARGATE_PROFILE: &str = "eks.amazonaws.com/fargate-profile";
/// The SCC that has admitted the pod.
const CHOSEN_SCC: &str = "openshift.io/scc";
/// The only SCC that may admit the pod.
const REQUIRED_SCC: &str = "openshift.io/required-scc";
/// podspy's SCC admits every pod that this one does, and changes nothing in it.
const BASE_SCC: &str = "restricted-v2";
const PRIVILEGED_SCC: &str = "privileged";

/// The pod's own mark counts too, since a user of the plugin may not be allowed to read the namespace.
pub fn is_openshift(pod: Pod<'_>, namespace: &Namespace) -> bool {
    namespace.uid_range.is_some() || pod.annotation(CHOSEN_SCC).is_some()
}

/// Why the platform would not take the pod with `SYS_PTRACE`, as a clause that follows "because".
///
/// `is_insisted_on` says that the user vouches for the pod's own SCC, which we may not read.
pub fn objection_to_ptrace(
    pod: Pod<'_>,
    namespace: &Namespace,
    config: &Config,
    is_insisted_on: bool,
) -> Option<String> {
    // Fargate admits such a pod, and then never schedules it.
    if pod.spec["schedulerName"] == FARGATE_SCHEDULER || pod.label(FARGATE_PROFILE).is_some() {
        return Some("EKS Fargate runs no pod that has it".to_owned());
    }
    if !is_openshift(pod, namespace) {
        return None;
    }
    if !config.scc_namespaces.contains(&namespace.name) {
        return Some(format!("the chart's openshift.scc.namespaces does not list namespace {}", namespace.name));
    }
    // One SCC must admit the whole pod. Ours would reject a pod that needs another, or give its app a new UID.
    let named = |key| pod.annotation(key).filter(|name| !name.is_empty());
    let scc = named(REQUIRED_SCC).or(named(CHOSEN_SCC).filter(|&name| name != BASE_SCC))?;
    let is_allowed = is_insisted_on && scc != BASE_SCC || scc == config.scc_name || scc == PRIVILEGED_SCC;
    (!is_allowed).then(|| {
        format!("the pod keeps its SCC {} (if that allows the capability, set {}=true)", quote(scc), keys::PTRACE)
    })
}

/// Why the platform would not take the pod with `PERFMON` even if it takes `SYS_PTRACE`, as such a clause.
pub fn objection_to_perfmon(pod: Pod<'_>, namespace: &Namespace, config: &Config) -> Option<String> {
    if config.autopilot {
        return Some("GKE Autopilot rejects a pod that has it".to_owned());
    }
    // podspy's own SCC does not allow it, since every container of the namespace could then ask for it.
    let scc =
        [REQUIRED_SCC, CHOSEN_SCC].into_iter().find_map(|key| pod.annotation(key).filter(|name| !name.is_empty()));
    (is_openshift(pod, namespace) && scc != Some(PRIVILEGED_SCC))
        .then(|| format!("on OpenShift only a pod of the SCC \"{PRIVILEGED_SCC}\" may have it"))
}
