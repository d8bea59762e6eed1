//! Polling with a deadline.

use std::env;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The deadline is generous, because it costs time only when a test fails.
const DEADLINE: Duration = Duration::from_secs(90);

/// Polls until `attempt` gives a value. `what` completes "waited for ...".
#[track_caller]
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let seconds = env::var("PODSPY_CLUSTER_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
    eventually_within(seconds.map_or(DEADLINE, Duration::from_secs), what, attempt)
}

#[track_caller]
pub fn eventually_within<T>(limit: Duration, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < limit, "waited {limit:?} for {what}");
        // An attempt may start kubectl or a capture, which competes with the pods for CPU.
        sleep((started.elapsed() / 5).clamp(Duration::from_millis(100), Duration::from_secs(1)));
    }
}
