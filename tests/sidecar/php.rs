//! A pool of PHP-FPM under a root master.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use podspy_tests::fastcgi::{self, Load, SECRET};
use podspy_tests::manifest::{FPM_PORT, PHP_HOT_METHOD};
use podspy_tests::{Sidecar, assert_contains, eventually, id_of, items};
use tempfile::TempDir;

use crate::harness::{Pod, Probe, Signal, Spec, path_from};
use crate::history::{recall_until, wait_until_followed};

const RULE: &str = "cpu>10% for 2s";

/// The workers may be unable to read the checkout, so they get a copy of the app.
fn fpm() -> (Spec, TempDir) {
    let app = tempfile::tempdir().unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("apps/php/.");
    assert!(Command::new("cp").arg("-r").arg(source).arg(app.path()).status().unwrap().success());
    assert!(Command::new("chmod").args(["-R", "a+rX"]).arg(app.path()).status().unwrap().success());
    let configuration = format!("--fpm-config={}/fpm.conf", app.path().display());
    let program = path_from("PODSPY_TOOLS").join("debian/php-fpm/bin/php-fpm");
    let spec = Spec::command(program, &["-dzend_extension=opcache", &configuration])
        .with_capabilities("+dac_read_search,+setuid,+setgid,+kill")
        .cores(1.0)
        .probe(Probe::Listens(FPM_PORT));
    (spec, app)
}

fn wait_for_workers(sidecar: &Sidecar, master: u32) -> Vec<u32> {
    eventually("three workers", || {
        let mut workers = sidecar.targets();
        workers.retain(|it| it["pid"] != master && it["runtime"] == "php" && it["problem"].is_null());
        (workers.len() == 3).then(|| workers.iter().map(|it| it["pid"].as_u64().unwrap() as u32).collect())
    })
}

#[test]
fn a_pool_shows_nothing_while_it_is_idle_and_its_scripts_in_captures_history_and_rules() {
    let (spec, app) = fpm();
    let pod = Pod::new();
    pod.annotate("podspy/history", "5m,rate=99");
    let sidecar = pod.start_sidecar(Spec::sidecar());
    let workers = wait_for_workers(&sidecar, pod.start(spec).pid());
    workers.iter().for_each(|&worker| wait_until_followed(&sidecar, worker));
    let scripts = ["checkout.php", "search.php"].map(|name| app.path().join(name).to_str().unwrap().to_owned());
    assert_contains(&fastcgi::request(FPM_PORT, &scripts[1]).unwrap(), "nothing found");

    an_idle_pool_has_no_picture_no_note_and_no_finding(&pod, &sidecar, workers[0]);

    pod.annotate("podspy/when", RULE);
    let load = Load::start(FPM_PORT, scripts.to_vec(), Duration::ZERO);
    let taken = sidecar.taken_by(RULE, "cpu");
    sidecar.folded(id_of(&taken)).assert_share_above(0.0, &["{main}", r"Acme\Kernel::handle", PHP_HOT_METHOD]);

    // One client keeps one worker busy at a time, and the others add nothing.
    let wall = sidecar.capture_enough("kind=wall");
    let seconds = sidecar.record(&wall)["quality"]["seconds"].as_f64().unwrap();
    let pprof = sidecar.profile(&wall, "pprof");
    let tags = pprof.pprof(&["-tags"]);
    for label in [&scripts[0], &scripts[1], "fpm-fcgi"] {
        assert_contains(&tags, label);
    }
    assert!(!pprof.pprof(&["-raw"]).contains(SECRET));
    let folded = podspy_tests::Folded::parse(
        &sidecar.get(&format!("/v1/captures/{wall}/profile?format=folded&sample=samples")).expect(200).text(),
    );
    assert!((folded.total() as f64) < 1.5 * 99.0 * seconds, "{} samples in {seconds} s", folded.total());
    folded.assert_share_above(0.0, &[r"Shop\askIndex", "usleep"]);

    // A dump may catch a request before its script has begun, or after it has ended.
    recall_until(&sidecar, "kind=threads&last=1s", "a dump of a script", |it| {
        it["state"] == "done" && sidecar.folded(id_of(it)).share(&["{main}"]) > 0.0
    });
    drop(load);
    // History must not answer with the last dump that had a request in it.
    recall_until(&sidecar, "kind=threads&last=1s", "an idle dump", |it| it["error"]["code"] == "idle");
}

/// The capture is long enough for `threads_stuck`, and a spare worker ends during it.
fn an_idle_pool_has_no_picture_no_note_and_no_finding(pod: &Pod, sidecar: &Sidecar, spare: u32) {
    eventually("the first request to end", || {
        (sidecar.finished(&sidecar.start_capture("kind=threads"))["error"]["code"] == "idle").then_some(())
    });
    let wall = sidecar.start_capture("kind=wall&duration=5m");
    let lasted =
        |seconds: f64| move |record: &serde_json::Value| record["quality"]["seconds"].as_f64() >= Some(seconds);
    let so_far = sidecar.wait_for_record(&wall, "a first checkpoint", lasted(0.1))["quality"]["seconds"].as_f64();
    pod.signal(spare, Signal::KILL);
    sidecar.wait_for_record(&wall, "a few seconds", lasted((so_far.unwrap() + 1.0).max(3.5)));
    let record = sidecar.stop(&wall);
    assert_contains(&sidecar.failed(&wall, "idle"), "idle workers are not shown");
    assert!(items(&record["notes"]).iter().all(|note| note["code"] == "rate_reduced"), "{record:#}");
    assert!(items(&record["findings"]).is_empty(), "{record:#}");
}
