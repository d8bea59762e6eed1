//! Which holder a finding about memory names, and when it names none.

use podspy_api::FindingCode::{MemoryGrowing, MemoryNearLimit};
use podspy_api::vitals::Rise;
use podspy_api::{Kind, Vitals};
use podspy_profile::retained::{NOT_HELD, NOT_WALKED, largest_not_walked};
use podspy_profile::{Merger, what_a_walk_found};

use crate::pod::{MIB, assert_found, healthy, retained};

const LEAK: &str = "AuditTrail::SEEN;Array;String";
const CACHE: &str = "Catalog::PAGES;Hash;String";

/// The container grew by 50Mi in 10 s.
#[track_caller]
fn assert_growth_says(seconds: i64, paths: &[(i64, &str)], text: &str) {
    let memory_rise = Some(Rise { bytes: 50 * MIB, seconds: 10.0 });
    let vitals = Vitals { memory_bytes: 300 * MIB, memory_rise, ..healthy() };
    assert_found(vitals, &[(Kind::Retained, &retained(seconds, paths))], &[(MemoryGrowing, text)]);
}

#[track_caller]
fn assert_use_says(paths: &[(i64, &str)], text: &str) {
    let vitals = Vitals { memory_bytes: 480 * MIB, ..healthy() };
    assert_found(vitals, &[(Kind::Retained, &retained(0, paths))], &[(MemoryNearLimit, text)]);
}

#[test]
fn growth_names_the_holder_that_has_most_of_it() {
    let paths = [(44, LEAK), (1, "AuditTrail::SEEN;Array"), (2, CACHE), (3, NOT_HELD)];
    assert_growth_says(10, &paths, "10 s apart, AuditTrail::SEEN;Array;String grew by 44Mi of 50Mi in all.");
    let forking = [(20, "app;list;Item;.name;str"), (20, "app;list;Item;.body;bytes"), (10, "app;list;Item")];
    assert_growth_says(10, &forking, " app;list;Item grew by 50Mi of 50Mi");
}

#[test]
fn growth_that_no_one_holder_explains_names_nobody() {
    assert_growth_says(10, &[(5, LEAK), (45, NOT_HELD)], "45Mi of the growth of 50Mi was not held by objects");
    assert_growth_says(10, &[(20, LEAK), (20, CACHE), (10, "C;Array")], "no one holder has half");
    assert_growth_says(10, &[(3, LEAK)], "grew by only 3Mi, so podspy names no holder");
    // A holder that only swaps one kind of object for another has not grown.
    let swap = [(40, CACHE), (-40, "Catalog::PAGES;Hash;Page"), (50, NOT_HELD)];
    assert_growth_says(10, &swap, "was not held by objects");
    let moved = [(-40, "rows in Job#load;Array"), (40, "rows in Job#save;Array"), (50, NOT_HELD)];
    assert_growth_says(10, &moved, "50Mi of the growth of 50Mi was not held by objects");
    // One walk cannot tell a cache from a leak.
    assert_growth_says(0, &[(250, CACHE), (50, NOT_HELD)], "A capture of retained with a duration");
}

#[test]
fn a_full_container_names_its_holder_only_if_the_walk_explains_it() {
    assert_use_says(&[(400, LEAK), (70, NOT_HELD)], "AuditTrail::SEEN;Array;String held 400Mi of 470Mi.");
    assert_use_says(&[(200, LEAK), (270, NOT_WALKED)], "held at least 200Mi of 470Mi.");
    assert_use_says(&[(20, LEAK), (450, NOT_HELD)], "450Mi of 470Mi was not held by objects");
    // What a walk did not reach is not native memory, and a small process does not explain a large container.
    assert_use_says(&[(20, LEAK), (450, NOT_WALKED)], "A capture of retained");
    assert_use_says(&[(40, LEAK), (5, NOT_HELD)], "A capture of retained");
}

#[test]
fn one_workers_leak_is_not_lost_among_the_memory_that_all_workers_share() {
    let mut merger = Merger::default();
    for pid in 1..=8 {
        let walk = retained(0, &[(if pid == 5 { 300 } else { 0 }, LEAK), (150, NOT_HELD)]);
        merger.add(&walk, |merged| vec![merged.number_label("pid", pid)]);
    }
    let found = what_a_walk_found(&merger.finish().unwrap(), &healthy()).unwrap();
    assert_eq!(found, "in its largest process, pid 5, AuditTrail::SEEN;Array;String held 300Mi of 450Mi.");
}

#[test]
fn a_small_parents_cache_is_not_blamed_for_what_its_child_filled() {
    let walk = retained(0, &[(25, CACHE), (35, NOT_HELD)]);
    let found = |used| what_a_walk_found(&walk, &Vitals { memory_bytes: used * MIB, ..healthy() });
    assert_eq!(found(70), Some(format!("{CACHE} held 25Mi of 60Mi.")));
    assert_eq!(found(2048), None);
}

#[test]
fn a_siblings_cache_is_not_blamed_if_the_largest_process_was_not_walked() {
    let vitals = Vitals { memory_bytes: 480 * MIB, ..healthy() };
    let mut walk = retained(0, &[(150, CACHE), (50, NOT_HELD)]);
    walk.comments.push(format!("podspy: {}", largest_not_walked(Some("another"))));
    assert!(what_a_walk_found(&walk, &vitals).is_some());
    walk.comments.push(format!("podspy: {}", largest_not_walked(None)));
    assert_eq!(what_a_walk_found(&walk, &vitals), None);
    assert_found(vitals, &[(Kind::Retained, &walk)], &[(MemoryNearLimit, "A capture of retained")]);
}
