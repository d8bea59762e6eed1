//! `podspy/preload` and `podspy/user`.

use podspy_api::preload::Preload;
use podspy_inject::{Config, Mode, preloaded_containers};
use serde_json::{Value, json};

use crate::{Admitted, Cluster, annotated, items, merge, pod, pod_with_app};

const LIBRARY: &str = "/podspy-preload/libpodspy-preload.so";
const RESTRICTED: (&str, &str) = ("pod-security.kubernetes.io/enforce", "restricted");

fn preloading(value: &str) -> Cluster {
    Cluster::with_namespace(&[RESTRICTED], &[("podspy/preload", value)])
}

fn fields<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    items(list).iter().filter_map(|item| item[field].as_str()).collect()
}

fn app(admitted: &Admitted) -> &Value {
    &admitted.pod["spec"]["containers"][0]
}

fn user(admitted: &Admitted) -> String {
    let context = &admitted.sidecar()["securityContext"];
    format!("{}:{}", context["runAsUser"], context["runAsGroup"])
}

#[test]
fn the_app_gets_two_read_only_mounts_and_no_variable_and_the_init_container_is_like_the_sidecar() {
    let admitted = preloading("true").admit(&pod_with_app(json!({"resources": {"requests": {"cpu": "1"}}})));
    let mounts = json!([
        {"name": "podspy-preload", "mountPath": "/podspy-preload", "readOnly": true},
        {"name": "podspy-preload", "mountPath": "/etc/ld.so.preload", "subPath": "ld.so.preload", "readOnly": true},
    ]);
    assert_eq!(app(&admitted)["volumeMounts"], mounts);
    assert_eq!(app(&admitted)["env"], Value::Null);
    let init_containers = &admitted.pod["spec"]["initContainers"];
    assert_eq!(fields(init_containers, "name"), ["podspy-preload", "podspy"]);
    assert_eq!(init_containers[0]["restartPolicy"], Value::Null);
    for field in ["image", "resources", "securityContext"] {
        assert!(!init_containers[0][field].is_null() && init_containers[0][field] == admitted.sidecar()[field]);
    }
    assert_eq!(admitted.variable("PODSPY_PRELOAD"), Some("true"));
    let annotations = &admitted.pod["metadata"]["annotations"];
    let evictable = &annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"];
    assert_eq!(evictable, "podspy-store,podspy-preload");
    assert_eq!(admitted.warnings, [""; 0]);
}

#[test]
fn the_library_is_added_wherever_the_capability_is_withheld_and_nowhere_else() {
    let opted_in = annotated(json!({"podspy/preload": "true"}));
    let mut by_chart = Cluster::new();
    by_chart.config.ptrace = false;
    let openshift = Cluster::with_namespace(&[], &[("openshift.io/sa.scc.uid-range", "1000650000/10000")]);
    let by_annotation = Cluster::with_namespace(&[], &[("podspy/ptrace", "false")]);
    for cluster in [Cluster::with_namespace(&[RESTRICTED], &[]), by_chart, openshift, by_annotation] {
        assert_eq!(preloaded_containers(&cluster.admit(&opted_in).pod), ["app"], "{cluster:?}");
        assert_eq!(preloaded_containers(&cluster.admit(&pod(json!({}))).pod), [""; 0], "{cluster:?}");
    }
    assert_eq!(Cluster::new().admit(&opted_in).pod["spec"], Cluster::new().admit(&pod(json!({}))).pod["spec"]);
}

#[test]
fn a_pods_value_wins_over_its_namespaces_and_that_over_the_charts() {
    let setting = |mut cluster: Cluster, annotations: Value| {
        cluster.config.preload = Preload::Musl;
        cluster.admit(&annotated(annotations)).variable("PODSPY_PRELOAD").map(str::to_owned)
    };
    assert_eq!(setting(Cluster::with_namespace(&[RESTRICTED], &[]), json!({})).as_deref(), Some("musl"));
    assert_eq!(setting(preloading("true"), json!({})).as_deref(), Some("true"));
    assert_eq!(setting(preloading("true"), json!({"podspy/preload": " False"})), None);
    let mistyped = preloading("false").admit(&annotated(json!({"podspy/preload": "ture"})));
    assert!(mistyped.warnings[0].contains("did you mean \"true\""), "{:?}", mistyped.warnings);
}

#[test]
fn the_charts_values_are_read_as_helm_writes_them() {
    let read = |values: Value| serde_json::from_value::<Config>(values).map(|config| (config.preload, config.user));
    assert_eq!(read(json!({"preload": false, "user": ""})).unwrap(), (Preload::Off, None));
    assert_eq!(read(json!({"preload": true, "user": "7:0"})).unwrap(), (Preload::Glibc, "7:0".parse().ok()));
    assert_eq!(read(json!({"preload": "musl"})).unwrap(), (Preload::Musl, None));
    assert!(read(json!({"user": "0:0"})).is_err());
}

