//! Pods without the sidecar, profiled from an ephemeral container.

use podspy_tests::manifest::{self, SPINNING_METHOD, cpu_limited, merged, spinning_ruby};
use podspy_tests::{Namespace, Plugin, Pod, assert_contains, curl, items};
use serde_json::{Value, json};

use super::ephemeral_containers;

fn restarts(pod: &Pod) -> Value {
    pod.get()["status"]["containerStatuses"][0]["restartCount"].clone()
}

fn limited(pod: Value, memory: &str) -> Value {
    manifest::with_app(cpu_limited(pod, "500m"), json!({"resources": {"limits": {"memory": memory}}}))
}

#[test]
fn a_running_pod_is_profiled_with_no_restart_and_the_ephemeral_container_is_reused_until_it_ends() {
    let namespace = Namespace::unlabelled("visit");
    let web = namespace
        .start(&merged(limited(spinning_ruby("web"), "256Mi"), json!({"spec": {"shareProcessNamespace": false}})));
    let editor = namespace.user_with("editor", &["get,create pods/portforward", "get pods"]);
    assert_contains(
        &Plugin::of(&namespace).run(&format!("capture web {editor}")).refusal(),
        "patch on pods/ephemeralcontainers",
    );

    let user =
        namespace.user_with("oncall", &["get,create pods/portforward", "get pods", "patch pods/ephemeralcontainers"]);
    let plugin = Plugin::with(&["-n", namespace.name(), &user]);
    assert_contains(
        &plugin.run("check web").ok(),
        "would add an ephemeral container of localhost/podspy:dev, as UID 1000 with SYS_PTRACE",
    );
    assert!(ephemeral_containers(&web).is_empty());

    plugin.sample_enough("web", "--linger 15s").assert_share_above(0.8, &[SPINNING_METHOD]);
    let sidecars: Vec<_> =
        web.processes().into_iter().filter(|process| process.command.starts_with("/podspy-sidecar")).collect();
    assert!(sidecars.len() >= 2, "{sidecars:?}");
    let [first, second] = [0, 1].map(|index| format!("/proc/{}/oom_score_adj", sidecars[index].pid));
    assert_eq!(web.exec(&["cat", &first, &second]).ok(), "1000\n1000\n");
    assert_eq!(plugin.run("capture web --kind threads -o json").json()["sources"][0]["via"], "ephemeral");
    assert_eq!(items(&plugin.run("list web -o json").json()).len(), 2);
    assert_eq!(ephemeral_containers(&web).len(), 1);

    web.wait_until("the ephemeral container to end", |pod| {
        pod["status"]["ephemeralContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 0
    });
    let refusal = plugin.run("capture web --image localhost/no-such-image:1").refusal();
    assert_contains(&refusal, "container podspy-visit-2 cannot start");
    assert_eq!(restarts(&web), 0);
}

#[test]
fn under_pod_security_it_goes_without_the_capability_even_for_a_user_who_cannot_read_the_level() {
    let namespace = Namespace::unlabelled("visit-pss");
    namespace.label(&format!("{}=restricted", manifest::POD_SECURITY_LABEL));
    let api = namespace.start(&cpu_limited(manifest::go("api", &["-pprof=127.0.0.1:41234"]), "500m"));
    let user =
        namespace.user_with("oncall", &["get,create pods/portforward", "get pods", "patch pods/ephemeralcontainers"]);
    let plugin = Plugin::with(&["-n", namespace.name(), &user]);
    let checked = plugin.run("check api --kind goroutine").ok();
    assert!(
        checked.starts_with("note") && checked.contains("unless it is Go that serves pprof on another"),
        "{checked}"
    );
    plugin.folded("capture api --kind goroutine").assert_share_above(0.0, &["main.awaitOrders"]);
    assert_eq!(ephemeral_containers(&api)[0]["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
}

#[test]
fn a_pod_that_is_at_its_cpu_limit_is_sampled_at_a_usable_rate_and_keeps_its_cpu() {
    const LIMIT: f64 = 0.2;
    let namespace = Namespace::unlabelled("visit-throttled");
    let script = format!("def {SPINNING_METHOD} = loop {{ 1000.times {{ |n| n * n }} }}; {SPINNING_METHOD}");
    let busy = manifest::command("web", &["ruby", "--disable-gems", "-e", &script]);
    namespace.start(&manifest::with_app(busy, json!({"resources": {"limits": {"cpu": LIMIT, "memory": "512Mi"}}})));

    let result = Plugin::of(&namespace).run("capture web -d 10s -o json").json();
    let record = &result["sources"][0]["record"];
    let figure = |pointer| record.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("{record:#}"));
    // The pod runs for a fifth of the time, in which 99 Hz gives 20 ticks a second. The test has the node to itself.
    assert!(figure("/quality/rate") >= 5.0, "{record:#}");
    assert!(figure("/cost/cpu_seconds") <= 0.1 * LIMIT * figure("/quality/seconds"), "{record:#}");
    let rate_note = items(&record["notes"]).iter().find(|note| note["code"] == "rate_reduced");
    assert_contains(rate_note.and_then(|note| note["message"].as_str()).unwrap_or_default(), "profile=enabled");
}

#[test]
fn in_a_tight_pod_the_ephemeral_container_gives_way_and_the_app_lives() {
    let namespace = Namespace::unlabelled("visit-tight");
    let api = namespace.start(&limited(manifest::go("api", &["-idle", "-pprof=127.0.0.1:41234"]), "96Mi"));
    let plugin = Plugin::of(&namespace);

    let mut capturing = plugin.start("capture api -d 5m");
    capturing.wait_for("Capturing cpu", 1);
    curl(&[&format!("http://{}:{}/grow?mib=80", api.ip(), manifest::GO_PORT)]).unwrap().expect(200);
    assert_contains(&capturing.finish().refusal(), "error (no_headroom): podspy gave up so as not to crowd the app");
    assert_contains(&plugin.run("capture api -d 1").refusal(), "of its 96 MiB are free, where 32 must be");
    assert_eq!(restarts(&api), 0);
}

#[test]
fn on_the_hosts_network_it_answers_only_the_plugin_that_started_it() {
    let namespace = Namespace::unlabelled("visit-host");
    let web =
        namespace.start(&merged(cpu_limited(spinning_ruby("web"), "500m"), json!({"spec": {"hostNetwork": true}})));
    let plugin = Plugin::of(&namespace);
    plugin.sample_enough("web", "").assert_share_above(0.8, &[SPINNING_METHOD]);

    let container = &ephemeral_containers(&web)[0];
    let port = items(&container["env"]).iter().find(|variable| variable["name"] == "PODSPY_PORT").unwrap();
    let answer = curl(&[&format!("http://127.0.0.1:{}/v1/captures", port["value"].as_str().unwrap())]);
    assert_contains(&answer.unwrap().expect(403).text(), "only the kubectl podspy that started it");
    assert_eq!(items(&plugin.run("list web -o json").json()).len(), 1);
    assert_eq!(Plugin::of(&namespace).run("list web -o json").json(), json!([]), "another user has no secret");
}
