//! Profiling Debian's PHP-FPM, from end to end. Its master is root, so no other user may read its workers by default.

use std::net::SocketAddr;
use std::time::Duration;

use podspy_tests::fastcgi::Load;
use podspy_tests::manifest::{self, FPM_PORT, PHP_HOT_METHOD};
use podspy_tests::{Namespace, Plugin, assert_contains, eventually};

#[test]
fn an_fpm_pod_is_reported_idle_and_under_load_shows_its_own_hot_method() {
    let namespace = Namespace::profiled("php");
    let shop = namespace.start(&manifest::php("shop"));
    let sidecar = shop.sidecar();
    eventually("the master and its three workers", || {
        let is_read = |target: &&serde_json::Value| {
            let version = target["version"].as_str().unwrap_or_default();
            target["runtime"] == "php" && version.starts_with("8.2.") && target["problem"].is_null()
        };
        (sidecar.targets().iter().filter(is_read).count() == 4).then_some(())
    });
    assert_contains(&sidecar.failed(&shop.request_capture("threads"), "idle"), "idle workers are not shown");

    // A port-forward may take a second to close each connection, which would leave the pool nearly idle.
    let fpm = SocketAddr::new(shop.ip().parse().unwrap(), FPM_PORT);
    let _load = Load::start_at(fpm, vec!["/app/checkout.php".into()], Duration::from_millis(5));
    let folded = sidecar.folded(&sidecar.capture_enough("kind=cpu"));
    folded.assert_share_above(0.5, &["{main}", r"Acme\Kernel::handle", PHP_HOT_METHOD]);
    folded.assert_unsampled_below(0.2);

    let diagnosis = Plugin::of(&namespace).run("diagnose shop -d 4s").stdout;
    println!("{diagnosis}");
    let (_, hottest) = diagnosis.split_once("Hottest code").unwrap_or_else(|| panic!("{diagnosis}"));
    assert_contains(hottest, &format!("{PHP_HOT_METHOD} (/app/checkout.php)"));
    assert_contains(&diagnosis, "garbage collection in PHP");
    assert!(!diagnosis.contains("threads_stuck"), "{diagnosis}");
}
