//! Writing each format, merging, and pprof's round trip.

use podspy_profile::{Error, Format, LabelsId, Profile, StackId, ValueType, View, pprof};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MILLISECOND: i64 = 1_000_000;

/// Each stack is root first, and is sampled a millisecond after the one before.
fn profile_of(stacks: &[(&[&str], i64)]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count"), ValueType::new("cpu", "nanoseconds")]);
    for (at, (names, nanos)) in (0..).zip(stacks) {
        let stack = names.iter().fold(StackId::default(), |callers, name| {
            let frame = profile.intern_named_frame(name, "", 0);
            profile.intern_call(callers, frame)
        });
        profile.add_at(at * 1000, stack, LabelsId::default(), &[1, *nanos]);
    }
    profile
}

fn bytes(profile: &Profile, format: Format, view: &View) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    format.write(profile, view, &mut out).map(|()| out)
}

fn show(profile: &Profile, format: Format) -> String {
    String::from_utf8(bytes(profile, format, &View::default()).unwrap()).unwrap()
}

fn stored(profile: &Profile) -> Vec<u8> {
    bytes(profile, Format::Pprof, &View::default()).unwrap()
}

#[test]
fn folded_adds_up_equal_stacks_in_the_order_of_their_names() {
    let profile =
        profile_of(&[(&["main", "b"], 5), (&["main", "a"], 2), (&["main"], 1), (&["main", "b"], 5), (&[], 3)]);
    assert_eq!(show(&profile, Format::Folded), "[no stack] 3\nmain 1\nmain;a 2\nmain;b 10\n");
}

#[test]
fn a_view_chooses_the_sample_type_and_whether_lines_count() {
    let mut profile = profile_of(&[]);
    for line in [3, 4] {
        let frame = profile.intern_named_frame("call", "/usr/lib/gems/rack-3/rack.rb", line);
        let stack = profile.intern_call(StackId::default(), frame);
        profile.add(stack, LabelsId::default(), &[1, 10]);
    }
    assert_eq!(show(&profile, Format::Folded), "call (rack-3/rack.rb) 20\n");
    let view = View { lines: true, sample_type: Some("samples".into()), ..View::default() };
    assert_eq!(
        bytes(&profile, Format::Folded, &view).unwrap(),
        b"call (rack-3/rack.rb:3) 1\ncall (rack-3/rack.rb:4) 1\n"
    );
    let view = View { sample_type: Some("heap".into()), ..View::default() };
    assert!(bytes(&profile, Format::Svg, &view).unwrap_err().to_string().contains("Use one of: samples, cpu"));
}

#[test]
fn a_recursive_function_counts_once_in_its_total() {
    let text =
        show(&profile_of(&[(&["f", "f", "f"], 30 * MILLISECOND), (&["f", "g"], 10 * MILLISECOND)]), Format::Text);
    let row = text.lines().find(|line| line.ends_with("  f")).unwrap();
    assert_eq!(row.split_whitespace().collect::<Vec<_>>(), ["30.00", "ms", "75.0%", "40.00", "ms", "100.0%", "f"]);
}

#[test]
fn names_stay_text_in_every_format() {
    let profile = profile_of(&[(&["# a;b\n\x1b[2J", "<script>alert(1)</script>", "worker 7"], 9)]);
    assert_eq!(show(&profile, Format::Folded), "_# a:b\\n\\u{1b}[2J;<script>alert(1)</script>;worker_7 9\n");
    let svg = show(&profile, Format::Svg);
    assert!(svg.contains("&lt;script&gt;alert(1)") && !svg.contains("<script>alert"));
    assert!(svg.contains("worker_7 (9 ns, 100.00%)"));
    assert!(!show(&profile, Format::Text).contains('\x1b'));
}

#[test]
fn a_flame_graph_keeps_the_width_of_calls_too_narrow_to_draw() {
    let svg =
        show(&profile_of(&[(&["main", "wide"], 9_999 * MILLISECOND), (&["main", "sliver"], MILLISECOND)]), Format::Svg);
    assert!(svg.contains("main (10,000 ms, 100.00%)") && !svg.contains("sliver"));
}

#[test]
fn a_flame_graph_says_when_it_leaves_out_what_fell() {
    let svg = show(&profile_of(&[(&["grew"], 50), (&["shrank"], -20)]), Format::Svg);
    assert!(svg.contains("grew (50 ns") && svg.contains("fell, by 20 ns"));
    assert!(matches!(bytes(&profile_of(&[(&["shrank"], -20)]), Format::Svg, &View::default()), Err(Error::Empty(_))));
}

