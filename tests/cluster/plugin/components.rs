//! Profiles of the real kubelet and API server.

use std::fs;

use podspy_tests::{Plugin, assert_contains, items, kubectl, pprof};

fn node() -> String {
    kubectl(&["get", "nodes", "-o", "name"]).ok().trim().into()
}

#[test]
fn the_kubelet_and_the_api_server_give_every_kind_or_say_why_not() {
    let plugin = Plugin::with(&[]);
    for (target, function) in [(node(), "k8s.io/kubernetes/pkg/kubelet"), ("apiserver".into(), "k8s.io/apiserver")] {
        for kind in ["heap --gc", "allocs", "goroutine"] {
            plugin.folded(&format!("capture {target} --kind {kind}")).assert_share_above(0.0, &[function]);
        }
        assert_contains(
            &plugin.run(&format!("capture {target} --kind threadcreate -f - --format text")).ok(),
            "Total threadcreate",
        );
        assert_contains(&plugin.run(&format!("capture {target} --kind goroutine --debug 2 -f -")).ok(), "[running]");
        assert!(plugin.run(&format!("capture {target} --kind trace -d 200ms -f -")).ok().starts_with("go 1."));
        assert_contains(&plugin.run(&format!("capture {target} --kind mutex")).refusal(), "mutex contention never");
        assert_contains(&plugin.run(&format!("capture {target} --kind goroutineleak")).refusal(), "needs Go 1.27");
        assert_contains(&plugin.run(&format!("capture {target} --kind wall")).refusal(), "from inside its pod");
    }
    plugin.folded(&format!("capture {} --kind block", node())).assert_share_above(0.0, &["k8s.io/"]);
    assert_contains(&plugin.run("capture apiserver --kind block").refusal(), "--contention-profiling");
    assert_contains(&plugin.run("capture node/no-such-node").refusal(), "kubectl get nodes lists them");

    let mut capturing = plugin.start("capture apiserver -d 2 -f - --format text");
    capturing.wait_for("Capturing cpu", 1);
    // These requests give the API server some work to be seen at.
    for _ in 0..5 {
        kubectl(&["get", "--raw", "/metrics"]).ok();
    }
    assert_contains(&capturing.finish().ok(), "Total cpu");
}

#[test]
fn a_missing_right_is_named_with_what_it_grants() {
    let plugin = Plugin::with(&["--as=nobody"]);
    assert_contains(
        &plugin.run(&format!("capture {}", node())).refusal(),
        "get on nodes/proxy, which amounts to a shell",
    );
    assert_contains(&plugin.run("capture apiserver").refusal(), "get on the nonResourceURL /debug/pprof/*");
}

#[test]
fn every_functions_totals_equal_those_of_go_tool_pprof() {
    let plugin = Plugin::with(&[]);
    plugin.run("capture apiserver --kind heap -f heap.pb.gz").ok();
    let file = plugin.file("heap.pb.gz");
    for (ours, theirs) in
        [("", "-nodefraction=0"), ("--focus=json --ignore=openapi", "-focus=json -ignore=openapi -nodefraction=0")]
    {
        let report = plugin.run(&format!("report heap.pb.gz --sample alloc_space -o json {ours}")).json();
        let costs =
            items(&report["functions"]).iter().map(|it| (it["self"].as_i64().unwrap(), it["total"].as_i64().unwrap()));
        let mut costs: Vec<_> = costs.collect();

        let flags = ["-top", "-sample_index=alloc_space", "-unit=B", file.to_str().unwrap()];
        let top = pprof(&theirs.split(' ').chain(flags).collect::<Vec<_>>()).ok();
        let rows = top.lines().skip_while(|line| !line.contains("flat%")).skip(1).map(|line| {
            let number =
                |column| line.split_whitespace().nth(column).unwrap().trim_end_matches('B').parse::<i64>().unwrap();
            (number(0), number(3))
        });
        let mut expected: Vec<_> = rows.collect();
        costs.sort_unstable();
        expected.sort_unstable();
        assert!(costs.len() > 20 && costs == expected, "{} functions for {}:\n{top}", costs.len(), expected.len());
    }
}

#[test]
fn credentials_may_come_from_a_program_and_another_kubeconfig() {
    let plugin = Plugin::with(&[]);
    let mut config = kubectl(&["config", "view", "--raw", "--minify", "-o", "json"]).json();
    let account = format!("exec-{}", std::process::id());
    kubectl(&["create", "serviceaccount", &account]).ok();
    let token = kubectl(&["create", "token", &account]).ok();
    let version = "client.authentication.k8s.io/v1";
    let credential =
        serde_json::json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token.trim()}});
    config["users"][0]["user"] = serde_json::json!({
        "exec": {"apiVersion": version, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never"},
    });
    let context = config["current-context"].take();
    fs::write(plugin.file("other"), config.to_string()).unwrap();
    let refusal =
        plugin.run(&format!("capture apiserver --kubeconfig other --context {}", context.as_str().unwrap())).refusal();
    kubectl(&["delete", "serviceaccount", &account]).ok();
    assert_contains(&refusal, &format!("system:serviceaccount:default:{account}"));
}
