//! What the chart renders, on Helm 3 and 4. Installing it is for `lifecycle`.

use podspy_tests::{Namespace, Outcome, assert_contains, items, manifest, run, run_with_input};
use serde_json::{Value, json};

const HELMS: [&str; 2] = ["helm3", "helm"];

fn render(helm: &str, namespace: &str, values: &Value) -> Outcome {
    let arguments = ["template", "trial", "charts/podspy", "-n", namespace, "--kube-version=1.29.0", "-f", "-"];
    run_with_input(helm, &arguments, &values.to_string())
}

/// The objects that the chart renders with these flags, which describe a cluster, and these values.
fn objects(helm: &str, flags: &[&str], values: Value) -> Vec<Value> {
    let arguments = [&["template", "trial", "charts/podspy", "-f", "-"], flags].concat();
    let yaml = run_with_input(helm, &arguments, &values.to_string()).ok();
    run_with_input("kubectl", &["label", "--local", "-f", "-", "-o", "json", "trial=true"], &yaml).objects()
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
}

fn everything(namespace: &str) -> Value {
    let peers = json!([{"ipBlock": {"cidr": "10.0.0.0/8"}}]);
    let zone = "topology.kubernetes.io/zone";
    let apart = json!([{"topologyKey": zone, "labelSelector": {"matchLabels": {"team": "platform"}}}]);
    json!({
        "image": {"repository": "localhost/podspy", "tag": 20270101, "digest": format!("sha256:{}", "ab".repeat(32))},
        "imagePullSecrets": [{"name": "for-the-webhook"}],
        "sidecar": {"pullSecrets": ["for-the-sidecar"]},
        "webhook": {
            "priorityClassName": "system-cluster-critical",
            "podLabels": {"team": "platform"},
            "tolerations": [{"operator": "Exists"}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
            "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": zone, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}],
        },
        "certificates": {"source": "cert-manager"},
        "networkPolicy": {"enabled": true, "webhookFrom": peers, "metricsFrom": peers},
        "podMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
        "openshift": {"scc": {"enabled": true, "namespaces": [namespace]}},
    })
}

#[test]
fn rendering_gives_the_same_text_every_time() {
    for (helm, values) in HELMS.into_iter().flat_map(|helm| [(helm, json!({})), (helm, everything("shop"))]) {
        assert_eq!(render(helm, "podspy", &values).ok(), render(helm, "podspy", &values).ok(), "{helm}");
    }
}

#[test]
fn the_schema_rejects_unknown_keys_and_bad_values() {
    for helm in HELMS {
        for (setting, named) in [
            ("replicas=3", "replicas"),
            ("sidecar.resources.limits.gpu=1", "gpu"),
            ("sidecar.mode=modern", "mode"),
            ("image.digest=abc", "digest"),
            ("certificates.source=secret", "certificates.secretName"),
        ] {
            assert_contains(&run(helm, &["template", "charts/podspy", "--set", setting]).refusal(), named);
        }
    }
}

#[test]
fn every_optional_template_renders_and_the_api_server_accepts_the_kinds_that_it_knows() {
    let namespace = Namespace::profiled_with("chart", json!({"labels": {manifest::POD_SECURITY_LABEL: "restricted"}}));
    for helm in HELMS {
        let yaml = render(helm, namespace.name(), &everything(namespace.name())).ok();
        // This is the one kubectl command that reads kinds which the cluster lacks.
        let parsed = run_with_input("kubectl", &["label", "--local", "-f", "-", "-o", "json", "trial=true"], &yaml);
        let (custom, built_in): (Vec<_>, Vec<_>) = parsed.objects().into_iter().partition(|object| {
            object["apiVersion"].as_str().is_some_and(|version| version.contains('.') && !version.contains(".k8s.io"))
        });
        let mut kinds: Vec<_> = custom.iter().map(|object| object["kind"].as_str().unwrap()).collect();
        kinds.sort();
        assert_eq!(kinds, ["Certificate", "Issuer", "PodMonitor", "SecurityContextConstraints"], "{}", parsed.stderr);

        let arguments = ["apply", "--dry-run=server", "--server-side", "--force-conflicts", "-o", "json", "-f", "-"];
        let (published, built_in): (Vec<_>, Vec<_>) =
            built_in.into_iter().partition(|object| object["metadata"]["namespace"] == "kube-public");
        assert_eq!(published.len(), 3);
        run_with_input("kubectl", &arguments, &manifest::list(published).to_string()).ok();

        let outcome = namespace.dry_run(&manifest::list(built_in));
        let accepted = outcome.objects();
        assert_eq!(outcome.warnings(), "", "Pod Security warns of a template that it would reject");
        let find = |kind: &str| accepted.iter().find(|object| object["kind"] == kind).expect(kind);
        assert_eq!(items(&find("NetworkPolicy")["spec"]["ingress"]).len(), 2);
        assert_eq!(find("PodDisruptionBudget")["spec"]["maxUnavailable"], 1);

        let pod = &find("Deployment")["spec"]["template"]["spec"];
        let image = format!("localhost/podspy:20270101@sha256:{}", "ab".repeat(32));
        assert_eq!(pod["containers"][0]["image"], image);
        assert_eq!(pod["imagePullSecrets"], json!([{"name": "for-the-webhook"}]));
        assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
        let sidecar: Value = serde_json::from_str(pod["containers"][0]["env"][0]["value"].as_str().unwrap()).unwrap();
        assert_eq!(sidecar["image"], image);
        assert_eq!(sidecar["pullSecrets"], json!(["for-the-sidecar"]));
        assert_eq!(sidecar["sccNamespaces"], json!([namespace.name()]));
    }
}

