use podspy_inject::{Mode, Outcome, PodSecurity};
use serde_json::{Value, json};

use crate::{Cluster, annotated, items, pod, pod_with_app};

fn has_ptrace(cluster: &Cluster, pod: &Value) -> bool {
    cluster.admit(pod).sidecar()["securityContext"]["capabilities"]["add"] == json!(["SYS_PTRACE"])
}

#[test]
fn each_reason_to_skip_has_its_code_and_a_warning() {
    let spec = |spec: Value| pod(json!({"spec": spec}));
    let windows_rule = json!({"key": "kubernetes.io/os", "operator": "In", "values": ["windows"]});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [windows_rule]}]}});
    for (pod, code) in [
        (annotated(json!({"kubernetes.io/config.mirror": "x"})), "mirror_pod"),
        (spec(json!({"os": {"name": "windows"}})), "windows"),
        (spec(json!({"nodeSelector": {"kubernetes.io/os": "windows"}})), "windows"),
        (spec(json!({"affinity": {"nodeAffinity": affinity}})), "windows"),
        (spec(json!({"hostPID": true})), "host_pid"),
        (spec(json!({"hostNetwork": true})), "host_network"),
        (spec(json!({"shareProcessNamespace": false})), "process_namespace_not_shared"),
        (pod_with_app(json!({"name": "podspy"})), "name_taken"),
    ] {
        let admitted = Cluster::new().admit(&pod);
        assert_eq!(admitted.skipped(), Some(code));
        assert_eq!(admitted.pod["spec"], pod["spec"]);
        assert!(admitted.warnings[0].contains(code), "{:?}", admitted.warnings);
    }
}

#[test]
fn signs_of_needing_pid_1_skip_the_pod_unless_it_is_forced() {
    for app in [
        json!({"command": ["/init"]}),
        json!({"args": ["/sbin/init"]}),
        json!({"image": "lscr.example/linuxserver/nginx:1"}),
        json!({"env": [{"name": "S6_KEEP_ENV", "value": "1"}]}),
        json!({"command": ["sh", "-c", "cron > /proc/1/fd/1"]}),
        json!({"lifecycle": {"preStop": {"exec": {"command": ["/bin/kill", "-QUIT", "1"]}}}}),
        json!({"livenessProbe": {"exec": {"command": ["sh", "-c", "test -e /ok || kill -s TERM 1; true"]}}}),
    ] {
        let mut pod = pod_with_app(app);
        assert_eq!(Cluster::new().admit(&pod).skipped(), Some("needs_pid_1"), "{pod}");
        pod["metadata"]["annotations"]["podspy/force"] = json!("True");
        assert_eq!(Cluster::new().admit(&pod).skipped(), None);
    }
}

#[test]
fn what_only_resembles_such_a_sign_is_injected() {
    for app in [
        json!({"command": ["/init-db.sh"]}),
        json!({"command": ["tini", "--", "puma"]}),
        json!({"image": "example.test/not-linuxserver/app"}),
        json!({"command": ["sh", "-c", "kill -1 $PID; sleep 1; kill -s 1 $PID; kill 12; skill 1"]}),
        json!({"env": [{"name": "STATUS", "value": "/proc/12/status"}]}),
    ] {
        assert_eq!(Cluster::new().admit(&pod_with_app(app.clone())).skipped(), None, "{app}");
    }
}

#[test]
fn the_capability_is_withheld_wherever_it_would_get_the_pod_rejected() {
    let plain = pod(json!({}));
    let enforcing = |level| Cluster::with_namespace(&[("pod-security.kubernetes.io/enforce", level)], &[]);
    assert!(has_ptrace(&Cluster::new(), &plain));
    for level in ["baseline", "restricted", "strict"] {
        assert!(!has_ptrace(&enforcing(level), &plain), "{level}");
    }
    for value in ["false", " False\n", "flase"] {
        assert!(!has_ptrace(&Cluster::new(), &annotated(json!({"podspy/ptrace": value}))), "{value}");
    }
    let [mut unlabelled, mut privileged] = [Cluster::new(), enforcing("privileged")];
    unlabelled.config.default_pod_security = PodSecurity::Baseline;
    privileged.config.default_pod_security = PodSecurity::Baseline;
    assert!(!has_ptrace(&unlabelled, &plain) && has_ptrace(&privileged, &plain));
    assert!(unlabelled.admit(&plain).variable("PODSPY_NO_PTRACE").unwrap().contains("the cluster's default"));
}

#[test]
fn the_sidecar_takes_the_apps_user_unless_that_is_root() {
    let user = |cluster: &Cluster, context: Value| {
        let admitted = cluster.admit(&pod_with_app(json!({"securityContext": context})));
        ["runAsUser", "runAsGroup"].map(|field| admitted.sidecar()["securityContext"][field].as_u64())
    };
    let mut cluster = Cluster::new();
    assert_eq!(user(&cluster, json!({"runAsUser": 7, "runAsGroup": 0})), [Some(7), Some(0)]);
    assert_eq!(user(&cluster, json!({"runAsUser": 7})), [Some(7), Some(7)]);
    assert_eq!(user(&cluster, json!({"runAsUser": 0})), [Some(65532), Some(65532)]);
    cluster.config.run_as_root = true;
    assert_eq!(user(&cluster, json!({"runAsUser": 7})), [Some(0), Some(0)]);
    cluster.config.ptrace = false;
    assert_eq!(user(&cluster, json!({"runAsUser": 7})), [Some(7), Some(7)]);
}

