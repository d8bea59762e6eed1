//! The sidecar at its limits: too little memory, a slow client, and a slow or full disk.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use podspy_api::keys;
use podspy_api::options::MIN_MEMORY;
use podspy_profile::{Format, Profile};
use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Sidecar, assert_contains, assert_note, eventually, items};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::Value;

use crate::harness::{Pod, Spec};
use crate::history::wait_until_followed;

const OVERFLOW: &str = "[too many stacks]";

/// A sidecar with the least memory that is allowed, beside an app that follows an order from tangle.rb.
fn smallest_pod(order: &str, speedup: u32) -> (Pod, Sidecar) {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().memory(MIN_MEMORY.units()).cores(1.0).speedup(speedup));
    let options = format!("--disable-gems -r{}/apps/scripts/tangle.rb", env!("CARGO_MANIFEST_DIR"));
    pod.start(Spec::ruby(&[]).env("RUBYOPT", options)).perform(order);
    (pod, sidecar)
}

fn is_full(record: &Value) -> bool {
    items(&record["notes"]).iter().any(|note| note["message"].as_str().is_some_and(|text| text.contains(OVERFLOW)))
}

fn stored(sidecar: &Sidecar, id: &str) -> Profile {
    podspy_profile::read(sidecar.profile(id, "pprof").body, 1 << 30).unwrap()
}

/// A download of folded stacks that has read only its first byte.
struct SlowClient(TcpStream);

impl SlowClient {
    fn begin(sidecar: &Sidecar, id: &str) -> Self {
        let mut stream = TcpStream::connect(("127.0.0.1", sidecar.port)).unwrap();
        write!(stream, "GET /v1/captures/{id}/profile?format=folded HTTP/1.0\r\nhost: localhost\r\n\r\n").unwrap();
        stream.read_exact(&mut [0]).unwrap();
        Self(stream)
    }

    /// Reads the rest, and returns the body.
    fn finish(mut self) -> Vec<u8> {
        let mut received = Vec::new();
        self.0.read_to_end(&mut received).unwrap();
        let head_bytes = received.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
        received.split_off(head_bytes)
    }
}

#[test]
fn sixteen_wall_captures_beside_history_fill_up_and_the_sampler_lives() {
    let (pod, sidecar) = smallest_pod("wander_in_threads 200 30", 10);
    pod.annotate(keys::HISTORY, "5m");
    let sampler = eventually("history's sampler", || pod.sidecar_processes("sample").pop()).pid;

    let ids: Vec<_> = (0..16).map(|_| sidecar.start_capture("kind=wall&duration=10m")).collect();
    for id in &ids {
        sidecar.wait_for_record(id, "a full profile", is_full);
    }
    for id in &ids {
        let record = sidecar.stop(id);
        assert!(record["state"] == "done" && !record.to_string().contains("out_of_memory"), "{record:#}");
        assert_eq!(record["samples"], stored(&sidecar, id).sample_count());
    }
    assert_contains(&sidecar.profile(&ids[0], "svg").text(), "take_turn_");

    // The memory is there again for the next capture.
    let dump = sidecar.done(&sidecar.capture("kind=threads"));
    assert!(!is_full(&dump) && dump["samples"].as_u64() > Some(150), "{dump:#}");
    assert_eq!(pod.sidecar_processes("sample").pop().map(|process| process.pid), Some(sampler));
}

#[test]
fn captures_of_thousands_of_threads_each_end_with_a_result_or_a_reason_and_the_sampler_lives() {
    let (pod, sidecar) = smallest_pod("rest_deep_in_threads 4000 0", 10);
    let start_capture = || sidecar.start_capture("kind=wall&duration=10m&rate=1");
    // History alone can leave no room for any capture, so one goes before it.
    let mut ids = vec![start_capture()];
    sidecar.wait_for_record(&ids[0], "a sample", |record| record["samples"].as_u64() > Some(0));
    let sampler = pod.sidecar_processes("sample")[0].pid;
    pod.annotate(keys::HISTORY, "5m");
    pod.wait_for_sidecar_log(&["keeping history"]);

    ids.extend((1..16).map(|_| start_capture()));
    eventually("memory to run out", || {
        Value::from(sidecar.records()).to_string().contains("out_of_memory").then_some(())
    });
    let records: Vec<_> = ids.iter().map(|id| sidecar.stop(id)).collect();
    for record in &records {
        assert!(record["state"] == "done" || record["error"]["code"] == "out_of_memory", "{record:#}");
    }
    assert!(records.iter().any(|record| record["state"] == "done"));
    assert_eq!(pod.sidecar_processes("sample").pop().map(|process| process.pid), Some(sampler));
}

#[test]
fn more_frames_than_fit_in_memory_cost_the_excess_threads_and_not_the_sampler() {
    let (_pod, sidecar) = smallest_pod("rest_deep_in_threads 150 1000", 10);
    let id = sidecar.capture("kind=threads");
    assert_note(&sidecar.record(&id), "truncated", "more frames than fit");
    assert!(sidecar.folded(&id).share(&["rest_deep_in_threads", "descend"]) > 0.5);
}

