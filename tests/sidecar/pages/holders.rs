//! The pages of walks of the heap, which speak of holders and not of functions.

use podspy_tests::{assert_contains, id_of};

use super::{assert_fits_narrow_screens, laptop};
use crate::harness::{Interpreter, Pod};

const FIRST_ROW: &str = "#functions tbody tr:first-child";

#[test]
fn a_person_takes_a_walk_finds_its_holders_and_compares_it_with_a_later_one() {
    let (pod, sidecar) = Pod::with_app(Interpreter::newest("ruby").script("holders.rb", &[]));
    pod.container("app").perform("leak 4");
    let browser = laptop();
    browser.open(&sidecar.url("/"));
    browser.wait_for("#kind", "retained: what holds memory");
    browser.click("#kind [value=retained]");
    assert!(browser.is_in_sight("#change"));
    browser.photograph("form-of-walk");
    browser.click("#capture");
    browser.wait_for(FIRST_ROW, "Catalog::PAGES;Array;String");
    let record = sidecar.records().remove(0);
    assert!(record["settings"]["seconds"].is_null(), "the form's 30s made a change of it: {record:#}");

    let before = id_of(&record);
    browser.wait_for("#totals", "Of that, [not held by objects]: ");
    browser.photograph("holders");
    assert_fits_narrow_screens(&browser, "holders");
    let around_the_rows = browser.texts(".toolbar label:has(input), #status, thead").join(" ").to_lowercase();
    for word in ["function", "caller", "librar", "your code", "stack"] {
        assert!(!around_the_rows.contains(word), "{word} in {around_the_rows}");
    }
    assert!(browser.texts("#functions tbody").iter().all(|rows| !rows.contains("[not held")));
    browser.type_into("#search", "audittrail");
    browser.wait_for(FIRST_ROW, "AuditTrail::SEEN;Array;String");
    browser.click(&format!("{FIRST_ROW} button"));
    browser.wait_for("#totals", "Zoomed to String: 4.0");

    pod.container("app").perform("leak 8");
    let after = sidecar.capture("kind=retained");
    browser.open(&sidecar.url(&format!("/v1/captures/{after}/profile?format=html&base={before}")));
    browser.wait_for("#verdict", "Look first at AuditTrail::SEEN;Array;String");
    assert_contains(&browser.wait_for(FIRST_ROW, "AuditTrail::SEEN;Array;String"), "+8.0");
    browser.photograph("holders-compared");
    assert_eq!(browser.errors(), [""; 0]);

    browser.open(&sidecar.url(&format!("/v1/captures/{after}/profile?format=svg&base={before}")));
    browser.photograph("holders-compared-svg");
    let strings: Vec<_> = browser.texts("#frames title").into_iter().filter(|it| it.starts_with("String")).collect();
    assert!(strings.iter().any(|it| it.starts_with("String [+200%]")), "{strings:?}");
    assert!(strings.iter().any(|it| it.starts_with("String (29,")), "the cache has not changed: {strings:?}");
}
