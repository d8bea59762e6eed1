//! `--attach` where the injected sidecar cannot: the app has another user, or is root.

use std::fs;

use podspy_tests::manifest::{self, NODE_IMAGE, annotated, cpu_limited, merged, with_app};
use podspy_tests::{Namespace, Plugin, Pod, assert_contains, eventually};
use serde_json::{Value, json};

use super::ephemeral_containers;
use crate::node::has_inspector;

/// The work is native, since V8 may credit a loop that it has optimised to the caller.
const SCRIPT: &str = "const { pbkdf2Sync } = require('node:crypto'); function spinForever() { \
                      pbkdf2Sync('a', 'b', 50000, 32, 'sha256'); setTimeout(spinForever, 50); } \
                      spinForever(); console.log('ready');";
const DUMP: &str = "capture web --attach --kind threads --format text -f -";

/// As most pods are: the spec names no user, and the container has the runtime's default capabilities.
fn with_user_of_image(mut pod: Value) -> Value {
    pod["spec"]["securityContext"] = json!({});
    pod["spec"]["containers"][0]["securityContext"] = json!({});
    pod
}

fn as_root(pod: Value) -> Value {
    merged(with_user_of_image(pod), json!({"spec": {"securityContext": {"runAsUser": 0, "runAsGroup": 0}}}))
}

fn node(name: &str) -> Value {
    cpu_limited(with_app(manifest::pod(name, NODE_IMAGE), json!({"command": ["node", "-e", SCRIPT]})), "500m")
}

fn start_node<'a>(namespace: &'a Namespace, pod: &Value) -> Pod<'a> {
    let pod = namespace.start(pod);
    eventually("Node to start", || pod.logs("app").contains("ready").then_some(()));
    pod
}

/// The user and the capabilities of each ephemeral container.
fn privileges(pod: &Pod) -> Value {
    let of = |it: &Value| json!([it["securityContext"]["runAsUser"], it["securityContext"]["capabilities"]]);
    ephemeral_containers(pod).iter().map(of).collect()
}

#[test]
fn an_app_whose_user_comes_from_its_image_is_attached_to_from_one_container_of_that_user() {
    let namespace = Namespace::profiled("attach-user");
    let web = start_node(&namespace, &with_user_of_image(node("web")));
    let plugin = Plugin::of(&namespace);
    assert_contains(&plugin.run("capture web -d 1").refusal(), "the plugin's --attach");
    let sidecar = web.sidecar();
    let denial = sidecar.failed(&web.request_capture("threads,attach=true"), "no_privilege");
    // Whether the image's group is kept depends on the container runtime.
    let group = web.exec(&["node", "-p", "process.getgid()"]).ok();
    let user = format!("1000:{}", group.trim());
    assert_contains(&denial, &format!("podspy/user={user}"));
    assert_eq!(web.logs("app").trim(), "ready");
    the_annotation_that_is_advised_works(&namespace, &user);

    plugin.folded("capture web --attach -d 2").assert_share_above(0.5, &["spinForever"]);
    let diagnosis = plugin.run("diagnose web --attach -d 2 -o json").json();
    assert_eq!(diagnosis["pods"][0]["via"], "ephemeral");
    assert_contains(&diagnosis["pods"][0]["checked"].to_string(), "blocked event loops of Node.js");
    assert_eq!(diagnosis["pods"][0]["captures"].to_string().matches("cost_to_app").count(), 2);
    assert_eq!(privileges(&web), json!([[1000, {"drop": ["ALL"], "add": ["SYS_PTRACE"]}]]));
}

fn the_annotation_that_is_advised_works(namespace: &Namespace, user: &str) {
    let named = start_node(namespace, &annotated(with_user_of_image(node("named")), "podspy/user", user));
    let sidecar = named.sidecar();
    assert_contains(&sidecar.profile(&sidecar.capture("kind=threads&attach=true"), "text").text(), "thread=main");
    namespace.kubectl(&["delete", "pod", "named", "--wait=false"]).ok();
}

#[test]
fn under_baseline_an_app_of_root_is_attached_to_with_no_more_than_its_own_capabilities() {
    let namespace = Namespace::unlabelled("attach-pss");
    namespace.label(&format!("{}=baseline", manifest::POD_SECURITY_LABEL));
    let web = start_node(&namespace, &as_root(node("web")));
    let captured = Plugin::of(&namespace).run(DUMP);
    // A kernel without Yama has no such file.
    match fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").as_deref().map_or("0", str::trim) {
        "0" => assert_contains(&captured.ok(), "thread=main"),
        scope => assert_contains(&captured.refusal(), &format!("ptrace_scope={scope}")),
    }
    assert_eq!(privileges(&web), json!([[0, {}]]));
}

#[test]
fn an_app_of_root_is_attached_to_from_a_container_with_only_sys_ptrace() {
    let namespace = Namespace::unlabelled("attach-root");
    let plugin = Plugin::of(&namespace);
    let least = json!([[0, {"drop": ["ALL"], "add": ["SYS_PTRACE"]}]]);
    let web = start_node(&namespace, &as_root(node("web")));
    let captured = plugin.run(DUMP);
    assert_contains(&captured.stderr, "as root like the app, with no capability but SYS_PTRACE");
    assert_contains(&captured.ok(), "thread=main");
    assert_eq!(privileges(&web), least);
    a_killed_container_leaves_nothing_that_the_next_capture_does_not_remove(&plugin, &web);

    // Tomcat takes long to start.
    if std::env::var_os("PODSPY_ALL_VERSIONS").is_some() {
        let shop = namespace.start(&as_root(cpu_limited(manifest::java("shop"), "1")));
        plugin.run("capture shop --attach -d 5 -f shop.jfr").ok();
        assert!(fs::read(plugin.file("shop.jfr")).unwrap().starts_with(b"FLR\0"));
        assert_eq!(privileges(&shop), least);
        assert_eq!(shop.get()["status"]["containerStatuses"][0]["restartCount"], 0);
    }
}

fn a_killed_container_leaves_nothing_that_the_next_capture_does_not_remove(plugin: &Plugin, web: &Pod) {
    let openings = || web.logs("app").matches("Debugger listening").count();
    let before = openings();
    let capturing = plugin.start("capture web --attach -d 5m");
    eventually("the inspector to open", || (openings() > before).then_some(()));
    let supervisor = web.processes().into_iter().find(|process| process.command == "/podspy-sidecar").unwrap();
    web.exec(&["kill", "-KILL", &supervisor.pid.to_string()]).ok();
    assert_contains(&capturing.finish().refusal(), "capture once more with --attach --kind threads");

    assert_contains(&plugin.run(DUMP).ok(), "thread=main");
    eventually("no inspector and no file to be left", || {
        (!has_inspector(web) && web.exec(&["ls", "-A", "/dev/shm"]).ok().trim().is_empty()).then_some(())
    });
    assert_eq!(web.get()["status"]["containerStatuses"][0]["restartCount"], 0);
}
