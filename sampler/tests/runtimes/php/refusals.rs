//! A build that cannot be read is refused with its cause.

use std::process::Command;

use podspy_api::{Code, Problem, Runtime};

use crate::program::Program;
use crate::sampling::Sampling;

fn refusal_of(flags: &[&str], version: &str) -> Problem {
    let folder = tempfile::tempdir().unwrap();
    let php = folder.path().join("php");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtimes/programs/php/impostor.c");
    assert!(Command::new("cc").args(["-rdynamic", source, "-o"]).arg(&php).args(flags).status().unwrap().success());
    let program = Program::spawn(Command::new(php).arg(version));
    let report = Sampling::start(program.pid(), "kind=threads").outcomes().remove(0).report;
    assert_eq!(report.targets[0].runtime, Some(Runtime::Php), "{report:#?}");
    report.error.filter(|error| error.code == Code::UnsupportedRuntime).unwrap()
}

#[test]
fn a_thread_safe_build_is_refused_by_name() {
    let message = refusal_of(&["-DZTS"], "8.4.1").message;
    assert!(message.contains("version 8.4.1 ZTS: it is a thread-safe (ZTS) build"), "{message}");
}

#[test]
fn an_unknown_release_is_refused_with_those_that_are_read() {
    let message = refusal_of(&[], "8.6.0").message;
    assert!(message.contains("version 8.6.0: podspy reads PHP 7.4 to 8.5"), "{message}");
}
