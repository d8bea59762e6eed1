//! The reports of walks of the heap.

use podspy_profile::retained::{CLASS, NOT_HELD, NOT_WALKED, OBJECTS, SPACE};
use podspy_profile::{Diff, Format, Order, Profile, StackId, Table, ValueType, Verdict, View};

const MIB: i64 = 1 << 20;

/// A row is a path, its number of objects, and their mebibytes.
fn walk(rows: &[(&str, i64, i64)]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new(OBJECTS, "count"), ValueType::new(SPACE, "bytes")]);
    for &(path, objects, mebibytes) in rows {
        let stack = path.split(';').fold(StackId::default(), |holders, name| {
            let frame = profile.intern_named_frame(name, "", 0);
            profile.intern_call(holders, frame)
        });
        let class = profile.text_label(CLASS, path.rsplit(';').next().unwrap());
        let labels = profile.intern_labels(vec![class]);
        profile.add(stack, labels, &[objects, mebibytes * MIB]);
    }
    profile
}

fn shop(leak: i64, not_held: i64) -> Profile {
    walk(&[
        (NOT_HELD, 0, not_held),
        ("CACHE;Hash;String", 300, 30),
        ("SEEN;Array;Order", 1000, leak),
        ("SEEN;Array;Order;@note;String", 1000, 2 * leak),
    ])
}

fn words(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    let text = String::from_utf8(out).unwrap();
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
}

fn text(profile: &Profile, view: &View) -> String {
    words(|out| Format::Text.write(profile, view, out).unwrap())
}

fn compared(base: Profile, new: Profile) -> (Verdict, String) {
    let view = View::default();
    let diff = Diff::new(base, new, &view, true).unwrap();
    (diff.verdict(&diff.changes(&view).unwrap()), words(|out| diff.write(Format::Text, &view, out).unwrap()))
}

#[test]
fn the_text_lists_whole_paths_roots_and_classes_and_the_rest_is_no_holder() {
    let expected = "Held by objects: 66.00 MiB, in 2300 objects
        Not held by objects: 134.00 MiB, such as free space in the allocator, garbage, code and native memory

        bytes objects share holder
        30.00 MiB 300 15.0% CACHE;Hash;String
        24.00 MiB 1000 12.0% SEEN;Array;Order;@note;String
        12.00 MiB 1000 6.0% SEEN;Array;Order

        bytes objects share root, with all that it holds
        36.00 MiB 2000 18.0% SEEN
        30.00 MiB 300 15.0% CACHE

        bytes objects share class largest holder
        54.00 MiB 1300 27.0% String CACHE;Hash;String
        12.00 MiB 1000 6.0% Order SEEN;Array;Order";
    assert_eq!(text(&shop(12, 134), &View::default()), words(|out| out.extend(expected.bytes())));
}

#[test]
fn rows_can_be_ranked_by_objects_or_by_all_that_they_hold() {
    let first = |view: View, order| shop(12, 134).holders(&view).unwrap().unwrap().paths(order).next().unwrap().path;
    assert_eq!(first(View::default(), Order::ByTotal), "SEEN;Array;Order");
    let by_objects = View { sample_type: Some(OBJECTS.into()), ..View::default() };
    assert_eq!(first(by_objects, Order::BySelf), "SEEN;Array;Order;@note;String");
    let census = View { table: Table { by: Some(CLASS.into()), ..Table::default() }, ..View::default() };
    assert!(text(&shop(12, 134), &census).ends_with(
        "\n\nbytes objects share class largest holder\n\
        54.00 MiB 1300 27.0% String CACHE;Hash;String\n12.00 MiB 1000 6.0% Order SEEN;Array;Order\n"
    ));
}

#[test]
fn a_change_has_signs_and_lists_what_grew_before_a_larger_fall() {
    let mut change = walk(&[("POOL;Array", -5, -30), ("SEEN;Array", 7, 10)]);
    change.duration_nanos = 30_000_000_000;
    let text = text(&change, &View::default());
    assert!(text.starts_with("Change in what objects hold: -20.00 MiB, in +2 objects"), "{text}");
    assert!(text.contains("holder\n+10.00 MiB +7 25.0% SEEN;Array\n-30.00 MiB -5 -75.0% POOL;Array\n"), "{text}");
    assert!(Diff::new(shop(1, 1), change, &View::default(), true).is_err());
}

#[test]
fn a_diff_gives_bytes_by_path_and_blames_no_holder_for_what_objects_do_not_explain() {
    let (verdict, text) = compared(shop(1, 50), shop(11, 52));
    assert_eq!(verdict, Verdict::Rose);
    assert!(text.contains("objects hold 30.00 MiB more. Look first at SEEN;Array;Order;@note;String (+20.00 MiB)."));
    assert!(text.contains("\n+10.00 MiB +1000% 1.00 MiB 11.00 MiB SEEN;Array;Order\n"), "{text}");
    assert!(!text.contains("CACHE") && !text.contains("noise") && !text.contains("function"), "{text}");

    let (_, text) = compared(shop(1, 50), shop(2, 150));
    assert!(text.contains("no holder is to blame") && !text.contains("Look first"), "{text}");
    assert_eq!(compared(shop(1, 50), shop(1, 50)).0, Verdict::Unchanged);

    let (verdict, text) = compared(walk(&[(NOT_WALKED, 0, 80), ("CACHE;Hash;String", 30, 3)]), shop(1, 50));
    assert!(verdict == Verdict::Unknown && text.contains("cannot tell") && !text.contains("Look first"), "{text}");
}

#[test]
fn a_very_long_path_is_shown_by_its_ends() {
    let path = format!("ROOT;{}Leaf", "Node;".repeat(5000));
    let text = text(&walk(&[(&path, 1, 1)]), &View::default());
    assert!(text.contains("Node;[4978 more];Node") && text.len() < 1000, "{text}");
}
