//! `podspy/preload` and `podspy/user` in running pods. tests/sidecar/preload.rs shows what the library then does.

use podspy_api::preload::{CONTAINER, DIR, LIBRARY_FILE};
use podspy_tests::manifest::{self, SPINNING_METHOD, annotated, copy_of, cpu_limited, merged, spinning_ruby, with_app};
use podspy_tests::{Namespace, Plugin, assert_contains, eventually, items};
use serde_json::{Value, json};

use super::{enforcing, has_ptrace, sidecar};

/// A library of the Rails image that no test's program needs. It stands for jemalloc.
const APPS_OWN_LIBRARY: &str = "libanl.so.1";

fn preloading(pod: Value) -> Value {
    annotated(pod, "podspy/preload", "true")
}

fn installer(pod: &mut Value) -> &mut Value {
    let init_containers = pod["spec"]["initContainers"].as_array_mut().unwrap();
    init_containers.iter_mut().find(|container| container["name"] == CONTAINER).unwrap()
}

#[test]
fn under_restricted_the_app_and_its_forked_child_load_the_library_beside_their_own_and_are_read() {
    let namespace = enforcing("restricted");
    let script = format!(
        "def {SPINNING_METHOD} = loop {{ 100_000.times {{ |n| n * n }}; sleep 0.005 }}
         child = fork {{ {SPINNING_METHOD} }}
         puts [Process.pid, child].join(' '); $stdout.flush; sleep"
    );
    // Rails' entrypoint turns jemalloc on like this.
    let entrypoint =
        format!(r#"[ -z "${{LD_PRELOAD+x}}" ] && export LD_PRELOAD={APPS_OWN_LIBRARY}; exec ruby -e "$0""#);
    let amounts = json!({"cpu": "300m", "memory": "100Mi"});
    let app = json!({"resources": {"limits": amounts}, "securityContext": {"readOnlyRootFilesystem": true}});
    let web =
        namespace.start(&preloading(with_app(manifest::command("web", &["sh", "-c", &entrypoint, &script]), app)));
    let pod = web.get();
    assert!(!has_ptrace(&pod));
    assert_eq!(pod["status"]["qosClass"], "Guaranteed");

    let log = eventually("the app to fork", || Some(web.logs("app")).filter(|log| log.ends_with('\n')));
    let (parent, child) = log.trim().split_once(' ').unwrap();
    for pid in [parent, child] {
        let maps = web.exec(&["cat", &format!("/proc/{pid}/maps")]).ok();
        assert_contains(&maps, LIBRARY_FILE);
        assert_contains(&maps, APPS_OWN_LIBRARY);
    }
    assert_contains(&web.exec(&["sh", "-c", &format!("echo >{DIR}/{LIBRARY_FILE}")]).refusal(), "Read-only");
    let http = web.sidecar();
    http.folded(&http.sample_few(&format!("pid={child}"))).assert_share_above(0.8, &[SPINNING_METHOD]);
}

#[test]
fn for_musl_the_variable_keeps_a_value_from_wherever_the_spec_takes_it_and_the_job_ends() {
    let namespace = enforcing("restricted");
    let settings = json!({"LD_PRELOAD": APPS_OWN_LIBRARY});
    namespace
        .create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}, "data": settings}))
        .ok();
    let from_key = json!({"configMapKeyRef": {"name": "own", "key": "LD_PRELOAD"}});
    let sources = [
        ("literal", json!({"env": [{"name": "LD_PRELOAD", "value": APPS_OWN_LIBRARY}]})),
        ("key", json!({"env": [{"name": "LD_PRELOAD", "valueFrom": from_key}]})),
        ("map", json!({"envFrom": [{"configMapRef": {"name": "own"}}]})),
    ];
    let mut pod = manifest::command("job", &["cat", "/proc/self/maps"]);
    let app = pod["spec"]["containers"][0].take();
    let named = |(name, source): &(&str, Value)| merged(merged(app.clone(), source.clone()), json!({"name": name}));
    let containers: Value = sources.iter().map(named).collect();
    let spec = merged(pod["spec"].take(), json!({"containers": containers, "restartPolicy": "Never"}));
    let template = json!({"metadata": {"annotations": {"podspy/preload": "musl"}}, "spec": spec});
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"template": template}});
    namespace.create(&job).ok();
    namespace.kubectl(&["wait", "--for=condition=Complete", "job/job", "--timeout=90s"]).ok();
    for (name, _) in sources {
        let maps = namespace.kubectl(&["logs", "job/job", "-c", name]).ok();
        assert_contains(&maps, LIBRARY_FILE);
        assert_contains(&maps, APPS_OWN_LIBRARY);
    }
}

#[test]
fn the_app_starts_in_silence_if_the_image_is_too_old_to_install_the_library() {
    let namespace = enforcing("restricted");
    let pod = preloading(manifest::command("web", &["sh", "-c", "echo started; exec sleep 3600"]));
    let mut pod = copy_of(&namespace.dry_run(&pod).json(), "web");
    // The first release reads no further argument.
    installer(&mut pod)["command"].as_array_mut().unwrap().truncate(2);
    let web = namespace.start(&pod);
    assert!(!web.exec(&["cat", "/proc/self/maps"]).ok().contains(LIBRARY_FILE));
    assert_eq!(web.logs("app"), "started\n");
}

#[test]
fn a_copy_is_made_whole_and_the_init_container_never_gets_the_api_token() {
    let namespace = enforcing("restricted");
    let mut original = namespace.dry_run(&preloading(manifest::sleeper("web"))).json();
    let own_mounts = installer(&mut original)["volumeMounts"].clone();
    assert!(items(&own_mounts).iter().all(|mount| mount["name"] == "podspy-preload"), "{own_mounts}");
    for lost in ["/spec/initContainers", "/spec/initContainers/0/volumeMounts", "/metadata/annotations"] {
        let mut copy = copy_of(&original, "copy");
        *copy.pointer_mut(lost).unwrap() = Value::Null;
        assert_eq!(namespace.dry_run(&copy).json()["spec"], original["spec"], "{lost}");
    }
}

#[test]
fn the_message_names_the_user_of_an_app_that_has_it_from_its_image_and_that_value_works() {
    let namespace = enforcing("restricted");
    let pod = |name| {
        let mut pod = preloading(cpu_limited(spinning_ruby(name), "300m"));
        pod["spec"]["securityContext"] = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        pod
    };
    let unknown = namespace.start(&pod("unknown"));
    let message = unknown.sidecar().failed(&unknown.request_capture("1s"), "no_privilege");
    let user = unknown.exec(&["sh", "-c", "echo -n $(id -u):$(id -g)"]).ok();
    assert_contains(&message, &format!("podspy/user={user}"));

    let named = namespace.start(&annotated(pod("named"), "podspy/user", &user));
    assert_eq!(sidecar(&named.get())["securityContext"]["runAsUser"], 1000);
    let http = named.sidecar();
    http.folded(&http.sample_few("kind=cpu")).assert_share_above(0.8, &[SPINNING_METHOD]);
}

#[test]
fn check_says_whether_a_namespace_without_the_capability_has_the_library() {
    let labels = json!({manifest::POD_SECURITY_LABEL: "restricted"});
    for (value, expected) in [("false", "need the annotation podspy/preload=true"), ("true", "with the library")] {
        let metadata = json!({"labels": labels, "annotations": {"podspy/preload": value}});
        let namespace = Namespace::profiled_with("check-preload", metadata);
        assert_contains(&Plugin::of(&namespace).run("check").ok(), expected);
    }
}
