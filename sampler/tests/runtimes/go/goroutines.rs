//! Snapshots of goroutines.

use std::time::Duration;

use podspy_api::{Code, Kind};
use podspy_sampler::go::{self, Limits};

use super::toolchains::{Build, builds, releases};
use super::{Subject, assert_same_shape, differences, has_function, rows, stacks, target, under};
use crate::versions::wants_all_versions;

#[test]
fn parked_goroutines_have_the_stacks_labels_and_states_that_go_gives() {
    for build in builds() {
        let mut subject = Subject::start(build, &[]);
        let own_states = subject.tell("park");
        let own = subject.own(Kind::Goroutine);
        let read = subject.snapshot(Kind::Goroutine).profile;
        assert_same_shape(&read, &own);
        assert_eq!(rows(&read).keys().map(|(_, labels)| labels.len()).sum::<usize>(), 16, "{build:?}");
        // Go's own has the labels only since 1.15.
        let mut comparable = read.clone();
        comparable.retain_labels(|_| build.release >= 15);

        // The goroutine that takes the commands is not parked.
        let is_server = |name: &&str| *name == "main.serve";
        let [mut read_rows, mut own_rows] = [&comparable, &own].map(rows);
        for rows in [&mut read_rows, &mut own_rows] {
            rows.retain(|row, _| !has_function(row, "main.serve"));
        }
        let differences = differences(&read_rows, &own_rows);
        assert!(differences.is_empty(), "{build:?}\n{differences}");
        assert!(under(&read, "main.inlinedTwice") >= 9, "{build:?}");

        let parked = stacks(&read).into_iter().filter(|(names, ..)| !names.iter().any(is_server));
        let mut states: Vec<_> = parked.flat_map(|(_, state, count)| vec![state; count as usize]).collect();
        states.sort();
        assert_eq!(states.join(","), own_states, "{build:?}");
    }
}

#[test]
fn a_stack_past_the_limit_is_marked_and_a_shorter_one_is_whole() {
    let mut subject = Subject::start(Build::NEWEST, &[]);
    subject.tell("deep 3000");
    subject.tell("deep 100000");
    let snapshot = subject.snapshot(Kind::Goroutine);
    let stacks = stacks(&snapshot.profile);
    let deep = stacks.iter().filter(|(names, ..)| names.contains(&"main.idle"));
    let mut deep: Vec<_> = deep.map(|(names, ..)| (names[0], names.len(), names[names.len() - 1])).collect();
    deep.sort();
    assert_eq!(deep, [("[truncated]", 4097, "runtime.gopark"), ("main.idle", 3004, "runtime.gopark")]);
    let note = snapshot.notes.iter().find(|note| note.code == Code::Truncated).unwrap();
    assert!(note.message.starts_with("1 of the stacks"), "{note:?}");
}

#[test]
fn a_crowd_is_counted_exactly_or_cut_with_a_note() {
    let count = if wants_all_versions() { 500_000 } else { 10_000 };
    let mut subject = Subject::start(Build::NEWEST, &[]);
    subject.tell(&format!("crowd {count}"));
    let whole = subject.snapshot(Kind::Threads);
    assert_eq!((under(&whole.profile, "main.idle"), whole.profile.total(0)), (count, count + 2));
    assert!(matches!(&whole.notes[..], [note] if note.message.contains("no single instant")), "{:?}", whole.notes);

    let limits = Limits { time: Duration::ZERO, cores: 1.0 };
    let cut = go::snapshot(&target(subject.program.pid()), Kind::Goroutine, &limits).unwrap();
    let note = cut.notes.iter().find(|note| note.code == Code::PartialWalk).unwrap();
    assert!(cut.profile.total(0) < count);
    assert!(note.message.contains(&format!("after {} goroutines", cut.profile.total(0))), "{note:?}");
}

#[test]
fn a_running_goroutine_has_only_its_first_function_and_a_preempted_one_has_its_stack() {
    for build in builds().into_iter().filter(|build| build.release == Build::NEWEST.release) {
        let mut subject = Subject::start(build, &[("GOMAXPROCS", "1")]);
        subject.tell("spin");
        subject.tell("spin");
        // Only one of the two can run, and Go preempts it after 10 ms.
        let is_seen = |_| {
            let snapshot = subject.snapshot(Kind::Goroutine);
            let stacks = stacks(&snapshot.profile);
            assert_eq!(under(&snapshot.profile, "main.spin"), 2, "{build:?}: {stacks:?}");
            assert_eq!(under(&snapshot.profile, "[unreadable]"), 0, "{build:?}: {stacks:?}");
            let running: Vec<_> = stacks.iter().filter(|(_, state, _)| state == "running").collect();
            assert!(running.iter().all(|(names, ..)| matches!(names[..], [_, "[running]"])), "{running:?}");
            std::thread::sleep(Duration::from_millis(5));
            let preempted = ["main.spin", "main.work", "runtime.asyncPreempt"];
            stacks.iter().any(|(names, state, _)| names.starts_with(&preempted) && state == "runnable")
                && running.iter().any(|(names, ..)| names[0] == "main.spin")
                && snapshot.notes[0].message.contains("[running] for 1 on a CPU")
        };
        assert!((0..10_000).any(is_seen), "{build:?}");
    }
}

#[test]
fn no_stack_is_torn_however_fast_goroutines_switch() {
    const SNAPSHOTS: usize = 150;
    for build in releases() {
        let mut subject = Subject::start(build, &[("GOMAXPROCS", "4")]);
        subject.tell("churn direct");
        // Where every call is indirect, only the count of a goroutine's runs rules a mixture out.
        if build.release >= 17 {
            subject.tell("churn indirect");
        }
        let (mut snapshots, mut whole) = (0, 0);
        while snapshots < SNAPSHOTS || whole < SNAPSHOTS {
            snapshots += 1;
            assert!(snapshots < 100 * SNAPSHOTS, "{build:?}: only {whole} stacks were read whole");
            for (names, ..) in stacks(&subject.snapshot(Kind::Goroutine).profile) {
                let links: Vec<_> = names.iter().copied().filter(|it| it.ends_with(['1', '2', '3'])).collect();
                let links: Vec<_> =
                    links.into_iter().filter(|it| it.contains(".red") || it.contains(".blue")).collect();
                let chains = [["main.red1", "main.red2", "main.red3"], ["main.blue1", "main.blue2", "main.blue3"]];
                assert!(chains.iter().any(|chain| chain.starts_with(&links)), "{build:?}: {names:?}");
                whole += usize::from(links.len() == 3);
            }
        }
    }
}
