//! `kind=tasks` shows the chains that Python itself reports, and a picture of threads says when it leaves waits out.

use std::collections::BTreeMap;
use std::process::Command;

use podspy_api::Code;

use crate::program::Program;
use crate::sampling::{Captured, Frame, Sampling, capture_id, sample};
use crate::versions::{NEWEST_PYTHON, free_threaded_pythons, prefix, pythons, rubies_from};

/// A thread's name, and each frame's name, file and line.
type Chain = (Option<String>, Vec<(String, String, u32)>);

fn builds() -> Vec<&'static str> {
    [pythons(), free_threaded_pythons()].concat()
}

/// Starts a program on the Python that has uvloop, gevent and eventlet.
fn start_with_loops(arguments: &[&str]) -> Program {
    let mut python = Command::new(prefix("event-loops").join("bin/python"));
    python.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtimes/programs"));
    Program::spawn(python.args(["-W", "ignore"]).args(arguments))
}

fn tasks_of(program: &Program) -> Captured {
    Sampling::start(program.pid(), "kind=tasks").outcomes().remove(0)
}

fn chains_in(captured: &Captured) -> BTreeMap<Chain, i64> {
    let mut chains = BTreeMap::new();
    for sample in captured.profile.samples() {
        // Python's own frames lack the C function that a running task is in.
        let frames = captured.frames(sample).into_iter().filter(|it| it.line > 0 || it.name.starts_with('['));
        let frames = frames.map(|Frame { name, file, line }| (name, file, line)).collect();
        *chains.entry((captured.label(sample, "thread"), frames)).or_default() += sample.values[0];
    }
    chains
}

#[track_caller]
fn assert_chains_are_pythons_own(program: &Program, names_threads: bool, case: &str) {
    let mut expected = BTreeMap::<Chain, i64>::new();
    for (thread, frames) in serde_json::from_str::<Vec<Chain>>(&program.first_line).unwrap() {
        *expected.entry((thread.filter(|_| names_threads), frames)).or_default() += 1;
    }
    assert!(expected.len() > 20 && expected.values().any(|&count| count >= 300), "{case}: {expected:#?}");
    let captured = tasks_of(program);
    assert_eq!((&captured.report.error, &captured.report.notes[..]), (&None, &[][..]), "{case}");
    let found = chains_in(&captured);
    let lacks = |these: &BTreeMap<Chain, i64>, those: &BTreeMap<Chain, i64>| {
        Vec::from_iter(
            those.iter().filter(|(chain, count)| these.get(chain) != Some(count)).map(|it| format!("{it:?}")),
        )
    };
    assert!(
        found == expected,
        "{case}: missing {:#?}\nwrong {:#?}",
        lacks(&found, &expected),
        lacks(&expected, &found)
    );
    assert_eq!(captured.report.samples as i64, expected.values().sum::<i64>(), "{case}");
}

#[test]
fn every_pending_task_has_the_chain_that_python_itself_reports() {
    for runtime in builds() {
        for implementation in ["c", "python"] {
            let program = Program::start(runtime, &["-W", "ignore", "awaiting.py", implementation]);
            assert_chains_are_pythons_own(&program, true, &format!("{runtime} in {implementation}"));
        }
    }
    assert_chains_are_pythons_own(&start_with_loops(&["awaiting.py", "uvloop"]), false, "uvloop");
}

#[test]
fn tasks_that_move_are_never_shown_with_a_chain_that_they_did_not_have() {
    let source = include_str!("programs/restless.py");
    let line = |frame: &Frame| source.lines().nth(frame.line as usize - 1).unwrap();
    for runtime in builds() {
        let program = Program::start(runtime, &["restless.py"]);
        let (mut captures, mut moving) = (0, 0);
        while captures < 200 || moving < 100 {
            captures += 1;
            let captured = tasks_of(&program);
            assert_eq!(captured.under("rest"), 100.0, "{runtime}: {:?}\n{}", captured.report, captured.text());
            let is_noted = captured.report.notes.iter().any(|note| note.code == Code::SamplesDropped);
            assert_eq!(is_noted, captured.report.quality.dropped > 0, "{runtime}");
            let alternating = captured.under("alternate") as u64;
            assert!((alternating..=alternating + captured.report.quality.dropped).contains(&2), "{}", captured.text());
            moving += alternating;
            for sample in captured.profile.samples() {
                for pair in captured.frames(sample).windows(2) {
                    let [caller, callee] = pair else { unreachable!() };
                    if caller.file.ends_with("restless.py") && caller.line > 0 && callee.file.contains(".py") {
                        let call = format!("{}(", callee.name);
                        let is_called = line(caller).contains(&call) || caller.name == "spawn";
                        assert!(is_called, "{runtime}: {:#?}", captured.frames(sample));
                    }
                }
            }
        }
    }
}

