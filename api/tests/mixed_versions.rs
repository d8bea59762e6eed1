//! Messages between this release, the first one and later ones.
//!
//! The files in fixtures/6aef954 are what the sidecar of that commit answered. They never change.

use podspy_api::compat::Reader;
use podspy_api::{Engine, Kind, Record, Runtime, Settings, Target};
use serde_json::{Value, json};

fn fixture(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn released_records() -> Value {
    fixture(include_str!("../fixtures/6aef954/captures.json"))
}

/// Whether the first release has this word, by the schema that it published.
fn first_release_knows(schema: &str, word: &Value) -> bool {
    let document = fixture(include_str!("../fixtures/6aef954/openapi.json"));
    document["components"]["schemas"][schema]["enum"].as_array().unwrap().contains(word)
}

/// A released record of a Ruby and a Go process, with other words in it.
fn record_with(kind: &str, engine: &str, neighbour: &str) -> Value {
    let mut record = released_records()[5].clone();
    record["kind"] = json!(kind);
    record["settings"]["kind"] = json!(kind);
    record["settings"]["engine"] = json!(engine);
    record["targets"][1]["runtime"] = json!(neighbour);
    record
}

fn adapted(reader: Reader, record: Value) -> Option<Value> {
    let mut adapted = json!(reader.adapt_record(serde_json::from_value(record).unwrap())?);
    // Every release passes over fields that it does not know, and a released record has nothing in these.
    for field in ["vitals", "findings"] {
        assert_eq!(adapted.as_object_mut().unwrap().remove(field), Some(json!([])));
    }
    Some(adapted)
}

#[test]
fn the_first_releases_records_are_read_whole_and_go_back_to_it_unchanged() {
    let records = released_records();
    assert_eq!(records.as_array().unwrap().len(), 7);
    for record in records.as_array().unwrap() {
        assert_eq!(adapted(Reader::FirstRelease, record.clone()).as_ref(), Some(record));
    }
}

#[test]
fn the_first_releases_processes_are_read() {
    let targets: Vec<Target> = serde_json::from_str(include_str!("../fixtures/6aef954/targets.json")).unwrap();
    let runtimes: Vec<_> = targets.iter().map(|target| target.runtime).collect();
    assert_eq!(runtimes, [None, Some(Runtime::Ruby), Some(Runtime::Go), None, None]);
}

#[test]
fn a_later_releases_words_are_kept_and_shown() {
    let later = record_with("deopts", "jit-log", "jvm");
    assert_eq!(adapted(Reader::Tolerant, later.clone()), Some(later.clone()));

    let record: Record = serde_json::from_value(later).unwrap();
    assert_eq!(record.targets[1].to_string(), "pid 4 (jvm)");
    assert_eq!(record.settings.to_string(), "kind=deopts,duration=1s,rate=50,engine=jit-log");
    assert_eq!(record.summary()[0], "56 samples of 2 processes, for 19 ms of the sidecar's CPU.");
}

#[test]
fn a_later_releases_word_cannot_be_asked_for() {
    for settings in ["kind=deopts", "kind=unknown", "engine=jit-log", "engine=python"] {
        assert!(settings.parse::<Settings>().is_err(), "{settings}");
    }
}

#[test]
fn a_word_that_could_not_stand_in_a_file_name_is_refused() {
    for word in ["", "../cpu", "a.json", "CPU", "a b", "é", &"a".repeat(25)] {
        assert!(serde_json::from_value::<Kind>(json!(word)).is_err(), "{word}");
    }
}

#[test]
fn the_first_release_gets_a_capture_whose_neighbour_or_engine_is_new_to_it() {
    let mut expected = record_with("cpu", "auto", "go");
    expected["targets"][1]["runtime"] = Value::Null;
    assert_eq!(adapted(Reader::FirstRelease, record_with("cpu", "perf", "jvm")), Some(expected));
}

/// This goes through every word that there is, so it covers one that is added.
#[test]
fn the_first_release_is_sent_exactly_the_words_that_it_knows() {
    for kind in Kind::ALL.map(Kind::name).into_iter().chain(["deopts"]) {
        let sent = adapted(Reader::FirstRelease, record_with(kind, "auto", "go"));
        assert_eq!(sent.is_some(), first_release_knows("Kind", &json!(kind)), "{kind}");
    }
    for engine in Engine::ALL.map(Engine::name) {
        let sent = adapted(Reader::FirstRelease, record_with("cpu", engine, "go")).unwrap();
        let expected = if first_release_knows("Engine", &json!(engine)) { engine } else { "auto" };
        assert_eq!(sent["settings"]["engine"], expected);
    }
    for runtime in Runtime::ALL.map(|runtime| json!(runtime)) {
        let sent = adapted(Reader::FirstRelease, record_with("cpu", "auto", runtime.as_str().unwrap())).unwrap();
        let expected = if first_release_knows("Runtime", &runtime) { runtime } else { Value::Null };
        assert_eq!(sent["targets"][1]["runtime"], expected);
    }
}
