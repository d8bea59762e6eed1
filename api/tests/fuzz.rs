//! Whatever is typed is read or refused, and what is read is printed so that it reads the same.

use podspy_api::history::History;
use podspy_api::quantity::Quantity;
use podspy_api::rules::Rules;
use podspy_api::{CaptureId, Settings, keys, options, request};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SOUND: [&str; 9] = [
    "kind=wall,duration=1m30s,rate=49,container=web,pid=7",
    "heap,gc=true,debug=1",
    "last=60s,growth",
    "cpu>80% for 30s; memory>1.5Gi; start for 10s; exit; cooldown=1m; hourly=2",
    "5m,rate=19,go-cpu=true",
    "8080/internal",
    r#"cpu=1,memory=256Mi,requests.cpu=50m"#,
    r#"{"limits":{"cpu":1e3,"memory":"1Gi"}}"#,
    r#"[{"id":"3n6xx2oprw","at":"2027-01-01T00:00:00Z","settings":"1s"}]"#,
];
const PIECES: [&str; 24] = [
    "",
    "=",
    ",",
    ";",
    ":",
    " ",
    "\r\n",
    "\"",
    "“",
    "\u{feff}",
    "é",
    "İ",
    "≥",
    "%",
    "-",
    ".",
    "0",
    "1e309",
    "NaN",
    "18446744073709551615",
    "0.0000000001",
    "Ei",
    "years",
    "for",
];

/// A sound value with some stretches replaced, which gets further into a parser than noise does.
fn typed() -> impl Strategy<Value = String> {
    let piece = prop_oneof![4 => prop::sample::select(&PIECES[..]).prop_map(String::from), 1 => ".{0,3}"];
    let edits = prop::collection::vec((any::<prop::sample::Index>(), 0..20usize, piece), 0..4);
    (prop::sample::select(&SOUND[..]), edits).prop_map(|(sound, edits)| {
        let mut letters: Vec<_> = sound.chars().collect();
        for (at, length, piece) in edits {
            let start = at.index(letters.len() + 1);
            letters.splice(start..letters.len().min(start + length * length / 20), piece.chars());
        }
        letters.into_iter().collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn settings_and_rules_read_the_same_once_printed(text in typed()) {
        if let Ok(settings) = text.parse::<Settings>() {
            prop_assert_eq!(settings.to_string().parse(), Ok(settings));
        }
        for rule in text.parse::<Rules>().map(|parsed| parsed.rules).unwrap_or_default() {
            prop_assert_eq!(rule.to_string().parse::<Rules>().map(|it| it.rules), Ok(vec![rule]));
        }
    }

    #[test]
    fn a_refusal_is_one_short_line(text in typed()) {
        let annotations = [keys::PPROF, keys::PORT, keys::RESOURCES, keys::PTRACE, keys::WHEN, keys::EXPOSE];
        let others = [text.parse::<Settings>().err(), History::parse(&text).err(), text.parse::<CaptureId>().err()];
        for problem in annotations.map(|key| options::check(key, &text).err()).into_iter().chain(others).flatten() {
            prop_assert!(problem.message.len() < 400 && !problem.message.contains(char::is_control), "{problem:?}");
        }
        prop_assert!(request::parse(&text).len() <= 1);
        if let Ok(quantity) = text.rsplit('=').next().unwrap_or_default().parse::<Quantity>() {
            prop_assert_eq!(quantity.to_string().parse().ok(), Some(quantity));
        }
    }
}