#[test]
fn a_chain_that_is_too_deep_keeps_its_outermost_frames_and_what_it_waits_for() {
    let captured = tasks_of(&Program::start(NEWEST_PYTHON, &["hidden.py", "tasks", "400"]));
    let frames = captured.frames(captured.profile.samples().next().unwrap());
    let names: Vec<_> = frames.iter().map(|frame| frame.name.as_str()).collect();
    assert_eq!(names[255..], ["tasks.<locals>.descend", "[truncated]", "[awaiting Future]"]);
    assert!(captured.report.notes.iter().any(|note| note.message.contains("over 256 awaits deep")));
}

#[test]
fn a_process_without_tasks_is_told_which_kind_to_take() {
    for runtime in builds() {
        for (arguments, cause) in [
            (["hidden.py", "wait"], "does not use asyncio"),
            (["hidden.py", "only_imports"], "no pending task"),
            (["hidden.py", "only_finished_tasks"], "no pending task"),
        ] {
            let error = tasks_of(&Program::start(runtime, &arguments)).report.error.unwrap();
            let is_clear = error.message.contains(cause) && error.message.contains("Take kind=threads");
            assert!(error.code == Code::Idle && is_clear, "{runtime} {arguments:?}: {error}");
        }
    }
}

/// Asserts that `wall` and `threads` have one note on waits that holds `part`, or none, and that `cpu` has none.
#[track_caller]
fn assert_note_on_waits(program: &Program, part: Option<&str>, case: &str) {
    let wall = sample(program.pid(), "kind=wall", 10);
    let [threads, cpu] = ["kind=threads", "kind=cpu"].map(|kind| {
        let mut sampling = Sampling::start(program.pid(), kind);
        sampling.session.stop(capture_id(0));
        sampling.outcomes().remove(0)
    });
    for (captured, part) in [(wall, part), (threads, part), (cpu, None)] {
        let notes: Vec<_> = captured.report.notes.iter().filter(|note| note.code == Code::WaitsLeftOut).collect();
        let is_right = notes.len() == part.iter().len() && part.is_none_or(|part| notes[0].message.contains(part));
        assert!(is_right, "{case}: {notes:?}\n{}", captured.text());
    }
}

#[test]
fn a_picture_of_threads_points_to_tasks_only_if_some_wait() {
    for runtime in builds() {
        for way in ["tasks", "only_imports", "only_finished_tasks", "only_a_running_task"] {
            let program = Program::start(runtime, &["hidden.py", way]);
            assert_note_on_waits(&program, (way == "tasks").then_some("Take kind=tasks"), &format!("{runtime} {way}"));
        }
    }
}

#[test]
fn a_picture_of_threads_says_that_it_lacks_greenlets_only_if_some_wait() {
    for library in ["gevent", "eventlet"] {
        let program = start_with_loops(&["hidden.py", "greenlets", library]);
        // The greenlet that has said "ready" has yet to end.
        while sample(program.pid(), "kind=wall", 2).under("run") == 0.0 {}
        assert_note_on_waits(&program, Some("greenlets"), library);
    }
    assert_note_on_waits(&start_with_loops(&["hidden.py", "only_imports_of_greenlets"]), None, "imports");
}

#[test]
fn a_picture_of_threads_says_that_it_lacks_fibers_only_under_a_scheduler() {
    for runtime in rubies_from("ruby-3.1") {
        for way in ["scheduled", "no_longer_scheduled", "only_a_fiber"] {
            let program = Program::start(runtime, &["fibers.rb", way]);
            assert_note_on_waits(
                &program,
                (way == "scheduled").then_some("fiber scheduler"),
                &format!("{runtime} {way}"),
            );
        }
    }
}