#[test]
fn markup_in_a_page_can_end_no_element() {
    let markup = "</script></title><!--<img src=x>";
    let view = View { title: markup.into(), notes: vec![markup.into()], ..View::default() };
    let page = String::from_utf8(bytes(&profile_of(&[(&[markup], 1)]), Format::Html, &view).unwrap()).unwrap();
    assert_eq!(
        ["</script", "</title", "<!--", "<img", "img src=x"].map(|it| page.matches(it).count()),
        [2, 1, 0, 0, 4]
    );
}

#[test]
fn a_small_file_cannot_hold_more_stacks_than_its_limit_has_room_for() {
    let file = bytes(&profile_of(&[(&vec!["f"; 50_000], 1)]), Format::Pprof, &View::default()).unwrap();
    assert!(podspy_profile::read(file.clone(), 1 << 20).is_ok());
    assert!(matches!(podspy_profile::read(file, 100_000), Err(Error::TooLarge { .. })));
}

#[test]
fn a_very_deep_stack_does_not_overflow_ours() {
    let profile = profile_of(&[(&vec!["f"; 50_000], 1)]);
    for &format in Format::ALL {
        assert!(!bytes(&profile, format, &View::default()).unwrap().is_empty());
    }
}

#[test]
fn merging_labels_the_samples_and_interleaves_the_timelines() {
    let mut early = profile_of(&[(&["a"], 1), (&["b"], 2)]);
    early.start_unix_nanos = MILLISECOND;
    let mut late = profile_of(&[(&["b"], 4)]);
    late.start_unix_nanos = MILLISECOND + 500_000;
    let mut merged = late.empty_like();
    for (profile, pid) in [(&late, 2), (&early, 1)] {
        let label = merged.number_label("pid", pid);
        merged.merge(profile, &[label]);
    }
    assert_eq!(show(&merged, Format::Folded), "a 1\nb 6\n");
    let moments = merged.timeline().moments().iter();
    let seen: Vec<_> =
        moments.map(|at| (at.offset_micros, at.weight, merged.describe_labels(at.labels).concat())).collect();
    assert_eq!(seen, [(0, 1, "pid=1".into()), (500, 4, "pid=2".into()), (1000, 2, "pid=1".into())]);
}

#[test]
fn time_that_no_sample_saw_is_in_the_formats_that_show_time() {
    for samples in [3, 200_000] {
        let stacks: Vec<(&[&str], _)> =
            (0..samples).map(|at| (if at == 1 { &["rare"] } else { &["usual"] } as _, 10)).collect();
        let mut profile = profile_of(&stacks);
        let frame = profile.intern_named_frame("[between samples]", "", 0);
        let stack = profile.intern_call(StackId::default(), frame);
        profile.add(stack, LabelsId::default(), &[0, 7]);
        let file: serde_json::Value = serde_json::from_str(&show(&profile, Format::Speedscope)).unwrap();
        let thread = &file["profiles"][0];
        assert_eq!(thread["endValue"], 10 * samples + 7);
        assert_eq!(thread["samples"].as_array().unwrap().last().unwrap()[0], 2);
    }
}

#[test]
fn the_size_limit_holds_after_decompression() {
    let file = stored(&profile_of(&[(&[&"x".repeat(1 << 20)], 1)]));
    assert!(file.len() < 1 << 16);
    assert!(matches!(pprof::read(file, 1 << 16), Err(Error::TooLarge { .. })));
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let file = stored(&profile_of(&[(&["main", "work"], 1)]));
    for length in 0..file.len() {
        assert!(matches!(pprof::read(file[..length].to_vec(), 1 << 20), Err(Error::Malformed(_))), "{length}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn pprof_keeps_totals_labels_and_the_order_in_time(
        stacks in prop::collection::vec((prop::collection::vec("[a-c]|(?s:.){0,5}", 0..5), 1..1000i64), 1..20)
    ) {
        let names: Vec<Vec<&str>> = stacks.iter().map(|(names, _)| names.iter().map(String::as_str).collect()).collect();
        let stacks: Vec<_> = names.iter().zip(&stacks).map(|(names, (_, nanos))| (&names[..], *nanos)).collect();
        let mut profile = profile_of(&[]);
        let label = profile.text_label("thread", "main");
        profile.merge(&profile_of(&stacks), &[label]);
        let read = pprof::read(stored(&profile), 1 << 20).unwrap();

        let folded = show(&read, Format::Folded);
        prop_assert_eq!(&folded, &show(&profile, Format::Folded));
        let total: i64 = folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap()).sum();
        prop_assert_eq!(total, stacks.iter().map(|(_, nanos)| nanos).sum::<i64>());
        prop_assert!(read.samples().all(|sample| read.describe_labels(sample.labels) == ["thread=main"]));
        let order = |profile: &Profile| -> Vec<_> {
            profile.timeline().moments().iter().map(|at| (at.offset_micros, at.row, at.weight)).collect()
        };
        prop_assert_eq!(order(&read), order(&profile));
    }
}
