//! However a session with the running app ends, the app runs on.

use std::io::{Read, Write};
use std::net::TcpStream;

use podspy_tests::manifest::{self, GO_PORT, merged};
use podspy_tests::{Namespace, Plugin, Pod, Running, assert_contains, curl, items};
use serde_json::{Value, json};

use super::clients::{Dap, dlv_at_breakpoint, type_lines};
use super::{Session, assert_runs_on, operator, progress};

#[track_caller]
fn assert_survived(pod: &Pod) {
    assert_runs_on(&pod.ip());
    assert_eq!(pod.get()["status"]["containerStatuses"][0]["restartCount"], 0);
}

fn wait_for_debuggers_to_end(pod: &Pod) {
    pod.wait_until("its debuggers to end", |pod| {
        items(&pod["status"]["ephemeralContainerStatuses"])
            .iter()
            .all(|status| status["state"]["terminated"].is_object())
    });
}

#[test]
fn both_clients_hit_a_breakpoint_and_neither_can_leave_the_app_stopped_or_dead() {
    let namespace = Namespace::unlabelled("debug");
    let pod = &namespace.deploy(&operator("operator"), 1)[0];
    let rights = ["get,create pods/portforward", "get,list pods", "get deployments", "patch pods/ephemeralcontainers"];
    let plugin = Plugin::with(&["-n", namespace.name(), &namespace.user_with("developer", &rights)]);
    let mut session = Session::start(&plugin, "deploy/operator");
    assert_eq!(session.launch["substitutePath"], json!([{"from": "${workspaceFolder}", "to": "podspy.test/app"}]));
    assert_runs_on(&pod.ip());
    assert_contains(&plugin.run("debug deploy/operator --port 0").refusal(), "already_traced");
    a_stranger_gets_no_answer(pod);

    let mut dlv = dlv_at_breakpoint(&session.address);
    assert_eq!(progress(&pod.ip()), None);
    dlv.type_line("call main.fillCache()");
    dlv.wait_for("podspy_runs_no_function", 1);
    // The two answers agree to kill the server and to kill the process.
    type_lines(&mut dlv, &["exit", "y", "y"]);
    session.plugin.wait_for("Delve has let go", 1);
    assert_survived(pod);

    let dlv = dlv_at_breakpoint(&session.address);
    dlv.signal("KILL");
    session.plugin.wait_for("Delve has let go", 2);
    assert_survived(pod);

    let mut dap = Dap::at_breakpoint(&session.address, &session.launch);
    assert_eq!(dap.frame["source"]["path"], "/home/me/app/operator.go");
    let refused = dap.answer("evaluate", json!({"expression": "call main.fillCache()", "context": "repl"}));
    assert_contains(&refused.to_string(), "podspy runs no function");
    dap.request("disconnect", json!({"terminateDebuggee": true}));
    session.plugin.wait_for("Delve has let go", 3);
    assert_survived(pod);

    // A halt while the app is stopped leaves a signal pending, which would kill the app.
    let dlv = dlv_at_breakpoint(&session.address);
    let mut halter = TcpStream::connect(&session.address).unwrap();
    let halt = json!({"id": 1, "method": "RPCServer.Command", "params": [{"name": "halt"}]});
    halter.write_all(halt.to_string().as_bytes()).unwrap();
    assert_eq!(halter.read(&mut [0]).unwrap(), 1);
    drop((dlv, halter));
    session.plugin.wait_for("Delve has let go", 4);
    assert_survived(pod);

    // A step that another goroutine's breakpoint cuts short leaves breakpoints behind, which would kill it too.
    let mut dlv = dlv_at_breakpoint(&session.address);
    type_lines(&mut dlv, &["clear 1", "break main.grow", "continue"]);
    dlv.wait_for("Breakpoint 2 set", 1);
    let request = Running::program("curl", &["-sf", &format!("http://{}:{GO_PORT}/grow?mib=4", pod.ip())]);
    type_lines(&mut dlv, &["break main.reconcile", "stepout"]);
    dlv.wait_for("hit during stepout", 1);
    dlv.signal("KILL");
    session.plugin.wait_for("Delve has let go", 5);
    request.finish().ok();
    assert_survived(pod);

    let _stopped = Dap::at_breakpoint(&session.address, &session.launch);
    session.plugin.signal("INT");
    assert_contains(&session.plugin.finish().warnings(), "Delve has let go, and the app runs on");
    assert_survived(pod);
}

fn a_stranger_gets_no_answer(pod: &Pod) {
    let terms = &pod.get()["spec"]["ephemeralContainers"][0]["env"][0]["value"];
    let terms: Value = serde_json::from_str(terms.as_str().unwrap()).unwrap();
    let forward = pod.port_forward(terms["port"].as_u64().unwrap() as u16);
    let mut stream = TcpStream::connect(forward.url("").trim_start_matches("http://")).unwrap();
    let request = json!({"id": 1, "method": "RPCServer.GetVersion", "params": [{}]});
    let greeting = format!("{}\n\"client\"\n{request}\n", terms["secret_sha256"].as_str().unwrap());
    stream.write_all(greeting.as_bytes()).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0, "the hash in the spec is not the secret");
}

