//! Profiles that are too large for the memory that there is, and files that lie about their size.

use std::io::{self, Cursor, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use podspy_profile::{Diff, Error, Format, Merger, OVERFLOW, Profile, Quota, Reader, StackId, ValueType, View, read};

const MEBI: u64 = 1 << 20;
const READER: Reader = Reader { limit_bytes: MEBI, keeps_addresses: true };

/// Half of the time is in `main;hot`. The rest is at the ends of random paths under `main`, on eight threads.
fn tangle(seed: u64, paths: i64, depth: usize) -> Profile {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
    let mut add = |names: Vec<String>, thread: i64, value| {
        let stack = names.iter().fold(StackId::default(), |callers, name| {
            let frame = profile.intern_named_frame(name, "", 0);
            profile.intern_call(callers, frame)
        });
        let label = profile.number_label("tid", thread);
        let labels = profile.intern_labels(vec![label]);
        profile.add_at(0, stack, labels, &[value]);
    };
    add(vec!["main".into(), "hot".into()], 0, paths);
    for path in 0..paths {
        let turns = (0..depth).map(|_| format!("turn{}", random.u8(..20)));
        add(["main".to_owned()].into_iter().chain(turns).collect(), path % 8, 1);
    }
    profile
}

fn drawn(profile: &Profile, format: Format, memory_bytes: u64) -> String {
    let mut out = Vec::new();
    format.write_within(profile, &View::default(), memory_bytes, &mut out).unwrap();
    String::from_utf8_lossy(&out).into_owned()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_picture_that_would_not_fit_is_coarser_keeps_its_widths_and_says_so() {
    let profile = tangle(1, 200, 40);
    let (whole, coarse) = (drawn(&profile, Format::Svg, u64::MAX), drawn(&profile, Format::Svg, MEBI));
    assert!(!whole.contains("coarse") && coarse.contains("A call under 0.5% of the total counts"), "{coarse}");
    assert!(coarse.len() < whole.len() / 10);
    for picture in [whole, coarse] {
        assert!(picture.contains("main (400 samples, 100.00%)") && picture.contains("hot (200 samples, 50.00%)"));
        assert!(picture.trim_end().ends_with("</svg>"));
    }

    let mut compared = Vec::new();
    let diff = Diff::new(tangle(2, 200, 40), profile, &View::default(), true).unwrap();
    diff.write_within(Format::Svg, &View::default(), MEBI, &mut compared).unwrap();
    let compared = String::from_utf8(compared).unwrap();
    assert!(compared.contains("this picture is coarse") && compared.contains("hot (200 samples, 50.00%"), "{compared}");
}

#[test]
fn a_picture_is_also_bounded_if_it_is_all_depth_or_all_breadth() {
    let recursion: String = (1..=700).map(|depth| format!("{}f 1\n", "f;".repeat(depth))).collect();
    let picture = drawn(&read(recursion.into(), MEBI).unwrap(), Format::Svg, 0);
    assert!(picture.contains("frames deep") && picture.contains("f (700 count, 100.00%)"));

    let roots: String = (0..5000).map(|root| format!("f{root} 1\n")).collect();
    let picture = drawn(&read(format!("{roots}main 5000\n").into(), MEBI).unwrap(), Format::Svg, 0);
    assert!(picture.contains("[narrow calls] (5,000 count, 50.00%)") && picture.contains("main (5,000 count, 50.00%)"));
}

#[test]
fn each_format_gives_the_same_bytes_every_time() {
    for &format in Format::ALL {
        assert!(drawn(&tangle(1, 50, 5), format, MEBI) == drawn(&tangle(1, 50, 5), format, MEBI), "{format:?}");
    }
}

#[test]
fn a_merge_stays_within_its_quota_and_loses_no_time() {
    let mut merger = Merger::within(Quota::up_to(MEBI / 4));
    for seed in 0..40 {
        merger.add(&tangle(seed, 200, 10), |_| Vec::new());
    }
    assert!(merger.is_full());
    let merged = merger.finish().unwrap();
    assert!(merged.memory_bytes() <= MEBI / 4 + MEBI / 16, "{} bytes", merged.memory_bytes());
    assert_eq!(merged.total(0), 40 * 400);
    let costs = merged.costs(&View::default()).unwrap();
    let own = |name| costs.iter().find(|cost| cost.function == name).unwrap().own;
    assert_eq!(own("hot"), 40 * 200, "a stack that it knew was cut");
    assert!(own(OVERFLOW) > 0);
    assert!(!drawn(&merged, Format::Folded, MEBI).contains(&format!("{OVERFLOW};")));
}

#[test]
fn a_full_merge_keeps_the_labels_that_it_knows_and_the_container_of_the_others() {
    let part = |pid| {
        let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
        let labels = vec![profile.number_label("pid", pid), profile.text_label("container", "app")];
        let labels = profile.intern_labels(labels);
        profile.add(StackId::default(), labels, &[1]);
        profile
    };
    let mut merger = Merger::within(Quota::up_to(MEBI / 4));
    merger.add(&part(7), |_| Vec::new());
    (0..40).for_each(|seed| merger.add(&tangle(seed, 200, 10), |_| Vec::new()));
    assert!(merger.is_full());
    for pid in [7, 8] {
        merger.add(&part(pid), |_| Vec::new());
    }
    let merged = merger.finish().unwrap();
    let total_of = |label: &str| -> i64 {
        let samples = merged.samples().filter(|it| merged.describe_labels(it.labels).iter().any(|own| own == label));
        samples.map(|sample| sample.values[0]).sum()
    };
    assert_eq!(["pid=7", "pid=8", "container=app", "tid=0"].map(total_of), [2, 0, 3, 40 * (200 + 200 / 8)]);
}

#[test]
fn a_file_that_states_a_huge_length_is_damaged_and_not_too_large() {
    let mut cut = gzip(drawn(&tangle(1, 200, 10), Format::Folded, MEBI).as_bytes());
    cut.truncate(500);
    cut[496..].fill(0x7f);
    let mut flipped = gzip(b"main;work 1\nmain;rest 1\n");
    flipped[14] ^= 0x10;
    let huge_field = b"\x0a\x00\x32\xff\xff\xff\xff\xff\xff\x7fshort".to_vec();
    for (file, cause) in [(cut, "its gzip stream"), (flipped, "its gzip stream"), (huge_field, "ends inside a field")] {
        for outcome in [READER.read(Cursor::new(&file)), READER.read_stream(&file[..])] {
            assert!(matches!(&outcome, Err(Error::Malformed(reason)) if reason.contains(cause)), "{outcome:?}");
        }
    }
}

#[test]
fn a_stream_is_read_in_every_format_and_one_with_no_end_is_refused() {
    let profile = tangle(1, 500, 10);
    for format in [Format::Pprof, Format::Rbspy, Format::Folded] {
        let mut file = Vec::new();
        format.write(&profile, &View::default(), &mut file).unwrap();
        let read = READER.read_stream(&file[..]).unwrap();
        assert!(drawn(&read, Format::Folded, MEBI) == drawn(&profile, Format::Folded, MEBI), "{format:?}");
    }
    assert!(matches!(READER.read_stream(io::repeat(b'a')), Err(Error::TooLarge { .. })));
    assert!(matches!(READER.read_stream(b"\x01".chain(io::repeat(0))), Err(Error::TooLarge { .. })));
}