#[test]
fn for_musl_the_variable_is_extended_and_the_list_is_not_mounted() {
    let literal = |value: &str| json!({"name": "LD_PRELOAD", "value": value});
    let from_key = json!({"name": "LD_PRELOAD", "valueFrom": {"configMapKeyRef": {"name": "own", "key": "preload"}}});
    let after_reference = literal(&format!("$(LD_PRELOAD):{LIBRARY}"));
    for (own, expected) in [
        (json!({}), json!([literal(LIBRARY)])),
        (json!({"env": [{"name": "LD_PRELOAD"}]}), json!([literal(LIBRARY)])),
        (json!({"env": [literal("a"), literal("b c")]}), json!([literal("a"), literal(&format!("b c:{LIBRARY}"))])),
        (json!({"env": [from_key]}), json!([from_key, after_reference])),
        (json!({"envFrom": [{"secretRef": {"name": "own"}}]}), json!([after_reference])),
    ] {
        let admitted = preloading("musl").admit(&pod_with_app(own));
        assert_eq!(app(&admitted)["env"], expected);
        assert_eq!(fields(&app(&admitted)["volumeMounts"], "mountPath"), ["/podspy-preload"]);
        assert_eq!(preloading("musl").admit(&admitted.pod).patch.0, []);
    }
}

#[test]
fn only_the_apps_lasting_containers_get_it_and_the_init_container_runs_before_them() {
    let lasting = |name| json!({"name": name, "restartPolicy": "Always"});
    let spec = json!({
        "initContainers": [{"name": "migrate"}, lasting("istio-proxy"), lasting("worker"), {"name": "warm"}],
        "containers": [{"name": "app"}, {"name": "nginx"}],
    });
    let pod = pod(json!({"metadata": {"annotations": {"podspy/ignore": "nginx"}}, "spec": spec}));
    let mut cluster = preloading("true");
    for mode in [Mode::Native, Mode::Classic] {
        cluster.config.mode = mode;
        let admitted = cluster.admit(&pod);
        assert_eq!(preloaded_containers(&admitted.pod), ["app", "worker"]);
        let order = fields(&admitted.pod["spec"]["initContainers"], "name");
        assert_eq!(order[..5], ["migrate", "istio-proxy", "podspy-preload", "worker", "warm"]);
        assert_eq!(admitted.pod["spec"]["containers"][1], json!({"name": "nginx"}));
        assert_eq!(cluster.admit(&admitted.pod).patch.0, []);
    }
}

#[test]
fn a_container_that_it_could_harm_or_not_help_is_left_alone_with_a_warning() {
    let mounting = |path| json!({"volumeMounts": [{"name": "own", "mountPath": path}]});
    for (own, reason) in [
        (mounting("/etc/ld.so.preload"), "mounts \"/etc/ld.so.preload\" itself"),
        (mounting("etc//"), "mounts \"etc//\" itself"),
        (mounting("/podspy-preload/data"), "mounts \"/podspy-preload/data\" itself"),
        (json!({"securityContext": {"runAsUser": 0}}), "runs as UID 0"),
        (json!({"securityContext": {"seccompProfile": {"type": "Localhost"}}}), "seccomp"),
        (json!({"name": "podspy-preload"}), "Rename"),
    ] {
        let pod = pod_with_app(own);
        let admitted = preloading("true").admit(&pod);
        assert_eq!(admitted.pod["spec"], preloading("false").admit(&pod).pod["spec"]);
        assert!(admitted.warnings.concat().contains(reason), "{:?}", admitted.warnings);
    }
    for (value, path) in [("true", "/etc/app"), ("true", "/etcd"), ("musl", "/etc/ld.so.preload")] {
        assert_eq!(preloaded_containers(&preloading(value).admit(&pod_with_app(mounting(path))).pod), ["app"]);
    }
}

#[test]
fn a_users_volume_of_our_name_stays_theirs() {
    let mut pod = pod_with_app(json!({"volumeMounts": [{"name": "podspy-preload", "mountPath": "/data"}]}));
    pod["spec"]["volumes"] = json!([{"name": "podspy-preload", "emptyDir": {}}]);
    let admitted = preloading("true").admit(&pod);
    let mounted = fields(&app(&admitted)["volumeMounts"], "name");
    assert_eq!(mounted, ["podspy-preload", "podspy-preload-2", "podspy-preload-2"]);
    assert_eq!(preloading("true").admit(&admitted.pod).patch.0, []);
}

