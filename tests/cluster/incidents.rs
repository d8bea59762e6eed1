//! Rules, on containers that a real runtime starts, limits and ends.

use podspy_tests::manifest::{self, cpu_limited};
use podspy_tests::{Namespace, assert_contains, eventually, id_of};
use serde_json::json;

/// The app spends at least twice as much CPU in `last_words` as in all its life before, however long the test takes.
/// History may get only some 60 samples, which leave a share uncertain by 13 points.
const SCRIPT: &str = "
    def cpu = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)
    def spin = 20_000.times { |n| n * n }
    def boot = (spin until File.exist?('/tmp/go'))
    def last_words(due) = (spin while cpu < due)
    boot
    last_words([3 * cpu, 4].max)";

#[test]
fn a_namespaces_rules_see_a_containers_start_its_cpu_limit_and_its_exit() {
    let defaults = json!({"podspy/when": "start for 2s; cpu>20%; exit", "podspy/history": "1m,rate=49"});
    let namespace = Namespace::profiled_with("life", json!({"annotations": defaults}));
    // On a slow node, loading RubyGems would fill the whole capture of the start.
    let pod = manifest::command("web", &["ruby", "--disable-gems", "-e", SCRIPT]);
    let web = namespace.start(&cpu_limited(pod, "500m"));
    let sidecar = web.sidecar();

    sidecar.folded(id_of(&sidecar.taken_by("start for 2s", "cpu"))).assert_share_above(0.4, &["boot"]);
    assert_contains(&web.wait_for_sidecar_log(&["rule fired", "cpu>20%"]), "of its limit");

    // A process that `kubectl exec` starts is not the container's main one, so its end is no exit.
    web.exec(&["sleep", "1"]).ok();
    assert_eq!(sidecar.rule("exit")["fired_at"], json!([]));
    web.exec(&["sh", "-c", ": > /tmp/go"]).ok();
    let exit = sidecar.taken_by("exit", "cpu");
    assert_contains(exit["trigger"]["cause"].as_str().unwrap(), "the main process ended");
    let folded = sidecar.folded(id_of(&exit));
    folded.assert_share_above(0.4, &["last_words"]);
    folded.assert_unsampled_below(0.1);

    web.annotate("podspy/when=off").ok();
    eventually("the pod's own annotation to win", || (sidecar.get("/v1/rules").json() == json!([])).then_some(()));
}
