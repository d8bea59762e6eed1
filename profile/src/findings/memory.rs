//! Finds a container that has run out of memory, or soon may.

use podspy_api::Vitals;
use podspy_api::vitals::Rise;

use super::evidence::Evidence;
use super::words::{counted, mebibytes, percent, time};
use super::{goroutines, holder};

const NEAR_LIMIT: f64 = 0.9;

/// A heap rises by a few megabytes between any two collections.
const MIN_RISE_BYTES: u64 = 16 << 20;
const MIN_RISE_SECONDS: f64 = 5.0;
/// From this span on, a rise outlasts the cycles of a collector, and counts however far away the limit is.
const LONG_SECONDS: f64 = 120.0;
/// Over a long span, a rise must be this share of the memory at its end.
const MIN_LONG_RISE: f64 = 0.25;
/// Over a shorter span, it must have used this share of the limit, and be on course to reach it within so many spans.
const MIN_USE_OF_LIMIT: f64 = 0.5;
const MAX_SPANS_TO_LIMIT: f64 = 10.0;

/// Ends a finding about the memory in use, if no walk of the heap says more.
pub const NEXT_STEP: &str = "A capture of retained (Ruby, Python) shows what holds it, and one of heap (Go) what took it. For PHP take growth, and for Node.js or Java allocs.";
const NEXT_STEP_FOR_GROWTH: &str = "A capture of retained with a duration (Ruby, Python) shows which holder grows, and one of heap (Go) what takes it. For PHP take growth, and for Node.js or Java allocs.";

pub fn oom_killed(evidence: &Evidence<'_>) -> Option<String> {
    let vitals = evidence.vitals.filter(|vitals| vitals.oom_kills > 0)?;
    let killed = counted(vitals.oom_kills as usize, "process");
    let remedy = match vitals.memory_limit_bytes {
        Some(limit) => format!("Its limit is {}: raise that, or use less memory.", mebibytes(limit)),
        None => "It has no limit of its own, so its pod or the node ran out: raise its memory request.".to_owned(),
    };
    Some(format!(
        "{} was OOM-killed: the kernel ended {killed} for lack of memory. {remedy} {}",
        evidence.subject(),
        holder::of_use(evidence, vitals).as_deref().unwrap_or(NEXT_STEP)
    ))
}

pub fn near_limit(evidence: &Evidence<'_>) -> Option<String> {
    let vitals = evidence.vitals.filter(|vitals| vitals.oom_kills == 0)?;
    let limit = vitals.memory_limit_bytes.filter(|&limit| limit > 0)?;
    let share = held_bytes(vitals) as f64 / limit as f64;
    (share >= NEAR_LIMIT).then(|| {
        format!(
            "{} uses {} of its {} memory limit ({}), and is OOM-killed if it needs more than that. Raise the limit, or \
             use less memory. {}",
            evidence.subject(),
            mebibytes(held_bytes(vitals)),
            mebibytes(limit),
            percent(share),
            holder::of_use(evidence, vitals).as_deref().unwrap_or(NEXT_STEP)
        )
    })
}

pub fn growing(evidence: &Evidence<'_>) -> Option<String> {
    let vitals = evidence.vitals.filter(|vitals| vitals.oom_kills == 0)?;
    let is_large = |rise: &Rise| rise.bytes >= MIN_RISE_BYTES && rise.seconds >= MIN_RISE_SECONDS;
    let Rise { bytes: rise, seconds } = vitals.memory_rise.filter(is_large)?;
    let used = held_bytes(vitals) as f64;
    let spans_to = |limit: u64| (limit as f64 - used).max(0.0) / rise as f64;
    let is_lasting = seconds >= LONG_SECONDS && rise as f64 >= MIN_LONG_RISE * used;
    let is_urgent = |limit: u64| used >= MIN_USE_OF_LIMIT * limit as f64 && spans_to(limit) <= MAX_SPANS_TO_LIMIT;
    if !is_lasting && !vitals.memory_limit_bytes.is_some_and(is_urgent) {
        return None;
    }
    let outlook = vitals.memory_limit_bytes.map_or(String::new(), |limit| {
        format!(" At that rate it reaches its {} limit in {}.", mebibytes(limit), time(spans_to(limit) * seconds))
    });
    let cause = holder::of_growth(evidence, rise as f64 / seconds).or_else(|| goroutines::pile(evidence));
    Some(format!(
        "{} grew by {} in {}, to {}.{outlook} Unless it is still warming up, it may leak memory. {}",
        evidence.subject(),
        mebibytes(rise),
        time(seconds),
        mebibytes(held_bytes(vitals)),
        cause.as_deref().unwrap_or(NEXT_STEP_FOR_GROWTH)
    ))
}

/// The working set without its cached files, which the kernel gives up before it kills.
pub fn held_bytes(vitals: &Vitals) -> u64 {
    vitals.memory_bytes.saturating_sub(vitals.memory_cache_bytes)
}
