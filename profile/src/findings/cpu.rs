//! Finds a container that is denied CPU time, by its own limit or by its neighbours.

use podspy_api::Vitals;

use super::evidence::Evidence;
use super::words::{millicores, percent, time};

const MIN_THROTTLED_PERIODS: f64 = 0.25;
/// The kernel counts only the periods in which a container ran, so one health check can throttle most of an idle one's.
const MIN_THROTTLED_TIME: f64 = 0.05;
const MIN_THROTTLED_SECONDS: f64 = 0.3;
/// A container that uses this share of its limit is throttled by its steady load, and not by bursts.
const FULL_USE: f64 = 0.85;

/// The least time without a CPU, as a share of the span and as a share of the CPU time that the container got.
const MIN_WAIT_OF_SPAN: f64 = 0.25;
const MIN_WAIT_OF_CPU_TIME: f64 = 0.5;
/// Every thread that could run waits while the container is throttled, so even this share of the wait may be many
/// times as much.
const NEGLIGIBLE_THROTTLING: f64 = 0.05;
/// The CPUs that it may run on must be this busy, and its own part of that no larger than the other share.
const MIN_NODE_USE: f64 = 0.8;
const MAX_OWN_USE: f64 = 0.6;

pub fn throttled(evidence: &Evidence<'_>) -> Option<String> {
    let vitals = evidence.lasting_vitals().filter(|vitals| is_throttled(vitals))?;
    let (usage, remedy) = match vitals.cpu_limit {
        Some(limit) if vitals.cores >= FULL_USE * limit => (
            format!("it uses {} of its {} limit", percent((vitals.cores / limit).min(1.0)), millicores(limit)),
            "Raise its CPU limit, add replicas, or make its hottest code cheaper.",
        ),
        Some(limit) => (
            format!(
                "it uses {} of its {} limit on average, but in bursts",
                percent(vitals.cores / limit),
                millicores(limit)
            ),
            "Raise its CPU limit to fit a burst, or remove the limit and keep the request.",
        ),
        None => (format!("it uses {}", millicores(vitals.cores)), "Raise the CPU limit of its pod."),
    };
    let periods = percent(vitals.throttled?);
    Some(format!("{} was throttled in {periods} of periods: {usage}. {remedy}", evidence.subject()))
}

fn is_throttled(vitals: &Vitals) -> bool {
    let least_seconds = MIN_THROTTLED_SECONDS.max(MIN_THROTTLED_TIME * vitals.seconds);
    vitals.throttled.is_some_and(|share| share >= MIN_THROTTLED_PERIODS)
        && vitals.throttled_seconds.is_some_and(|seconds| seconds >= least_seconds)
}

pub fn node_contended(evidence: &Evidence<'_>) -> Option<String> {
    let vitals =
        evidence.lasting_vitals().filter(|vitals| !is_throttled(vitals) && is_among_busy_neighbours(vitals))?;
    let waited = vitals.run_queue_seconds?;
    let ran = vitals.cores * vitals.seconds;
    let throttled = if vitals.cpu_limit.is_some() { vitals.throttled_seconds? } else { 0.0 };
    let unthrottled = waited - throttled;
    if unthrottled < MIN_WAIT_OF_SPAN * vitals.seconds || unthrottled < MIN_WAIT_OF_CPU_TIME * ran {
        return None;
    }
    let doubt = if throttled > NEGLIGIBLE_THROTTLING * waited {
        format!(
            " It was also throttled for {}, which may explain much of the wait: raise its limit too.",
            time(throttled)
        )
    } else {
        String::new()
    };
    Some(format!(
        "{} waited {} for a CPU in {}, and ran for {}. The node is crowded: the CPUs that it may use were {} busy. \
         Raise its CPU request, which sets its share of a full node, or move it to another.{doubt}",
        evidence.subject(),
        time(waited),
        time(vitals.seconds),
        time(ran),
        percent(vitals.node_cores? / f64::from(vitals.node_cpus?))
    ))
}

/// Whether the container's threads are kept off the CPUs for long enough to explain other waits.
pub fn is_starved(evidence: &Evidence<'_>) -> bool {
    throttled(evidence).is_some() || node_contended(evidence).is_some()
}

/// On a node that has room, or that the container fills by itself, its threads wait only for each other.
fn is_among_busy_neighbours(vitals: &Vitals) -> bool {
    vitals
        .node_cpus
        .zip(vitals.node_cores)
        .is_some_and(|(cpus, in_use)| in_use >= MIN_NODE_USE * f64::from(cpus) && vitals.cores <= MAX_OWN_USE * in_use)
}
