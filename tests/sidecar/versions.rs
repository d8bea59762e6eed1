//! Mixed versions: a store that a newer release wrote, and clients of the first release, which know no newer word.

use std::fs;

use podspy_tests::{Response, Sidecar, assert_contains, eventually, id_of, items};
use serde_json::{Value, json};

use crate::harness::{Collector, Pod, Signal, Spec};

/// The records that a newer release left in the store, oldest first.
struct Planted {
    kind: Value,
    runtime: Value,
    engine: Value,
}

/// Has a sidecar take three captures, stops it, and puts a word of a newer release into each record.
fn plant_newer_records(pod: &Pod) -> Planted {
    let sidecar = pod.start_sidecar(Spec::sidecar());
    pod.start(Spec::ruby(&[]));
    let [mut kind, mut runtime, mut engine] = [(); 3].map(|()| sidecar.record(&sidecar.capture("kind=threads")));
    pod.stop("podspy", Signal::TERM);

    kind["kind"] = json!("deopts");
    kind["settings"]["kind"] = json!("deopts");
    let neighbour = json!({"pid": 90, "container": "search", "runtime": "jvm", "version": "21", "command": "java"});
    runtime["targets"].as_array_mut().unwrap().push(neighbour);
    engine["settings"]["engine"] = json!("jfr");
    for record in [&kind, &runtime, &engine] {
        fs::write(pod.store().join("v1").join(id_of(record)).join("record.json"), record.to_string()).unwrap();
    }
    Planted { kind, runtime, engine }
}

/// Whether the first release's plugin and collector can parse a record.
fn suits_first_release(record: &Value) -> bool {
    const KINDS: &str = "cpu wall growth threads heap allocs goroutine block mutex threadcreate trace";
    let is_among = |word: &Value, known: &str| known.split(' ').any(|known| word == known);
    let has_known_runtime =
        |target: &Value| target["runtime"].is_null() || is_among(&target["runtime"], "ruby python go");
    is_among(&record["kind"], KINDS)
        && is_among(&record["settings"]["kind"], KINDS)
        && is_among(&record["settings"]["engine"], "auto rbspy")
        && items(&record["targets"]).iter().all(has_known_runtime)
}

/// The first release's plugin sends no `User-Agent`.
fn get_as_first_release(sidecar: &Sidecar, path: &str) -> Response {
    sidecar.request(path, &["-H", "User-Agent:"])
}

#[test]
fn a_client_with_a_user_agent_gets_a_newer_releases_records_whole() {
    let pod = Pod::new();
    let Planted { kind, runtime, engine } = plant_newer_records(&pod);
    let sidecar = pod.start_sidecar(Spec::sidecar());

    let newest_first = [engine, runtime, kind];
    assert_eq!(sidecar.records(), newest_first);
    for record in &newest_first {
        assert_eq!(sidecar.record(id_of(record)), *record);
        assert_contains(&sidecar.profile(id_of(record), "text").text(), "worker.rb");
    }
}

#[test]
fn the_first_releases_plugin_gets_only_what_it_can_parse() {
    let pod = Pod::new();
    let Planted { kind, mut runtime, mut engine } = plant_newer_records(&pod);
    let sidecar = pod.start_sidecar(Spec::sidecar());
    runtime["targets"][1]["runtime"] = json!(null);
    engine["settings"]["engine"] = json!("auto");

    assert_eq!(get_as_first_release(&sidecar, "/v1/captures").expect(200).json(), json!([engine, runtime]));
    for record in [&engine, &runtime] {
        assert!(suits_first_release(record), "{record:#}");
        let path = format!("/v1/captures/{}", id_of(record));
        assert_eq!(get_as_first_release(&sidecar, &path).expect(200).json(), *record);
        let stopped = sidecar.request(&format!("{path}/stop"), &["-X", "POST", "-H", "User-Agent:"]);
        assert_eq!(stopped.expect(200).json(), *record);
        get_as_first_release(&sidecar, &format!("{path}/profile?format=pprof")).expect(200);
    }
    let refusal = get_as_first_release(&sidecar, &format!("/v1/captures/{}", id_of(&kind))).expect(422);
    assert_contains(&refusal.problem("wrong_kind"), "deopts");
}

#[test]
fn the_first_releases_collector_gets_what_it_can_parse_and_the_rest_waits_for_its_upgrade() {
    let pod = Pod::new();
    let Planted { kind, runtime, engine } = plant_newer_records(&pod);
    let collector = Collector::new();
    collector.answer_with(|upload| if suits_first_release(&upload.record) { Collector::ACCEPTED } else { 400 });
    collector.listen(&pod);
    let sidecar = pod.start_sidecar(collector.sidecar());

    let upload = collector.wait_for_capture(id_of(&runtime));
    assert_eq!(upload.record["targets"][1]["command"], "java");
    assert!(upload.result == sidecar.profile(id_of(&runtime), "raw").body, "the result goes with it");
    collector.wait_for_capture(id_of(&engine));
    let archived = sidecar.wait_for_record(id_of(&runtime), "archived", |record| record["archived"] == true);
    assert_eq!(archived["targets"], runtime["targets"], "the pod's own record keeps the word");

    eventually("the newer kind to be refused", || {
        collector.uploads(400).into_iter().find(|upload| upload.record["id"] == kind["id"])
    });
    assert_eq!(sidecar.record(id_of(&kind))["archived"], false);
    collector.answer_with(|_| Collector::ACCEPTED);
    assert_eq!(collector.wait_for_capture(id_of(&kind)).record, kind);
}
