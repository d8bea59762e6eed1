//! Perf events in real pods: under the runtime's seccomp profile, as non-root, and against real policies.

use podspy_tests::manifest::{self, GO_HOT_FUNCTION, NATIVE_HOT_FUNCTION, annotated, copy_of, cpu_limited, merged};
use podspy_tests::{Namespace, Plugin, Pod, assert_contains, assert_note, eventually, items, sidecar_of};
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

const PTRACE: CapabilitySet = CapabilitySet::SYS_PTRACE;
const BOTH: CapabilitySet = PTRACE.union(CapabilitySet::PERFMON);
const NONE: CapabilitySet = CapabilitySet::empty();

fn asking(pod: Value) -> Value {
    annotated(pod, "podspy/perf", "true")
}

/// The C program, beside a container `app` from which a test can look at the pod's processes.
fn native_beside_a_shell(name: &str) -> Value {
    let native = cpu_limited(manifest::native(name), "500m");
    let native = manifest::with_app(native, json!({"name": "native", "args": ["/dev/zero"]}));
    let mut pod = manifest::sleeper(name);
    pod["spec"]["containers"].as_array_mut().unwrap().push(native["spec"]["containers"][0].clone());
    pod
}

fn added_capabilities(pod: &Pod) -> Vec<Value> {
    let added = |container: &Value| container["securityContext"]["capabilities"]["add"].clone();
    let mut containers = items(&pod.get()["spec"]["ephemeralContainers"]).to_vec();
    // The API server does not keep them in the order in which they were added.
    containers.sort_by_key(|container| container["name"].to_string());
    containers.iter().map(added).collect()
}

/// Asserts what each thread of the sidecar's process in this role holds.
#[track_caller]
fn assert_holds(pod: &Pod, role: &str, permitted: CapabilitySet, effective: CapabilitySet) {
    let command = format!("/podspy-sidecar {role}");
    let line = |name, set: CapabilitySet| format!("{name}:\t{:016x}", set.bits());
    let mut wanted = vec!["NoNewPrivs:\t1".to_owned(), "Seccomp:\t2".to_owned()];
    wanted.extend([line("CapInh", NONE), line("CapAmb", NONE), line("CapPrm", permitted), line("CapEff", effective)]);
    // A worker may be just starting, and the sampler may be opening an event.
    eventually(&format!("{command} to have {wanted:?}"), || {
        let pid = pod.processes().into_iter().find(|process| process.command == command.trim())?.pid;
        let grep = format!("grep -hE '^(Cap(Inh|Amb|Prm|Eff)|NoNewPrivs|Seccomp):' /proc/{pid}/task/*/status");
        let found = pod.exec(&["sh", "-c", &grep]).stdout;
        eprintln!("{command}:\n{found}");
        (!found.is_empty() && found.lines().all(|line| wanted.iter().any(|it| it == line))).then_some(())
    });
}

#[test]
fn a_native_program_gives_its_true_shares_and_only_the_sampler_and_its_ancestors_keep_the_capability() {
    let namespace = Namespace::profiled("perf");
    let admitted = namespace.dry_run(&asking(native_beside_a_shell("plain"))).json();
    // This is what the chart's sidecar.runAsRoot makes of it.
    let mut as_root = copy_of(&admitted, "root");
    let context = &mut as_root["spec"]["initContainers"][0]["securityContext"];
    *context = merged(context.take(), json!({"runAsUser": 0, "runAsGroup": 0, "runAsNonRoot": false}));
    namespace.create(&as_root).ok();
    namespace.create(&asking(native_beside_a_shell("plain"))).ok();

    for (name, always_effective) in [("plain", NONE), ("root", PTRACE)] {
        let pod = namespace.pod(name);
        pod.wait_ready();
        let sidecar = pod.sidecar();
        let id = sidecar.start_capture("duration=5m&container=native");
        assert_holds(&pod, "", BOTH, always_effective);
        assert_holds(&pod, "serve", BOTH, always_effective);
        assert_holds(&pod, "sample", BOTH, PTRACE);
        assert_holds(&pod, "watch", PTRACE, PTRACE);
        sidecar.wait_for_record(&id, "200 samples", |record| record["samples"].as_u64() >= Some(200));
        sidecar.stop(&id);
        // Each tolerance is over five standard errors.
        let folded = sidecar.folded(&id);
        folded.assert_share_near(0.375, 0.18, &["main", "dispatch", NATIVE_HOT_FUNCTION, "hash"]);
        // SYS_PTRACE alone would give samples too, but none of a thread that is in the kernel.
        folded.assert_share_near(0.5, 0.18, &["main", "read_orders"]);
    }
}

