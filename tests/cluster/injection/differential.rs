//! The promise itself: whatever the API server accepts without the label, it accepts with it.
//!
//! `PODSPY_SEED=N` tries other pods.

use fastrand::Rng;
use podspy_tests::manifest::{self, POD_SECURITY_LABEL};
use podspy_tests::{Namespace, sidecar_of};
use serde_json::{Value, json};

use super::generated::Generator;
use super::{limit_range, opted_out};

const PODS_PER_NAMESPACE: usize = 60;

/// Lists each namespace's Pod Security level, the `limits` of each of its LimitRanges, and its quota.
fn policies() -> Value {
    let amounts = |cpu, memory| json!({"cpu": cpu, "memory": memory});
    let all = json!({"requests.cpu": "99", "requests.memory": "99Gi", "limits.cpu": "99", "limits.memory": "99Gi"});
    json!([
        {"level": "privileged"},
        {"level": "restricted", "quota": {"hard": all}},
        {"level": "baseline", "quota": {"hard": {"cpu": "99", "limits.ephemeral-storage": "99Gi"}}, "ranges": [
            [{"type": "Container", "default": amounts("200m", "200Mi"), "defaultRequest": amounts("50m", "50Mi")}],
        ]},
        {"level": "privileged", "ranges": [
            [{"type": "Container", "min": amounts("50m", "32Mi"), "max": amounts("400m", "300Mi")}],
            [{"type": "Container", "maxLimitRequestRatio": amounts("2", "2.5")}],
        ]},
        {"level": "baseline", "ranges": [[{"type": "Pod", "max": amounts("1100m", "1100Mi")}]]},
        {"level": "privileged", "ranges": [[{"type": "Pod", "min": amounts("100m", "100Mi")}]]},
        {"level": "privileged", "ranges": [[{"type": "Pod", "maxLimitRequestRatio": amounts("2", "3")}]]},
        {"level": "privileged", "ranges": [[
            {"type": "Container", "defaultRequest": {"cpu": "100m", "ephemeral-storage": "5Mi"}},
            {"type": "Pod", "max": {"memory": "1Gi"}, "min": {"ephemeral-storage": "5Mi"}},
        ]]},
        {"level": "restricted", "ranges": [[
            {"type": "Container", "min": {"ephemeral-storage": "1Mi"}, "default": {"memory": "64Mi", "ephemeral-storage": "50Mi"}},
            {"type": "Pod", "max": {"ephemeral-storage": "600Mi"}},
        ]]},
    ])
}

fn namespace_with(policy: &Value) -> Namespace {
    let namespace = Namespace::reserved("differential");
    let labels = json!({"labels": {POD_SECURITY_LABEL: policy["level"]}});
    let ranges = podspy_tests::items(&policy["ranges"]).iter().enumerate();
    let ranges = ranges.map(|(number, limits)| limit_range(&format!("limits-{number}"), limits.clone()));
    namespace.create(&manifest::list([manifest::namespace(namespace.name(), labels)].into_iter().chain(ranges))).ok();
    namespace.wait_for_service_account();
    if policy["quota"].is_object() {
        namespace.set_quota(policy["quota"].clone());
    }
    namespace
}

#[test]
fn whatever_is_accepted_unlabelled_is_accepted_labelled_in_the_same_qos_class() {
    let seed = std::env::var("PODSPY_SEED").map_or(1, |seed| seed.parse().expect("PODSPY_SEED must be a number"));
    let mut generator = Generator(Rng::with_seed(seed));
    let mut generated = 0;
    let mut accepted = 0;
    let mut injected = 0;
    let mut faults = Vec::new();
    for policy in podspy_tests::items(&policies()) {
        let namespace = namespace_with(policy);
        let pods: Vec<_> = (0..PODS_PER_NAMESPACE).map(|number| generator.pod(&format!("pod-{number}-x"))).collect();
        let labelled = namespace.dry_run(&manifest::list(pods.iter().cloned()));
        let with = labelled.objects();
        let without = namespace.dry_run(&manifest::list(pods.iter().map(opted_out))).objects();
        assert!(without.len() >= PODS_PER_NAMESPACE / 6, "{policy} accepts only {} pods", without.len());
        generated += pods.len();
        accepted += without.len();

        for plain in &without {
            let name = plain["metadata"]["name"].as_str().unwrap();
            let fault = match with.iter().find(|pod| pod["metadata"]["name"] == name) {
                None => labelled.stderr.lines().filter(|line| line.contains(name)).collect::<String>(),
                Some(pod) if pod["status"]["qosClass"] != plain["status"]["qosClass"] => {
                    format!("{} became {}", plain["status"]["qosClass"], pod["status"]["qosClass"])
                }
                Some(pod) => {
                    injected += usize::from(sidecar_of(pod).is_some());
                    continue;
                }
            };
            let original = pods.iter().find(|pod| pod["metadata"]["name"] == name).unwrap();
            let annotations = original["metadata"]["annotations"].to_string();
            faults.push(format!("{name}: {fault}\n  under {policy}\n  {annotations:.200} {}\n", original["spec"]));
        }
    }
    println!("seed {seed}: {generated} pods, {accepted} accepted unlabelled, {injected} of those injected");
    assert!(faults.is_empty(), "seed {seed}, {} faults:\n{}", faults.len(), faults.join("\n"));
    assert!(injected * 4 > accepted * 3, "only {injected} of {accepted} pods were injected");
}