#[test]
fn our_list_gives_way_to_one_that_a_later_webhook_mounts() {
    let mut pod = preloading("true").admit(&pod(json!({}))).pod;
    let theirs = json!({"name": "agent", "mountPath": "/etc/ld.so.preload"});
    pod["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap().push(theirs);
    let admitted = preloading("true").admit(&pod);
    let paths = fields(&app(&admitted)["volumeMounts"], "mountPath");
    assert_eq!(paths, ["/podspy-preload", "/podspy-preload.unused", "/etc/ld.so.preload"]);
    assert_eq!(preloading("true").admit(&admitted.pod).patch.0, []);
}

#[test]
fn a_copy_is_made_whole_whatever_it_has_lost() {
    let with_sorted_volumes = |mut pod: Value| {
        pod["spec"]["volumes"].as_array_mut().unwrap().sort_by_key(|volume| volume["name"].to_string());
        pod
    };
    let parts = ["/initContainers/1", "/initContainers/0", "/volumes", "/containers/0/volumeMounts"];
    for value in ["true", "musl"] {
        let original = with_sorted_volumes(preloading(value).admit(&pod(json!({}))).pod);
        for losses in 0..1 << parts.len() {
            let mut copy = original.clone();
            for (_, part) in parts.iter().enumerate().filter(|(bit, _)| losses & (1 << bit) != 0) {
                *copy["spec"].pointer_mut(part).unwrap() = Value::Null;
            }
            copy["spec"]["initContainers"].as_array_mut().unwrap().retain(|container| !container.is_null());
            let repaired = with_sorted_volumes(preloading(value).admit(&copy).pod);
            assert_eq!(repaired, original, "{value}, losses {losses:04b}");
        }
    }
}

#[test]
fn mounts_that_are_left_in_a_copy_get_their_volume_even_where_the_library_is_not_needed() {
    let original = preloading("true").admit(&pod(json!({}))).pod;
    let admitted = Cluster::new().admit(&pod(json!({"spec": {"containers": original["spec"]["containers"]}})));
    assert!(fields(&admitted.pod["spec"]["volumes"], "name").contains(&"podspy-preload"));
    assert_eq!(fields(&admitted.pod["spec"]["initContainers"], "name"), ["podspy"]);
}

#[test]
fn the_init_container_keeps_a_pod_guaranteed_that_a_later_webhook_makes_so() {
    let mut pod = preloading("true").admit(&pod(json!({}))).pod;
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "1", "memory": "1Gi"}});
    let amounts = json!({"cpu": "100m", "memory": "128Mi"});
    let init_containers = &preloading("true").admit(&pod).pod["spec"]["initContainers"];
    for index in [0, 1] {
        assert_eq!(init_containers[index]["resources"], json!({"requests": amounts, "limits": amounts}));
    }
}

#[test]
fn a_default_user_fills_in_what_the_spec_leaves_to_the_image_and_a_pods_own_always_holds() {
    let mut by_chart = Cluster::new();
    by_chart.config.user = "1000:50".parse().ok();
    let mut by_namespace = Cluster::with_namespace(&[], &[("podspy/user", "1000:50")]);
    by_namespace.config.user = "9:9".parse().ok();
    for cluster in [by_chart, by_namespace] {
        for (stated, expected) in [
            (json!({}), "1000:50"),
            (json!({"runAsUser": 1000}), "1000:50"),
            (json!({"runAsGroup": 3}), "1000:3"),
            (json!({"runAsUser": 7}), "7:7"),
        ] {
            let mut pod = pod_with_app(json!({"securityContext": stated}));
            assert_eq!(user(&cluster.admit(&pod)), expected);
            merge(&mut pod, &json!({"metadata": {"annotations": {"podspy/user": "33:34"}}}));
            assert_eq!(user(&cluster.admit(&pod)), "33:34");
        }
    }
}

#[test]
fn a_user_that_would_cost_the_pod_is_passed_over_with_a_warning() {
    let openshift = Cluster::with_namespace(&[], &[("openshift.io/sa.scc.uid-range", "1000650000/10000")]);
    for (cluster, value, spec, reason) in [
        (Cluster::new(), "0:0", json!({}), "root"),
        (Cluster::new(), "70000:1", json!({"hostUsers": false}), "hostUsers"),
        (openshift.clone(), "1000650001:0", json!({"securityContext": {"runAsUser": 7}}), "the SCC"),
        (openshift, "1000:0", json!({}), "only the UIDs 1000650000 to 1000659999"),
    ] {
        let admitted = cluster.admit(&pod(json!({"metadata": {"annotations": {"podspy/user": value}}, "spec": spec})));
        assert_eq!(user(&admitted), user(&cluster.admit(&pod(json!({"spec": spec})))));
        assert!(admitted.warnings.concat().contains(reason), "{:?}", admitted.warnings);
    }
}
