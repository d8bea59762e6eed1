//! The sidecar's first page: its form, its list of captures, and its troubles.

use podspy_api::keys;
use podspy_tests::browser::{Browser, ENTER};
use podspy_tests::{Sidecar, assert_contains, eventually, id_of};
use serde_json::json;

use super::{assert_fits_narrow_screens, hide, laptop};
use crate::harness::{Pod, Spec};

/// Lets a test answer the page's requests, and notes each place at which the form has been shown.
const WATCH_THE_PAGE: &str = "
    Object.assign(window, {places: new Set(), confirm: () => true});
    const realFetch = fetch;
    window.fetch = (...request) => (window.answer ?? realFetch)(...request);
    setInterval(() => {
        const button = document.querySelector('#capture')?.getBoundingClientRect();
        if (button?.width) places.add(`${button.x} ${button.y}`);
    }, 10);";

#[test]
fn a_person_takes_compares_and_deletes_captures_on_a_small_screen() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&["spin_forever"]).cores(0.3));
    pod.start(Spec::go(&[]).named("api").cores(0.3));
    pod.annotate(keys::HISTORY, "5m,rate=19");
    pod.annotate(keys::WHEN, "memory>90%");
    sidecar.rule("memory>90%");
    let browser = laptop();
    browser.prepare_pages(WATCH_THE_PAGE);
    browser.move_to_time_zone("Asia/Kolkata");
    browser.open(&sidecar.url("/"));
    let processes = browser.wait_for("#processes", "%");
    assert!(["app", "ruby", "MiB", "worker.rb"].iter().all(|part| processes.contains(part)), "{processes}");
    browser.wait_for("#rules", "has no limit");
    browser.wait_for("#now", "of 0.30 cores");
    assert_eq!(browser.evaluate("places.size"), 1, "the form has moved");

    the_form_offers_only_what_goes_together(&browser);
    let live = a_double_click_starts_one_capture_which_is_in_sight(&browser, &sidecar);
    captures_are_compared_in_the_order_of_what_they_show(&browser, &sidecar);

    // History leaves Go's CPU out.
    let past = sidecar.capture("last=5m");
    browser.open(&sidecar.url(&format!("/v1/captures/{live}/profile?format=html&base={past}")));
    browser.wait_for("main > :first-child", "different processes");
    assert!(browser.is_in_sight("#warnings"));
    browser.photograph("warning");

    a_deleted_capture_leaves_the_focus_nearby_and_its_link_explains(&browser, &sidecar);
    an_outage_is_told_for_as_long_as_it_lasts(&browser);
    hide(&browser);
}

#[test]
fn the_form_states_the_cost_of_attaching_and_attaches_only_once_the_box_is_ticked() {
    let (pod, sidecar) = Pod::with_app(Spec::node().cores(0.3));
    let browser = laptop();
    browser.open(&sidecar.url("/"));
    browser.wait_for("#cost", "blocks the event loop");
    browser.type_into("#duration", &format!("1s{ENTER}"));
    browser.wait_for("#captures .failure", "must be attached to");
    assert_eq!(pod.container("app").log().trim(), "ready");
    browser.photograph("attach");
    assert_fits_narrow_screens(&browser, "attach");

    browser.click("#attach");
    browser.click("#capture");
    browser.wait_for("#notes", "event loop");
}

fn the_form_offers_only_what_goes_together(browser: &Browser) {
    let containers = || browser.texts("#target [value^=container]");
    browser.click("#kind [value=heap]");
    assert_eq!(containers(), ["container api"]);
    browser.click("#kind [value=cpu]");
    assert_eq!(containers().len(), 2);
    browser.click("#target [value='container=app']");
    assert!(!browser.wait_for("#kind", "growth").contains("heap"));
    browser.click("#target [value='']");

    browser.type_into("#duration", &format!("10x{ENTER}"));
    browser.wait_for("#refusal", "did you mean \"10s\"");
    assert_eq!(browser.errors().len(), 1);
}

fn a_double_click_starts_one_capture_which_is_in_sight(browser: &Browser, sidecar: &Sidecar) -> String {
    sidecar.finished(&sidecar.start_capture("container=nowhere"));
    browser.type_into("#duration", "300");
    browser.point("#capture", 10, 10, 2);
    browser.wait_for("#captures [role=timer]", " left");
    let id = id_of(&sidecar.records()[0]).to_owned();
    eventually("the capture to come into sight", || browser.is_in_sight(&format!("#row-{id}")).then_some(()));
    browser.photograph("home");
    browser.wait_for("#captures .failure", "nowhere");
    assert_fits_narrow_screens(browser, "home");

    sidecar.wait_for_enough_samples(&id);
    assert_eq!(sidecar.records().len(), 2);
    let listed_time = browser.wait_for(&format!("#row-{id} .time"), ":");
    browser.click(&format!("#end-{id}"));
    browser.wait_for("#notes", "stopped early");
    let [title] = &browser.texts("h1")[..] else { panic!("not one title") };
    assert_contains(title, &format!("T{}Z", &listed_time[listed_time.len() - 8..]));
    id
}

/// The heap from history is asked for last, and is the older.
fn captures_are_compared_in_the_order_of_what_they_show(browser: &Browser, sidecar: &Sidecar) {
    let [now, earlier] = ["kind=heap", "kind=heap&last=5m"].map(|query| sidecar.capture(query));
    browser.open(&sidecar.url("/"));
    browser.wait_for("#processes", "ruby");
    for id in [&now, &earlier] {
        browser.click(&format!("#tick-{id}"));
    }
    browser.click("#compare");
    assert!(!browser.wait_for("#totals", "Shown: ").contains("scaled"));
    assert_contains(&browser.url(), &format!("{now}/profile?format=html&base={earlier}"));
}

fn a_deleted_capture_leaves_the_focus_nearby_and_its_link_explains(browser: &Browser, sidecar: &Sidecar) {
    let records = sidecar.records();
    let [deleted, next] = [1, 2].map(|row| id_of(&records[row]));
    browser.open(&sidecar.url("/"));
    browser.wait_for("#processes", "ruby");
    browser.press(&format!("#end-{deleted}"), ENTER);
    eventually("the row to go", || browser.texts(&format!("#row-{deleted}")).is_empty().then_some(()));
    assert_eq!(browser.evaluate("document.activeElement.id"), json!(format!("end-{next}")));

    let path = format!("/v1/captures/{deleted}/profile?format=html");
    sidecar.get(&path).problem("unknown_capture");
    browser.open(&sidecar.url(&path));
    browser.wait_for("#failure", "It was deleted");
    browser.photograph("deleted");
    browser.click("#home");
    browser.wait_for("#processes", "ruby");
}

fn an_outage_is_told_for_as_long_as_it_lasts(browser: &Browser) {
    browser.evaluate("window.answer = async () => new Response('<h1>Bad gateway', {status: 502})");
    browser.wait_for("#outage", "is not the sidecar's (HTTP 502)");
    browser.evaluate("window.answer = () => Promise.reject(new TypeError())");
    browser.click("#capture");
    browser.wait_for("#outage", "does not answer");
    browser.evaluate("delete window.answer");
    eventually("the message to go", || browser.texts("#outage, #refusal").concat().is_empty().then_some(()));
}
