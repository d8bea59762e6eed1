//! How a capture's time and its paths are shared among the processes whose heaps it walks.

use std::time::Duration;

use crate::base::budget::Share;
use crate::base::config;

/// Smaller processes than the largest of this many are left out.
pub const MAX_PROCESSES: usize = 64;
/// Twice this, for a change, is within the time for which the plugin waits.
const ROUND_TIME: Duration = Duration::from_secs(120);
/// Tests set this to fewer seconds. `PODSPY_SPEEDUP` does not apply, since it makes no walk faster.
const ENV_ROUND_SECONDS: &str = "PODSPY_WALK_SECONDS";
/// A path takes about this much of the memory in which the parts are merged and drawn.
const BYTES_PER_PATH: u64 = 1024;
const PATHS_OF_ONE: std::ops::RangeInclusive<usize> = 200..=10_000;

/// The time for one walk of every process, waiting for a turn included.
pub fn round_time() -> Duration {
    config::setting(ENV_ROUND_SECONDS).map_or(ROUND_TIME, Duration::from_secs).min(ROUND_TIME)
}

/// The time for the next walk, or `None` if too little is `left` of the round.
///
/// A process gets the share that it has of the memory still to be walked, and passes on what it does not use. It gets
/// no more than half of the round, since other jobs may be waiting for its memory, and no less than a quarter, since
/// whole walks of a few processes say more than the beginnings of many.
pub fn time_for(bytes: u64, bytes_to_walk: u64, left: Duration, round: Duration) -> Option<Duration> {
    let fair = left.mul_f64(bytes as f64 / bytes_to_walk.max(bytes).max(1) as f64);
    (left >= round / 60).then(|| fair.clamp(round / 4, round / 2).min(left))
}

/// How many paths each process may have. Smaller ones are folded into those that hold them.
pub fn paths_for_each(processes: usize) -> usize {
    let all = (Share::Job.memory_bytes() / BYTES_PER_PATH) as usize;
    (all / processes.max(1)).clamp(*PATHS_OF_ONE.start(), *PATHS_OF_ONE.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_shared_by_size_within_a_floor_and_a_ceiling() {
        let seconds =
            |bytes, of, left| time_for(bytes, of, Duration::from_secs(left), ROUND_TIME).map(|it| it.as_secs());
        assert_eq!(seconds(150, 400, 120), Some(45));
        assert_eq!(seconds(100, 100, 120), Some(60));
        assert_eq!(seconds(1, 400, 120), Some(30));
        assert_eq!(seconds(0, 0, 120), Some(30));
        assert_eq!(seconds(100, 400, 5), Some(5));
        assert_eq!(seconds(100, 100, 1), None);
    }
}
