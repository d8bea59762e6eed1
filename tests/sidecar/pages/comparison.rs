//! The page of two captures, and what every page does with markup and with another site.

use std::io::{Read, Write};
use std::net::TcpListener;

use podspy_tests::browser::Browser;
use podspy_tests::{Sidecar, assert_contains, items};
use serde_json::json;

use super::{assert_fits_narrow_screens, laptop, layered_app, plugin};
use crate::harness::Pod;

const MARKUP: &str = "</script><img src=x onerror=alert(1)>\"&amp;";

#[test]
fn two_releases_are_compared_markup_stays_text_and_another_site_gets_nothing() {
    let (pod, sidecar) = Pod::with_app(layered_app().env("NAME", MARKUP));
    let browser = laptop();
    let base = capture(&sidecar);
    pod.container("app").perform("release");
    let new = capture(&sidecar);

    browser.open(&sidecar.url("/"));
    browser.wait_for("#processes", "layered.rb");
    for id in [&base, &new] {
        browser.click(&format!("#tick-{id}"));
    }
    browser.click("#compare");
    let verdict = browser.wait_for("#verdict", "Verdict: ");
    browser.photograph("diff");
    let comparison =
        |format| sidecar.get(&format!("/v1/captures/{new}/profile?format={format}&base={base}")).expect(200);
    assert_agrees_with_the_text(&browser, &verdict, &comparison("text").text());
    assert!(change_of(&browser, "Object#audit").ends_with("new"));
    assert_fits_narrow_screens(&browser, "diff");
    browser.resize(500);
    assert!(browser.bounds("#functions .function")["width"].as_f64() > Some(400.0), "a name has a line of its own");
    assert_contains(comparison("svg").header("content-disposition"), &format!("\"cpu-diff-{base}-to-{new}.svg\""));
    browser.click("#swap");
    browser.wait_for("#functions", "gone");
    assert!(change_of(&browser, "Object#audit").ends_with("gone"));

    let threads = sidecar.capture("kind=threads");
    sidecar.get(&format!("/v1/captures/{new}/profile?base={threads}")).problem("wrong_format");
    browser.open(&sidecar.url("/v1/captures/latest/profile?format=html"));
    assert_contains(&browser.url(), &threads);
    markup_stays_text(&browser, &sidecar, &base, &new);
    another_site_gets_nothing(&browser, &sidecar, &new);
}

fn capture(sidecar: &Sidecar) -> String {
    let id = sidecar.start_capture("duration=5m&rate=199");
    sidecar.wait_for_enough_samples(&id);
    sidecar.stop(&id);
    id
}

/// The page repeats the rules for ranks and noise in JavaScript, so it must come to the same rows.
fn assert_agrees_with_the_text(browser: &Browser, verdict: &str, text: &str) {
    assert_eq!(Vec::from_iter(text.lines().skip(1).take(2)).join(" "), verdict);
    assert_contains(verdict, " cores");
    let rows: Vec<_> = text.lines().skip_while(|line| !line.contains("change in total")).skip(1).collect();
    let assert_same = |change: &str, row: &str| {
        assert_eq!(change.starts_with('~'), row.starts_with('~'), "{change} against {row}");
        assert_contains(row, &change.rsplit(' ').next().unwrap().replace('−', "-"));
    };
    assert_same(&browser.texts("#functions tbody td")[0], rows[0]);
    for name in ["Object#audit", "Object#checkout", "Object#best_discount"] {
        let row = rows.iter().find(|row| row.contains(&format!("  {name} ("))).unwrap_or_else(|| panic!("{text}"));
        assert_same(&change_of(browser, name), row);
    }
}

/// The table's cell for the change in a function's total.
fn change_of(browser: &Browser, name: &str) -> String {
    let row = browser.texts("#functions tbody button").iter().position(|it| it == name).expect("a listed function");
    browser.texts("#functions tbody td:first-child").swap_remove(row)
}