#[test]
fn aks_is_told_to_leave_the_selectors_alone_and_argo_cd_to_keep_what_helm_keeps() {
    for helm in HELMS {
        let objects = objects(helm, &[], json!({"collector": {"enabled": true}}));
        let annotations = |kind, name| &find(&objects, kind, name).expect(kind)["metadata"]["annotations"];
        assert_eq!(annotations("MutatingWebhookConfiguration", "trial-podspy")["admissions.enforcer/disabled"], "true");
        for kind in ["Secret", "PersistentVolumeClaim"] {
            let annotations = annotations(kind, "trial-podspy-collector");
            assert_eq!(annotations["helm.sh/resource-policy"], "keep");
            assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
        }
    }
}

#[test]
fn on_gke_the_settings_are_opened_to_every_account_only_where_they_already_are() {
    let readers = |helm, flags: &[&str], values| {
        find(&objects(helm, flags, values), "RoleBinding", "podspy")
            .map(|binding| binding["subjects"][0]["name"].clone())
    };
    let gke = "--api-versions=networking.gke.io/v1";
    let everyone = Some(json!("system:authenticated"));
    for helm in HELMS {
        assert_eq!(readers(helm, &[], json!({})), everyone);
        assert_eq!(readers(helm, &[gke], json!({})), None);
        let team = json!({"plugin": {"readers": [{"kind": "Group", "name": "team@example.com"}]}});
        assert_eq!(readers(helm, &[gke], team), Some(json!("team@example.com")));
    }
    // The test cluster has the binding. Only Helm 3 looks things up without also trying to install beside its release.
    assert_eq!(readers("helm3", &[gke, "--dry-run=server"], json!({})), everyone);
}

#[test]
fn autopilot_and_openshift_are_known_by_their_api_groups() {
    for helm in HELMS {
        let config = |flags: &[&str], values| -> Value {
            let objects = objects(helm, flags, values);
            serde_json::from_str(
                find(&objects, "ConfigMap", "podspy").unwrap()["data"]["sidecar.json"].as_str().unwrap(),
            )
            .unwrap()
        };
        let (plain, autopilot) = (config(&[], json!({})), "--api-versions=auto.gke.io/v1");
        assert_eq!((&plain["autopilot"], &plain["sccName"]), (&json!(false), &json!("trial-podspy")));
        assert_eq!(config(&[autopilot], json!({}))["autopilot"], true);
        assert_eq!(config(&[autopilot], json!({"sidecar": {"autopilot": false}}))["autopilot"], false);

        let group = |flags: &[&str], volume: Value| {
            let objects = objects(helm, flags, json!({"collector": {"enabled": true, "archive": {"volume": volume}}}));
            let collector = find(&objects, "Deployment", "trial-podspy-collector").unwrap();
            collector["spec"]["template"]["spec"]["securityContext"]["fsGroup"].as_u64()
        };
        let openshift = "--api-versions=security.openshift.io/v1";
        assert_eq!(group(&[], json!({})), Some(65532));
        assert_eq!(group(&[openshift], json!({})), None);
        assert_eq!(group(&[openshift], json!({"fsGroup": 1000650000})), Some(1000650000));
    }
}

#[test]
fn perf_events_are_off_and_allowed_unless_the_values_say_otherwise() {
    for (values, expected) in [
        (json!({}), [false, true]),
        (json!({"perf": true, "allowPerf": false}), [true, false]),
        // An upgrade with --reuse-values lacks the key too.
        (json!({"allowPerf": null}), [false, true]),
    ] {
        let objects = objects("helm", &[], json!({"sidecar": values}));
        let published = find(&objects, "ConfigMap", "podspy").unwrap()["data"]["sidecar.json"].as_str().unwrap();
        let config: Value = serde_json::from_str(published).unwrap();
        assert_eq!([&config["perf"], &config["allowPerf"]], expected, "{values}");
    }
}

#[test]
fn attaching_is_off_and_allowed_unless_the_values_say_otherwise() {
    for (values, expected) in [
        (json!({}), [false, true]),
        (json!({"attach": true, "allowAttach": false}), [true, false]),
        (json!({"allowAttach": null}), [false, true]),
    ] {
        let objects = objects("helm", &[], json!({"sidecar": values}));
        let published = find(&objects, "ConfigMap", "podspy").unwrap()["data"]["sidecar.json"].as_str().unwrap();
        let config: Value = serde_json::from_str(published).unwrap();
        assert_eq!([&config["attach"], &config["allowAttach"]], expected, "{values}");
    }
}
