//! Pods that others have had a hand in: copies, restores and other webhooks.

use podspy_tests::manifest::{self, copy_of, with_app};
use podspy_tests::tls::Identity;
use podspy_tests::webhook::encode;
use podspy_tests::{Namespace, eventually, items, kubectl};
use serde_json::{Value, json};

use super::{opted_out, sidecar, sleeper_with};

const MIRRORED_IMAGE: &str = "localhost/mirror/podspy:dev";

fn names(list: &Value) -> Vec<&str> {
    items(list).iter().filter_map(|item| item["name"].as_str()).collect()
}

#[test]
fn a_copy_of_a_running_pod_is_made_whole_whatever_it_has_lost_and_replays_no_request() {
    let namespace = Namespace::profiled("copy");
    let web = namespace.start(&sleeper_with(json!({"spec": {"automountServiceAccountToken": false}})));
    let annotations = web.get()["metadata"]["annotations"].clone();
    web.request_capture("1s");
    let original = web.get();

    let losses: [&[&str]; 8] = [
        &[],
        &["/spec/initContainers"],
        &["/spec/volumes"],
        &["/spec/shareProcessNamespace"],
        &["/spec/initContainers/0/restartPolicy"],
        &["/spec/initContainers/0/volumeMounts"],
        &["/spec/initContainers/0/volumeMounts", "/spec/volumes"],
        &["/spec/initContainers", "/spec/volumes", "/spec/shareProcessNamespace"],
    ];
    let damaged = |lost: &[&str]| {
        let mut copy = copy_of(&original, "copy");
        for part in lost {
            *copy.pointer_mut(part).unwrap() = Value::Null;
        }
        copy
    };
    for lost in losses {
        let copy = namespace.dry_run(&damaged(lost)).json();
        assert_eq!(copy["spec"], original["spec"], "{lost:?}");
        assert_eq!(copy["metadata"]["annotations"], annotations, "{lost:?}");
    }

    let restored = namespace.start(&damaged(&["/spec/volumes", "/spec/initContainers/0/restartPolicy"]));
    assert_eq!(restored.sidecar().get("/v1/captures").expect(200).json(), json!([]));
}

#[test]
fn a_copy_that_has_lost_a_mount_does_not_give_the_sidecar_the_apps_token() {
    let namespace = Namespace::profiled("copy-token");
    let original = namespace.dry_run(&manifest::sleeper("web")).json();
    let mut copy = copy_of(&original, "copy");
    copy["spec"]["initContainers"][0]["volumeMounts"] = Value::Null;
    let admitted = namespace.dry_run(&copy).json();
    let mounted = names(&sidecar(&admitted)["volumeMounts"]);
    assert!(!mounted.iter().any(|name| name.starts_with("kube-api-access")), "{mounted:?}");
}

#[test]
fn a_users_volumes_of_our_names_stay_theirs() {
    let namespace = Namespace::profiled("own-volume");
    let volumes =
        json!([{"name": "podspy-store", "emptyDir": {}}, {"name": "podspy-pod", "secret": {"secretName": "s"}}]);
    let pod = sleeper_with(json!({"spec": {"volumes": volumes, "automountServiceAccountToken": false}}));
    let pod = with_app(pod, json!({"volumeMounts": [{"name": "podspy-store", "mountPath": "/data"}]}));
    let admitted = namespace.dry_run(&pod).json();
    assert_eq!(names(&admitted["spec"]["volumes"]), ["podspy-store", "podspy-pod", "podspy-store-2", "podspy-pod-2"]);
    assert_eq!(names(&sidecar(&admitted)["volumeMounts"]), ["podspy-store-2", "podspy-pod-2", "podspy-pod-2"]);
}

#[test]
fn the_newest_fields_that_the_api_server_knows_survive() {
    let namespace = Namespace::profiled("new-fields");
    let pod = sleeper_with(json!({"spec": {
        "automountServiceAccountToken": false,
        "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
        "hostUsers": false,
        "securityContext": {"supplementalGroupsPolicy": "Strict", "seLinuxChangePolicy": "Recursive"},
    }}));
    let pod = with_app(pod, json!({"lifecycle": {"preStop": {"sleep": {"seconds": 0}}}}));
    let plain = namespace.dry_run(&opted_out(&pod)).json();
    let mut injected = namespace.dry_run(&pod).json();
    assert_eq!(plain["spec"]["securityContext"]["seLinuxChangePolicy"], "Recursive");
    for added in ["initContainers", "volumes", "shareProcessNamespace"] {
        injected["spec"].as_object_mut().unwrap().remove(added).unwrap();
    }
    assert_eq!(injected["spec"], plain["spec"]);
}

#[test]
fn a_later_webhooks_edits_are_kept_and_the_restart_policy_that_it_drops_is_put_back() {
    let namespace = Namespace::profiled("reinvoke");
    let _other = OtherWebhook::register(&namespace);
    let pod = eventually("the other webhook to be called", || {
        Some(namespace.dry_run(&manifest::sleeper("web")).json()).filter(|pod| pod["spec"]["containers"][1].is_object())
    });
    assert_eq!(names(&pod["spec"]["containers"]), ["app", "proxy"]);
    assert_eq!(names(&pod["spec"]["initContainers"]), ["proxy-init", "podspy"]);
    assert_eq!(sidecar(&pod)["image"], MIRRORED_IMAGE);
    assert_eq!(sidecar(&pod)["restartPolicy"], "Always");
    assert_eq!(names(&pod["spec"]["volumes"]).iter().filter(|name| name.starts_with("podspy")).count(), 2);
}

/// A webhook like a mesh's injector from before native sidecars, which also points images at a mirror.
struct OtherWebhook(String);

impl OtherWebhook {
    fn register(namespace: &Namespace) -> Self {
        let identity = Identity::new("127.0.0.1");
        let url = format!("https://127.0.0.1:{}/", identity.serve(Self::answer));
        // Webhooks are called in the order of their names.
        let name = format!("z-{}", namespace.name());
        let webhook = json!({
            "name": "other.example.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": encode(&identity.ca)},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name()}},
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
        });
        let registration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": [webhook],
        });
        namespace.create(&registration).ok();
        Self(name)
    }

    fn answer(review: Value) -> Value {
        let patch = json!([
            {"op": "remove", "path": "/spec/initContainers/0/restartPolicy"},
            {"op": "replace", "path": "/spec/initContainers/0/image", "value": MIRRORED_IMAGE},
            {"op": "add", "path": "/spec/initContainers/0", "value": {"name": "proxy-init", "image": "proxy"}},
            {"op": "add", "path": "/spec/containers/-", "value": {"name": "proxy", "image": "proxy"}},
        ]);
        let uid = &review["request"]["uid"];
        let patch = encode(&patch.to_string());
        let response = json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

impl Drop for OtherWebhook {
    fn drop(&mut self) {
        let _ = kubectl(&["delete", "mutatingwebhookconfiguration", &self.0]);
    }
}
