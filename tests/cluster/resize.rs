//! Pods that are resized in place, as a VPA does it.

use std::time::Duration;

use podspy_tests::manifest::{self, SPINNING_METHOD, annotated, with_app};
use podspy_tests::{Namespace, Plugin, Pod, assert_contains, curl, eventually, items};
use serde_json::{Value, json};

const MEBIBYTE: u64 = 1 << 20;

fn guaranteed(name: &str, cpu: &str, memory: &str) -> Value {
    let amounts = json!({"cpu": cpu, "memory": memory});
    json!({"name": name, "resources": {"requests": amounts, "limits": amounts}})
}

#[track_caller]
fn resize(namespace: &Namespace, pod: &Pod, spec: Value) {
    let patch = json!({"spec": spec}).to_string();
    namespace.kubectl(&["patch", "pod", pod.name(), "--subresource=resize", "-p", &patch]).ok();
}

fn memory_limit(status: &Value) -> &Value {
    &status["resources"]["limits"]["memory"]
}

/// The PID of the sidecar's process in `role`, and the memory that it has confined itself to.
fn cap_of(pod: &Pod, role: &str) -> Option<(u32, u64)> {
    let command = format!("/podspy-sidecar {role}");
    let pid = pod.processes().into_iter().find(|process| process.command.ends_with(&command))?.pid;
    let limits = pod.exec(&["cat", &format!("/proc/{pid}/limits")]).ok();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max data size"))?;
    Some((pid, line.split_whitespace().next()?.parse().ok()?))
}

#[test]
fn rules_and_the_sidecars_own_caps_follow_a_resize_and_nothing_restarts() {
    let namespace = Namespace::profiled("resize");
    let script = format!(
        "def {SPINNING_METHOD} = loop {{ 100_000.times {{ |n| n * n }}; sleep 0.005 }}
         $ballast = 'x' * (64 << 20)
         {SPINNING_METHOD}"
    );
    let pod = manifest::command("web", &["ruby", "--disable-gems", "-e", &script]);
    let pod = annotated(with_app(pod, guaranteed("app", "200m", "512Mi")), "podspy/history", "1m");
    let web = namespace.start(&annotated(pod, "podspy/when", "memory>40%"));
    let sidecar = web.sidecar();
    let (sampler, _) = eventually("history's sampler to take its share of 128Mi", || {
        cap_of(&web, "sample").filter(|&(_, bytes)| bytes == 46 * MEBIBYTE)
    });
    assert_eq!(sidecar.rule("memory>40%")["fired_at"], json!([]));

    let containers = [guaranteed("app", "300m", "128Mi")];
    resize(
        &namespace,
        &web,
        json!({"containers": containers, "initContainers": [guaranteed("podspy", "200m", "68Mi")]}),
    );
    assert_contains(&web.wait_for_sidecar_log(&["rule fired", "memory>40%"]), "of 128 MiB in use");
    eventually("the same sampler to take its share of 68Mi", || {
        cap_of(&web, "sample").filter(|&cap| cap == (sampler, 18 * MEBIBYTE))
    });
    sidecar.folded(&sidecar.sample_few("kind=cpu")).assert_share_above(0.8, &[SPINNING_METHOD]);
    assert_eq!(cap_of(&web, "serve").map(|(_, bytes)| bytes), Some(12 * MEBIBYTE));

    let status = &web.get()["status"];
    assert_eq!(status["qosClass"], "Guaranteed");
    assert_eq!(["containerStatuses", "initContainerStatuses"].map(|list| &status[list][0]["restartCount"]), [0, 0]);
}

#[test]
fn an_ephemeral_container_gives_way_at_the_limit_that_is_in_force_after_a_resize() {
    let namespace = Namespace::unlabelled("resize-visit");
    let pod = manifest::go("api", &["-idle", "-pprof=127.0.0.1:41234"]);
    let api = namespace.start(&with_app(pod, guaranteed("app", "300m", "512Mi")));
    let plugin = Plugin::of(&namespace);
    let mut capturing = plugin.start("capture api -d 5m");
    capturing.wait_for("Capturing cpu", 1);

    resize(&namespace, &api, json!({"containers": [guaranteed("app", "300m", "96Mi")]}));
    api.wait_until("the resize", |pod| memory_limit(&pod["status"]["containerStatuses"][0]) == "96Mi");
    // Far from its limit, the container looks only once a second.
    std::thread::sleep(Duration::from_secs(1));
    curl(&[&format!("http://{}:{}/grow?mib=80", api.ip(), manifest::GO_PORT)]).unwrap().expect(200);
    assert_contains(&capturing.finish().refusal(), "of its 96 MiB are free, where 16 must be");

    // No node has this many cores, so the spec keeps a limit that never comes into force.
    resize(&namespace, &api, json!({"containers": [guaranteed("app", "5000", "1Gi")]}));
    assert_contains(&plugin.run("capture api -d 1").refusal(), "of its 96 MiB are free, where 32 must be");
    let pod = api.get();
    let second = items(&pod["spec"]["ephemeralContainers"]).iter().find(|it| it["name"] == "podspy-visit-2").unwrap();
    let variables = items(&second["env"]);
    let terms = variables.iter().find(|variable| variable["name"] == "PODSPY_VISIT").unwrap();
    assert_contains(terms["value"].as_str().unwrap(), &format!("\"memory_bytes\":{}", 96 * MEBIBYTE));
    assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
}
