//! The page of one capture.

use podspy_profile::{Format, View};
use podspy_tests::browser::{ARROW_DOWN, Browser, ENTER, ESCAPE};
use podspy_tests::{Sidecar, assert_contains, eventually, items};

use super::{assert_fits_narrow_screens, laptop, layered_app, plugin, share_in};
use crate::harness::{Pod, Spec};

#[test]
fn a_person_explores_and_saves_a_deep_profile_of_two_containers() {
    let (pod, sidecar) = Pod::with_app(layered_app());
    let jobs = pod.start(Spec::python(&["spin_forever"]).named("jobs").cores(0.2));
    let browser = laptop();
    let id = sidecar.start_capture("duration=5m&rate=299");
    sidecar.wait_for_record(&id, "enough samples of both", |record| record["samples"].as_u64() >= Some(150));
    sidecar.stop(&id);
    browser.open(&sidecar.url(&format!("/v1/captures/{id}/profile?format=html")));
    let notes = browser.wait_for("#notes", "stopped early");
    assert!(notes.contains(" Hz") && notes.contains("of the sidecar's CPU"), "{notes}");
    assert_contains(&browser.wait_for("#vitals", "jobs"), "of 0.20 cores");

    // The graph opens at the hot end of the long trunk, and points to the container whose stacks end above that.
    assert!(scroll_top(&browser) > 500.0);
    browser.wait_for("#signposts", "↑ burn");
    browser.photograph("capture");
    assert_fits_narrow_screens(&browser, "capture");
    browser.click("#signposts button[title$=burn]");
    assert!(scroll_top(&browser) < 100.0);

    let expected = true_share(&sidecar, &id, "best_discount");
    assert!(expected > 10.0 && (search(&browser, " BEST_discount") - expected).abs() < 0.06);
    assert!(scroll_top(&browser) > 400.0, "a search brings its match into sight");
    assert!(!browser.wait_for("#functions", "best_discount").contains("layer0"));
    browser.type_into("#search", "");
    a_click_in_the_table_finds_its_function(&browser);
    zooms_are_kept_in_the_address(&browser, expected);
    menus_follow_the_container_and_back_undoes_each_choice(&browser, jobs.pid());

    let links = browser.evaluate("[...document.querySelectorAll('a[download]')].map((it) => it.pathname + it.search)");
    assert_eq!(items(&links).len(), 7);
    for link in items(&links) {
        sidecar.get(link.as_str().unwrap()).expect(200);
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("served.html"), sidecar.profile(&id, "html").body).unwrap();
    std::fs::write(folder.path().join("cpu.pb.gz"), sidecar.profile(&id, "pprof").body).unwrap();
    plugin(&folder, "report @/cpu.pb.gz -f @/saved.html").ok();
    for file in ["saved.html", "served.html"] {
        browser.open(&format!("file://{}", folder.path().join(file).display()));
        assert!((search(&browser, "best_discount") - expected).abs() < 0.06);
        assert_eq!(browser.evaluate("document.links.length + performance.getEntriesByType('resource').length"), 0);
    }
    assert_eq!(browser.errors(), [""; 0]);

    // The SVG still zooms, with its frames moved down to make room for the notes.
    browser.open(&sidecar.url(&format!("/v1/captures/{id}/profile?format=svg")));
    browser.photograph("svg");
    assert!(browser.is_in_sight("#frames") && browser.texts("#frames title").iter().all(|it| !it.contains("layer20")));
    browser.click("#frames g:has(rect[fill='rgb(228,235,242)']) text");
    assert!(browser.is_in_sight("#unzoom"));
    assert_eq!(browser.errors().iter().find(|error| !error.contains("favicon")), None);
}

fn a_click_in_the_table_finds_its_function(browser: &Browser) {
    let click_on = |name: &str| {
        let buttons = "[...document.querySelectorAll('#functions tbody button')]";
        let id = browser.evaluate(&format!("{buttons}.find((it) => it.textContent.endsWith('{name}')).id"));
        browser.click(&format!("#{}", id.as_str().unwrap()));
        assert!(browser.is_in_sight("#flame"));
    };
    click_on("layer0");
    assert!(scroll_top(browser) < 200.0);
    browser.type_into("#search", "");
    click_on("print_receipt");
    assert!(scroll_top(browser) > 400.0);

    // A zoom into other code gives way.
    browser.type_into("#search", "");
    zoom_to(browser, "spin_forever");
    browser.type_into("#search", "best_discount");
    browser.wait_for("#totals", "None is drawn at this zoom");
    browser.press("#search", ENTER);
    browser.wait_for("#totals", "Zoomed to Object#best_discount");
    browser.type_into("#search", "");
    browser.click("#reset");
}

