//! Go's own profiles with few samples. The note on that is about the whole picture, however it was put together.

use podspy_profile::{LabelsId, Profile, StackId, ValueType, pprof};
use serde_json::json;

use crate::cluster::Cluster;
use crate::running_pod;

/// A cluster whose pods each serve a CPU profile with so many samples. They all have the label `app=api`.
fn cluster_of_go(pods: usize, samples: i64) -> Cluster {
    let cluster = Cluster::start();
    let pods: Vec<_> = (0..pods).map(|n| running_pod("shop", &format!("api-{n}"), &[json!({"name": "app"})])).collect();
    cluster.add_object("/api/v1/namespaces/shop/pods/api-0", pods[0].clone());
    cluster.add_object("/api/v1/namespaces/shop/pods", json!({"items": pods}));

    let mut profile = Profile::new(vec![ValueType::new("samples", "count"), ValueType::new("cpu", "nanoseconds")]);
    profile.duration_nanos = 1_000_000_000;
    let frame = profile.intern_named_frame("main.work", "main.go", 1);
    let stack = profile.intern_call(StackId::default(), frame);
    profile.add(stack, LabelsId::default(), &[samples, samples * 10_000_000]);
    let mut file = Vec::new();
    pprof::write(&profile, &mut file).unwrap();
    cluster.add_answer(6060, "/debug/pprof/threadcreate", "", "threadcreate profile: total 1");
    cluster.add_answer(6060, "/debug/pprof/profile", "", file);
    cluster
}

#[test]
fn a_capture_and_a_report_of_its_file_each_say_once_that_it_is_thin() {
    for (pods, target, note) in [(1, "api-0", "only 25 samples"), (2, "-l app=api", "only 50 samples")] {
        let cluster = cluster_of_go(pods, 25);
        let captured = cluster.ok(&format!("capture {target} -d 1s -f thin.pb.gz"));
        for text in [captured.stderr, cluster.ok("report thin.pb.gz").stdout] {
            assert!(text.contains(note) && text.matches("rests on").count() == 1, "{text}");
        }
    }
}

#[test]
fn pods_that_have_enough_samples_together_get_no_note() {
    let captured = cluster_of_go(2, 60).ok("capture -l app=api -d 1s -f both.pb.gz");
    assert!(!captured.stderr.contains("rests on"), "{captured:?}");
}

#[test]
fn json_has_the_note_once_whether_it_is_of_one_pod_or_of_several() {
    for (pods, target, place) in [(1, "api-0", "/sources/0/notes"), (2, "-l app=api", "/notes")] {
        let printed = cluster_of_go(pods, 25).ok(&format!("capture {target} -d 1s -f thin.pb.gz -o json")).stdout;
        let description: serde_json::Value = serde_json::from_str(&printed).unwrap();
        assert!(description.pointer(place).unwrap().to_string().contains("rests on"), "{printed}");
        assert_eq!(printed.matches("rests on").count(), 1, "{printed}");
    }
}
