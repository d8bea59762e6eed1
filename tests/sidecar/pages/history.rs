//! The chart of history, and the findings that the pages lead with.

use std::time::Duration;

use jiff::Timestamp;
use podspy_api::keys;
use podspy_tests::browser::{ARROW_DOWN, Browser, END, ENTER, HOME, SHIFT};
use podspy_tests::{Sidecar, assert_contains, eventually, id_of, items};
use serde_json::Value;

use super::{assert_fits_narrow_screens, hide, laptop};
use crate::harness::{MEBIBYTE, Pod, Signal, Spec};

/// A span from history may reach a segment past its end, so the two jobs are this far apart.
const REST: Duration = Duration::from_secs(6);
/// So little that a busy loop is throttled even on a crowded machine.
const LIMIT: f64 = 0.04;
const CLOCK_AN_HOUR_AHEAD: &str = "const realNow = Date.now; Date.now = () => realNow() + 3600e3";

#[test]
fn a_span_that_is_dragged_on_the_chart_gives_the_flame_graph_of_that_time() {
    let app = Spec::ruby(&[]).cores(LIMIT);
    let (pod, sidecar) = Pod::with_app(app.clone());
    let browser = laptop();
    browser.prepare_pages(CLOCK_AN_HOUR_AHEAD);
    // History begins only now, so that the wait for the browser does not thin out the throttling.
    pod.annotate(keys::HISTORY, "5m,rate=99");
    wait_for_point(&sidecar, "of the app", |point| !items(&point["containers"]).is_empty());
    pod.container("app").perform("serve 0.25");
    let rest_began = Timestamp::now();
    pod.stop("app", Signal::KILL);
    wait_for_point(&sidecar, "with no container", |point| items(&point["containers"]).is_empty());
    pod.start(app);
    eventually("the rest to end", || (Timestamp::now() > rest_began + REST).then_some(()));
    pod.container("app").perform("last_words 0.2");
    pod.start(Spec::ruby(&[]).named("cache").memory(32 * MEBIBYTE)).tell("leak_in_a_child 64");
    wait_for_point(&sidecar, "with an OOM kill", |point| {
        items(&point["containers"]).iter().any(|it| it["oom_kills"] != 0)
    });

    browser.open(&sidecar.url("/"));
    let chart = browser.wait_for("#chart", "OOM kill");
    assert!(["limit 0.04", "limit 32 MiB", "Throttled"].iter().all(|part| chart.contains(part)), "{chart}");
    assert!(!browser.texts("#chart .gap").is_empty() && !browser.texts("#chart .kill").is_empty());
    assert!(browser.texts("#chart .colour-0 .line.cpu").len() >= 2, "a line breaks where its container did not run");
    assert_fits_narrow_screens(&browser, "chart");

    // The chart stands still from here on, while the sidecar's clock runs on.
    hide(&browser);
    let x = place_of(&browser, rest_began + REST / 3);
    browser.point("#chart", x, 40, 0);
    browser.photograph("chart");
    browser.drag("#chart", [x, 1], 40);
    let id = opened_capture(&browser, &sidecar, 1);
    let functions = browser.wait_for("#functions", "Object#serve");
    assert!(!functions.contains("last_words"), "{functions}");

    let record = sidecar.record(&id);
    let finding = record["findings"][0]["message"].as_str().unwrap_or_else(|| panic!("no finding in {record:#}"));
    assert!(browser.wait_for("main", "Total").trim_start().starts_with(finding));
    browser.photograph("finding");
    browser.open(&sidecar.url("/"));
    assert!(browser.wait_for(&format!("#row-{id} .result"), "samples").starts_with(finding));

    browser.wait_for("#chart", "OOM kill");
    browser.press("#chart", &[END, ARROW_DOWN, ARROW_DOWN].concat());
    browser.wait_for("#readout", "flame graph of growth");
    browser.open(&sidecar.url("/"));
    browser.wait_for("#chart", "OOM kill");
    browser.press("#chart", &[END, SHIFT, HOME, ENTER].concat());
    opened_capture(&browser, &sidecar, 2);
    assert_contains(&browser.wait_for("#functions", "Object#serve"), "last_words");
    assert_eq!(browser.errors(), [""; 0]);
}

fn wait_for_point(sidecar: &Sidecar, what: &str, test: impl Fn(&Value) -> bool) {
    eventually(&format!("a point of history {what}"), || {
        items(&sidecar.get("/v1/vitals").expect(200).json()["history"]).iter().any(&test).then_some(())
    });
}

/// The distance from the chart's left edge at which the readout first shows `time` or later.
fn place_of(browser: &Browser, time: Timestamp) -> i64 {
    let wanted = time.as_second();
    let script = format!(
        "(() => {{
            const chart = document.querySelector('#chart');
            const {{left, top, width}} = chart.getBoundingClientRect();
            for (let x = 0; x < width; x += 2) {{
                chart.onpointermove({{clientX: left + x, clientY: top}});
                const [hours, minutes, seconds] = document.querySelector('#readout').textContent.match(/\\d\\d/g).map(Number);
                if ((3600 * hours + 60 * minutes + seconds - {wanted} % 86400 + 86400) % 86400 < 43200) return x + 1;
            }}
        }})()"
    );
    browser.evaluate(&script).as_i64().expect("a time that is on the chart")
}

/// Waits until the pod has `count` captures and the page shows the last. Returns its id.
fn opened_capture(browser: &Browser, sidecar: &Sidecar, count: usize) -> String {
    let records =
        eventually("the page to ask for a capture", || Some(sidecar.records()).filter(|all| all.len() == count));
    let id = id_of(&records[0]);
    sidecar.done(id);
    browser.evaluate("void (delete document.hidden, dispatchEvent(new Event('visibilitychange')))");
    browser.wait_for("#totals", "Total cpu");
    assert_contains(&browser.url(), id);
    id.to_owned()
}
