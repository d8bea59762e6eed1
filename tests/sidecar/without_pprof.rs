//! A stripped Go program whose pprof does not answer, which is read from its memory or by perf events instead.

use podspy_tests::manifest::{GO_HOT_FUNCTION, GO_PORT, SPINNING_METHOD};
use podspy_tests::{
    Client, Sidecar, assert_contains, assert_note, checkout, eventually, id_of, items, run_without_cluster,
};
use serde_json::Value;

use crate::harness::{MEBIBYTE, Pod, Probe, Signal, Spec};
use crate::history::recall_until;

const FROM_MEMORY: &str = "So podspy read its memory instead";
const BY_PERF: &str = "So podspy sampled it by perf events instead";
const EXPOSED: Client = Client { port: 7800 };

fn says(record: &Value, part: &str) -> bool {
    record["state"] == "done" && record["notes"].to_string().contains(part)
}

fn containers(record: &Value) -> Vec<&str> {
    let covered = items(&record["targets"]).iter().filter(|target| target["problem"].is_null());
    covered.filter_map(|target| target["container"].as_str()).collect()
}

fn text(sidecar: &Sidecar, query: &str) -> String {
    sidecar.profile(&sidecar.capture(query), "text").text()
}

#[test]
fn each_kind_that_memory_can_give_is_taken_and_the_others_name_their_remedy() {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_EXPOSED_PORT", "7800"));
    pod.start(Spec::go(&["-pprof=none"]));

    let dump = sidecar.done(&pod.request_capture("goroutine"));
    assert_note(&dump, "no_pprof", &format!("127.0.0.1:8080 answers 404 Not Found. {FROM_MEMORY}"));
    assert!(containers(&dump) == ["app"] && dump["cost"]["cpu_seconds"].as_f64() > Some(0.0), "{dump:#}");
    for kind in ["goroutine", "threads"] {
        let stacks = text(&sidecar, &format!("kind={kind}"));
        let waiting = stacks.split("\n\n").find(|group| group.contains("main.awaitOrders (")).unwrap_or_default();
        assert!(waiting.contains("5 × state=chan receive"), "{stacks}");
    }
    for kind in ["heap", "allocs"] {
        // The app's first allocations may each have escaped Go's sampling.
        eventually("Go to have recorded the cache", || {
            let answer = Some(sidecar.get(&format!("/debug/pprof/{kind}"))).filter(|answer| answer.status == 200)?;
            answer.pprof(&["-top"]).contains("main.fillCache").then_some(())
        });
    }
    assert_note(&sidecar.done(&sidecar.start_capture("kind=heap&gc=true")), "approximate", "gc had no effect");
    sidecar.folded(&sidecar.capture_enough("kind=wall")).assert_share_above(0.1, &["main.awaitOrders"]);

    for (query, remedy) in [
        ("duration=1s", "podspy/perf=true"),
        ("kind=mutex", "Only pprof gives kind=mutex. Without it, take wall, heap, allocs or goroutine."),
        ("kind=goroutine&debug=2", "leave out debug"),
    ] {
        let message = sidecar.failed(&sidecar.start_capture(query), "no_pprof");
        assert!(message.contains("net/http/pprof") && message.contains(remedy), "{message}");
    }

    let [kept, scraped] = [*sidecar, EXPOSED].map(|port| port.get("/debug/pprof/goroutine").expect(200));
    assert_contains(&kept.pprof(&["-comments"]), "127.0.0.1:8080");
    assert_contains(&scraped.pprof(&["-top"]), "main.awaitOrders");
    assert!(!scraped.pprof(&["-raw"]).contains(": 0x0 M="), "a scraper tells frames apart by their addresses");
    assert_eq!(scraped.pprof(&["-comments"]).trim(), "", "a scraper is not told of the pod's ports");
}

