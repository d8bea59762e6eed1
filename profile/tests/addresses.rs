//! Frames of compiled code, which have an address and a mapping.

use podspy_profile::{
    Address, Diff, Format, Frame, LabelsId, Mapping, Merger, Profile, StackId, ValueType, View, pprof,
};

const LIMIT: u64 = 1 << 20;
const MAPPED_BYTES: u64 = 0x1000;

/// A heap profile of a program that is loaded at `start`. Its function `fill` allocates at two addresses on one line.
fn heap(build_id: &str, start: u64) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new("inuse_space", "bytes")]);
    let mapping = Mapping {
        file: profile.intern("/app/server"),
        build_id: profile.intern(build_id),
        start,
        limit: start + MAPPED_BYTES,
        offset: 0x200,
    };
    let mapping = Some(profile.intern_mapping(mapping));
    let main = profile.intern_named_frame("main", "main.c", 3);
    let main = profile.intern_call(StackId::default(), main);
    for (micros, offset, bytes) in [(0, 0x10, 100), (5, 0x18, 20)] {
        let frame = Frame { name: profile.intern("fill"), file: profile.intern("fill.c"), line: 7 };
        let frame = profile.intern_frame_at(frame, Address { value: start + offset, mapping });
        let stack = profile.intern_call(main, frame);
        profile.add_at(micros, stack, LabelsId::default(), &[bytes]);
    }
    profile
}

/// Each sample's value, with the address and the mapping of its leaf.
fn leaves(profile: &Profile) -> Vec<String> {
    let describe = |sample: podspy_profile::Sample<'_>| {
        let address = profile.address(profile.walk(sample.stack).next().unwrap()).unwrap();
        let Mapping { file, build_id, start, limit, offset } = profile.mapping(address.mapping.unwrap());
        let [file, build_id] = [file, build_id].map(|text| profile.string(text));
        format!("{} at {:x} in {file} {build_id} {start:x}-{limit:x}+{offset:x}", sample.values[0], address.value)
    };
    profile.samples().map(describe).collect()
}

fn write(profile: &Profile, format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    format.write(profile, &View { lines: true, ..View::default() }, &mut out).unwrap();
    out
}

fn merged(profiles: &[Profile]) -> Profile {
    let mut merger = Merger::default();
    for profile in profiles {
        merger.add(profile, |_| Vec::new());
    }
    merger.finish().unwrap()
}

#[test]
fn pprof_keeps_addresses_and_mappings_and_invents_none() {
    let read = pprof::read(write(&heap("b1", 0x4000), Format::Pprof), LIMIT).unwrap();
    assert_eq!(
        leaves(&read),
        ["100 at 4010 in /app/server b1 4000-5000+200", "20 at 4018 in /app/server b1 4000-5000+200"]
    );
    let main = read.walk(read.sample(0).stack).last().unwrap();
    assert_eq!(read.address(main), None);
}

#[test]
fn an_address_needs_no_mapping() {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
    let address = Address { value: 0x7f00, mapping: None };
    let name = profile.intern("compiled at run time");
    let frame = profile.intern_frame_at(Frame { name, ..Frame::default() }, address);
    let stack = profile.intern_call(StackId::default(), frame);
    profile.add(stack, LabelsId::default(), &[1]);

    let read = pprof::read(write(&merged(&[heap("b1", 0x4000), profile]), Format::Pprof), LIMIT).unwrap();
    assert_eq!(read.address(read.walk(read.sample(2).stack).next().unwrap()), Some(address));
}

#[test]
fn merging_adds_up_one_build_wherever_it_was_loaded_and_keeps_builds_apart() {
    assert_eq!(
        leaves(&merged(&[heap("b1", 0x4000), heap("b1", 0x9000), heap("b2", 0x4000)])),
        [
            "200 at 4010 in /app/server b1 4000-5000+200",
            "40 at 4018 in /app/server b1 4000-5000+200",
            "100 at 4010 in /app/server b2 4000-5000+200",
            "20 at 4018 in /app/server b2 4000-5000+200",
        ]
    );
}

#[test]
fn a_diff_as_pprof_cancels_what_two_builds_have_in_common() {
    let new = merged(&[heap("b2", 0x4000), heap("b2", 0x4000), heap("b2", 0x4000)]);
    let diff = Diff::new(heap("b1", 0x9000), new, &View::default(), false).unwrap();
    let mut file = Vec::new();
    diff.write(Format::Pprof, &View::default(), &mut file).unwrap();
    let difference = pprof::read(file, LIMIT).unwrap();
    assert_eq!(difference.samples().map(|sample| sample.values[0]).collect::<Vec<_>>(), [240]);
}

#[test]
fn addresses_change_no_count_and_no_view() {
    let file = write(&heap("b1", 0x4000), Format::Pprof);
    let with = pprof::read(file.clone(), LIMIT).unwrap();
    let without = pprof::read_without_addresses(file, LIMIT).unwrap();
    assert_eq!([with.samples().len(), without.samples().len()], [2, 1]);
    assert_eq!([with.sample_count(), without.sample_count()], [1, 1]);
    for &format in Format::ALL.iter().filter(|format| !format.keeps_addresses()) {
        assert!(write(&with, format) == write(&without, format), "{} differs", format.name());
    }
}