#[test]
fn a_killed_plugin_a_lost_network_and_the_time_limit_each_let_the_app_go() {
    let namespace = Namespace::unlabelled("debug-end");
    // The spec does not say its user, so the debugger must find that out.
    let pod = namespace.start(&merged(
        operator("operator"),
        json!({"spec": {"securityContext": {"runAsUser": null, "runAsGroup": null}}}),
    ));
    let plugin = Plugin::of(&namespace);
    // To the pod, a plugin that has frozen with its connections open is a network that has gone.
    for (flags, signal) in [("", "KILL"), ("", "STOP"), ("--duration 20s", "CONT")] {
        let session = Session::start(&plugin, &format!("operator {flags}"));
        let _stopped = dlv_at_breakpoint(&session.address);
        session.plugin.signal(signal);
        assert_survived(&pod);
        wait_for_debuggers_to_end(&pod);
        if !flags.is_empty() {
            assert_contains(&session.plugin.finish().warnings(), "The time limit is up");
        }
    }
}

#[test]
fn the_app_is_let_go_before_its_liveness_probe_kills_it() {
    let namespace = Namespace::unlabelled("debug-guard");
    let probe = json!({"httpGet": {"path": "/health", "port": GO_PORT}, "periodSeconds": 4, "timeoutSeconds": 2});
    let pod = namespace.start(&manifest::with_app(operator("operator"), json!({"livenessProbe": probe})));
    let lease = json!({"holderIdentity": "operator_1f0c", "leaseDurationSeconds": 60});
    namespace
        .create(&merged(manifest::object("Lease", "leader", lease), json!({"apiVersion": "coordination.k8s.io/v1"})))
        .ok();
    let plugin = Plugin::of(&namespace);

    let mut session = Session::start(&plugin, "operator");
    assert_contains(&session.plugin.stderr(), "may stand still for 6 s, or its liveness probe could get it killed");
    assert_contains(&session.plugin.stderr(), "It is the leader by lease leader, of 60 s");
    let _stopped = dlv_at_breakpoint(&session.address);
    session.plugin.wait_for("stood still for as long as it may", 1);
    assert_survived(&pod);

    // The session goes on, for the next client.
    let mut dlv = super::clients::dlv(&session.address);
    dlv.type_line("break main.fillCache");
    dlv.wait_for("Breakpoint 1 set", 1);

    // That client has stopped the app, so this debugger stays on after its session, and the next must wait for it.
    session.plugin.wait_for("Delve lets go, unless", 2);
    session.plugin.signal("INT");
    session.plugin.finish().ok();
    let next = Session::start(&plugin, "operator");
    assert_contains(&next.plugin.stderr(), "Waiting for podspy-debug-1 to leave");
    assert_survived(&pod);
}

#[test]
fn the_app_is_let_go_before_its_memory_limit_kills_it() {
    let namespace = Namespace::unlabelled("debug-memory");
    let limit = json!({"resources": {"limits": {"memory": "160Mi"}}});
    let pod = namespace.start(&manifest::with_app(operator("operator"), limit));
    let plugin = Plugin::of(&namespace);
    let session = Session::start(&plugin, "operator");

    let mut dlv = super::clients::dlv(&session.address);
    type_lines(&mut dlv, &["break main.fillCache", "continue"]);
    dlv.wait_for("Breakpoint 1 set", 1);
    curl(&[&format!("http://{}:{GO_PORT}/grow?mib=135", pod.ip())]).unwrap().expect(200);
    assert_contains(&session.plugin.finish().refusal(), "so it has let go. Use --copy");
    assert_survived(&pod);
    wait_for_debuggers_to_end(&pod);
    assert_contains(&plugin.run("debug operator --port 0").refusal(), "before it attaches. Use --copy");
    assert_survived(&pod);
}

#[test]
fn a_trace_prints_calls_with_their_arguments_while_the_app_works_on() {
    let namespace =
        Namespace::profiled_with("debug-trace", json!({"labels": {manifest::POD_SECURITY_LABEL: "privileged"}}));
    let pod = namespace.start(&operator("operator"));
    let plugin = Plugin::of(&namespace);
    assert_contains(&plugin.run("debug operator --trace Reconcile").refusal(), "Near it are: main.reconcile");
    wait_for_debuggers_to_end(&pod);

    let mut tracing = plugin.start("debug operator --trace reconcile");
    tracing.wait_for("main.reconcile(name=\"cart\", generation=", 15);
    assert_contains(&tracing.stdout(), "of=&{Namespace: \"shop\", Name: \"cart\"})");
    tracing.wait_for("the rest are not shown", 1);
    assert_runs_on(&pod.ip());
    let targets = pod.sidecar().get("/v1/targets").expect(200).json();
    assert_eq!(items(&targets).len(), 1, "Delve is not the app: {targets:#}");
    tracing.signal("INT");
    tracing.finish().ok();
    assert_survived(&pod);
}
