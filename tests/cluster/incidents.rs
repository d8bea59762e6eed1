//! History, and rules that capture by themselves.

use podspy_tests::manifest::{self, GO_HOT_FUNCTION, SPINNING_METHOD, annotated, spinning_ruby, with_app};
use podspy_tests::{Namespace, Sidecar, assert_contains, eventually, items};
use serde_json::{Value, json};

/// Waits for a capture that `rule` took, to its end.
#[track_caller]
fn taken_by(sidecar: &Sidecar, rule: &str, kind: &str) -> Value {
    let id = eventually(&format!("the rule {rule} to take {kind}"), || {
        let records = sidecar.get("/v1/captures").expect(200).json();
        let found = items(&records).iter().find(|record| record["trigger"]["rule"] == rule && record["kind"] == kind);
        Some(found?["id"].as_str()?.to_owned())
    });
    sidecar.done(&id)
}

fn id(record: &Value) -> &str {
    record["id"].as_str().unwrap()
}

fn rule(sidecar: &Sidecar, index: usize) -> Value {
    sidecar.get("/v1/rules").expect(200).json()[index].clone()
}

#[test]
fn history_is_switched_on_in_a_running_pod_and_a_rule_takes_what_led_up_to_it() {
    let namespace = Namespace::profiled("history");
    let web = namespace.start(&with_app(spinning_ruby("web"), json!({"resources": {"limits": {"cpu": "200m"}}})));
    let sidecar = web.sidecar();
    assert_contains(&sidecar.failed(&web.request_capture("last=60s"), "no_history"), "podspy/history=5m");
    assert_contains(&web.annotate("podspy/when=cpu>80").refusal(), "Write cpu>80%");
    assert_contains(&web.annotate("podspy/history=5").refusal(), "too short");

    web.annotate("podspy/history=5m,rate=49").ok();
    eventually("a segment", || {
        (sidecar.get("/v1/history").expect(200).json()["bytes"].as_u64() > Some(0)).then_some(())
    });
    let past = sidecar.done(&web.request_capture("last=2m"));
    assert!(past["quality"]["seconds"].as_f64() >= Some(10.0) && past["settings"]["seconds"].is_null(), "{past:#}");
    assert_contains(&past["notes"].to_string(), "history went back only");
    sidecar.folded(id(&past)).assert_share_above(0.8, &[SPINNING_METHOD]);

    web.annotate("podspy/when=cpu>40% for 4s; memory>90%").ok();
    let taken = taken_by(&sidecar, "cpu>40% for 4s", "cpu");
    assert!(taken["quality"]["seconds"].as_f64() >= Some(24.0), "it has the past and the present: {taken:#}");
    assert_contains(&sidecar.profile(id(&taken), "text").text(), "Taken by the rule cpu>40% for 4s: in container app");
    assert_eq!(sidecar.record("latest")["id"], past["id"], "latest is the newest that a person asked for");
    assert_eq!(rule(&sidecar, 1)["state"], "blocked");
    assert_contains(&rule(&sidecar, 1).to_string(), "has no limit");

    let server = web.processes().into_iter().find(|process| process.command.ends_with("sidecar serve")).unwrap();
    web.exec(&["kill", "-KILL", &server.pid.to_string()]).ok();
    let sidecar = web.sidecar();
    eventually("the cool-down to outlast the restart", || (rule(&sidecar, 0)["state"] == "cooling_down").then_some(()));
    assert_eq!(items(&rule(&sidecar, 0)["fired_at"]).len(), 1);

    namespace.kubectl(&["annotate", "pod", "web", "podspy/history-", "podspy/when-"]).ok();
    eventually("the sidecar's workers to end", || {
        (web.processes().iter().filter(|process| process.command.starts_with("/podspy-sidecar")).count() == 2)
            .then_some(())
    });
}

#[test]
fn a_start_and_an_exit_are_captured_and_a_recycled_worker_is_neither() {
    let namespace = Namespace::profiled_with("life", json!({"annotations": {"podspy/when": "start for 2s; exit"}}));
    let script = "def spin(seconds); stop = Time.now + seconds; nil while Time.now < stop; end
        def boot = (spin(0.1) until File.exist?('/tmp/seen')); def last_words = spin(3)
        boot; 3.times { Process.wait(fork { spin(0.3) }) }; File.write('/tmp/booted', '')
        sleep 0.1 until File.exist?('/tmp/go'); last_words";
    // On a slow node, loading RubyGems would fill the whole capture.
    let web = namespace.start(&manifest::command("web", &["ruby", "--disable-gems", "-e", script]));
    let sidecar = web.sidecar();
    sidecar.folded(id(&taken_by(&sidecar, "start for 2s", "cpu"))).assert_share_above(0.4, &["boot"]);
    web.exec(&["sh", "-c", ": > /tmp/seen"]).ok();
    eventually("the workers to end", || web.exec(&["cat", "/tmp/booted"]).succeeded.then_some(()));
    assert_eq!(rule(&sidecar, 1)["fired_at"], json!([]));
    let no_growth = eventually("a segment with no growth", || {
        Some(sidecar.get("/debug/pprof/growth?last=100ms")).filter(|answer| answer.status != 200)
    });
    assert_contains(&no_growth.text(), "passed no peak");

    web.exec(&["sh", "-c", ": > /tmp/go"]).ok();
    let exit = taken_by(&sidecar, "exit", "cpu");
    assert_contains(exit["trigger"]["cause"].as_str().unwrap(), "the main process ended");
    sidecar.folded(id(&exit)).assert_share_above(0.02, &["last_words"]);
}

#[test]
fn gos_history_has_snapshots_and_holds_the_profiler_only_if_asked() {
    let namespace = Namespace::profiled("go-history");
    let api = namespace.start(&annotated(manifest::go("api", &[]), "podspy/history", "1m"));
    let sidecar = api.sidecar();
    eventually("a snapshot", || {
        (sidecar.get("/v1/history").expect(200).json()["bytes"].as_u64() >= Some(8192)).then_some(())
    });
    sidecar.folded(&sidecar.capture("kind=goroutine&last=30s")).assert_share_above(0.0, &["main.awaitOrders"]);
    assert_contains(&sidecar.failed(&sidecar.start_capture("last=30s"), "no_history"), "go-cpu=true");

    namespace
        .kubectl(&["annotate", "--overwrite", "pod", "api", "podspy/history=1m,go-cpu", "podspy/when=memory>4Mi"])
        .ok();
    sidecar.folded(id(&taken_by(&sidecar, "memory>4Mi", "heap"))).assert_share_above(0.0, &["main.fillCache"]);
    let past = eventually("a CPU profile", || {
        Some(sidecar.finished(&sidecar.start_capture("last=30s"))).filter(|it| it["samples"].as_u64() > Some(20))
    });
    sidecar.folded(id(&past)).assert_share_above(0.5, &[GO_HOT_FUNCTION]);
    // Long enough for history to wait for its turn in vain.
    sidecar.capture("duration=11s");
    let notes = sidecar.done(&sidecar.start_capture("last=60s"))["notes"].to_string();
    assert_contains(&notes, "history has a gap: a capture or a scrape held");
}