#[test]
fn a_duration_gives_the_change_and_the_engine_skips_a_pprof_that_answers() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&["-idle"]));
    let grow = |mebibytes: u64| Client { port: GO_PORT }.get(&format!("/grow?mib={mebibytes}")).expect(200);
    let hoarded = |id: &str| {
        let folded = sidecar.folded(id);
        (folded.total() as f64 * folded.share(&["main.grow"])) as u64
    };
    // Go publishes its profile a collection or two late, and collects whenever this heap has doubled.
    grow(40);
    let before = hoarded(&sidecar.capture("kind=heap&engine=go-memory"));
    assert!(before > 2 * MEBIBYTE, "{before}");

    let id = sidecar.start_capture("kind=heap&engine=go-memory&duration=10m");
    let first = pod.store().join(format!("v1/{id}/walk-{}-0", pod.container("app").pid()));
    eventually("the first snapshot", || first.exists().then_some(()));
    grow(120);
    let record = sidecar.stop(&id);
    assert_note(&record, "approximate", "only what changed in");
    assert!(record["stopped_early"] == true && !says(&record, FROM_MEMORY), "{record:#}");
    let (change, after) = (hoarded(&id), hoarded(&sidecar.capture("kind=heap&engine=go-memory")));
    assert!(change > 8 * MEBIBYTE && change < after - before / 2, "{before} and {change} are not {after}");

    assert!(text(&sidecar, "kind=goroutine&engine=go-memory").contains("state="));
    assert!(!text(&sidecar, "kind=goroutine").contains("state="), "pprof comes first");
}

#[test]
fn a_program_without_the_memory_profiler_has_goroutines_and_is_told_how_to_get_a_heap() {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (checkout().join("tests/apps/go"), folder.path().join("bare"));
    let [source, path] = [&source, &program].map(|path| path.to_str().unwrap());
    run_without_cluster("go", &["build", "-C", source, "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./bare"]).ok();
    let pod = Pod::new();
    pod.annotate("podspy/history", "5m");
    let sidecar = pod.start_sidecar(Spec::sidecar());
    pod.start(Spec::command(&program, &[]).probe(Probe::Prints("ready")));

    let dump = sidecar.done(&sidecar.start_capture("kind=goroutine"));
    assert_note(&dump, "no_pprof", "it listens on no TCP port");
    assert_contains(&sidecar.profile(id_of(&dump), "text").text(), "3 × state=chan send");
    recall_until(&sidecar, "kind=goroutine&last=1s", "the goroutines", |record| says(record, FROM_MEMORY));
    for query in ["kind=heap", "kind=heap&last=1s"] {
        assert_contains(&sidecar.failed(&sidecar.start_capture(query), "profiling_off"), "net/http/pprof");
    }
    assert_contains(&sidecar.failed(&sidecar.start_capture("last=1m"), "no_pprof"), "podspy/perf=true");
}

#[test]
fn a_process_that_may_not_be_read_gets_both_causes() {
    let pod = Pod::new();
    pod.annotate("podspy/history", "5m");
    let sidecar = pod.start_sidecar(Spec::sidecar().without_ptrace());
    pod.start(Spec::go(&["-idle", "-pprof=none"]).of_another_user());
    let past = recall_until(&sidecar, "kind=goroutine&last=1s", "tried it", |it| {
        it["error"].to_string().contains("no SYS_PTRACE")
    });
    for id in [id_of(&past), &sidecar.start_capture("kind=goroutine")] {
        let message = sidecar.failed(id, "no_pprof");
        assert!(message.contains("net/http/pprof") && message.contains("no SYS_PTRACE"), "{message}");
    }
    sidecar.failed(&sidecar.start_capture("kind=wall&duration=1s"), "no_privilege");
}

