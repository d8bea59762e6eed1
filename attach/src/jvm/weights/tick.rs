//! The time between the rounds of JFR's sampler. It is the period only while the JVM has all the CPU time it wants.
//!
//! A tick that is too long would give time to samples that do not cover it, so both ways err on the short side.

use std::time::Duration;

use super::events;
use super::resolver::tid_of;
use crate::clocks::Spent;
use crate::jvm::events::NATIVE_SAMPLE;
use crate::jvm::jfr::{Chunk, Value};
use crate::jvm::tasks::LISTENER;

/// Before Java 17, the sampler has the name of the thread that started it.
const SAMPLER_THREADS: [&str; 3] = ["JFR Thread Samp", "JFR Sampler Thr", LISTENER];
/// A thread that sleeps in one of these native methods is a server's, and has no other place to sleep.
const SERVER_WAITS: [&str; 5] = ["accept", "accept0", "socketAccept", "epollWait", "wait"];
/// One that runs for more than its time divided by this is no acceptor, and may sleep elsewhere too.
const MAX_RUN_DIVISOR: u32 = 20;
/// Rounds that were counted may be this many times as long as the sampler's own waits explain.
const MAX_UNEXPLAINED: u32 = 2;

pub fn choose(counted: Option<Duration>, spent: &Spent, period: Duration) -> Duration {
    let estimated = estimated(spent, period);
    counted.map_or(estimated, |counted| counted.min(MAX_UNEXPLAINED * estimated).max(period))
}

/// Counts the rounds, if it can.
///
/// Each round samples one thread that is in native code, even a sleeping one. So while some thread sleeps there, as a
/// server's acceptor does, there is one such sample for each round.
pub fn counted(chunks: &[Chunk<'_>], spent: &Spent) -> Option<Duration> {
    let samples = || events(chunks).filter(|event| event.type_name() == NATIVE_SAMPLE);
    let time_in_native_code = |sample: Value<'_>| {
        let times = spent.threads.get(&tid_of(sample.get("sampledThread")?)?)?;
        let awake = times.ran + times.waited;
        let innermost = || sample.get("stackTrace")?.items("frames")?.next()?.get("method")?.text("name");
        let is_server_wait = || innermost().is_some_and(|method| SERVER_WAITS.contains(&&*method));
        let stays = awake.is_zero() || (times.ran < spent.wall / MAX_RUN_DIVISOR && is_server_wait());
        stays.then(|| spent.wall.saturating_sub(awake))
    };
    let covered = samples().filter_map(time_in_native_code).max().filter(|&time| time >= spent.wall / 2)?;
    covered.checked_div(u32::try_from(samples().count()).ok()?)
}

/// The sampler takes no round while it waits for a CPU, as in a throttled container.
fn estimated(spent: &Spent, period: Duration) -> Duration {
    let samplers = spent.threads.values().filter(|times| SAMPLER_THREADS.contains(&&*times.name));
    match samplers.map(|times| times.waited).max().filter(|waited| !waited.is_zero()) {
        Some(waited) => period.div_f64((1.0 - waited.div_duration_f64(spent.wall)).max(0.01)),
        None => period,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clocks::Times;

    #[test]
    fn a_count_of_rounds_is_believed_only_as_far_as_it_is_plausible() {
        let (spent, millis) = (Spent { wall: Duration::from_secs(1), ..Spent::default() }, Duration::from_millis);
        let ticks = [None, Some(5), Some(13), Some(50)].map(|counted| choose(counted.map(millis), &spent, millis(10)));
        assert_eq!(ticks, [10, 10, 13, 20].map(millis));
    }

    #[test]
    fn a_throttled_sampler_has_longer_ticks() {
        let sampler = Times { name: "JFR Sampler Thr".into(), waited: Duration::from_millis(750), ..Times::default() };
        let spent = Spent { wall: Duration::from_secs(1), threads: [(1, sampler)].into(), ..Spent::default() };
        assert_eq!(estimated(&spent, Duration::from_millis(10)), Duration::from_millis(40));
    }
}
