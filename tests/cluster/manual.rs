//! The commands in the README and the docs, as they are written there.

use std::fs;
use std::path::{Path, PathBuf};

use podspy_tests::manifest::{self, SPINNING_METHOD, cpu_limited};
use podspy_tests::{Namespace, Plugin, Running, Sidecar, assert_contains, checkout, kubectl, requested_id, run};
use serde_json::json;

/// A line that holds one of these is not run here. Any other is, so a new command is tested or gets a reason.
const LEFT_OUT: [(&str, &str); 7] = [
    ("cargo ", "it builds, or runs these tests"),
    ("helm ", "it would disturb the other tests: see lifecycle/releases.rs"),
    ("rollout restart", "the pod is injected from the start"),
    ("--perf", "it needs a compiled program: see perf.rs"),
    ("--attach", "it needs Node.js or Java: see plugin/attach.rs"),
    ("--binary", "it needs a Go build: see debugging/copies.rs"),
    ("--kind retained", "it needs a rule to have fired: see leak.rs"),
];
/// This page's commands need the collector, and lifecycle/collector runs the like.
const LEFT_OUT_PAGE: &str = "docs/collector.md";

/// Commands that go on until Ctrl-C, and what each prints once it is at work.
const LONG_RUNNING: [(&str, &str); 3] =
    [("--trace", "main.reconcile(name="), ("podspy debug", "\"substitutePath\""), ("podspy open", "Forwarding")];

/// No short time is sure to give a sample on a full node. So the test stops these captures once they have enough.
const UNTIL_ENOUGH: &str = "--duration 5m --rate 299";
const ANNOTATED_UNTIL_ENOUGH: &str = "5m,rate=299";

fn commands_in(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap().replace("\\\n", " ");
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let lines = blocks.flat_map(str::lines).filter(|line| !LEFT_OUT.iter().any(|(part, _)| line.contains(part)));
    lines.map(String::from).collect()
}

/// Changes an example's names to what exists here, and how long its capture lasts.
fn adapted(line: &str, namespace: &str, pod: &str, node: &str) -> String {
    let changes = [
        (" shop ", format!(" {namespace} ")),
        ("web-7d9c", pod.into()),
        (" web ", format!(" {pod} ")),
        (" api ", format!(" {pod} ")),
        (" -d 10s", String::new()),
        ("capture deploy/web", format!("capture deploy/web {UNTIL_ENOUGH}")),
        ("diagnose deploy/web", "diagnose deploy/web --duration 1s".into()),
        ("top deploy/web", "top deploy/web --duration 1s".into()),
        ("node/worker-1", node.into()),
        ("Reconcile", "reconcile".into()),
        ("capture=30s", format!("capture={ANNOTATED_UNTIL_ENOUGH}")),
    ];
    changes.iter().fold(line.into(), |line, (from, to)| line.replace(from, to))
}

/// Returns a shell in `folder`, whose kubectl defaults to the namespace, and whose curl fails on an error's status.
fn shell(folder: &Path, namespace: &Namespace) -> impl Fn(&str) -> Running + use<> {
    let config = folder.join("kubeconfig");
    fs::write(&config, kubectl(&["config", "view", "--raw"]).ok()).unwrap();
    let config = config.to_str().unwrap();
    kubectl(&["config", "set-context", "--current", "--kubeconfig", config, "--namespace", namespace.name()]).ok();
    fs::write(folder.join(".curlrc"), "fail-with-body").unwrap();
    let folder = folder.to_str().unwrap().to_owned();
    move |line| {
        let settings = "KUBECONFIG=$0/kubeconfig KUBECACHEDIR=$0 CURL_HOME=$0 PPROF_TMPDIR=$0 BROWSER=true";
        Running::program("bash", &["-c", &format!("cd $0; export {settings}; exec </dev/null {line}"), &folder])
    }
}

#[test]
fn the_commands_in_the_docs_work_as_they_are_written() {
    let namespace = Namespace::profiled("manual");
    let mut both = cpu_limited(manifest::spinning_ruby("web"), "300m");
    let go = manifest::with_app(manifest::go("api", &["-idle"]), json!({"name": "go"}));
    both["spec"]["containers"].as_array_mut().unwrap().push(go["spec"]["containers"][0].clone());
    let web = &namespace.deploy(&both, 1)[0];
    namespace.deploy(&manifest::burstable(manifest::operator("operator")), 1);
    let node = kubectl(&["get", "nodes", "-o", "name"]).ok();

    let plugin = Plugin::of(&namespace);
    let sidecar = web.sidecar();
    for file in ["before.pb.gz", "after.pb.gz"] {
        fs::write(plugin.file(file), sidecar.profile(&sidecar.sample_few("kind=cpu"), "pprof").body).unwrap();
    }
    let start = shell(&plugin.file(""), &namespace);

    let mut pages: Vec<PathBuf> =
        fs::read_dir(checkout().join("docs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    pages.retain(|page| page.extension().is_some_and(|it| it == "md") && !page.ends_with(LEFT_OUT_PAGE));
    pages.sort();
    let mut background = Vec::new();
    for line in [checkout().join("README.md")].iter().chain(&pages).flat_map(|page| commands_in(page)) {
        let line = adapted(&line, namespace.name(), web.name(), node.trim());
        let mut running = start(line.trim_end_matches('&'));
        if line.ends_with('&') {
            running.wait_for("Forwarding from", 1);
            background.push(running);
            continue;
        }
        if let Some((_, at_work)) = LONG_RUNNING.iter().find(|(part, _)| line.contains(part)) {
            running.wait_for(at_work, 1);
            running.signal("INT");
        }
        if line.contains(UNTIL_ENOUGH) {
            plugin.interrupt_with_enough_samples(&mut running, web.name());
        }
        // A person reads on only when the capture is done.
        if let Some(id) = requested_id(&running.finish().warnings()) {
            if line.contains(ANNOTATED_UNTIL_ENOUGH) {
                sidecar.stop_after(id, Sidecar::FEW_SAMPLES);
            }
            sidecar.finished(id);
        }
    }

    for file in ["web.svg", "web.html", "change.svg", "change.html"] {
        assert_contains(&fs::read_to_string(plugin.file(file)).unwrap(), SPINNING_METHOD);
    }
    run("gzip", &["--test", plugin.file("kubelet.pb.gz").to_str().unwrap()]).ok();
}
