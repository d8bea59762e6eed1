//! Snapshots of the memory profile.

use podspy_api::Kind;

use super::toolchains::{builds, releases};
use super::{Subject, assert_same_shape, differences, has_function, rows};

#[test]
fn heap_and_allocs_equal_those_that_go_gives() {
    for build in builds() {
        let mut subject = Subject::start(build, &[("GODEBUG", "memprofilerate=4096")]);
        subject.tell("hoard");
        // No collection follows this one, so the profile stays as it is.
        subject.tell("collect");
        subject.tell("hoard");
        for kind in [Kind::Heap, Kind::Allocs] {
            let (read, own) = (subject.snapshot(kind), subject.own(kind));
            assert_same_shape(&read.profile, &own);
            let differences = differences(&rows(&read.profile), &rows(&own));
            assert!(differences.is_empty(), "{build:?}\n{differences}");
            assert!(read.profile.total(3) > 16 << 20 && read.profile.total(1) > read.profile.total(3), "{build:?}");
            assert_eq!(read.notes, []);
        }
    }
}

#[test]
fn before_the_first_collection_all_that_was_sampled_counts_as_in_gos_own() {
    for build in releases() {
        let mut subject = Subject::start(build, &[("GOGC", "off")]);
        subject.tell("hoard");
        let (read, own) = (subject.snapshot(Kind::Heap).profile, subject.own(Kind::Heap));
        assert_same_shape(&read, &own);
        // Go's own also has what it allocated to write the profile.
        let [read, own] = [&read, &own].map(|profile| {
            let mut rows = rows(profile);
            rows.retain(|row, _| has_function(row, "main.hoard") || has_function(row, "main.hoardAt"));
            rows
        });
        assert!(!own.is_empty() && read == own, "{build:?}\n{}", differences(&read, &own));
    }
}
