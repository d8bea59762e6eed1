use podspy_api::{Code, Kind, Settings};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn parse(text: &str) -> Settings {
    text.parse().unwrap_or_else(|problem| panic!("{text}: {problem}"))
}

#[test]
fn the_ways_people_type_a_capture_all_mean_the_same() {
    let clean = parse("kind=wall,duration=90s");
    assert_eq!((clean.kind, clean.seconds), (Kind::Wall, Some(90.0)));
    for typed in [
        "wall,90",
        "1m30s, Wall",
        " Kind = WALL ; duration = 1m 30s ",
        "kind=wall seconds=90",
        "'kind=wall,duration=1.5m'",
        "“kind=wall,duration=90S”",
        "\u{feff}kind: wall\r\nduration: 90 seconds\r\n",
        "kind=wall&duration=90,",
    ] {
        assert_eq!(parse(typed), clean, "{typed}");
    }
}

#[test]
fn a_comma_groups_digits_only_where_it_cannot_separate_settings() {
    assert_eq!(parse("rate=1,000,wall,2,000ms"), parse("rate=1000,wall,2s"));
    assert_eq!(parse("rate=50,120"), parse("rate=50,duration=2m"));
}

#[test]
fn only_a_snapshot_goes_without_a_duration() {
    assert_eq!(parse("").seconds, Some(30.0));
    assert_eq!(parse("true"), parse("cpu"));
    assert_eq!(parse("trace").seconds, Some(30.0));
    assert_eq!(parse("heap").seconds, None);
    assert_eq!(parse("heap,5s").seconds, Some(5.0));
}

#[test]
fn a_refusal_gives_the_right_spelling_or_the_limit() {
    for (typed, expected) in [
        ("kind=haep", "did you mean \"heap\""),
        ("goroutines", "did you mean \"goroutine\""),
        ("duraton=5s", "did you mean \"duration\""),
        ("10x", "did you mean \"10s\""),
        ("5mn", "did you mean \"5m\""),
        ("duration", "Write duration=VALUE"),
        ("2h", "100ms to 1h"),
        ("last=2h", "last \"2h\" is out of range"),
        ("until=2m", "needs last"),
        ("last=2m,until=5m", "until (300s) must be less than last (120s)"),
        ("last=2m,until=2m", "must be less than last"),
        ("last=5m,until=2m,10s", "cannot go on live"),
        ("heap,last=5m,until=2m", "Leave out until"),
        ("last=5m,until=-1", "not a duration"),
        ("rate=10,000", "rate cannot be \"10,000\". Use a whole number from 1 to 1000"),
        ("0", "100ms to 1h"),
        ("-5", "not a duration"),
        ("duration=NaN", "not a duration"),
        ("rate=5000", "from 1 to 1000"),
        ("10s,seconds=20", "given twice"),
        ("cpu,debug=1", "kind=cpu has none"),
        ("goroutine,debug=2,5s", "cannot have a duration"),
        ("retained,debug=1", "kind=retained has none"),
        ("retained,last=5m", "history keeps no walks"),
        ("retained,engine=rbspy", "not retained. Leave engine out."),
        ("container=a/b", "not a container's name"),
    ] {
        let problem = typed.parse::<Settings>().unwrap_err();
        assert_eq!(problem.code, Code::BadSetting);
        assert!(problem.message.contains(expected), "{typed}: {problem}");
    }
}

#[test]
fn a_walk_of_the_heap_has_a_duration_only_if_it_is_given_one() {
    assert_eq!((parse("retained").seconds, parse("retained,1m").seconds), (None, Some(60.0)));
}

#[test]
fn a_span_from_history_may_end_before_now() {
    let span = parse("last=5m,until=1m30s");
    assert_eq!((span.last, span.until, span.seconds), (Some(300.0), Some(90.0), None));
    assert_eq!(parse(&span.to_string()), span);
    assert_eq!(parse("last=5m,until=0"), parse("last=5m"));
}

#[test]
fn json_takes_numbers_text_and_nulls() {
    let object = serde_json::from_str(r#"{"kind":"wall","seconds":5,"rate":"50","pid":null}"#).unwrap();
    assert_eq!(Settings::from_pairs(Settings::json_pairs(object)), Ok(parse("wall,5s,rate=50")));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

    #[test]
    fn any_text_parses_to_what_prints_back_or_is_refused_on_one_line(
        text in "((kind=|duration=|rate=|pid=|debug=|container=)?(heap|wall|[0-9]{1,3}(\\.[0-9]{1,3})?(s|m|ms)?|(?s:.){0,4})[,; ]){0,3}"
    ) {
        match text.parse::<Settings>() {
            Ok(settings) => prop_assert_eq!(settings.to_string().parse(), Ok(settings)),
            Err(problem) => prop_assert!(!problem.message.contains(char::is_control)),
        }
    }
}
