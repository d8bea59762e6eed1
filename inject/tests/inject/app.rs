//! Proxies and agents are not the app.

use podspy_api::visit::Visit;
use podspy_inject::{App, Caller, EphemeralRequest, Role, main_container, on_update};
use serde_json::{Value, json};

use crate::{Cluster, items, map, pod};

fn container(name: &str, uid: Option<u64>) -> Value {
    json!({"name": name, "securityContext": {"runAsUser": uid}})
}

fn pod_of(containers: &[Value], annotations: Value) -> Value {
    pod(json!({"metadata": {"annotations": annotations}, "spec": {"containers": containers}}))
}

/// The main container and the sidecar's UID. The plugin must find the same container in the injected pod.
fn choice(cluster: &Cluster, pod: &Value) -> (String, u64) {
    let admitted = cluster.admit(pod);
    let main = App::of(pod, &cluster.namespace, &cluster.config).main_container();
    assert_eq!(main_container(&admitted.pod), main);
    (main.to_owned(), admitted.sidecar()["securityContext"]["runAsUser"].as_u64().unwrap())
}

#[test]
fn a_proxy_gives_neither_its_user_nor_the_main_container_wherever_it_stands() {
    for proxy in ["istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane", "daprd", "vault-agent"] {
        for (uid, expected) in [(Some(1000), 1000), (None, 65532)] {
            let (app, agent) = (container("app", uid), container(proxy, Some(1337)));
            let mut native = pod_of(std::slice::from_ref(&app), json!({}));
            native["spec"]["initContainers"] = json!([agent]);
            native["spec"]["initContainers"][0]["restartPolicy"] = json!("Always");
            let first = [agent.clone(), app.clone()];
            let by_default = json!({"kubectl.kubernetes.io/default-container": proxy});
            for pod in [pod_of(&first, json!({})), pod_of(&first, by_default), pod_of(&[app, agent], json!({})), native]
            {
                let admitted = Cluster::new().admit(&pod);
                assert_eq!(admitted.variable("PODSPY_APP_CONTAINER"), None);
                assert_eq!(choice(&Cluster::new(), &pod), ("app".to_owned(), expected), "{pod}");
            }
        }
    }
}

#[test]
fn in_a_pod_of_nothing_else_the_proxy_or_the_agent_is_the_app() {
    let gateway = [container("istio-proxy", Some(1337)), container("vault-agent", Some(100))];
    let meshed_collector = [container("linkerd-proxy", Some(2102)), container("otc-container", Some(10001))];
    for (containers, main, uid) in [(gateway, "istio-proxy", 1337), (meshed_collector, "otc-container", 10001)] {
        let pod = pod_of(&containers, json!({}));
        assert_eq!(choice(&Cluster::new(), &pod), (main.to_owned(), uid));
        assert_eq!(Cluster::new().admit(&pod).variable("PODSPY_APP_CONTAINER"), Some(main));
    }
}

#[test]
fn the_pods_list_replaces_the_namespaces_and_both_add_to_the_charts() {
    let mut cluster = Cluster::with_namespace(&[], &[("podspy/ignore", "nginx")]);
    cluster.config.ignore =
        serde_json::from_value::<podspy_inject::Config>(json!({"ignore": ["log-*"]})).unwrap().ignore;
    let containers = [container("log-shipper", Some(1)), container("nginx", Some(2)), container("app", Some(3))];
    let with_list = |list: &str| choice(&cluster, &pod_of(&containers, json!({"podspy/ignore": list})));
    assert_eq!(choice(&cluster, &pod_of(&containers, json!({}))), ("app".to_owned(), 3));
    assert_eq!(with_list("none"), ("nginx".to_owned(), 2));
    assert_eq!(with_list("-log-shipper"), ("log-shipper".to_owned(), 1));
    assert_eq!(with_list("not/valid"), ("app".to_owned(), 3));

    let admitted = cluster.admit(&pod_of(&containers, json!({"podspy/ignore": "not/valid"})));
    assert!(admitted.warnings[0].contains("podspy/ignore is not valid"), "{:?}", admitted.warnings);
    assert_eq!(["PODSPY_AGENTS", "PODSPY_IGNORE"].map(|name| admitted.variable(name)), [Some("log-*"), Some("nginx")]);
}

#[test]
fn an_ephemeral_container_is_given_the_pods_list_and_no_proxys_user() {
    let cluster = Cluster::with_namespace(&[], &[("podspy/ignore", "other")]);
    let containers = [container("istio-proxy", Some(1337)), container("nginx", Some(2)), container("app", None)];
    let visit = Visit { container: "app".into(), ..Visit::default() };
    let request = EphemeralRequest { role: Role::Sidecar, visit, ptrace_refused: None, user: None };
    let pod = pod_of(&containers, json!({"podspy/ignore": "nginx"}));
    let designed = request.design(&pod, &cluster.namespace, &cluster.config).unwrap();
    assert_eq!(designed["securityContext"]["runAsUser"], 65532);
    assert!(items(&designed["env"]).contains(&json!({"name": "PODSPY_IGNORE", "value": "nginx"})), "{designed}");
}

#[test]
fn a_running_pod_is_told_of_a_name_that_it_does_not_have() {
    let caller = Caller { username: None, is_dry_run: false, now: jiff::Timestamp::UNIX_EPOCH };
    let annotate = |list: &str| {
        let pod = pod_of(&[container("app", None), container("nginx", None)], json!({"podspy/ignore": list}));
        on_update(&pod, &map(&[]), &caller).map(|update| update.warnings.concat())
    };
    assert_eq!(annotate("nginx").unwrap(), "");
    assert!(annotate("ngnix").unwrap().contains("did you mean \"nginx\""));
    assert!(annotate("a/b").is_err());
}
