//! The findings that need no stack.

use podspy_api::FindingCode::{self, *};
use podspy_api::Vitals;
use podspy_api::vitals::Rise;
use podspy_profile::findings;

use crate::pod::{MIB, assert_found, healthy};

#[track_caller]
fn check(vitals: Vitals, expected: &[(FindingCode, &str)]) {
    assert_found(vitals, &[], expected);
}

fn rise(mebibytes: u64, seconds: f64) -> Option<Rise> {
    Some(Rise { bytes: mebibytes * MIB, seconds })
}

pub fn throttled() -> Vitals {
    let (throttled, throttled_seconds, run_queue_seconds) = (Some(0.81), Some(6.0), Some(20.0));
    Vitals { cores: 0.055, cpu_limit: Some(0.1), throttled, throttled_seconds, run_queue_seconds, ..healthy() }
}

#[test]
fn a_healthy_container_has_no_finding_whether_idle_or_busy_or_unknown() {
    check(healthy(), &[]);
    check(Vitals { cores: 0.0, run_queue_seconds: Some(0.0), ..healthy() }, &[]);
    check(Vitals { cores: 0.98, throttled: Some(0.1), throttled_seconds: Some(0.1), ..healthy() }, &[]);
    assert_eq!(findings(&[Vitals::default()], &[], &[]), []);
    assert_eq!(findings(&[], &[], &[]), []);
}

#[test]
fn throttling_says_whether_bursts_or_the_steady_load_meet_the_limit() {
    let bursts = "throttled in 81% of periods: it uses 55% of its 100m limit on average, but in bursts.";
    check(throttled(), &[(CpuThrottled, bursts)]);
    check(Vitals { cores: 0.101, ..throttled() }, &[(CpuThrottled, "uses 100% of its 100m limit. Raise")]);
}

#[test]
fn one_throttled_health_check_or_one_second_is_no_evidence() {
    check(Vitals { throttled_seconds: Some(0.2), run_queue_seconds: Some(0.2), ..throttled() }, &[]);
    check(Vitals { seconds: 1.0, ..throttled() }, &[]);
}

#[test]
fn a_crowded_node_is_told_from_throttling_and_from_the_apps_own_threads() {
    let crowded = Vitals { run_queue_seconds: Some(6.0), node_cpus: Some(4), node_cores: Some(3.9), ..healthy() };
    check(crowded.clone(), &[(NodeContended, "waited 6.0 s for a CPU in 10 s, and ran for 3.0 s")]);
    // Its own threads fill the node, or all wake at once on a node that has room.
    check(Vitals { cores: 3.5, cpu_limit: None, run_queue_seconds: Some(40.0), ..crowded.clone() }, &[]);
    check(Vitals { node_cores: Some(1.0), ..crowded.clone() }, &[]);
    // A few throttled periods hold up many threads.
    let stopped = Vitals { throttled: Some(0.2), throttled_seconds: Some(2.0), ..crowded.clone() };
    check(Vitals { run_queue_seconds: Some(16.0), ..stopped.clone() }, &[(NodeContended, "also throttled for 2.0 s")]);
    check(Vitals { run_queue_seconds: Some(3.0), ..stopped }, &[]);
    check(Vitals { node_cpus: Some(4), node_cores: Some(3.9), ..throttled() }, &[(CpuThrottled, "")]);
    check(Vitals { node_cores: None, ..crowded.clone() }, &[]);
    check(Vitals { throttled_seconds: None, ..crowded }, &[]);
}

#[test]
fn an_oom_kill_is_called_that_and_replaces_the_warnings_of_one() {
    let full = Vitals { memory_bytes: 480 * MIB, memory_rise: rise(100, 10.0), ..healthy() };
    let growth = "grew by 100Mi in 10 s, to 480Mi. At that rate it reaches its 500Mi limit in 2.0 s.";
    check(full.clone(), &[(MemoryNearLimit, "480Mi of its 500Mi memory limit (96%)"), (MemoryGrowing, growth)]);
    check(Vitals { memory_cache_bytes: 300 * MIB, ..full.clone() }, &[]);
    check(Vitals { oom_kills: 1, seconds: 0.2, ..full.clone() }, &[(OomKilled, "Its limit is 500Mi")]);
    check(Vitals { oom_kills: 2, memory_limit_bytes: None, ..full }, &[(OomKilled, "no limit of its own")]);
}

#[test]
fn a_short_rise_counts_only_close_to_the_limit_and_a_long_one_anywhere() {
    let rising = Vitals { memory_rise: rise(50, 10.0), ..healthy() };
    check(rising.clone(), &[]);
    check(Vitals { memory_limit_bytes: None, ..rising.clone() }, &[]);
    check(Vitals { memory_bytes: 300 * MIB, ..rising.clone() }, &[(MemoryGrowing, "limit in 40 s")]);
    check(
        Vitals { memory_rise: rise(50, 300.0), memory_limit_bytes: None, ..rising },
        &[(MemoryGrowing, "50Mi in 5 min")],
    );
    check(Vitals { memory_bytes: 440 * MIB, memory_rise: rise(8, 10.0), ..healthy() }, &[]);
    check(Vitals { memory_bytes: 440 * MIB, memory_change_bytes: 80 << 20, ..healthy() }, &[]);
}

#[test]
fn findings_of_several_containers_are_ranked_together() {
    let high = Vitals { container: "cache".into(), memory_bytes: 460 * MIB, ..healthy() };
    let killed = Vitals { container: "worker".into(), oom_kills: 1, ..healthy() };
    let found = findings(&[high, throttled(), killed], &[], &[]);
    let found: Vec<_> = found.iter().map(|it| (it.code, it.container.as_deref().unwrap())).collect();
    assert_eq!(found, [(OomKilled, "worker"), (CpuThrottled, "web"), (MemoryNearLimit, "cache")]);
}
