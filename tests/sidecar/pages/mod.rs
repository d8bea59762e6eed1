//! The pages, in Chromium, against a real sidecar. The browser is on its pod's network, which no other test changes.

mod capture;
mod comparison;
mod first_page;
mod history;
mod holders;

use podspy_tests::browser::Browser;
use podspy_tests::{Outcome, eventually, run_without_cluster};

use crate::harness::{Interpreter, Spec, path_from};

const LAPTOP_WIDTH: u32 = 1366;
const NARROW_WIDTHS: [u32; 2] = [640, 500];

fn laptop() -> Browser {
    let browser = Browser::start();
    browser.resize(LAPTOP_WIDTH);
    browser
}

fn layered_app() -> Spec {
    Interpreter::newest("ruby").script("layered.rb", &["take_requests"])
}

/// Runs the plugin on files. `line` is split at spaces, and `@` in it stands for `folder`.
fn plugin(folder: &tempfile::TempDir, line: &str) -> Outcome {
    let line = line.replace('@', &folder.path().to_string_lossy());
    let program = path_from("PODSPY_PROGRAMS").join("kubectl-podspy");
    run_without_cluster(&program.to_string_lossy(), &Vec::from_iter(line.split(' ')))
}

/// Returns the first percentage in a text.
#[track_caller]
fn share_in(text: &str) -> f64 {
    let (before, _) = text.split_once('%').unwrap_or_else(|| panic!("no share in {text:?}"));
    before.rsplit([' ', '(']).next().unwrap().parse().unwrap()
}

/// Asserts that on narrow screens nothing scrolls sideways, and leaves a picture of each.
#[track_caller]
fn assert_fits_narrow_screens(browser: &Browser, name: &str) {
    const TOO_WIDE: &str = "[...document.querySelectorAll('body *:not(svg, svg *, canvas, option, #signposts *)')]
        .filter((it) => it.getBoundingClientRect().right > innerWidth).map((it) => it.outerHTML.slice(0, 80))";
    for width in NARROW_WIDTHS {
        browser.resize(width);
        assert_eq!(browser.evaluate(TOO_WIDE), serde_json::json!([]), "at {width} px");
        browser.photograph(&format!("{name}-{width}"));
    }
    browser.resize(LAPTOP_WIDTH);
    // The graph lays itself out in the next frame, and moves its signposts in the one after.
    browser.evaluate("(async () => { for (let it = 0; it < 3; it++) await new Promise(requestAnimationFrame); })()");
}

/// Tells the first page that it is out of sight, and waits until each of its three polls has stopped to wait for that
/// to change.
fn hide(browser: &Browser) {
    browser.evaluate(
        "(() => {
            Object.defineProperty(document, 'hidden', {value: true, configurable: true});
            const listen = addEventListener;
            window.waiting = 0;
            window.addEventListener = (event, ...rest) => (waiting += event === 'visibilitychange', listen(event, ...rest));
        })()",
    );
    eventually("a hidden page to stop asking", || (browser.evaluate("waiting") == 3).then_some(()));
}
