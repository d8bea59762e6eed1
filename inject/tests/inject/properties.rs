//! What must hold for every pod.

use podspy_api::preload::Preload;
use podspy_api::quantity::Quantity;
use podspy_inject::{Mode, Outcome};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{Cluster, items};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// An object in which each of `fields` is absent, null or generated, beside a field from the future.
fn object(fields: Vec<(&'static str, BoxedStrategy<Value>)>) -> BoxedStrategy<Value> {
    let members: Vec<_> = (fields.into_iter())
        .map(|(key, value)| {
            prop_oneof![3 => Just(None), 1 => Just(Some(Value::Null)), 4 => value.prop_map(Some)]
                .prop_map(move |value| Some((key.to_owned(), value?)))
        })
        .collect();
    let future = || ("future".to_owned(), json!({"nested": [1.5, null, {"a/b~c": 9007199254740993u64}]}));
    members.prop_map(move |members| Value::Object(members.into_iter().flatten().chain([future()]).collect())).boxed()
}

fn one_of(values: Value) -> BoxedStrategy<Value> {
    select(items(&values).to_vec()).boxed()
}

fn containers(prefix: &'static str, counts: std::ops::Range<usize>) -> BoxedStrategy<Value> {
    let amounts = |cpu, memory| json!({"cpu": cpu, "memory": memory});
    let (small, large) = (amounts("100m", "64Mi"), amounts("1", "1Gi"));
    let container = object(vec![
        (
            "resources",
            one_of(
                json!([{}, {"requests": small}, {"requests": small, "limits": large}, {"requests": large, "limits": large}]),
            ),
        ),
        ("securityContext", object(vec![("runAsUser", one_of(json!([0, 1000])))])),
        ("volumeMounts", one_of(json!([[], [{"name": "podspy-store", "mountPath": "/data"}]]))),
        ("restartPolicy", one_of(json!([null, "Always"]))),
        ("ports", one_of(json!([[], [{"containerPort": 7779}]]))),
    ]);
    let named = move |(index, mut container): (usize, Value)| {
        container["name"] = format!("{prefix}{index}").into();
        container
    };
    prop::collection::vec(container, counts)
        .prop_map(move |list| list.into_iter().enumerate().map(named).collect())
        .boxed()
}

fn any_pod() -> impl Strategy<Value = Value> {
    let annotations = json!([{}, {"podspy/capture": "1s", "podspy/skipped": "windows"}, {SAFE_TO_EVICT: "cache"}, {"podspy/resources": "cpu=\n"}]);
    let metadata =
        object(vec![("annotations", one_of(annotations)), ("labels", one_of(json!([{}, {"profile": "enabled"}])))]);
    let volumes =
        json!([[], [{"name": "podspy-store", "emptyDir": {}}], [{"name": "podspy-pod", "hostPath": {"path": "/"}}]]);
    let spec = object(vec![
        ("initContainers", containers("init", 0..3)),
        ("volumes", one_of(volumes)),
        ("imagePullSecrets", one_of(json!([[], [{"name": "mirror"}], [{"name": "other"}]]))),
        ("shareProcessNamespace", one_of(json!([true, true, true, false]))),
        ("hostPID", one_of(json!([false, false, false, true]))),
        ("securityContext", object(vec![("runAsGroup", one_of(json!([0, 2000])))])),
    ]);
    (object(vec![("metadata", metadata)]), spec, containers("app", 1..4)).prop_map(|(mut pod, spec, containers)| {
        pod["spec"] = spec;
        pod["spec"]["containers"] = containers;
        pod
    })
}

fn any_cluster() -> impl Strategy<Value = Cluster> {
    let limits = json!([[], [{"type": "Container", "min": {"cpu": "100m"}, "maxLimitRequestRatio": {"memory": "1.5"}}], [{"type": "Pod", "max": {"memory": "2100Mi"}}]]);
    (one_of(limits), any::<bool>(), any::<bool>()).prop_map(|(limits, is_classic, has_secret)| {
        let mut cluster = Cluster { limits, ..Cluster::new() };
        cluster.config.mode = if is_classic { Mode::Classic } else { Mode::Native };
        cluster.config.pull_secrets.extend(has_secret.then(|| "mirror".to_owned()));
        cluster
    })
}

/// Whether all of `before` is still in `after`, in its place. Our own annotations may go, and one list may grow.
fn is_kept(before: &Value, after: &Value) -> bool {
    match before {
        Value::Null => true,
        Value::Array(list) => {
            list.len() <= items(after).len() && list.iter().zip(items(after)).all(|(old, new)| old == new)
        }
        Value::Object(members) => members.iter().all(|(key, old)| match key.as_str() {
            "podspy/capture" | "podspy/skipped" => true,
            SAFE_TO_EVICT => after[key].as_str().unwrap().starts_with(old.as_str().unwrap()),
            _ => after.get(key).is_some_and(|new| is_kept(old, new)),
        }),
        _ => before == after,
    }
}

/// Kubernetes' rule, written apart from the injector's.
fn class(pod: &Value) -> &'static str {
    let containers = || ["containers", "initContainers"].into_iter().flat_map(|list| items(&pod["spec"][list]));
    let amount = |container: &Value, key: &str, name: &str| {
        container["resources"][key][name].as_str().map(|text| text.parse::<Quantity>().unwrap())
    };
    let pairs = || {
        containers().flat_map(|container| {
            ["cpu", "memory"].map(|name| (amount(container, "requests", name), amount(container, "limits", name)))
        })
    };
    if pairs().all(|pair| pair == (None, None)) {
        "BestEffort"
    } else if pairs().all(|(request, limit)| limit.is_some() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1500, ..Default::default() })]

    #[test]
    fn preloading_keeps_the_class_and_leaves_nothing_for_a_second_pass(
        pod in any_pod(),
        mut cluster in any_cluster(),
        preload in select(vec![Preload::Glibc, Preload::Musl]),
    ) {
        cluster.config.ptrace = false;
        cluster.config.preload = preload;
        let admitted = cluster.admit(&pod);
        let mut patched = pod.clone();
        json_patch::patch(&mut patched, &admitted.patch).unwrap();
        prop_assert_eq!(&patched, &admitted.pod);
        prop_assert_eq!(cluster.admit(&patched).patch.0, []);
        prop_assert_eq!(class(&patched), class(&pod));
    }

    #[test]
    fn the_patch_applies_only_adds_and_leaves_nothing_for_a_second_pass(pod in any_pod(), cluster in any_cluster()) {
        let admitted = cluster.admit(&pod);
        let mut patched = pod.clone();
        json_patch::patch(&mut patched, &admitted.patch).unwrap();
        prop_assert_eq!(&patched, &admitted.pod);
        prop_assert!(is_kept(&pod, &patched), "{:#}", patched);
        prop_assert_eq!(cluster.admit(&patched).patch.0, []);
        prop_assert_eq!(class(&patched), class(&pod));
        prop_assert!(admitted.warnings.iter().all(|warning| !warning.contains(char::is_control)));

        prop_assert_eq!(admitted.skipped().is_none(), matches!(admitted.outcome, Outcome::Injected { .. }));
        if admitted.skipped().is_none() {
            let volumes = items(&patched["spec"]["volumes"]);
            for mount in items(&admitted.sidecar()["volumeMounts"]) {
                let named: Vec<_> = volumes.iter().filter(|volume| volume["name"] == mount["name"]).collect();
                prop_assert!(named.len() == 1 && named[0]["hostPath"].is_null(), "{:#}", patched);
            }
        }
    }
}
