//! A rollout on a node that has no CPU to spare. It runs alone, as its load would starve any other test.

use podspy_tests::manifest::{self, SPINNING_METHOD, with_app};
use podspy_tests::{Namespace, eventually, id_of, items, sidecar_of};
use serde_json::json;

const REPLICAS: usize = 6;

#[test]
fn every_pod_of_a_rollout_on_a_saturated_node_has_history() {
    // The apps are seldom on a CPU, so at history's usual rate the test would wait long for a sample of each.
    let defaults = json!({"podspy/when": "exit", "podspy/history": "1m,rate=29"});
    let namespace = Namespace::profiled_with("rollout", json!({"annotations": defaults}));
    // Two busy processes for each core, which stop by themselves should the test be killed.
    let hog_script = "require 'etc'; due = Time.now + 300
        (2 * Etc.nprocessors).times { fork { nil while Time.now < due } }; Process.waitall";
    let mut hog = manifest::command("hog", &["ruby", "--disable-gems", "-e", hog_script]);
    hog["metadata"]["labels"]["profile"] = json!("disabled");
    hog["spec"]["restartPolicy"] = json!("Never");
    namespace.start(&with_app(hog, json!({"resources": {"requests": {"cpu": "200m"}}})));

    // How slowly a pod starts on a full node varies a lot. So for its first seconds, Ruby also has to give way to a
    // busy neighbour within its own small limit. The milliseconds in which it sets itself up then take that long.
    let launcher = "due = Time.now + 8; fork { nil while Time.now < due }
        Process.setpriority(Process::PRIO_PROCESS, 0, 19); exec('ruby', '--disable-gems', '-e', *ARGV)";
    let script = format!(
        "def {SPINNING_METHOD} = loop {{ 10_000.times {{ |n| n * n }} }}; puts :up; $stdout.flush; {SPINNING_METHOD}"
    );
    let app = manifest::command("web", &["ruby", "--disable-gems", "-e", launcher, &script]);
    let pods = namespace.deploy(&with_app(app, json!({"resources": {"limits": {"cpu": "70m"}}})), REPLICAS);
    assert_eq!(pods.len(), REPLICAS);
    for pod in &pods {
        assert!(sidecar_of(&pod.get()).is_some(), "{} was admitted without the sidecar", pod.name());
        eventually("the app to have started", || pod.logs("app").contains("up").then_some(()));
    }
    namespace.kubectl(&["delete", "pod", "hog", "--wait=false"]).ok();

    for pod in &pods {
        let sidecar = pod.sidecar();
        let record = eventually(&format!("history to have the work of {}", pod.name()), || {
            let record = sidecar.finished(&sidecar.start_capture("last=1m"));
            assert_ne!(record["error"]["code"], "unsupported_runtime", "{record:#}");
            let has_work = record["state"] == "done" && sidecar.folded(id_of(&record)).share(&[SPINNING_METHOD]) > 0.0;
            has_work.then_some(record)
        });
        assert!(items(&record["targets"]).iter().all(|target| target["problem"].is_null()), "{record:#}");
    }
    // Otherwise it would replace the pods that are deleted with the namespace, while the next test runs.
    namespace.kubectl(&["delete", "deployment", "web", "--wait=false"]).ok();
}
