//! Planted incidents, each beside a healthy twin. `diagnose` must name the cause first, and find nothing in the twin.
//!
//! The programs are in tests/apps/incidents. They measure their work in CPU time, so any machine has the same load.

use std::{fs, thread};

use podspy_tests::manifest::{self, PYTHON_IMAGE, RAILS_IMAGE, annotated, cpu_limited, merged, with_app};
use podspy_tests::{Namespace, Plugin, eventually, items, pprof_of};
use serde_json::{Value, json};

struct Incident {
    code: &'static str,
    /// What the finding must say.
    evidence: &'static [&'static str],
    ill: Value,
    twin: Value,
}

impl Incident {
    /// The program of the ill pod gets the argument `ill`.
    fn by_argument(code: &'static str, program: &str, evidence: &'static [&'static str]) -> Self {
        let name = code.replace('_', "-");
        Self { code, evidence, ill: app(&name, &format!("{program} ill")), twin: app(&format!("{name}-twin"), program) }
    }

    fn with_both(self, change: impl Fn(Value) -> Value) -> Self {
        Self { ill: change(self.ill), twin: change(self.twin), ..self }
    }
}

/// These use little CPU, so they all run side by side.
#[test]
fn diagnose_names_each_planted_cause_first_and_finds_nothing_in_its_twin() {
    let oom_loop = Incident::by_argument("oom_killed", "leak.py", &["OOM-killed", "64Mi"])
        .with_both(|pod| annotated(with_resources(pod, "limits", "memory", "64Mi"), "podspy/when", "exit"));
    let incidents = [
        oom_loop,
        Incident {
            code: "cpu_throttled",
            evidence: &["of its 100m limit on average, but in bursts"],
            ill: cpu_limited(app("cpu-throttled", "pool.rb 2 8"), "100m"),
            twin: with_resources(app("cpu-throttled-twin", "pool.rb 2 8"), "limits", "cpu", "1"),
        },
        Incident {
            code: "lock_contended",
            evidence: &["waiting for the GVL", "render_invoice"],
            ill: app("lock-contended", "pool.rb 12 12"),
            twin: app("lock-contended-twin", "pool.rb 1 12"),
        },
        Incident::by_argument("gc_heavy", "garbage.rb", &["collecting garbage", "tidy_up"]),
        Incident::by_argument("loop_blocked", "event_loop.py", &["look_up_user"]),
        Incident::by_argument("slow_downstream", "downstream.py", &["127.0.0.1:9001", "fetch_tax"]),
        Incident::by_argument("threads_stuck", "deadlock.py", &["2 threads", "1 in reconcile", "1 in transfer"])
            .with_both(as_root),
    ];
    let namespace = namespace_with_programs();
    namespace.create(&manifest::list(incidents.iter().flat_map(|it| [it.ill.clone(), it.twin.clone()]))).ok();
    for incident in &incidents {
        namespace.pod(name_of(&incident.twin)).wait_ready();
        let ill = namespace.pod(name_of(&incident.ill));
        if incident.code == "oom_killed" {
            ill.wait_until("a restart", |pod| pod["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(0));
        } else {
            ill.wait_ready();
        }
    }
    // Seven diagnoses at once would crowd two cores, so the programs that need a CPU have a turn of their own.
    let (working, sleeping): (Vec<_>, Vec<_>) =
        incidents.iter().partition(|incident| incident.ill["spec"]["containers"][0]["image"] == RAILS_IMAGE);
    let check = |incident: &Incident| {
        assert_named_first(&findings_of_ill(&namespace, &incident.ill), incident);
        assert_healthy(&findings_with_a_cpu(&namespace, &incident.twin), incident);
    };
    thread::scope(|scope| {
        for incident in sleeping {
            scope.spawn(move || check(incident));
        }
    });
    thread::scope(|scope| {
        for incident in working {
            scope.spawn(move || check(incident));
        }
        a_finding_leads_wherever_a_capture_is_told(&namespace, "threads-stuck");
    });
}

fn a_finding_leads_wherever_a_capture_is_told(namespace: &Namespace, pod: &str) {
    const LEAD: &str = "Finding: In container app, 2 threads waited for a lock";
    let plugin = Plugin::of(namespace);
    for command in ["capture -k wall -d 6s -f captured.pb.gz", "get -f fetched.pb.gz"] {
        let said = plugin.run(&format!("{command} {pod}")).warnings();
        let first = said.lines().find(|line| line.starts_with("Finding: ") || line.contains(" samples of "));
        assert!(first.is_some_and(|line| line.starts_with(LEAD)), "{said}");
    }
    let file = fs::read(plugin.file("fetched.pb.gz")).unwrap();
    assert!(pprof_of(&file, &["-comments"]).starts_with(LEAD));
    namespace.pod(pod).wait_for_sidecar_log(&["WARN", &format!("capture done: {LEAD}")]);
}

/// The two pods share a CPU with a neighbour that never rests, and differ only in their requests.
#[test]
fn diagnose_names_a_crowded_node_unless_the_pods_request_protects_it() {
    let requesting = |cpu, name, line| with_resources(app(name, line), "requests", "cpu", cpu);
    let incident = Incident {
        code: "node_contended",
        evidence: &["The node is crowded"],
        ill: requesting("1m", "victim", "neighbour.py 40 400"),
        twin: requesting("900m", "twin", "neighbour.py 40 400"),
    };
    let namespace = namespace_with_programs();
    namespace.create(&manifest::list([incident.ill.clone(), incident.twin.clone()])).ok();
    for pod in [&incident.ill, &incident.twin] {
        namespace.pod(name_of(pod)).wait_ready();
    }
    let hog = requesting("250m", "hog", "neighbour.py 1000 0");
    namespace.start(&merged(hog, json!({"metadata": {"labels": {"profile": "disabled"}}})));
    thread::scope(|scope| {
        scope.spawn(|| assert_named_first(&findings(&namespace, &incident.ill), &incident));
        assert_healthy(&findings_with_a_cpu(&namespace, &incident.twin), &incident);
    });
}

fn findings(namespace: &Namespace, pod: &Value) -> Vec<Value> {
    let diagnosis = Plugin::of(namespace).run(&format!("diagnose {} -d 6s -o json", name_of(pod))).json();
    assert!(diagnosis["findings"].is_array(), "{diagnosis:#}");
    eprintln!("{}: {:#}", name_of(pod), diagnosis["findings"]);
    items(&diagnosis["findings"]).to_vec()
}

/// Other work on the machine may truly crowd a pod for a while, which says nothing about what was planted in it.
fn findings_with_a_cpu(namespace: &Namespace, pod: &Value) -> Vec<Value> {
    eventually(&format!("a diagnosis of {} on a node that is not crowded", name_of(pod)), || {
        Some(findings(namespace, pod)).filter(|found| found.iter().all(|finding| finding["code"] != "node_contended"))
    })
}

/// Crowding may also leave the sidecar too few samples to find anything. Any other first finding is final.
fn findings_of_ill(namespace: &Namespace, pod: &Value) -> Vec<Value> {
    eventually(&format!("a finding in {} that is not a crowded node", name_of(pod)), || {
        Some(findings(namespace, pod)).filter(|found| found.first().is_some_and(|it| it["code"] != "node_contended"))
    })
}

fn assert_named_first(found: &[Value], Incident { code, evidence, .. }: &Incident) {
    let message = found.first().filter(|first| first["code"] == *code).and_then(|first| first["message"].as_str());
    let is_named = message.is_some_and(|message| evidence.iter().all(|part| message.contains(part)));
    assert!(is_named, "{code} with {evidence:?} is not the first of {found:#?}");
}

fn assert_healthy(found: &[Value], incident: &Incident) {
    assert!(found.is_empty(), "the twin of {} has {found:#?}", incident.code);
}

pub fn namespace_with_programs() -> Namespace {
    let namespace = Namespace::profiled("planted");
    namespace.kubectl(&["create", "configmap", "incidents", "--from-file=tests/apps/incidents"]).ok();
    namespace
}

/// A pod that runs `line`, which is a program's name and its arguments.
pub fn app(name: &str, line: &str) -> Value {
    // The Ruby programs work for a tenth of the time, and the others mostly sleep. All the requests fit on two cores.
    let (image, interpreter, cpu) = if line.contains(".rb") {
        (RAILS_IMAGE, "ruby --disable-gems", "150m")
    } else {
        (PYTHON_IMAGE, "python3", "40m")
    };
    let command = format!("{interpreter} /incidents/{line}");
    let volumes = json!([{"name": "incidents", "configMap": {"name": "incidents"}}]);
    let app = json!({
        "command": Vec::from_iter(command.split(' ')),
        "volumeMounts": [{"name": "incidents", "mountPath": "/incidents"}],
        "resources": {"requests": {"cpu": cpu}},
        "startupProbe": {
            "exec": {"command": ["cat", "/tmp/ready"]},
            "periodSeconds": 2,
            "timeoutSeconds": 10,
            "failureThreshold": 60,
        },
    });
    with_app(merged(manifest::pod(name, image), json!({"spec": {"volumes": volumes}})), app)
}

/// The sidecar then has another user than the app, and the kernel tells it less.
fn as_root(mut pod: Value) -> Value {
    pod["spec"]["securityContext"] = json!({});
    with_app(pod, json!({"securityContext": {"runAsUser": 0}}))
}

pub fn with_resources(pod: Value, bound: &str, resource: &str, amount: &str) -> Value {
    with_app(pod, json!({"resources": {bound: {resource: amount}}}))
}

fn name_of(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().expect("a named pod")
}