#[test]
fn under_baseline_the_pod_runs_without_the_capability_and_each_part_names_the_obstacle() {
    const REASON: &str = r#"enforces Pod Security "baseline""#;
    let namespace = Namespace::profiled_with("perf-pss", json!({"labels": {manifest::POD_SECURITY_LABEL: "baseline"}}));
    let created = namespace.create(&asking(cpu_limited(manifest::native("orders"), "300m")));
    assert_eq!(sidecar_of(&created.objects()[0]).unwrap()["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
    assert_contains(&created.warnings(), "podspy/perf gives this pod's sidecar no PERFMON");

    let orders = namespace.pod("orders");
    orders.wait_ready();
    let sidecar = orders.sidecar();
    let id = sidecar.capture("duration=2s");
    assert_note(&sidecar.record(&id), "no_perf", REASON);
    assert!(sidecar.folded(&id).total() > 0);

    let plugin = Plugin::of(&namespace);
    assert_contains(&plugin.run("check orders").stdout, "its sidecar has no PERFMON for perf events, because");
    assert_contains(&plugin.run("capture orders --perf -d 2 -f cpu.pb.gz").stderr, REASON);
    assert_eq!(added_capabilities(&orders), [Value::Null; 0], "another container would have done no better");
}

#[test]
fn the_flag_profiles_go_without_pprof_from_a_container_of_its_own() {
    let namespace = Namespace::unlabelled("perf-flag");
    let api = namespace.start(&cpu_limited(manifest::go("api", &["-pprof=none"]), "500m"));
    let plugin = Plugin::of(&namespace);
    assert_contains(&plugin.run("capture api -d 1").refusal(), "--perf");

    // The container stays until the test is done with it, however slow the machine.
    let first = plugin.run("capture api --perf -d 1 --linger 5m -f first.pb.gz");
    assert_contains(&first.stderr, "podspy-visit-2 with PERFMON, a capability that can observe the whole node");
    plugin.folded("capture api --perf -d 5").assert_share_above(0.4, &["main.repeat", GO_HOT_FUNCTION]);
    assert_eq!(added_capabilities(&api), [json!(["SYS_PTRACE"]), json!(["SYS_PTRACE", "PERFMON"])]);
}

#[test]
fn where_a_policy_refuses_only_perfmon_the_flag_says_so_and_still_gives_cpu_by_thread() {
    let namespace = Namespace::profiled("perf-policy");
    let orders = namespace.start(&cpu_limited(manifest::native("orders"), "300m"));
    let _policy = Policy::against_perfmon(&namespace);
    let plugin = Plugin::of(&namespace);
    assert_contains(&plugin.run("capture orders -d 1").refusal(), "--perf");
    eventually("the policy to hold", || {
        plugin.run("check orders --perf").stdout.contains("no PERFMON, because an admission policy").then_some(())
    });

    let result = plugin.run("capture orders --perf -d 2 -o json").json();
    assert_eq!(result["sources"][0]["via"], "ephemeral");
    assert_note(&result["sources"][0]["record"], "no_perf", "an admission policy forbids it");
    assert_eq!(added_capabilities(&orders), [json!(["SYS_PTRACE"])]);
    assert_contains(&orders.get()["spec"]["ephemeralContainers"][0]["env"].to_string(), r#"idle_seconds\":30"#);
}

/// An admission policy for one namespace, which is removed when this is dropped.
struct Policy<'a>(&'a Namespace);

impl<'a> Policy<'a> {
    fn against_perfmon(namespace: &'a Namespace) -> Self {
        let name = namespace.name();
        let object = |kind, spec| {
            merged(manifest::object(kind, name, spec), json!({"apiVersion": "admissionregistration.k8s.io/v1"}))
        };
        let rule = json!({
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["UPDATE"],
            "resources": ["pods/ephemeralcontainers"],
        });
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
        let test = "object.spec.ephemeralContainers.all(c, !('PERFMON' in c.securityContext.capabilities.add))";
        let policy = json!({
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
            "validations": [{"expression": test}],
        });
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        let objects =
            [object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)];
        namespace.create(&manifest::list(objects)).ok();
        Self(namespace)
    }
}

impl Drop for Policy<'_> {
    fn drop(&mut self) {
        let _ =
            self.0.kubectl(&["delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", self.0.name()]);
    }
}
