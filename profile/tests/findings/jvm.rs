//! The findings that rest on what a JVM reports.

use podspy_api::FindingCode::{GcHeavy, ThreadsStuck};
use podspy_api::Kind;
use podspy_profile::{JVM_COLLECTOR, LabelsId, Profile, StackId, ValueType, deadlock};

use crate::pod::{assert_found, cpu, healthy};

/// Each thread has its name, its part in a deadlock, and the holder of the lock that it waits for.
fn dump(second: i64, threads: &[[&str; 3]]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new("threads", "count")]);
    profile.start_unix_nanos = second * 1_000_000_000;
    let frame = profile.intern_named_frame("shop.Till.sell", "shop/Till.java", 7);
    let stack = profile.intern_call(StackId::default(), frame);
    for &[name, role, holder] in threads {
        let texts = [("thread", name), ("state", "blocked on a lock"), (deadlock::LABEL, role), ("held_by", holder)];
        let labels = texts.iter().filter(|(_, it)| !it.is_empty()).map(|(key, it)| profile.text_label(key, it));
        let labels = labels.collect();
        let labels = profile.intern_labels(labels);
        profile.add(stack, labels, &[1]);
    }
    profile
}

#[test]
fn one_dump_shows_a_deadlock_and_a_queue_for_a_lock_is_none() {
    let deadlocked = dump(0, &[["a", "member", "b"], ["b", "member", "a"], ["c", "behind", "a"]]);
    let message = "a deadlock of 2 threads: \"a\" waits for \"b\" in shop.Till.sell (shop/Till.java:7) and \"b\" waits \
                   for \"a\" in shop.Till.sell (shop/Till.java:7). It holds up 1 other thread too.";
    assert_found(healthy(), &[(Kind::Threads, &deadlocked)], &[(ThreadsStuck, message)]);

    let [earlier, later] = [10, 20].map(|second| dump(second, &[["a", "", "b"], ["c", "", "b"]]));
    assert_found(healthy(), &[(Kind::Threads, &deadlocked), (Kind::Threads, &earlier), (Kind::Threads, &later)], &[]);
}

#[test]
fn the_collectors_share_needs_no_samples() {
    let with_collector = |millis: i64| {
        let mut profile = cpu(&[(10, "shop.Till.sell@shop/Till.class")]);
        let frame = profile.intern_named_frame(JVM_COLLECTOR, "", 0);
        let stack = profile.intern_call(StackId::default(), frame);
        profile.add(stack, LabelsId::default(), &[0, millis * 1_000_000]);
        profile
    };
    assert_found(healthy(), &[(Kind::Cpu, &with_collector(900))], &[(GcHeavy, "spent 90% of its CPU time")]);
    assert_found(healthy(), &[(Kind::Cpu, &with_collector(100))], &[]);
}
