//! Profiling Python from end to end, and reading an app of another user.

use podspy_tests::manifest::{self, PYTHON_HOT_FUNCTION, SPINNING_METHOD, cpu_limited, spinning_ruby};
use podspy_tests::{Namespace, assert_contains, assert_note, eventually, items};
use serde_json::json;

#[test]
fn gunicorns_workers_are_followed_as_they_are_replaced() {
    let namespace = Namespace::for_many_samples("python");
    let mut pod = manifest::burstable(manifest::python("search"));
    // Python's clean-up runs no Python code, and would take a share of the CPU that differs widely between machines.
    let arguments = "--max-requests=150 --config=quick_exit.py";
    pod["spec"]["containers"][0]["env"] = json!([{"name": "GUNICORN_CMD_ARGS", "value": arguments}]);
    let search = namespace.start(&pod);
    let sidecar = search.sidecar();
    eventually("the master and both workers to wait", || {
        let dump = sidecar.profile(&search.request_capture("threads"), "text").text();
        let blocked = dump.lines().filter(|line| line.contains("state=blocked ") && line.contains("thread=MainThread"));
        let counts = blocked.map(|line| line.split(' ').next().unwrap().parse::<u32>().unwrap());
        (counts.sum::<u32>() == 3).then_some(())
    });

    namespace.send_load_to(&search);
    let id = sidecar.start_capture("duration=5m&rate=299");
    // The capture then holds the whole life of a worker, and not only the ends of the first two.
    sidecar.wait_for_record(&id, "a third new worker", |record| items(&record["targets"]).len() >= 6);
    sidecar.wait_for_enough_samples(&id);
    assert_note(&sidecar.stop(&id), "target_exited", "container app");
    let folded = sidecar.folded(&id);
    folded.assert_share_above(0.6, &["handle_request", PYTHON_HOT_FUNCTION]);
    folded.assert_unsampled_below(0.2);
}

#[test]
fn a_sidecar_of_another_uid_reads_ruby_through_its_file_capability_even_from_a_closed_home() {
    let namespace = Namespace::for_many_samples("other-uid");
    let mut pod = cpu_limited(spinning_ruby("worker"), "500m");
    // The app now runs as its image's user, and the sidecar as its own.
    pod["spec"]["securityContext"] = json!({});
    pod["spec"]["containers"][0]["command"][2] = json!(
        r#"busybox mkdir -m 700 /tmp/home; busybox cp /usr/lib/*/libruby-3.1.so.3.1 /tmp/home; LD_LIBRARY_PATH=/tmp/home exec ruby -e "$0""#
    );
    let worker = namespace.start(&pod);
    assert_contains(&worker.exec(&["sh", "-c", "cat /proc/$(cat /tmp/pid)/maps"]).ok(), "/tmp/home/libruby");

    let sidecar = worker.sidecar();
    let folded = sidecar.folded(&sidecar.sample_enough("kind=cpu"));
    folded.assert_share_above(0.8, &[&format!("Object#{SPINNING_METHOD}"), "Integer#times"]);
    folded.assert_unsampled_below(0.1);
}
