//! The exposed port, asked as Grafana Alloy and Parca ask it.

use std::collections::{BTreeSet, HashSet};

use podspy_profile::{Profile, ValueType, pprof};
use podspy_tests::manifest::{GO_HOT_FUNCTION, SPINNING_METHOD};
use podspy_tests::{Client, Response, Sidecar, assert_contains, eventually};

use crate::harness::{Pod, Probe, Signal, Spec};

const SCRAPER: Client = Client { port: 7800 };
/// Both scrapers ask for these beside `profile`, unless they are told otherwise.
const DEFAULT_SNAPSHOTS: [&str; 4] = ["allocs", "block", "goroutine", "mutex"];

fn exposed_pod() -> (Pod, Sidecar) {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_EXPOSED_PORT", SCRAPER.port.to_string()));
    (pod, sidecar)
}

fn get(request: &str) -> Response {
    SCRAPER.get(&format!("/debug/pprof/{request}"))
}

#[track_caller]
fn scrape(request: &str) -> Profile {
    let response = get(request).expect(200);
    // Alloy refuses any other type.
    assert_eq!(response.header("content-type"), "application/octet-stream");
    pprof::read(response.body, 1 << 24).unwrap()
}

fn label_keys(profile: &Profile) -> BTreeSet<&str> {
    let labels = profile.samples().flat_map(|sample| profile.labels(sample.labels));
    labels.map(|label| profile.string(label.key)).collect()
}

#[test]
fn the_exposed_port_gives_live_profiles_and_nothing_else_and_keeps_none() {
    let (pod, sidecar) = exposed_pod();
    pod.start(Spec::ruby(&[SPINNING_METHOD]));

    assert_contains(&get("profile?seconds=2").expect(200).pprof(&["-top", "-cum"]), SPINNING_METHOD);
    assert!(sidecar.records().is_empty(), "a scrape is not listed");
    get("threads").expect(404);
    get("profile?last=60s").expect(400);
    assert_contains(&get("profile?seconds=3601").expect(400).text(), "from 1 to 3600");
    SCRAPER.get("/v1/captures").expect(404);
}

#[test]
fn a_scrape_has_no_label_for_each_thread_and_keeps_the_others() {
    let (pod, sidecar) = exposed_pod();
    pod.start(Spec::ruby(&[SPINNING_METHOD]));
    let captured = pprof::read(sidecar.get("/debug/pprof/wall?seconds=1").expect(200).body, 1 << 24).unwrap();
    assert_eq!(label_keys(&captured), ["container", "pid", "state", "thread", "tid"].into());
    assert_eq!(label_keys(&scrape("wall?seconds=1")), ["container", "pid", "state"].into());

    pod.start(Spec::go(&[]).named("api"));
    let mixed = scrape("profile?seconds=2");
    let keys = label_keys(&mixed);
    assert!(keys.contains("tenant") && !keys.contains("thread") && !keys.contains("tid"), "{keys:?}");
    let is_rubys = |labels| mixed.describe_labels(labels).contains(&"container=app".to_owned());
    assert!(mixed.samples().any(|sample| is_rubys(sample.labels)));
}

#[test]
fn a_kind_that_the_app_does_not_record_is_scraped_as_empty_with_gos_columns() {
    let (pod, sidecar) = exposed_pod();
    pod.start(Spec::python(&[]));
    let of_python = DEFAULT_SNAPSHOTS.map(scrape);
    assert_contains(&get("heap").expect(200).pprof(&["-comments"]), "no runtime of the app has this kind");
    // A person is still told what to take instead.
    assert_contains(&sidecar.get("/debug/pprof/allocs").expect(422).text(), "kind=retained");

    pod.start(Spec::go(&["-block-profile=false"]).named("api"));
    assert_eq!(scrape("block").samples().len(), 0);
    assert_contains(&sidecar.get("/debug/pprof/block").expect(422).text(), "SetBlockProfileRate");
    let measures = |profile: &Profile| -> (Vec<ValueType>, Option<ValueType>) {
        (profile.sample_types().to_vec(), profile.period.clone().map(|(kind, _)| kind))
    };
    for (name, empty) in DEFAULT_SNAPSHOTS.into_iter().zip(&of_python) {
        let own = Client { port: 6060 }.get(&format!("/debug/pprof/{name}")).expect(200);
        assert_eq!(measures(empty), measures(&pprof::read(own.body, 1 << 24).unwrap()));
        assert_eq!(empty.samples().len(), 0);
    }
    assert!(scrape("allocs").samples().len() > 0);
}

#[test]
fn no_empty_profile_hides_an_app_that_is_gone_or_does_not_answer() {
    let (pod, _sidecar) = exposed_pod();
    assert_contains(&get("allocs").expect(422).text(), "no_process");

    pod.start(Spec::ruby(&[]));
    pod.start(Spec::go(&["-idle", "-misbehave"]).named("api"));
    assert_contains(&get("allocs").expect(502).text(), "pprof_failed");

    // The idle Ruby has an empty profile, and the Go beside it fails as its connection ends.
    let scraping = std::thread::spawn(|| get("profile?seconds=5"));
    wait_until_go_is_asked(&pod);
    pod.stop("api", Signal::KILL);
    assert_contains(&scraping.join().unwrap().expect(422).text(), "target_exited");
}

#[test]
fn a_long_scrape_is_taken_and_gives_way_to_a_capture() {
    let (pod, sidecar) = exposed_pod();
    pod.start(Spec::go(&[]));
    assert_contains(&get("wall?seconds=1").expect(200).pprof(&["-top"]), "main.awaitOrders");
    // Alloy asks for this at an interval of five minutes.
    let scraping = std::thread::spawn(|| get("profile?seconds=299"));
    wait_until_go_is_asked(&pod);
    // Go sends nothing before the end, so another capture marks the time.
    sidecar.capture("kind=mutex&duration=1s");
    sidecar.start_capture("duration=1s");
    assert_contains(&scraping.join().unwrap().expect(200).pprof(&["-top"]), GO_HOT_FUNCTION);
}

/// A scrape is not listed, so only its file in the store shows that it has begun.
fn wait_until_go_is_asked(pod: &Pod) {
    let list = |folder: std::path::PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    eventually("the scrape to ask Go", || {
        let mut files = list(pod.store().join("v1")).flat_map(|capture| list(capture.path()));
        files.find(|file| file.file_name().to_string_lossy().starts_with("part-"))
    });
}

#[test]
fn a_scrape_of_two_go_processes_has_the_addresses_by_which_alloy_tells_stacks_apart() {
    let (pod, _sidecar) = exposed_pod();
    pod.start(Spec::go(&[]));
    pod.start(Spec::go(&["-listen=:8081", "-pprof=127.0.0.1:6061"]).named("other").probe(Probe::Listens(8081)));
    let profile = scrape("goroutine");
    let labels: HashSet<_> = profile.samples().flat_map(|sample| profile.describe_labels(sample.labels)).collect();
    assert!(labels.contains("container=app") && labels.contains("container=other"), "{labels:?}");
    // Alloy subtracts the previous scrape from each sample, and knows a sample by these alone.
    let identities = profile.samples().map(|sample| {
        let addresses = profile.walk(sample.stack).map(|frame| profile.address(frame).map(|address| address.value));
        (addresses.collect::<Vec<_>>(), sample.labels)
    });
    assert_eq!(identities.collect::<HashSet<_>>().len(), profile.samples().len());
}
