//! Which of a workload's pods are examined.

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use podspy_api::Vitals;
use tokio::time::timeout;

use crate::cluster::{Cluster, Pod};
use crate::reach::sidecars;
use crate::target::Pods;

const MAX_CONCURRENT_PODS: usize = 32;
/// Of a larger workload, only this many pods are asked for their vitals.
const MAX_ASKED: usize = 128;
const GLANCE: Duration = Duration::from_secs(1);
const GLANCE_TIMEOUT: Duration = Duration::from_secs(5);
/// A container counts as strained from this share of throttled periods, or of its memory limit.
const THROTTLED: f64 = 0.25;
const NEAR_LIMIT: f64 = 0.9;

/// How much a pod needs looking at. Each field outranks those below it.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Urgency {
    /// A pod that has failed for good was replaced, and says least about how the workload does now.
    is_alive: bool,
    is_crashing: bool,
    has_restarted: bool,
    is_unready: bool,
    is_strained: bool,
    /// A pod without one would need an ephemeral container.
    has_sidecar: bool,
    millicores: u64,
    created_at: Option<Timestamp>,
}

impl Urgency {
    fn of(pod: &Pod, vitals: &[Vitals], now: Timestamp) -> Self {
        let health = pod.health(now);
        let is_strained = |vitals: &Vitals| {
            vitals.throttled.is_some_and(|share| share >= THROTTLED)
                || vitals
                    .memory_limit_bytes
                    .is_some_and(|limit| vitals.memory_bytes as f64 >= NEAR_LIMIT * limit as f64)
        };
        Self {
            is_alive: !pod.has_ended(),
            is_crashing: health.iter().any(|container| container.crash_loop),
            has_restarted: health.iter().any(|container| container.recent_termination(now).is_some()),
            is_unready: health.iter().any(|container| !container.ready),
            is_strained: vitals.iter().any(is_strained),
            has_sidecar: pod.sidecar_port().is_some(),
            millicores: (1000.0 * vitals.iter().map(|vitals| vitals.cores).sum::<f64>()) as u64,
            created_at: pod.metadata().creation_timestamp.as_ref().map(|time| time.0),
        }
    }
}

/// Returns at most `limit` pods to examine, and the rest.
pub async fn pods(cluster: &Cluster, wanted: &Pods, mut pods: Vec<Pod>, limit: usize) -> (Vec<Pod>, Vec<Pod>) {
    if matches!(wanted, Pods::Named(_)) {
        return (pods, Vec::new());
    }
    let now = Timestamp::now();
    pods.retain(|pod| pod.phase() != Some("Succeeded") && !pod.is_terminating());
    // A Job's failed pods are its story. Beside running pods, one that failed long ago is not.
    if pods.iter().any(|pod| !pod.has_ended()) {
        pods.retain(|pod| !pod.has_ended() || has_failed_lately(pod, now));
    }
    pods.sort_by_cached_key(|pod| Reverse(Urgency::of(pod, &[], now)));
    if pods.len() <= limit {
        return (pods, Vec::new());
    }
    let ranking = stream::iter(pods.into_iter().enumerate()).map(async |(rank, pod)| {
        let vitals = if rank < MAX_ASKED { glance(cluster, &pod).await } else { None };
        (Urgency::of(&pod, &vitals.unwrap_or_default(), now), pod)
    });
    let mut ranked: Vec<_> = ranking.buffered(MAX_CONCURRENT_PODS).collect().await;
    ranked.sort_by(|(a, _), (b, _)| b.cmp(a));
    let mut chosen: Vec<_> = ranked.into_iter().map(|(_, pod)| pod).collect();
    let rest = chosen.split_off(limit);
    (chosen, rest)
}

fn has_failed_lately(pod: &Pod, now: Timestamp) -> bool {
    pod.health(now).iter().filter_map(|container| container.last_termination.as_ref()).any(|end| end.is_recent(now))
}

/// A pod that does not answer at once is ranked by its status alone.
async fn glance(cluster: &Cluster, pod: &Pod) -> Option<Vec<Vitals>> {
    let asking = async { sidecars::injected(cluster, pod).await.ok()??.vitals(GLANCE, None).await.ok() };
    timeout(GLANCE_TIMEOUT, asking).await.ok()?
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_dying_pod_comes_before_a_throttled_one_and_that_before_a_busy_one() {
        let urgency = |phase: &str, state: Value, cores: f64, throttled: f64| {
            let status = json!({"name": "app", "ready": state["running"].is_object(), "state": state});
            let status = json!({"phase": phase, "containerStatuses": [status]});
            let pod = Pod::from_json(json!({"spec": {"containers": [{"name": "app"}]}, "status": status})).unwrap();
            Urgency::of(&pod, &[Vitals { cores, throttled: Some(throttled), ..Vitals::default() }], Timestamp::now())
        };
        let falling = [
            urgency("Running", json!({"waiting": {"reason": "CrashLoopBackOff"}}), 0.0, 0.0),
            urgency("Running", json!({"running": {}}), 0.1, 0.8),
            urgency("Running", json!({"running": {}}), 2.0, 0.0),
            urgency("Running", json!({"running": {}}), 0.5, 0.0),
            urgency("Failed", json!({"terminated": {"exitCode": 1}}), 0.0, 0.0),
        ];
        assert!(falling.is_sorted_by(|a, b| a > b), "{falling:#?}");
    }
}
