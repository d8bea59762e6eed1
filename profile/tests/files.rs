//! Reading files, filtering them and comparing them.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use podspy_profile::{Diff, Error, Format, LabelsId, Profile, StackId, ValueType, View, read};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LIMIT: u64 = 1 << 20;
const FOLDED: &str = "main 1\nmain;parse (café.rb) 3\nmain;render;escape 6\n";

fn open(file: impl Into<Vec<u8>>) -> Profile {
    read(file.into(), LIMIT).unwrap()
}

fn refusal(file: impl Into<Vec<u8>>) -> String {
    read(file.into(), LIMIT).unwrap_err().to_string()
}

fn write(profile: &Profile, format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    format.write(profile, &View::default(), &mut out).unwrap();
    out
}

fn folded(profile: &Profile) -> String {
    String::from_utf8(write(profile, Format::Folded)).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn diff(base: &str, new: &str, format: Format) -> String {
    let mut out = Vec::new();
    Diff::new(open(base), open(new), &View::default(), true)
        .unwrap()
        .write(format, &View::default(), &mut out)
        .unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn folded_stacks_read_the_same_however_they_were_saved() {
    let utf16 = format!("\u{feff}{FOLDED}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        FOLDED.replace('\n', "\r\n").into_bytes(),
        FOLDED.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{FOLDED}").into_bytes(),
        format!("\n# a comment\n{}", FOLDED.replace('\n', "  \n\n")).into_bytes(),
        FOLDED.trim_end().replace(" 6", "\t6").into_bytes(),
        b"main;render;escape 2\nmain 1\nmain;parse (caf\xc3\xa9.rb) 3\nmain;render;escape 4".to_vec(),
        FOLDED.replace("main", "\u{feff}main").into_bytes(),
        gzip(FOLDED.as_bytes()),
        utf16,
    ];
    for file in saved {
        assert_eq!(folded(&open(file.clone())), FOLDED, "{:?}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn fractions_are_not_rounded_away() {
    assert_eq!(folded(&open("a 0.25\nb 2\n")), "a 250\nb 2000\n");
    assert_eq!(folded(&open(" 12\na 1\n")), "[no stack] 12\na 1\n");
    assert!(refusal("a 1 2\nb 3 4\n").contains("it is a diff"));
}

#[test]
fn every_format_that_is_read_is_known_by_its_content() {
    let profile = open(FOLDED);
    let pprof = write(&profile, Format::Pprof);
    let mut plain = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(&pprof[..]), &mut plain).unwrap();
    let mut counted = Profile::new(vec![ValueType::new("samples", "count")]);
    counted.merge(&profile, &[]);
    for file in [pprof, plain, write(&counted, Format::Rbspy)] {
        assert_eq!(folded(&open(file)), FOLDED);
    }
}

/// Samples of these stacks and weights in this order, written for rbspy and read back as folded lines.
fn through_rbspy(samples: impl IntoIterator<Item = (String, i64)>) -> String {
    let mut profile = Profile::new(vec![ValueType::new("cpu", "nanoseconds")]);
    for (time, (names, weight)) in (0..).zip(samples) {
        let stack = names.split(';').fold(StackId::default(), |callers, name| {
            let frame = profile.intern_named_frame(name, "", 0);
            profile.intern_call(callers, frame)
        });
        profile.add_at(time, stack, LabelsId::default(), &[weight]);
    }
    folded(&open(write(&profile, Format::Rbspy)))
}

#[test]
fn rbspys_format_keeps_the_shares_of_stacks_that_take_turns() {
    let turns = (0..50).flat_map(|_| [("main;a".to_owned(), 1400), ("main;b".to_owned(), 600)]);
    assert_eq!(through_rbspy(turns), "main;a 70\nmain;b 30\n");
}

/// The sum of the folded lines that hold this text.
fn count_with(lines: &str, text: &str) -> u32 {
    let counts = lines.lines().filter(|line| line.contains(text)).filter_map(|line| line.rsplit_once(' '));
    counts.map(|(_, count)| count.parse::<u32>().unwrap()).sum()
}

#[test]
fn rbspys_format_keeps_the_share_of_a_caller_whose_stacks_each_weigh_less_than_a_trace() {
    let turns = (0..50).flat_map(|leaf| [(format!("main;a;{leaf}"), 1700), (format!("main;b;{leaf}"), 300)]);
    let lines = through_rbspy(turns);
    assert_eq!([count_with(&lines, "main;a;"), count_with(&lines, "main;b;")], [85, 15]);
}

#[test]
fn rbspys_format_keeps_the_share_of_a_method_that_many_callers_each_call_once() {
    for percent in [55, 70, 85] {
        let calls = |caller| [(format!("main;{caller};x"), percent), (format!("main;{caller};y"), 100 - percent)];
        let lines = through_rbspy((0..900).flat_map(calls));
        let (x, y) = (count_with(&lines, ";x"), count_with(&lines, ";y"));
        assert_eq!(x + y, 1800);
        // The bound is four times the largest standard deviation that 900 draws can have.
        assert!((i64::from(x) - percent * 18).abs() <= 60, "{percent}% came out as {x} of 1,800");
    }
}

#[test]
fn rbspys_older_versions_are_read() {
    let frames = r#"[{"name":"leaf","relative_path":"a.rb","absolute_path":null,"lineno":3},
        {"name":"<main>","relative_path":"a.rb","absolute_path":null,"lineno":9}]"#
        .replace('\n', "");
    for text in [format!("rbspy00\n{frames}\n[]\n"), format!("rbspy01\n{{\"trace\":{frames},\"pid\":7}}\n")] {
        assert_eq!(folded(&open(gzip(text.as_bytes()))), "<main> (a.rb);leaf (a.rb) 1\n");
    }
    assert!(refusal(gzip(b"rbspy03\n")).contains("format rbspy03"));
    assert!(refusal(gzip(b"rbspy02\n{}\n{\"trace\":[")).contains("line 3: it ends too soon"));
}

#[test]
fn a_cut_or_foreign_file_is_named_for_what_it_is() {
    let pprof = write(&open(FOLDED), Format::Pprof);
    let cases: [(&[u8], &str); 11] = [
        (b"", "empty"),
        (b"\n\n", "no stacks"),
        (&pprof[..pprof.len() / 2], "cut short"),
        (b"main;a 3\nmain;b", "line 2 (\"main;b\")"),
        (b"Dear \x1b[2Jreader,\n", "not folded stacks: line 1 (\"Dear \\u{1b}[2Jreader,\")"),
        (b"go 1.26 trace\0\0\0\x01", "execution trace"),
        (b"goroutine profile: total 1\n1 @ 0x1\n", "text dump"),
        (b"--- heapz 1 ---\nformat = java\n", "legacy text format"),
        (b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0", "legacy binary format"),
        (br#"{"status":404}"#, "JSON"),
        (&write(&open(FOLDED), Format::Svg), "picture"),
    ];
    for (file, cause) in cases {
        assert!(refusal(file).contains(cause), "{cause}: {}", refusal(file));
    }
    assert!(matches!(read(gzip(&vec![b'a'; 2 << 20]), LIMIT), Err(Error::TooLarge { .. })));
}

#[test]
fn a_filter_keeps_or_drops_whole_stacks() {
    let (mut focused, mut ignoring) = (open(FOLDED), open(FOLDED));
    focused.retain_stacks(true, |name| name == "render");
    ignoring.retain_stacks(false, |name| name == "render");
    assert_eq!(folded(&focused), "main;render;escape 6\n");
    assert_eq!(folded(&ignoring), "main 1\nmain;parse (café.rb) 3\n");
}

#[test]
fn a_diff_of_files_that_have_no_duration_compares_shares() {
    assert!(diff("a 10\nb 30\n", "a 100\nb 300\n", Format::Text).contains("Nothing changed"));
    let (base, new) = ("m;a 10\nm;b 20\nm;gone 10\n", "m;a 300\nm;b 100\n");
    assert_eq!(diff(base, new, Format::Folded), "m;a 100 300\nm;b 200 100\nm;gone 100 0\n");
    let table = diff(base, new, Format::Text);
    let first: Vec<_> = table.lines().nth(4).unwrap().split_whitespace().collect();
    assert_eq!(first, ["+200", "+200%", "100", "300", "+200", "a"], "{table}");
}

#[test]
fn a_diffs_picture_is_red_for_growth_and_blue_for_shrinking_and_says_what_it_cannot_draw() {
    let svg = diff("m;a 10\nm;b 20\nm;gone 10\n", "m;a 300\nm;b 100\n", Format::Svg);
    let colour = |title: &str| {
        let rest = svg.split_once(title).unwrap_or_else(|| panic!("no {title} in {svg}")).1;
        let fill = rest.split_once("rgb(").unwrap().1.split_once(')').unwrap().0;
        fill.split(',').map(|part| part.parse::<u8>().unwrap()).collect::<Vec<_>>()
    };
    let (a, b) = (colour("a [+200%] (300 count, 75.00%)"), colour("b [-50%] (100 count, 25.00%)"));
    assert!(a[0] > a[2] && b[0] < b[2], "{a:?} {b:?}");
    assert!(svg.contains("what is gone has no width: gone."));
}

#[test]
fn the_page_of_an_absolute_and_filtered_diff_can_still_be_normalised() {
    let [base, new] = ["a 10\nb 10\n", "a 10\nb 70\n"].map(|text| read(text.into(), 1 << 20).unwrap());
    let mut diff = Diff::new(base, new, &View::default(), false).unwrap();
    let mut page = Vec::new();
    diff.retain_stacks(true, |name| name == "a");
    diff.write(Format::Html, &View::default(), &mut page).unwrap();
    assert!(String::from_utf8(page).unwrap().contains(r#""factor":4.0"#));
}

#[test]
fn different_measures_are_not_compared() {
    let [time, space] = [("cpu", "nanoseconds"), ("inuse_space", "bytes")]
        .map(|(name, unit)| Profile::new(vec![ValueType::new(name, unit)]));
    assert!(matches!(Diff::new(time, space, &View::default(), true), Err(Error::Mismatch(_))));
}

#[test]
fn a_text_dump_of_goroutines_is_read_with_its_states() {
    let waiting = |id, minutes| {
        format!(
            "goroutine {id} [chan receive, {minutes} minutes]:\nmain.(*Queue).wait(0xc0{id}, {{0x1, 0x2}})\n\t/src/queue.go:41 \
             +0x1d\nmain.work(...)\n\t/src/main.go:9\ncreated by main.main in goroutine 1\n\t/src/main.go:12 +0x2a\n\n"
        )
    };
    let running = "panic: boom\n\ngoroutine 1 [running]:\nmain.main()\n\t/src/main.go:14 +0x1\n\n";
    let mut text = Vec::new();
    Format::Text.write(&open([running, &waiting(7, 5), &waiting(8, 6)].concat()), &View::default(), &mut text).unwrap();
    assert_eq!(
        String::from_utf8(text).unwrap(),
        "Total goroutine: 3\n\n2 × state=chan receive\n    main.(*Queue).wait (/src/queue.go:41)\n    main.work \
         (/src/main.go:9)\n\n1 × state=running\n    main.main (/src/main.go:14)\n"
    );
}

#[test]
fn gos_counted_dump_is_read_with_its_labels_and_a_cut_one_says_so() {
    let dump = "goroutine profile: total 6\n5 @ 0x43a1 0x6f21\n# labels: {\"tenant\":\"acme\"}\n\
                #\t0x6f20\tmain.(*Queue).wait+0x23\t\t/my src/queue.go:41\n#\t0x6f40\tmain.work+0x3\t/src/main.go:9\n\n\
                1 @ 0x43a1\n#\t0x6f60\tmain.main+0x1\t/src/main.go:14\n\n";
    for text in [dump.to_owned(), dump.replace('\t', "    ").replace('\n', "\r\n")] {
        let profile = open(text);
        assert_eq!(folded(&profile), "main.main 1\nmain.work;main.(*Queue).wait 5\n");
        assert!(profile.require_label("tenant").is_ok() && profile.comments.is_empty());
    }
    assert!(open(dump.split_once("\n\n").unwrap().0).comments[0].contains("5 of its 6"));

    let record = "7 @ 0x43a1\n#\t0x6f80\tmain.other+0x1\t/src/main.go:20\n";
    for next in ["heap profile: 1: 8 [1: 8] @ heap/1048576\n1: 8 [1: 8]", "--- mutex:\n123", "sold 300 @ 4.50\n"] {
        let profile = open(format!("{dump}{next} {record}"));
        assert_eq!(folded(&profile), "main.main 1\nmain.work;main.(*Queue).wait 5\n", "{next}");
    }
}

#[test]
fn lone_traces_in_a_log_do_not_add_up_to_a_dump() {
    let stack = |id, state, name| format!("goroutine {id} [{state}]:\n{name}()\n\t/src/main.go:1 +0x1\n");
    let traces: String = (10..20).map(|id| stack(id, "running", "main.logged") + "served a request\n").collect();
    let crash = format!("panic: boom\n\n{}\n{}", stack(7, "running", "main.crash"), stack(8, "running", "main.other"));
    assert_eq!(folded(&open(traces + &crash)), "main.crash 1\nmain.other 1\n");
}

#[test]
fn the_largest_dump_is_found_in_a_log_with_times() {
    let stack = |id, name| format!("goroutine {id} [select]:\n{name}()\n\t/src/main.go:1 +0x1\n\n");
    let log = [
        "served request 200\nstarting up\n".repeat(500),
        "http: panic serving 127.0.0.1:1: boom\n".to_owned() + &stack(9, "main.recovered"),
        "SIGQUIT: quit\n".to_owned() + &stack(0, "runtime.futex") + &stack(1, "main.main"),
        "goroutine 2 gp=0xc0 m=nil [sleep, 3 minutes]:\nmain.dive(0x1)\n\t/src/main.go:2 +0x1\n...90 frames elided...\n\
         main.start()\n\t/src/main.go:3 +0x1\ncreated by main.main in goroutine 1\n\t/src/main.go:4 +0x1\n\
         [originating from goroutine 1]:\nmain.ancestor(...)\n\t/src/main.go:5 +0x1\n\n"
            .to_owned(),
        stack(1, "main.again"),
    ]
    .concat();
    let timed: String = log.lines().map(|line| format!("[pod/api/app] 2026-01-02T03:04:05.6Z {line}\n")).collect();
    for profile in [open(log), open(timed)] {
        assert_eq!(folded(&profile), "main.main 1\nmain.start;[frames elided];main.dive 1\n");
        assert!(profile.comments[0].contains("has 3 dumps"), "{:?}", profile.comments);
    }
}

#[test]
fn a_files_name_gives_its_format() {
    assert_eq!(Format::of_file_name("raw.gz"), Some(Format::Rbspy));
    for &format in Format::ALL {
        assert_eq!(Format::of_file_name(&format!("Web.1.{}", format.extension().to_uppercase())), Some(format));
    }
    assert_eq!(Format::of_file_name("cpu.pprof"), Some(Format::Pprof));
    assert_eq!([Format::of_file_name("svg"), Format::of_file_name("cpu.png")], [None, None]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_is_read_can_be_written_or_is_refused(edits in prop::collection::vec((0..400usize, any::<u8>()), 1..6)) {
        for format in [Format::Pprof, Format::Rbspy, Format::Folded] {
            let mut file = write(&open(FOLDED), format);
            if format != Format::Folded {
                std::io::copy(&mut flate2::read::GzDecoder::new(&std::mem::take(&mut file)[..]), &mut file).unwrap();
            }
            let length = file.len();
            for &(at, byte) in &edits {
                file[at % length] = byte;
            }
            let Ok(profile) = read(file, LIMIT) else { continue };
            for format in Format::ALL {
                let outcome = format.write(&profile, &View::default(), std::io::sink());
                prop_assert!(matches!(outcome, Ok(()) | Err(Error::Empty(_))), "{outcome:?}");
            }
        }
    }
}
