//! What an injected pod's owner would notice.

use podspy_tests::manifest::{self, GO_HOT_FUNCTION, annotated, cpu_limited, merged, with_app};
use podspy_tests::{Namespace, assert_contains, curl, items};
use serde_json::json;

use super::{sidecar, sleeper_with};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const TOKEN: &str = "var/run/secrets/kubernetes.io/serviceaccount/token";

#[test]
fn logs_and_exec_go_to_the_app_in_silence_and_only_the_app_is_given_the_api_token() {
    let namespace = Namespace::profiled("default-container");
    let web = namespace.start(&manifest::command("web", &["sh", "-c", "echo from the app; exec sleep 3600"]));
    let listed = namespace.kubectl(&["exec", "web", "--", "ls", &format!("/{TOKEN}")]);
    assert_eq!((listed.stdout.trim(), listed.stderr.as_str()), (format!("/{TOKEN}").as_str(), ""));
    let logs = namespace.kubectl(&["logs", "web"]);
    assert_eq!((logs.stdout.as_str(), logs.stderr.as_str()), ("from the app\n", ""));

    let pod = web.get();
    let is_token =
        |name| items(&pod["spec"]["volumes"]).iter().any(|it| it["name"] == name && it["projected"].is_object());
    let has_token = |container: &serde_json::Value| {
        items(&container["volumeMounts"]).iter().any(|mount| is_token(mount["name"].clone()))
    };
    assert!(has_token(&pod["spec"]["containers"][0]) && !has_token(sidecar(&pod)), "{pod:#}");
}

#[test]
fn a_job_completes_and_its_sidecar_leaves_without_being_killed() {
    let namespace = Namespace::profiled("job");
    // A sidecar that ignored SIGTERM would hold the Job up for all of this.
    let settings = json!({"spec": {"restartPolicy": "Never", "terminationGracePeriodSeconds": 3600}});
    let template = json!({"spec": merged(manifest::command("job", &["true"]), settings)["spec"]});
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"template": template}});
    namespace.create(&job).ok();
    namespace.kubectl(&["wait", "--for=condition=Complete", "job/job", "--timeout=90s"]).ok();
    let pods = namespace.kubectl(&["get", "pods", "-o", "json"]).json();
    let status = &pods["items"][0]["status"]["initContainerStatuses"][0];
    assert!(status["name"] == "podspy" && status["state"]["terminated"]["exitCode"] == 0, "{status:#}");
}

#[test]
fn the_store_is_named_to_the_cluster_autoscaler_beside_the_users_own_volumes() {
    let namespace = Namespace::profiled("evict");
    let listed = |pod| namespace.dry_run(&pod).json()["metadata"]["annotations"][SAFE_TO_EVICT].clone();
    assert_eq!(listed(manifest::sleeper("web")), "podspy-store");
    let cached = sleeper_with(json!({"spec": {"volumes": [{"name": "cache", "emptyDir": {}}]}}));
    assert_eq!(listed(cached.clone()), "podspy-store");
    assert_eq!(listed(annotated(cached, SAFE_TO_EVICT, "cache")), "cache,podspy-store");
}

#[test]
fn an_app_that_declares_the_sidecars_port_keeps_it_and_the_directions_name_the_next() {
    let namespace = Namespace::profiled("port");
    // The sum hides the number, so that only the declaration shows it.
    let script = r#"require "socket"; server = TCPServer.new(7000 + 779)
                    loop { client = server.accept; client.readpartial(999); client.write("HTTP/1.0 204 OK\r\n\r\n"); client.close }"#;
    let pod = with_app(manifest::command("web", &["ruby", "-e", script]), json!({"ports": [{"containerPort": 7779}]}));
    let web = namespace.start(&pod);
    let url = format!("http://{}:7779/", web.ip());
    podspy_tests::eventually("the app to answer", || curl(&[&url]).ok()).expect(204);
    assert_contains(&web.annotate("podspy/capture=1s").warnings(), "port-forward pod/web 7780");
    web.sidecar_on(7780).get("/v1/targets").expect(200);
}

#[test]
fn a_namespaces_settings_are_the_defaults_of_its_pods() {
    let defaults = json!({"annotations": {"podspy/port": "7100", "podspy/pprof": "9000/internal"}});
    let namespace = Namespace::profiled_with("defaults", defaults);
    let api = namespace
        .start(&cpu_limited(manifest::go("api", &["-pprof=127.0.0.1:9000", "-pprof-prefix=/internal"]), "300m"));
    let http = api.sidecar_on(7100);
    let id = http.repeat_until_enough(|seconds| api.request_capture(&format!("{seconds}s")));
    http.folded(&id).assert_share_above(0.5, &[GO_HOT_FUNCTION]);
}