fn zooms_are_kept_in_the_address(browser: &Browser, share_of_best_discount: f64) {
    let depth = || browser.evaluate("document.querySelector('#flame').scrollHeight").as_f64().unwrap();
    let unfolded = depth();
    browser.click("#fold");
    assert!(depth() < unfolded / 3.0 && (search(browser, "best_discount") - share_of_best_discount).abs() < 0.06);
    browser.type_into("#search", "");
    let zoomed = zoom_to(browser, "Object#checkout");
    browser.open(&browser.url());
    assert_eq!(browser.wait_for("#totals", "Zoomed"), zoomed);

    browser.press("#flame", ESCAPE);
    browser.click("#flip");
    browser.press("#flame", &[ARROW_DOWN, ARROW_DOWN, ENTER].concat());
    let hottest = browser.wait_for("#functions tbody button", "");
    let flipped = browser.wait_for("#totals", &format!("Zoomed to {hottest}:"));
    assert_eq!(share_in(&flipped), share_in(&browser.wait_for("#functions tbody td", "%")));
    browser.back();
    eventually("Back to undo the zoom", || (!browser.wait_for("#totals", "Total").contains("Zoomed")).then_some(()));
    browser.click("#flip");
    browser.click("#fold");
}

fn menus_follow_the_container_and_back_undoes_each_choice(browser: &Browser, jobs_pid: u32) {
    let whole = browser.wait_for("#totals", "Total");
    assert_eq!((browser.texts("[id='only.pid'] option").len(), browser.texts("#scope")), (3, vec!["Download".into()]));
    assert_contains(&browser.wait_for("[id='only.thread']", "server"), "%");
    browser.click("[id='only.thread'] [value=server]");
    browser.click("[id='only.container'] [value=jobs]");
    assert_eq!(
        browser.texts("[id='only.pid'] option"),
        ["all".into(), format!("{jobs_pid} python worker.py (100.0%)")]
    );
    assert!(!browser.wait_for("[id='only.thread']", "all").contains("server"));
    browser.wait_for("#scope", "unfiltered");
    browser.type_into("#search", "burn");
    for view in ["#only.container=jobs", "#only.thread=server", "#"] {
        browser.back();
        eventually(&format!("Back to lead to {view}"), || browser.url().ends_with(view).then_some(()));
    }
    browser.wait_for("#totals", &whole);
}

/// Clicks the frame of this name, and returns what the page then says.
fn zoom_to(browser: &Browser, name: &str) -> String {
    browser.evaluate("document.querySelector('#flame').scrollTop = 0");
    let place = browser.evaluate(&format!(
        "(() => {{
            const canvas = document.querySelector('canvas');
            canvas.scrollIntoView({{block: 'nearest'}});
            for (let offsetY = 10; offsetY < canvas.clientHeight; offsetY += 20) {{
                for (let offsetX = 5; offsetX < canvas.clientWidth; offsetX += 20) {{
                    canvas.onmousemove({{offsetX, offsetY}});
                    if (document.querySelector('#tip:not([hidden]) .code')?.textContent === '{name}') return [offsetX, offsetY];
                }}
            }}
        }})()"
    ));
    let [x, y] = [0, 1].map(|axis| place[axis].as_i64().unwrap_or_else(|| panic!("no frame in sight is {name}")));
    browser.point("canvas", x, y, 1);
    browser.wait_for("#totals", &format!("Zoomed to {name}"))
}

fn scroll_top(browser: &Browser) -> f64 {
    browser.evaluate("document.querySelector('#flame').scrollTop").as_f64().unwrap()
}

fn search(browser: &Browser, text: &str) -> f64 {
    browser.type_into("#search", text);
    share_in(browser.wait_for("#totals", "Matches:").split_once("Matches:").unwrap().1)
}

/// Returns the share of the stacks that hold `part`, by the folded format.
fn true_share(sidecar: &Sidecar, id: &str, part: &str) -> f64 {
    let folded = sidecar.profile(id, "folded").text();
    let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    let sum = |part| folded.lines().filter(|line| line.contains(part)).map(value).sum::<f64>();
    100.0 * sum(part) / sum("")
}

#[test]
fn a_graph_opens_with_its_hot_end_in_the_window_however_long_its_notes_are() {
    let trunk = Vec::from_iter((0..60).map(|layer| format!("layer{layer}"))).join(";");
    let profile = podspy_profile::read(format!("{trunk} 1\n").into(), 1 << 20).unwrap();
    let of_sides = ["Base: Finding: It leaks.", "New: web-5d8f7-x: Finding: It is stuck."];
    let notes = of_sides.into_iter().chain(["Note: thin."; 4]).map(String::from).collect();
    let view = View { findings: vec!["It is slow.".into()], notes, ..View::default() };
    let mut page = tempfile::NamedTempFile::with_suffix(".html").unwrap();
    Format::Html.write(&profile, &view, &mut page).unwrap();
    let browser = laptop();
    browser.open(&format!("file://{}", page.path().display()));
    assert_eq!(browser.texts("#findings p"), ["It is slow.", "Base: It leaks.", "New: web-5d8f7-x: It is stuck."]);
    assert!(!browser.is_in_sight("#flame"), "the notes push part of the graph out of the window");
    let bottom_of_last_row = browser.bounds("#flame")["top"].as_f64().unwrap() + 61.0 * 20.0 - scroll_top(&browser);
    assert!((600.0..=650.0).contains(&bottom_of_last_row), "{bottom_of_last_row}");
}
