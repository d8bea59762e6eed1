//! Go programs that serve no pprof, from end to end.

use std::path::Path;

use podspy_tests::manifest::{self, burstable, cpu_limited};
use podspy_tests::{Namespace, Plugin, assert_contains, assert_note, id_of};
use serde_json::{Value, json};

/// The node's own CoreDNS, as a program that was not written for these tests.
fn coredns() -> Value {
    let tools = std::env::var_os("PODSPY_TOOLS").expect("the folder of tools: run `cargo xtask test`");
    let program = Path::new(&tools).join("bin/coredns").canonicalize().unwrap();
    let mut pod = manifest::command("dns", &["/coredns", "-dns.port=1053"]);
    pod["spec"]["volumes"] = json!([{"name": "program", "hostPath": {"path": program, "type": "File"}}]);
    let app = json!({
        "volumeMounts": [{"name": "program", "mountPath": "/coredns", "readOnly": true}],
        "startupProbe": {"tcpSocket": {"port": 1053}, "periodSeconds": 1, "failureThreshold": 300},
    });
    burstable(manifest::with_app(pod, app))
}

#[test]
fn the_sidecar_reads_coredns_from_its_memory() {
    let namespace = Namespace::profiled("go-memory");
    let dns = namespace.start(&coredns());
    let sidecar = dns.sidecar();

    let dump = sidecar.done(&dns.request_capture("goroutine"));
    assert_note(&dump, "no_pprof", "So podspy read its memory instead");
    let text = sidecar.profile(id_of(&dump), "text").text();
    let listening = text.split("\n\n").find(|group| group.contains("dns.(*Server).serveUDP")).unwrap_or_default();
    assert!(listening.contains("state=IO wait"), "{text}");
    sidecar.folded(&sidecar.capture("kind=wall&duration=1s")).assert_share_above(0.0, &["coremain.Run"]);
    dns.assert_sidecar_lasted_within_its_default_limits();
}

#[test]
fn the_plugin_reads_a_deadlocked_workload_that_has_neither_pprof_nor_a_sidecar() {
    let namespace = Namespace::unlabelled("go-visit");
    let pod = manifest::go("api", &["-idle", "-pprof=none", "-incident=deadlock"]);
    namespace.deploy(&cpu_limited(pod, "500m"), 1);
    let plugin = Plugin::of(&namespace);

    assert_contains(&plugin.run("check deploy/api -k goroutine").ok(), "The capture fails unless it is Go.");
    let captured = plugin.run("capture deploy/api -k goroutine -f - --format text");
    assert_contains(&captured.stderr, "So podspy read its memory instead");
    assert_eq!(captured.ok().matches("1 × state=sync.Mutex.Lock").count(), 2);
    assert_contains(&plugin.run("capture deploy/api -d 1s").refusal(), "kubectl podspy capture --perf");

    let diagnosis = plugin.run("diagnose deploy/api -d 4s").ok();
    for part in ["2 goroutines wait for a mutex", "1 in main.audit (", "Not checked: cpu"] {
        assert_contains(&diagnosis, part);
    }
}