#[test]
fn a_helper_is_kept_out_of_an_interpreters_threads_unless_it_is_named() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]).cores(0.2));
    let running = sidecar.start_capture("kind=wall&duration=10m");
    sidecar.wait_for_record(&running, "a sample", |record| record["samples"].as_u64() > Some(0));
    pod.start(Spec::go(&["-idle", "-pprof=none"]).named("helper"));

    for (query, code, part) in [
        ("kind=wall&duration=1s", "waits_left_out", "container helper) is left out"),
        ("kind=threads", "no_pprof", "take kind=goroutine for its stacks"),
    ] {
        let record = sidecar.done(&sidecar.start_capture(query));
        assert_note(&record, code, part);
        assert_eq!(containers(&record), ["app"]);
        assert_eq!(sidecar.folded(id_of(&record)).share(&["main.main"]), 0.0);
    }
    for (query, expected) in [
        ("kind=threads&container=helper", &["helper"][..]),
        ("kind=goroutine", &["helper"]),
        ("kind=threads&engine=go-memory", &["app", "helper"]),
    ] {
        let record = sidecar.done(&sidecar.start_capture(query));
        assert_eq!(containers(&record), expected);
        sidecar.folded(id_of(&record)).assert_share_above(0.0, &["main.main"]);
    }
    assert_eq!(containers(&sidecar.stop(&running)), ["app"], "a helper that starts later is left out too");
}

#[test]
fn rules_and_findings_use_the_snapshots_that_history_has_read_from_memory() {
    let pod = Pod::new();
    pod.annotate("podspy/when", "exit");
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(2));
    pod.start(Spec::go(&["-idle", "-pprof=none", "-incident=deadlock"]));
    pod.annotate("podspy/history", "1m");
    let is_stuck = |record: &Value| record["findings"].to_string().contains("2 goroutines wait for a mutex");
    recall_until(&sidecar, "kind=goroutine&last=100ms", "two dumps of the deadlock", is_stuck);
    pod.stop("app", Signal::TERM);

    let dump = sidecar.taken_by("exit", "goroutine");
    assert!(says(&dump, FROM_MEMORY) && containers(&dump) == ["app"], "{dump:#}");
    assert_eq!(sidecar.profile(id_of(&dump), "text").text().matches("1 × state=sync.Mutex.Lock").count(), 2);
}

#[test]
fn perf_events_and_memory_stand_in_until_a_pprof_port_opens() {
    let pod = Pod::new();
    pod.annotate("podspy/history", "5m,rate=99");
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_PERF", "true"));
    let app = pod.start(Spec::go(&["-pprof-on-signal"]));

    let live = sidecar.record(&sidecar.capture_enough("kind=cpu"));
    assert_note(&live, "no_pprof", BY_PERF);
    let has_enough = |it: &Value| says(it, BY_PERF) && it["samples"].as_u64() >= Some(Sidecar::ENOUGH_SAMPLES);
    let past = recall_until(&sidecar, "last=5m", "CPU by perf events", |record| {
        // Each attempt ends a segment.
        std::thread::sleep(std::time::Duration::from_millis(300));
        has_enough(record)
    });
    for record in [&live, &past] {
        assert_eq!(containers(record), ["app"]);
        sidecar.folded(id_of(record)).assert_share_above(0.5, &["main.repeat", GO_HOT_FUNCTION]);
    }
    recall_until(&sidecar, "kind=goroutine&last=100ms", "a dump from memory", |record| says(record, FROM_MEMORY));

    pod.signal(app.pid(), Signal::USR1);
    let is_gos_own = |record: &Value| record["state"] == "done" && !says(record, "So podspy");
    let dump = recall_until(&sidecar, "kind=goroutine&last=100ms", "a dump from pprof", is_gos_own);
    assert_eq!(containers(&dump), ["app"]);
    assert!(!sidecar.profile(id_of(&dump), "text").text().contains("state="));
    recall_until(&sidecar, "last=1s", "left the process to its pprof", |record| {
        record["error"]["message"].as_str().is_some_and(|message| message.contains("Add go-cpu=true"))
    });
    assert!(is_gos_own(&sidecar.record(&sidecar.capture_enough("kind=cpu"))));
}
