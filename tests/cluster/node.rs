//! Profiling Express in a cluster of workers under `npm start`, from end to end.

use std::collections::HashMap;

use podspy_tests::manifest::{self, APP_CONTAINER, NODE_PORT};
use podspy_tests::{Namespace, Pod, Sidecar, assert_contains, assert_note, eventually};
use serde_json::{Value, json};

const FUNCTIONS: [&str; 2] = ["copyCatalogue", "signReceipt"];
/// With this many samples, chance puts a share off by about one point.
const SAMPLES: f64 = 1500.0;

#[test]
fn express_is_profiled_after_the_opt_in_and_left_with_no_inspector() {
    let namespace = Namespace::profiled("node");
    let cramped =
        json!({"command": ["node", "-e", "setInterval(() => {}, 1000)"], "resources": {"limits": {"memory": "36Mi"}}});
    namespace.create(&manifest::with_app(manifest::pod("cramped", manifest::NODE_IMAGE), cramped)).ok();
    let web = namespace.start(&manifest::burstable(manifest::node("web")));
    let sidecar = web.sidecar();

    sidecar.failed(&sidecar.start_capture("duration=1s"), "no_attach");
    assert!(!web.logs(APP_CONTAINER).contains("Debugger"));
    let targets = sidecar.targets();
    let npm = targets.iter().find(|target| target["command"] == "npm start").unwrap_or_else(|| panic!("{targets:#?}"));
    assert!(npm["runtime"].is_null(), "{npm:#}");

    one_that_is_short_of_memory_is_refused(&namespace.pod("cramped"));
    shares_are_those_that_the_app_measures(&web, &sidecar);
    let allocations = sidecar.capture("kind=allocs&duration=2s&attach=true");
    sidecar.folded(&allocations).assert_share_above(0.5, &["copyCatalogue"]);
    web.assert_sidecar_lasted_within_its_default_limits();

    let openings = || web.logs(APP_CONTAINER).matches("Debugger listening").count();
    let before = openings();
    sidecar.start_capture("duration=5m&attach=true");
    eventually("an inspector to open", || (openings() > before).then_some(()));
    web.kill_sidecar();
    eventually("no inspector and no file to be left", || {
        (!has_inspector(&web) && web.exec(&["ls", "-A", "/dev/shm"]).ok().trim().is_empty()).then_some(())
    });

    a_blocked_loop_is_found(&web, &web.sidecar());
    eventually("the inspector to close", || (!has_inspector(&web)).then_some(()));
    assert_eq!(web.get()["status"]["containerStatuses"][0]["restartCount"], 0);
}

fn one_that_is_short_of_memory_is_refused(cramped: &Pod) {
    cramped.wait_ready();
    let sidecar = cramped.sidecar();
    assert_contains(&sidecar.failed(&sidecar.start_capture("duration=1s&attach=true"), "no_headroom"), "memory limit");
    assert_eq!(cramped.logs(APP_CONTAINER).trim(), "");
}

/// 9229 is 240D, and 0A is the state of a listener.
pub fn has_inspector(web: &Pod) -> bool {
    web.exec(&["cat", "/proc/net/tcp"]).ok().contains(":240D 00000000:0000 0A")
}

fn get(web: &Pod, path: &str) -> String {
    web.exec(&["wget", "-qO-", &format!("http://127.0.0.1:{NODE_PORT}{path}")]).ok()
}

/// The CPU time that both workers have measured so far. New connections go to them in turn.
fn measured(web: &Pod) -> [f64; 2] {
    let mut workers = HashMap::new();
    eventually("both workers to answer", || {
        let truth: Value = serde_json::from_str(&get(web, "/truth")).unwrap();
        workers.insert(truth["pid"].to_string(), truth);
        (workers.len() == 2).then_some(())
    });
    FUNCTIONS.map(|function| workers.values().map(|truth| truth[function].as_f64().unwrap()).sum())
}

fn shares_are_those_that_the_app_measures(web: &Pod, sidecar: &Sidecar) {
    let before = measured(web);
    let mut samples = [0.0; 2];
    while samples.iter().sum::<f64>() < SAMPLES {
        let id = sidecar.capture("duration=3s&rate=1000&attach=true");
        let (record, folded) = (sidecar.done(&id), sidecar.folded(&id));
        assert_note(&record, "cost_to_app", "stopped the event loop");
        for (total, function) in samples.iter_mut().zip(FUNCTIONS) {
            *total += folded.share(&[function]) * record["samples"].as_f64().unwrap();
        }
    }
    let after = measured(web);
    let share = |[first, second]: [f64; 2]| first / (first + second);
    let (sampled, truth) = (share(samples), share([0, 1].map(|at| after[at] - before[at])));
    println!("{} has {sampled:.3} of the samples, and {truth:.3} by the app's clock", FUNCTIONS[0]);
    assert!((sampled - truth).abs() <= 0.05);
}

fn a_blocked_loop_is_found(web: &Pod, sidecar: &Sidecar) {
    get(web, "/coupon");
    let record = eventually("a blocked loop", || {
        let record = sidecar.done(&sidecar.start_capture("kind=threads&attach=true"));
        record["findings"].to_string().contains("loop_blocked").then_some(record)
    });
    assert_contains(&record["findings"].to_string(), "in validateCoupon (/app/server.js:");
}