#[test]
fn a_pods_own_setting_wins_over_its_namespaces_and_a_bad_one_is_passed_over() {
    let cluster = Cluster::with_namespace(&[], &[("podspy/port", "7000"), ("podspy/pprof", "localhost:81/x/")]);
    assert_eq!(cluster.admit(&annotated(json!({"podspy/port": "7001"}))).variable("PODSPY_PORT"), Some("7001"));
    let admitted = cluster.admit(&annotated(json!({"podspy/port": "http", "podspy/froce": "true"})));
    assert_eq!((admitted.variable("PODSPY_PORT"), admitted.variable("PODSPY_PPROF")), (Some("7000"), Some("81/x")));
    assert!(
        admitted.warnings[0].contains("did you mean \"podspy/force\"") && admitted.warnings[1].contains("podspy/port")
    );
}

#[test]
fn only_a_pod_can_name_a_secret_and_a_password_in_its_annotation_is_dropped() {
    let secrets = |pod: &Value| -> Vec<Value> {
        items(&pod["spec"]["volumes"]).iter().filter_map(|volume| volume.get("secret")).cloned().collect()
    };
    let cluster = Cluster::with_namespace(&[], &[("podspy/pprof-secret", "database")]);
    let admitted = cluster.admit(&annotated(json!({"podspy/pprof": "ann:sesame@localhost:6060"})));
    assert!(secrets(&admitted.pod).is_empty());
    assert!(!format!("{} {:?}", admitted.pod, admitted.warnings).contains("sesame"));
    assert!(admitted.warnings[0].contains("a password does not belong") && admitted.warnings[1].contains("no effect"));

    let admitted = cluster.admit(&annotated(json!({"podspy/pprof-secret": "login"})));
    let [secret] = &secrets(&admitted.pod)[..] else { panic!("{:#}", admitted.pod) };
    assert!(secret["secretName"] == "login" && secret["optional"] == true, "{secret}");
    let mut copy = admitted.pod.clone();
    copy["spec"]["volumes"] = json!([]);
    assert_eq!(secrets(&cluster.admit(&copy).pod), secrets(&admitted.pod));

    let admitted = cluster.admit(&annotated(json!({"podspy/pprof-secret": "ann:sesame"})));
    assert!(!format!("{} {:?}", admitted.pod, admitted.warnings).contains("sesame"));

    let mut forbidding = Cluster::new();
    forbidding.config.allow_pprof_secret = false;
    let admitted = forbidding.admit(&annotated(json!({"podspy/pprof-secret": "login"})));
    assert!(secrets(&admitted.pod).is_empty() && secrets(&forbidding.admit(&copy).pod).is_empty());
    assert!(admitted.warnings[0].contains("sidecar.allowPprofSecret is false"), "{:?}", admitted.warnings);
}

#[test]
fn the_sidecar_keeps_off_a_port_that_the_spec_names() {
    let port = |app| Cluster::new().admit(&pod_with_app(app)).variable("PODSPY_PORT").unwrap().to_owned();
    assert_eq!(port(json!({"ports": [{"containerPort": 7779}], "args": ["--admin=:7780"]})), "7781");
    assert_eq!(port(json!({"readinessProbe": {"tcpSocket": {"port": 7779}}})), "7780");
    assert_eq!(port(json!({"env": [{"name": "BUILD", "value": "177790"}]})), "7779");
}

#[test]
fn a_users_volume_of_our_name_is_left_to_them() {
    let mut pod = pod_with_app(json!({"volumeMounts": [{"name": "podspy-store", "mountPath": "/data"}]}));
    pod["spec"]["volumes"] =
        json!([{"name": "podspy-store", "emptyDir": {}}, {"name": "podspy-pod", "secret": {"secretName": "s"}}]);
    let admitted = Cluster::new().admit(&pod);
    let mounted: Vec<_> = items(&admitted.sidecar()["volumeMounts"]).iter().map(|mount| &mount["name"]).collect();
    assert_eq!(mounted, ["podspy-store-2", "podspy-pod-2", "podspy-pod-2"]);
    assert_eq!(
        admitted.pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"],
        "podspy-store-2"
    );
}

#[test]
fn whatever_a_copy_has_lost_is_put_back() {
    let whole = Cluster::new().admit(&pod(json!({}))).pod;
    for (parent, field) in [
        ("/spec", "initContainers"),
        ("/spec", "volumes"),
        ("/spec", "shareProcessNamespace"),
        ("/spec/initContainers/0", "restartPolicy"),
        ("/spec/initContainers/0", "volumeMounts"),
    ] {
        let mut copy = whole.clone();
        copy.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(field).unwrap();
        copy["metadata"]["annotations"]["podspy/requests"] = json!("[]");
        copy["metadata"]["annotations"]["podspy/skipped"] = json!("host_pid");
        assert_eq!(Cluster::new().admit(&copy).pod, whole, "{field}");
    }
}

#[test]
fn a_classic_sidecar_comes_last_and_stays_out_of_jobs() {
    let mut cluster = Cluster::new();
    cluster.config.mode = Mode::Classic;
    let admitted = cluster.admit(&pod(json!({})));
    assert_eq!(admitted.pod["spec"]["containers"][1], *admitted.sidecar());
    assert_eq!(admitted.sidecar()["restartPolicy"], Value::Null);
    assert_eq!(
        cluster.admit(&pod(json!({"spec": {"restartPolicy": "OnFailure"}}))).skipped(),
        Some("would_not_finish")
    );
}

#[test]
fn a_pod_whose_annotations_are_full_gets_the_sidecar_and_no_more_annotations() {
    let full = annotated(json!({"notes": "x".repeat((256 << 10) - 20)}));
    let admitted = Cluster::new().admit(&full);
    assert_eq!(admitted.outcome, Outcome::Injected { has_ptrace: true });
    assert_eq!(admitted.pod["metadata"], full["metadata"]);
}