fn markup_stays_text(browser: &Browser, sidecar: &Sidecar, base: &str, new: &str) {
    let folder = tempfile::tempdir().unwrap();
    for id in [base, new] {
        std::fs::write(folder.path().join(id), sidecar.profile(id, "pprof").body).unwrap();
    }
    plugin(&folder, &format!("diff @/{base} @/{new} -f @/diff.html")).ok();
    let page = sidecar.url(&format!("/v1/captures/{new}/profile?format=html"));
    for url in [format!("file://{}/diff.html", folder.path().display()), page.clone()] {
        browser.open(&url);
        browser.wait_for("#functions", &format!("{MARKUP}.rb"));
        browser.wait_for("[id='only.thread']", MARKUP);
        assert_eq!(browser.evaluate("[document.images.length, document.scripts.length]"), json!([0, 2]));
    }
    browser.wait_for("#functions", &format!("Object#{MARKUP}"));
    for url in [page.replace("html", "svg"), page.replace("html", &format!("svg&base={base}"))] {
        browser.open(&url);
        // The frames are drawn from folded stacks, in which a name can have no semicolon.
        assert!(browser.texts("#frames title").iter().any(|title| title.contains(MARKUP.trim_end_matches(';'))));
        assert_eq!(browser.texts("script, img, parsererror").len(), 1);
    }
    assert!(browser.texts("svg > text").concat().contains("Verdict: "));
    browser.resize(1200);
    browser.photograph("diff-svg");
    assert_eq!(browser.errors().iter().find(|error| !error.contains("favicon")), None);
    let policy = sidecar.profile(new, "html").header("content-security-policy").to_owned();
    assert!(policy.starts_with("default-src 'none'; script-src 'sha256-") && !policy.contains("unsafe"), "{policy}");
}

fn another_site_gets_nothing(browser: &Browser, sidecar: &Sidecar, id: &str) {
    browser.open(&serve_empty_page());
    let attempts = format!(
        "Promise.allSettled([
            new Promise((end) => Object.assign(new Image(), {{onerror: end, onload: end, src: '{0}/debug/pprof/threads'}})),
            fetch('{0}/v1/captures?kind=threads', {{method: 'POST', mode: 'no-cors'}}),
            fetch('{0}/v1/captures/{id}', {{method: 'DELETE'}}),
            fetch('{0}/v1/captures').then((answer) => answer.text()),
        ]).then((outcomes) => outcomes[3].status)",
        sidecar.url("")
    );
    assert_eq!(browser.evaluate(&attempts), "rejected");
    browser.evaluate(&format!("location.assign('{}')", sidecar.url("/debug/pprof/threads")));
    browser.wait_for("body", "foreign_request");
    assert_eq!(items(&sidecar.get("/v1/captures").expect(200).json()).len(), 3);
    // A link in a chat does work.
    browser.open(&serve_empty_page());
    browser.evaluate(&format!("location.assign('{}')", sidecar.url(&format!("/v1/captures/{id}/profile?format=html"))));
    browser.wait_for("#totals", "Total cpu");
}

#[test]
fn a_report_of_a_delta_with_recursion_has_the_figures_of_the_table() {
    let folder = tempfile::tempdir().unwrap();
    let browser = laptop();
    std::fs::write(folder.path().join("base"), "main;walk;walk;leaf 10\nmain;gone 990\n").unwrap();
    std::fs::write(folder.path().join("new"), "main;walk;walk;leaf 1010\n").unwrap();
    plugin(&folder, "diff @/base @/new --absolute -f @/delta.pb.gz").ok();
    plugin(&folder, "report @/delta.pb.gz -f @/delta.html").ok();
    browser.open(&format!("file://{}/delta.html#sort=name", folder.path().display()));
    browser.wait_for("#totals", "Stacks that fell, by 990 in all");
    let rows = browser.wait_for("#functions tbody", "walk").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(
        rows,
        "-990 -49.7% -990 -49.7% gone 1,000 50.3% 1,000 50.3% leaf 0 0.0% 10 0.5% main 0 0.0% 1,000 50.3% walk"
    );
    assert_contains(&plugin(&folder, "report @/delta.pb.gz").ok(), "50.3%");

    plugin(&folder, "diff @/base @/new --focus gone -f @/diff.html").ok();
    browser.open(&format!("file://{}/diff.html#search=gone&zoom=nonsense&sample=none", folder.path().display()));
    browser.wait_for("#totals", "with the base scaled by 1.01. Matches: 999.9 → 0.");
    browser.click("#absolute");
    browser.wait_for("#totals", "Matches: 990 → 0.");
    assert!(!std::fs::read_to_string(folder.path().join("diff.html")).unwrap().contains("\"leaf\""));
    assert_eq!(browser.errors(), [""; 0]);
}

/// Serves another site on loopback, and returns its URL.
fn serve_empty_page() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let _ = stream.read(&mut [0; 8192]);
                stream.write_all(b"HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n<p>")
            });
        }
    });
    url
}
