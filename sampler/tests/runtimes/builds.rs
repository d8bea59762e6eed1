//! Interpreters that are not as they were installed.

use std::fs;
use std::path::Path;
use std::process::Command;

use podspy_api::Code;

use crate::program::{Program, interpreter};
use crate::sampling::{Captured, Sampling, sample};
use crate::versions::{OLDEST_RUBY, prefix, rubies};

const SCRIPT: &str = "class Job; def wait; puts; $stdout.flush; sleep; end; end; Job.new.wait";

/// Runs `runtime` with a copy of its library that `alter` has changed, and deletes the copy once it is loaded.
pub fn start_altered(runtime: &str, alter: impl Fn(&Path)) -> Program {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libruby.so.0");
    fs::copy(prefix(runtime).join("lib/libruby.so"), &library).unwrap();
    alter(&library);
    let program =
        Program::spawn(interpreter(runtime).env("LD_PRELOAD", &library).args(["--disable-gems", "-e", SCRIPT]));
    folder.close().unwrap();
    assert!(fs::read_to_string(format!("/proc/{}/maps", program.pid())).unwrap().contains("libruby.so.0 (deleted)"));
    program
}

/// Changes the version that a library of the oldest Ruby states.
pub fn restate_version(library: &Path, version: &[u8; 5]) {
    let mut bytes = fs::read(library).unwrap();
    let places: Vec<_> =
        bytes.windows(6).enumerate().filter(|(_, text)| text == b"2.7.2\0").map(|(at, _)| at).collect();
    for at in places {
        bytes[at..at + 5].copy_from_slice(version);
    }
    fs::write(library, bytes).unwrap();
}

fn with_altered_library(runtime: &str, alter: impl Fn(&Path)) -> Captured {
    let program = start_altered(runtime, alter);
    let captured = sample(program.pid(), "kind=wall", 5);
    let frames = captured.frames(captured.profile.samples().last().unwrap());
    assert_eq!(
        frames.iter().map(|frame| &frame.name).collect::<Vec<_>>(),
        ["<main>", "Job#wait", "Kernel#sleep"],
        "{runtime}"
    );
    captured
}

#[test]
fn a_stripped_and_deleted_library_is_read_in_full() {
    for runtime in rubies() {
        let captured = with_altered_library(runtime, |library| {
            assert!(Command::new("strip").arg(library).status().unwrap().success())
        });
        assert_eq!(captured.notes_on_target(), [], "{runtime}");
    }
}

#[test]
fn a_patch_version_that_we_do_not_know_is_read_and_noted() {
    let captured = with_altered_library(OLDEST_RUBY, |library| restate_version(library, b"2.7.9"));
    let note = &captured.report.notes[0];
    assert!(note.code == Code::Approximate && note.message.contains("Ruby 2.7.9 is newer"), "{note}");
}

#[test]
fn a_build_that_cannot_be_read_is_not_waited_for_as_if_it_were_starting() {
    // The first is too new, and the second has another release's layout.
    for version in [b"9.9.9", b"3.4.1"] {
        let program = start_altered(OLDEST_RUBY, |library| restate_version(library, version));
        let report = Sampling::start(program.pid(), "wall").outcomes().remove(0).report;
        assert!(report.stopped_early, "{report:#?}");
        assert_eq!(report.error.unwrap().code, Code::UnsupportedRuntime);
    }
}
