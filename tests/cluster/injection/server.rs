//! The webhook as a server and as a client of the API.

use podspy_tests::tls::{Connection, post};
use podspy_tests::webhook::{self, Replica, ca_bundles, decode, review};
use podspy_tests::{Namespace, assert_contains, eventually, items, kubectl, manifest};
use serde_json::{Value, json};

use super::sleeper_with;

const BODY_LIMIT: usize = 8 << 20;

fn connect() -> Connection {
    Replica::all()[0].connect(&ca_bundles()[0]).unwrap()
}

#[track_caller]
fn respond(review: &Value) -> Value {
    let (status, body) = connect().exchange(&post("/namespace", review.to_string().as_bytes()));
    assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
    let response = serde_json::from_slice::<Value>(&body).unwrap()["response"].take();
    assert!(response["allowed"] == true && response["uid"] == review["request"]["uid"], "{response:#}");
    response
}

#[test]
fn fields_of_a_future_kubernetes_change_nothing_in_the_patch() {
    let namespace = Namespace::profiled("future");
    let future = json!({"future": {"a/b": [1.5, null]}});
    let pod = sleeper_with(json!({"future": 1, "metadata": future, "spec": future}));
    let mut novel = review(namespace.name(), &manifest::with_app(pod, future));
    novel["request"]["future"] = json!(true);
    let patch = decode(&respond(&novel)["patch"]);
    assert_eq!(patch, decode(&respond(&review(namespace.name(), &manifest::sleeper("web")))["patch"]));
    let operations: Value = serde_json::from_str(&patch).unwrap();
    assert!(items(&operations).iter().all(|operation| operation["op"] == "add"), "{operations:#}");
}

#[test]
fn after_an_error_of_its_own_it_admits_the_pod_as_it_came_with_a_warning() {
    let namespace = Namespace::profiled("own-error");
    let unpatchable = sleeper_with(json!({"spec": {"volumes": "not a list"}}));
    for review in [review("no-such-namespace", &manifest::sleeper("web")), review(namespace.name(), &unpatchable)] {
        let response = respond(&review);
        assert_eq!(response["patch"], Value::Null);
        assert_contains(response["warnings"][0].as_str().unwrap(), "left this pod as it is");
    }
}

#[test]
fn it_accepts_a_body_of_two_of_the_largest_pods_and_rejects_a_larger_a_slow_or_a_foreign_one() {
    let padded = |size| {
        let mut body = review(webhook::NAME, &manifest::sleeper("web")).to_string().into_bytes();
        body.resize(size, b' ');
        post("/pod", &body)
    };
    assert_eq!(connect().exchange(&padded(BODY_LIMIT)).0, 200);
    assert_eq!(connect().exchange(&padded(BODY_LIMIT + 1)).0, 413);
    assert_eq!(connect().exchange(&padded(4000)[..2000]).0, 408);
    assert_eq!(connect().exchange(&post("/pod", b"[]")).0, 400);
}

#[test]
fn each_line_of_its_log_is_json_and_an_injection_names_the_pod() {
    let namespace = Namespace::profiled("log");
    namespace.dry_run(&manifest::sleeper("web")).ok();
    let line = eventually("the injection to be logged", || {
        let logs: String = Replica::all().iter().map(Replica::logs).collect();
        let lines: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
        lines.into_iter().find(|line| line["namespace"] == namespace.name())
    });
    assert!(line["message"] == "injected" && line["pod"] == "web" && line["dry_run"] == true, "{line}");
}

#[test]
fn its_account_may_do_what_it_needs_and_nothing_else() {
    let can = |question: &str| {
        let words =
            ["auth", "can-i", "--as=system:serviceaccount:podspy:podspy"].into_iter().chain(question.split(' '));
        kubectl(&words.collect::<Vec<_>>()).stdout.trim().to_owned()
    };
    for question in ["watch namespaces", "list limitranges -A", "patch secret/podspy-ca -n podspy"] {
        assert_eq!(can(question), "yes", "{question}");
    }
    for question in [
        "get pods -A",
        "create pods -n podspy",
        "create pods --subresource=exec -n podspy",
        "get nodes --subresource=proxy",
        "list secrets -n podspy",
        "create secrets -n podspy",
        "get secret/podspy-ca -n default",
        "patch mutatingwebhookconfigurations/another",
    ] {
        assert_eq!(can(question), "no", "{question}");
    }

    // The rest compares all that the webhook's account may do with what any account may.
    let rights = |account: &str| {
        let user = format!("--as=system:serviceaccount:podspy:{account}");
        let table = kubectl(&["auth", "can-i", "--list", "--no-headers", "-n", "podspy", &user]).ok();
        table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    let mut own = rights("podspy");
    let common = rights("default");
    own.retain(|right| !common.contains(right));
    own.sort();
    let expected = [
        "limitranges [] [] [list watch]",
        "mutatingwebhookconfigurations.admissionregistration.k8s.io [] [podspy] [get list watch patch]",
        "namespaces [] [] [get list watch]",
        "secrets [] [podspy-ca] [get list watch create patch]",
    ];
    assert_eq!(own, expected);
}

#[test]
fn its_two_replicas_stay_out_of_service_meshes() {
    let replicas = Replica::all();
    assert_eq!(replicas.len(), 2);
    for Replica(pod) in replicas {
        assert_eq!(pod["metadata"]["labels"]["sidecar.istio.io/inject"], "false");
        assert_eq!(pod["metadata"]["annotations"]["linkerd.io/inject"], "disabled");
    }
}
