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
    let vitals = evidence.lasting_vitals()?;
    let waited = wait_for_neighbours(vitals)?;
    Some(format!(
        "{} waited {} for a CPU in {}, and ran for {}. Its limit did not cause that: the node is crowded. Raise its CPU \
         request, which sets its share of a full node, or move it or its busy neighbours.",
        evidence.subject(),
        time(waited),
        time(vitals.seconds),
        time(vitals.cores * vitals.seconds)
    ))
}

/// Whether the container's threads are kept off the CPUs for long enough to explain other waits.
pub fn is_starved(evidence: &Evidence<'_>) -> bool {
    evidence.lasting_vitals().is_some_and(|vitals| is_throttled(vitals) || wait_for_neighbours(vitals).is_some())
}

/// The seconds that the container waited for CPUs which others had, if that is notable.
fn wait_for_neighbours(vitals: &Vitals) -> Option<f64> {
    let queued = vitals.run_queue_seconds.filter(|_| !is_throttled(vitals))?;
    let ran = vitals.cores * vitals.seconds;
    // Every thread that could run is in the queue while the container is throttled.
    let runnable_threads = ((ran + queued) / vitals.seconds).max(1.0);
    let throttled = if vitals.cpu_limit.is_some() { vitals.throttled_seconds? } else { 0.0 };
    let waited = queued - throttled * runnable_threads;
    // A container that fills a CPU may be waiting for its own threads.
    let is_notable = waited >= MIN_WAIT_OF_SPAN * vitals.seconds && waited >= MIN_WAIT_OF_CPU_TIME * ran;
    (is_notable && vitals.cores < 0.75).then_some(waited)
}
