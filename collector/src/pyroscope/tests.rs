//! What a query of Pyroscope would show of the profiles that are forwarded to it.

use podspy_profile::{Profile, StackId, ValueType, pprof};
use podspy_tests::pyroscope::{StandIn, Storage};
use serde_json::{Value, json};

use super::*;

const HEAP: [&str; 4] = ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"];
const CONTENTION: [&str; 2] = ["contentions", "delay"];

/// A forwarder, and the Pyroscope that it sends to.
struct Link {
    forwarder: Pyroscope,
    server: StandIn,
}

impl Link {
    fn new(storage: Storage) -> Self {
        // This fails only if a provider is installed already.
        let _ = std::sync::Arc::unwrap_or_clone(podspy_certs::crypto()).install_default();
        let server = StandIn::start("127.0.0.1", storage);
        let args = Args {
            pyroscope_url: Some(server.url.parse().unwrap()),
            pyroscope_tenant: None,
            pyroscope_history: true,
            pyroscope_username: None,
            pyroscope_password: None,
        };
        Self { forwarder: Pyroscope::start(&args, Metrics::default()).unwrap().unwrap(), server }
    }

    /// Forwards a profile, and returns the outcome that the metrics count for it.
    async fn forward(&self, export: Export) -> String {
        let render = || self.forwarder.metrics.render().unwrap();
        let before = render();
        self.forwarder.export(export);
        loop {
            if let Some(outcome) =
                render().lines().filter(|line| !before.contains(line)).find_map(|line| line.split('"').nth(1))
            {
                return outcome.to_owned();
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn totals<const N: usize>(&self, source: &str, columns: [&str; N]) -> [i64; N] {
        columns
            .map(|column| self.server.total(&[("service_name", "shop/web"), ("source", source), ("__type__", column)]))
    }
}

fn pod() -> Pod {
    Pod { namespace: "shop".into(), name: "web-0".into(), uid: String::new() }
}

/// A capture as the first release's sidecar uploads it. Only its kind and its settings are changed.
fn capture(settings: Value, profile: Bytes) -> Export {
    let records: Vec<Value> =
        serde_json::from_str(include_str!("../../../api/fixtures/6aef954/captures.json")).unwrap();
    let mut record = records.into_iter().find(|record| record["kind"] == "heap").unwrap();
    record["kind"] = settings["kind"].clone();
    record["settings"] = settings;
    Export::of_capture(pod(), &serde_json::from_value(record).unwrap(), profile)
}

/// A profile that began `age_seconds` ago. Each row is a function with its values, in a thread of its own.
fn profile<const N: usize>(
    age_seconds: u64,
    columns: [&str; N],
    rows: impl IntoIterator<Item = (impl AsRef<str>, [i64; N])>,
) -> Bytes {
    let mut profile = Profile::new(columns.map(|name| ValueType::new(name, "count")).into());
    let start = SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(age_seconds);
    profile.start_unix_nanos = start.as_nanos() as i64;
    for (number, (function, values)) in rows.into_iter().enumerate() {
        let frame = profile.intern_named_frame(function.as_ref(), "", 0);
        let stack = profile.intern_call(StackId::default(), frame);
        let labels = vec![profile.text_label("container", "app"), profile.text_label("thread", &number.to_string())];
        let labels = profile.intern_labels(labels);
        profile.add(stack, labels, &values);
    }
    let mut packed = Vec::new();
    pprof::write(&profile, &mut packed).unwrap();
    packed.into()
}

fn cpu(profile: Bytes) -> Export {
    capture(json!({"kind": "cpu", "seconds": 30.0}), profile)
}

#[tokio::test]
async fn a_profile_of_too_many_stacks_for_one_push_is_shown_whole_as_one_series() {
    let link = Link::new(Storage::V2);
    let rows = (0..17_000).map(|number| (format!("f{number}"), [5]));
    assert_eq!(link.forward(cpu(profile(30, ["cpu"], rows))).await, "sent");
    assert_eq!(link.totals("capture", ["cpu"]), [85_000]);
    let [series] = &link.server.series()[..] else { panic!("{} series", link.server.series().len()) };
    assert_eq!([&series["__name__"], &series["container"]], ["process_cpu", "app"]);
}

#[tokio::test]
async fn a_profile_of_more_than_the_rate_limits_burst_is_shown_whole_and_no_push_is_refused() {
    let link = Link::new(Storage::V2);
    let rows = (0..3500).map(|number| (format!("{number:0>1000}"), [5]));
    assert_eq!(link.forward(cpu(profile(30, ["cpu"], rows))).await, "sent");
    assert_eq!(link.totals("capture", ["cpu"]), [17_500]);
    assert_eq!(link.server.refusals(), [""; 0]);
}

#[tokio::test]
async fn a_profile_that_is_too_old_or_damaged_counts_as_failed() {
    let link = Link::new(Storage::V2);
    for profile in [profile(3600, ["cpu"], [("old", [5])]), Bytes::from("not a profile")] {
        assert_eq!(link.forward(cpu(profile)).await, "failed");
    }
    assert!(link.server.pushes().is_empty());
}

#[tokio::test]
async fn gos_snapshots_give_the_memory_in_use_and_not_all_that_it_ever_allocated() {
    for storage in [Storage::V1, Storage::V2] {
        let link = Link::new(storage);
        for (age_seconds, values) in [(60, [10, 1000, 1, 100]), (30, [15, 1500, 2, 200])] {
            let snapshot = profile(age_seconds, HEAP, [("cache", values), ("freed", [7, 700, 0, 0])]);
            assert_eq!(link.forward(Export::of_history(pod(), Kind::Heap, snapshot)).await, "sent");
        }
        assert_eq!(link.totals("history", HEAP), [0, 0, 3, 300]);

        // A snapshot from history has `last`, which is no duration.
        let past = capture(json!({"kind": "heap", "last": 60.0}), profile(60, HEAP, [("cache", [10, 1000, 1, 100])]));
        assert_eq!(link.forward(past).await, "sent");
        assert_eq!(link.totals("capture", HEAP), [0, 0, 1, 100]);
    }
}

#[tokio::test]
async fn gos_deltas_give_all_that_was_allocated_and_no_memory_in_use() {
    for storage in [Storage::V1, Storage::V2] {
        let link = Link::new(storage);
        for (age_seconds, kind) in [(60, "allocs"), (30, "heap")] {
            let delta = profile(age_seconds, HEAP, [("grew", [3, 300, 1, 100]), ("shrank", [2, 200, -4, -400])]);
            assert_eq!(link.forward(capture(json!({"kind": kind, "seconds": 5.0}), delta)).await, "sent");
        }
        assert_eq!(link.totals("capture", HEAP), [10, 1000, 0, 0]);
    }
}

#[tokio::test]
async fn contention_is_forwarded_only_from_a_delta_and_goroutines_only_from_a_snapshot() {
    let link = Link::new(Storage::V2);
    for kind in ["block", "mutex"] {
        let snapshot = capture(json!({"kind": kind}), profile(60, CONTENTION, [("lock", [900, 9000])]));
        assert_eq!(link.forward(snapshot).await, "skipped");
        let delta = capture(json!({"kind": kind, "seconds": 5.0}), profile(30, CONTENTION, [("lock", [2, 20])]));
        assert_eq!(link.forward(delta).await, "sent");
        assert_eq!(link.server.total(&[("__name__", kind), ("__type__", "delay")]), 20);
    }
    let snapshot = capture(json!({"kind": "goroutine"}), profile(60, ["goroutine"], [("serve", [40])]));
    assert_eq!(link.forward(snapshot).await, "sent");
    let delta = capture(json!({"kind": "goroutine", "seconds": 5.0}), profile(30, ["goroutine"], [("serve", [2])]));
    assert_eq!(link.forward(delta).await, "skipped");
    assert_eq!(link.totals("capture", ["goroutine"]), [40]);
}

#[tokio::test]
async fn tasks_are_forwarded_whole_even_if_they_were_asked_for_with_a_duration() {
    let link = Link::new(Storage::V2);
    let tasks = capture(json!({"kind": "tasks", "seconds": 5.0}), profile(60, ["tasks"], [("connect", [3000])]));
    assert_eq!(link.forward(tasks).await, "sent");
    assert_eq!(link.server.total(&[("__name__", "tasks"), ("__type__", "tasks")]), 3000);
}

#[tokio::test]
async fn a_walk_of_the_heap_is_forwarded_as_memory_and_the_change_between_two_is_not() {
    let link = Link::new(Storage::V2);
    let walk = |seconds| profile(seconds, ["retained_objects", "retained_space"], [("SEEN", [3, 900])]);
    assert_eq!(link.forward(capture(json!({"kind": "retained"}), walk(60))).await, "sent");
    assert_eq!(link.forward(capture(json!({"kind": "retained", "seconds": 5.0}), walk(30))).await, "skipped");
    assert_eq!(link.server.total(&[("__name__", "memory"), ("__type__", "retained_space")]), 900);
}

#[tokio::test]
async fn a_negative_value_costs_its_sample_no_other_value() {
    let link = Link::new(Storage::V2);
    let rows = [("work", [4, 40]), ("offset", [1, 30]), ("offset", [0, -10]), ("negative", [2, -5])];
    assert_eq!(link.forward(cpu(profile(30, ["samples", "cpu"], rows))).await, "sent");
    assert_eq!(link.totals("capture", ["samples", "cpu"]), [7, 60]);
}
