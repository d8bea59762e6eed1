//! Programs of which a profile cannot be read.

use std::fs;
use std::process::Command;

use podspy_api::{Code, Kind, Problem};

use super::toolchains::{Build, releases};
use super::{Subject, snapshot, under};
use crate::program::Program;

/// A process that has only just begun is given time to start, whatever its memory holds.
fn refusal(pid: u32, kind: Kind) -> Problem {
    let mut problems = (0..10_000).map(|_| snapshot(pid, kind).unwrap_err());
    let is_lasting = |problem: &Problem| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        problem.code != Code::StillStarting
    };
    problems.find(is_lasting).unwrap()
}

#[test]
fn a_program_without_the_memory_profiler_gets_the_remedy_and_still_its_goroutines() {
    // The linker of earlier releases leaves the profiler on.
    for build in releases().into_iter().filter(|build| build.release >= 17) {
        let binary = build.compile("bare");
        let program = Program::spawn(&mut binary.command());
        let problem = refusal(program.pid(), Kind::Heap);
        assert_eq!(problem.code, Code::ProfilingOff, "{build:?}: {problem:?}");
        assert!(problem.message.contains("import _ \"net/http/pprof\""), "{build:?}: {problem:?}");
        assert_eq!(under(&snapshot(program.pid(), Kind::Goroutine).unwrap().profile, "runtime.main"), 1, "{build:?}");
    }
    let subject = Subject::start(Build::NEWEST, &[("GODEBUG", "memprofilerate=0")]);
    let problem = refusal(subject.program.pid(), Kind::Allocs);
    assert!(problem.code == Code::ProfilingOff && problem.message.contains("MemProfileRate"), "{problem:?}");
}

#[test]
fn a_release_that_is_unknown_or_not_what_it_claims_is_refused_by_name() {
    let binary = Build::NEWEST.compile("bare");
    let original = fs::read(&binary.path).unwrap();
    let marker = original.windows(14).position(|bytes| bytes == b"\xff Go buildinf:").unwrap();
    let number = marker + original[marker..].windows(4).position(|bytes| bytes == b"go1.").unwrap() + 4;
    for (release, cause) in [
        ("99", "it was built with Go 1.99."),
        ("12", "it was built with Go 1.12."),
        ("19", "it has no table of functions like that of Go 1.19."),
    ] {
        let mut changed = original.clone();
        changed[number..number + 2].copy_from_slice(release.as_bytes());
        fs::write(&binary.path, changed).unwrap();
        let program = Program::spawn(&mut binary.command());
        for kind in [Kind::Goroutine, Kind::Heap] {
            let problem = refusal(program.pid(), kind);
            assert!(problem.code == Code::UnsupportedRuntime && problem.message.contains(cause), "{problem:?}");
        }
    }

    let other = Program::spawn(Command::new("sh").args(["-c", "echo ready; read line"]));
    assert!(refusal(other.pid(), Kind::Goroutine).message.contains("does not say which release of Go"));
    let pid = other.pid();
    drop(other);
    assert_eq!(refusal(pid, Kind::Goroutine).code, Code::TargetExited);
}