#[test]
fn a_client_that_has_stopped_reading_is_dropped_and_its_worker_ends() {
    let (pod, sidecar) = smallest_pod("wander_in_threads 100 200", 10);
    let id = sidecar.capture("kind=wall&duration=1s&rate=5");
    let stalled = SlowClient::begin(&sidecar, &id);
    eventually("the worker to end", || pod.sidecar_processes("render").is_empty().then_some(()));
    assert!(stalled.finish().len() < sidecar.profile(&id, "folded").body.len());
}

#[test]
fn the_largest_profile_is_drawn_in_every_format_and_a_slow_client_holds_up_nobody() {
    // The wait for a client that has stopped reading must outlast this test.
    let (_pod, sidecar) = smallest_pod("wander_in_threads 64 100", 1);
    let id = sidecar.start_capture("kind=wall&duration=10m&rate=10");
    sidecar.wait_for_record(&id, "a full profile", is_full);
    sidecar.stop(&id);

    let [picture, page, ..] = [Format::Svg, Format::Html, Format::Speedscope, Format::Rbspy, Format::Text]
        .map(|format| sidecar.profile(&id, format.name()).text());
    assert_contains(&picture, "this picture is coarse");
    assert_contains(&picture, "Object#take_turn_");
    assert_contains(&page, OVERFLOW);
    let compared = sidecar.get(&format!("/v1/captures/{id}/profile?base={id}"));
    if compared.status != 200 {
        assert_contains(&compared.problem("too_large"), "kubectl podspy diff");
    }

    let slow = SlowClient::begin(&sidecar, &id);
    let whole = sidecar.profile(&id, "folded").body;
    assert!(whole.len() > 2 << 20, "{} bytes would fit in the sockets' buffers", whole.len());
    let received = slow.finish();
    assert!(received == whole, "the slow client got {} bytes of {}", received.len(), whole.len());
}

#[test]
fn more_history_than_fits_in_memory_is_merged_with_its_total_and_a_note() {
    let (pod, sidecar) = smallest_pod("wander_busily 600", 10);
    pod.annotate(keys::HISTORY, "5m,rate=99");
    wait_until_followed(&sidecar, pod.container("app").pid());
    let record = eventually("history to outgrow a worker", || {
        let record = sidecar.done(&sidecar.start_capture("last=5m"));
        record.to_string().contains("too many distinct stacks to merge").then_some(record)
    });
    let id = record["id"].as_str().unwrap();
    assert_eq!(record["samples"], stored(&sidecar, id).sample_count());
    assert!(sidecar.folded(id).share(&[OVERFLOW]) > 0.0);
    sidecar.profile(id, "svg");
}

/// A named pipe where a file is about to be written. Opening it blocks, as on a disk that has stalled.
struct Stall(PathBuf);

impl Stall {
    fn at(path: PathBuf) -> Self {
        // The real file is there for a moment now and then.
        eventually("a place for a pipe", || mknodat(CWD, &path, FileType::Fifo, Mode::RWXU, 0).ok());
        Self(path)
    }

    /// The write that was waiting goes into the pipe that is returned, and so is lost.
    fn end(self) -> File {
        let moved = self.0.with_extension("pipe");
        fs::rename(&self.0, &moved).unwrap();
        File::options().read(true).write(true).open(moved).unwrap()
    }
}

#[test]
fn a_stalled_disk_holds_up_neither_the_server_nor_the_sampler() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[]));
    let earlier = sidecar.capture("kind=threads");
    let id = sidecar.start_capture("duration=5m&rate=299");
    let sampler = Stall::at(pod.store().join(format!("v1/{id}/checkpoint.draft")));
    let server = Stall::at(pod.store().join("v1/triggers.draft"));

    // The server saves which requests it has seen as soon as this one has a record.
    let requested = pod.request_capture("threads");
    assert_eq!(sidecar.record(&requested)["id"], requested);
    sidecar.get("/healthz").expect(200);
    sidecar.profile(&earlier, "svg");
    // The first checkpoints are due after one second and two.
    pod.container("app").perform("serve 2");
    pod.container("app").perform("last_words 1");

    let _pipes = [sampler.end(), server.end()];
    sidecar.done(&requested);
    assert_eq!(sidecar.stop(&id)["state"], "done");
    sidecar.folded(&id).assert_share_above(0.1, &["last_words"]);
}

#[test]
fn a_capture_that_the_store_has_no_room_for_gives_the_figures_of_the_part_that_is_kept() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]));
    let id = sidecar.start_capture("duration=5m");
    sidecar.wait_for_record(&id, "a checkpoint", |record| record["samples"].as_u64() > Some(10));
    // A folder in the file's place makes every write fail.
    eventually("a place for a folder", || fs::create_dir(pod.store().join(format!("v1/{id}/checkpoint.draft"))).ok());
    sidecar.wait_for_record(&id, "a failed checkpoint", |record| record.to_string().contains("store_failed"));

    let record = sidecar.stop(&id);
    let kept = stored(&sidecar, &id);
    let seconds = kept.duration_nanos as f64 / 1e9;
    assert_eq!(record["samples"], kept.sample_count());
    assert!((record["quality"]["seconds"].as_f64().unwrap() - seconds).abs() < 0.001, "{seconds} s in {record:#}");
    assert_note(&record, "store_failed", "Only the first");
}
