//! Profiling Debian's PHP-FPM, from end to end. Its master is root, so no other user may read its workers by default.

use std::net::SocketAddr;
use std::time::Duration;

use podspy_tests::fastcgi::{Load, request_at};
use podspy_tests::manifest::{self, FPM_PORT, PHP_HOT_METHOD};
use podspy_tests::{Namespace, Plugin, Sidecar, assert_contains, eventually};
use serde_json::Value;

const FUNCTIONS: [&str; 2] = ["addTaxes", "signInvoice"];
/// With this many samples, chance puts a share off by about one point.
const SAMPLES: f64 = 1500.0;
/// These take a few seconds of CPU time.
const REQUESTS: usize = 100;

#[test]
fn an_fpm_pod_is_reported_idle_and_under_load_shows_its_own_hot_method() {
    let namespace = Namespace::for_many_samples("php");
    let shop = namespace.start(&manifest::burstable(manifest::php("shop")));
    let sidecar = shop.sidecar();
    eventually("the master and its three workers", || {
        let is_read = |target: &&Value| {
            let version = target["version"].as_str().unwrap_or_default();
            target["runtime"] == "php" && version.starts_with("8.2.") && target["problem"].is_null()
        };
        (sidecar.targets().iter().filter(is_read).count() == 4).then_some(())
    });
    assert_contains(&sidecar.failed(&shop.request_capture("threads"), "idle"), "idle workers are not shown");

    // A port-forward may take a second to close each connection, which would leave the pool nearly idle.
    let fpm = SocketAddr::new(shop.ip().parse().unwrap(), FPM_PORT);
    shares_are_those_that_the_app_measures(fpm, &sidecar);
    let _load = Load::start_at(fpm, vec!["/app/checkout.php".into()], Duration::from_millis(5));
    let folded = sidecar.folded(&sidecar.sample_enough("kind=cpu"));
    folded.assert_share_above(0.5, &["{main}", r"Acme\Kernel::handle", PHP_HOT_METHOD]);
    folded.assert_unsampled_below(0.2);

    let plugin = Plugin::of(&namespace);
    let mut diagnoses = [3, 12, 30].into_iter().map(|it| plugin.run(&format!("diagnose shop -d {it}s")).stdout);
    let diagnosis = diagnoses.find(|it| it.contains("Hottest code")).expect("no diagnosis had enough samples");
    let (_, hottest) = diagnosis.split_once("Hottest code").unwrap();
    assert_contains(hottest, &format!("{PHP_HOT_METHOD} (/app/checkout.php)"));
    assert_contains(&diagnosis, "garbage collection in PHP");
    assert!(!diagnosis.contains("threads_stuck"), "{diagnosis}");
}

fn shares_are_those_that_the_app_measures(fpm: SocketAddr, sidecar: &Sidecar) {
    let share = |[first, second]: [f64; 2]| first / (first + second);
    let (mut samples, mut sums) = (0.0, [0.0; 2]);
    while samples < SAMPLES {
        let id = sidecar.start_capture("duration=5m&rate=499");
        sidecar.wait_for_record(&id, "its first checkpoint", |record| !record["cost"].is_null());
        let mut micros = [0.0; 2];
        for _ in 0..REQUESTS {
            let answer = request_at(fpm, "/app/invoice.php").unwrap();
            let spent: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
            micros.iter_mut().zip(FUNCTIONS).for_each(|(total, function)| *total += spent[function].as_f64().unwrap());
        }
        // A capture counts by its samples. By its CPU time, a starved one would add as much noise as all the others.
        let count = sidecar.stop(&id)["samples"].as_f64().unwrap();
        let folded = sidecar.folded(&id);
        sums[0] += count * share(FUNCTIONS.map(|function| folded.share(&[function])));
        sums[1] += count * share(micros);
        samples += count;
    }
    let [sampled, truth] = sums.map(|sum| sum / samples);
    println!("{} has {sampled:.3} of the profile, and {truth:.3} by the app's clock", FUNCTIONS[0]);
    assert!((sampled - truth).abs() <= 0.05);
}
