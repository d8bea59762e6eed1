//! The pages, in Chromium, against a real sidecar.

use std::io::{Read, Write};
use std::net::TcpListener;

use podspy_tests::browser::{ARROW_DOWN, Browser, ENTER, ESCAPE};
use podspy_tests::manifest::{self, annotated, with_app};
use podspy_tests::{Namespace, Plugin, Sidecar, assert_contains, eventually, items};
use serde_json::json;

const MARKUP: &str = "</script><img src=x onerror=alert(1)>\"&amp;";

/// Returns the first percentage in a text.
#[track_caller]
fn share_in(text: &str) -> f64 {
    let (before, _) = text.split_once('%').unwrap_or_else(|| panic!("no share in {text:?}"));
    before.rsplit([' ', '(']).next().unwrap().replace('−', "-").parse().unwrap()
}

fn search(browser: &Browser, text: &str) -> f64 {
    browser.type_into("#search", text);
    share_in(browser.wait_for("#totals", "Matches:").split_once("Matches:").unwrap().1)
}

/// Returns the share of the stacks that hold `part`, by the folded format.
fn true_share(sidecar: &Sidecar, id: &str, part: &str) -> f64 {
    let folded = sidecar.profile(id, "folded").text();
    let sum = |part| {
        folded
            .lines()
            .filter(|it| it.contains(part))
            .map(|it| it.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum::<f64>()
    };
    100.0 * sum(part) / sum("")
}

#[test]
fn a_person_captures_explores_and_saves_a_rails_profile() {
    let namespace = Namespace::profiled("pages");
    let web = namespace.start(&annotated(manifest::rails("web"), "podspy/when", "memory>90%"));
    namespace.send_load_to(&web);
    let sidecar = web.sidecar();
    let browser = Browser::start();
    browser.open(&sidecar.url("/"));
    let processes = browser.wait_for("#processes", "%");
    assert!(["app", "ruby 3.1", "MiB", "cluster worker 1"].iter().all(|part| processes.contains(part)), "{processes}");
    browser.wait_for("#rules", "has no limit");
    assert!(!browser.wait_for("#kind", "growth").contains("heap"));

    browser.type_into("#duration", &format!("10x{ENTER}"));
    browser.wait_for("#refusal", "did you mean \"10s\"");
    assert_eq!(browser.errors().len(), 1);
    sidecar.capture("kind=threads");
    browser.type_into("#duration", &format!("100{ENTER}"));
    browser.wait_for("#captures [role=timer]", "s left");
    let id = sidecar.record("latest")["id"].as_str().unwrap().to_owned();
    eventually("five seconds of samples", || {
        (browser.evaluate("document.querySelector('progress').value").as_f64() > Some(5.0)).then_some(())
    });
    browser.photograph("home");
    browser.click(&format!("#end-{id}"));
    let notes = browser.wait_for("#notes", "stopped early");
    assert!(notes.contains(" Hz") && notes.contains("of the sidecar's CPU"), "{notes}");

    // The graph opens at the hot end of Rails' long trunk.
    assert!(browser.evaluate("document.querySelector('#flame').scrollTop").as_f64() > Some(200.0));
    browser.photograph("capture");
    let expected = true_share(&sidecar, &id, "best_discount");
    assert!(expected > 30.0 && (search(&browser, " BEST_discount") - expected).abs() < 0.06);
    assert!(!browser.wait_for("#functions", "best_discount").contains("Puma"));
    browser.type_into("#search", "");
    browser.click("#by-total");
    assert!(share_in(browser.wait_for("#functions tbody td:nth-child(2)", "%").as_str()) >= expected);

    let depth = || browser.evaluate("document.querySelector('#flame').scrollHeight").as_f64().unwrap();
    let unfolded = depth();
    browser.click("#fold");
    assert!(depth() < unfolded / 3.0 && (search(&browser, "best_discount") - expected).abs() < 0.06);
    browser.type_into("#search", "");
    browser.point("canvas", 100, 50, false);
    browser.wait_for("#tip", "OrdersController#checkout");
    browser.photograph("folded");
    browser.point("canvas", 100, 70, true);
    let zoomed = browser.wait_for("#totals", "Zoomed to OrdersController#best_discount");
    browser.open(&browser.url());
    assert_eq!(browser.wait_for("#totals", "Zoomed"), zoomed);

    browser.press("#flame", ESCAPE);
    browser.click("#flip");
    browser.press("#flame", &[ARROW_DOWN, ARROW_DOWN, ENTER].concat());
    browser.click("#by-self");
    let hottest = browser.wait_for("#functions tbody button", "");
    let flipped = browser.wait_for("#totals", &format!("Zoomed to {hottest}:"));
    assert_eq!(share_in(&flipped), share_in(&browser.wait_for("#functions tbody td", "%")));
    browser.photograph("callers");
    browser.post("/back", &json!({}));
    eventually("Back to undo the zoom", || (!browser.wait_for("#totals", "Total").contains("Zoomed")).then_some(()));

    let whole = browser.wait_for("#totals", "Total");
    browser.click("[id='only.pid'] option:nth-child(2)");
    assert_ne!(browser.wait_for("#totals", "Total"), whole);
    assert_contains(&browser.url(), "only.pid=");
    assert_contains(&browser.wait_for("[id='only.thread']", "puma"), "%");
    let links = browser.evaluate("[...document.querySelectorAll('a[download]')].map((it) => it.pathname + it.search)");
    assert_eq!(items(&links).len(), 7);
    for link in items(&links) {
        sidecar.get(link.as_str().unwrap()).expect(200);
    }

    let plugin = Plugin::of(&namespace);
    plugin.run(&format!("get web {id} -f saved.html")).ok();
    std::fs::write(plugin.file("served.html"), sidecar.profile(&id, "html").body).unwrap();
    drop(sidecar);
    for file in ["saved.html", "served.html"] {
        browser.open(&format!("file://{}", plugin.file(file).display()));
        assert!((search(&browser, "best_discount") - expected).abs() < 0.06);
        assert_eq!(browser.evaluate("document.links.length + performance.getEntriesByType('resource').length"), 0);
    }
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn two_captures_are_compared_markup_stays_text_and_another_site_gets_nothing() {
    let namespace = Namespace::profiled("markup");
    let script = format!(
        "def spin(seconds); stop = Time.now + seconds; nil while Time.now < stop; end; def before = spin(0.05)
        Thread.current.name = name = '{MARKUP}'; eval('def after = spin(0.05)', binding, name + '.rb')
        plain, code = 'x' * name.size, RubyVM::InstructionSequence # `def` takes no such name, but compiled code does
        code.load_from_binary(code.compile('def ' + plain + ' = after').to_binary.gsub(plain, name)).eval
        loop {{ File.exist?('/tmp/go') ? send(name) : before }}"
    );
    let pod = with_app(
        manifest::command("web", &["ruby", "-e", &script, MARKUP]),
        json!({"resources": {"limits": {"cpu": "300m"}}}),
    );
    let web = namespace.start(&pod);
    let sidecar = web.sidecar();
    let browser = Browser::start();
    let base = sidecar.capture("duration=2s");
    web.exec(&["sh", "-c", ": > /tmp/go"]).ok();
    let new = sidecar.capture("duration=3s");

    browser.open(&sidecar.url("/"));
    // This waits for the process's CPU, which comes a moment later and may move what is below.
    assert_contains(&browser.wait_for("#processes", "%"), MARKUP);
    for id in [&base, &new] {
        browser.click(&format!("#tick-{id}"));
    }
    browser.click("#compare");
    browser.wait_for("#totals", "scaled by");
    browser.photograph("diff");
    let change_in_total = |name| {
        browser.type_into("#search", name);
        share_in(&browser.wait_for("#functions tbody td:nth-child(2)", "%"))
    };
    assert!(change_in_total("Object#before") < -80.0 && change_in_total("Object#after") > 80.0);
    assert_contains(
        &sidecar.get(&format!("/v1/captures/{new}/profile?format=text&base={base}")).expect(200).text(),
        "change in self",
    );
    let threads = sidecar.capture("kind=threads");
    sidecar.get(&format!("/v1/captures/{new}/profile?base={threads}")).problem("wrong_format");

    let plugin = Plugin::of(&namespace);
    plugin.run(&format!("diff {base} {new} -f diff.html")).ok();
    let page = sidecar.url(&format!("/v1/captures/{new}/profile?format=html"));
    for url in [format!("file://{}", plugin.file("diff.html").display()), page.clone()] {
        browser.open(&url);
        browser.wait_for("#functions", &format!("{MARKUP}.rb"));
        browser.wait_for("[id='only.thread']", MARKUP);
        assert_eq!(browser.evaluate("[document.images.length, document.scripts.length]"), json!([0, 2]));
    }
    browser.wait_for("#functions", &format!("Object#{MARKUP}"));
    browser.open(&sidecar.url("/v1/captures/latest/profile?format=html"));
    assert_contains(&browser.url(), &threads);
    browser.open(&page.replace("html", "svg"));
    // The SVG is drawn from folded stacks, in which a name can have no semicolon.
    assert_eq!(
        browser.evaluate(&format!(
            "document.documentElement.textContent.includes({})",
            json!(MARKUP.trim_end_matches(';'))
        )),
        true
    );
    assert_eq!(browser.errors().iter().find(|error| !error.contains("favicon")), None);
    let policy = sidecar.profile(&new, "html").header("content-security-policy").to_owned();
    assert!(policy.starts_with("default-src 'none'; script-src 'sha256-") && !policy.contains("unsafe"), "{policy}");

    browser.open(&serve_empty_page());
    let attempts = format!(
        "Promise.allSettled([
            new Promise((end) => Object.assign(new Image(), {{onerror: end, onload: end, src: '{0}/debug/pprof/threads'}})),
            fetch('{0}/v1/captures?kind=threads', {{method: 'POST', mode: 'no-cors'}}),
            fetch('{0}/v1/captures/{new}', {{method: 'DELETE'}}),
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
    browser.evaluate(&format!("location.assign('{page}')"));
    browser.wait_for("#totals", "Total cpu");
}

#[test]
fn a_report_of_a_delta_with_recursion_has_the_figures_of_the_table() {
    let plugin = Plugin::with(&[]);
    let browser = Browser::start();
    std::fs::write(plugin.file("base"), "main;walk;walk;leaf 10\nmain;gone 990\n").unwrap();
    std::fs::write(plugin.file("new"), "main;walk;walk;leaf 1010\n").unwrap();
    plugin.run("diff base new --absolute -f delta.pb.gz").ok();
    plugin.run("report delta.pb.gz -f delta.html").ok();
    browser.open(&format!("file://{}#sort=name", plugin.file("delta.html").display()));
    browser.wait_for("#totals", "Stacks that fell, by 990 in all");
    let rows = browser.wait_for("#functions tbody", "walk").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(
        rows,
        "-990 -49.7% -990 -49.7% gone 1,000 50.3% 1,000 50.3% leaf 0 0.0% 10 0.5% main 0 0.0% 1,000 50.3% walk"
    );
    assert_contains(&plugin.run("report delta.pb.gz").ok(), "50.3%");

    plugin.run("diff base new --focus gone -f diff.html").ok();
    browser.open(&format!("file://{}#search=gone&zoom=nonsense&sample=none", plugin.file("diff.html").display()));
    browser.wait_for("#totals", "990 before, scaled by 1.01 here, and 0 after. Matches: 1,000 → 0.");
    browser.click("#absolute");
    browser.wait_for("#totals", "Matches: 990 → 0.");
    assert!(!std::fs::read_to_string(plugin.file("diff.html")).unwrap().contains("\"leaf\""));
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
