//! Running the programs that a user would run.

use std::io::{Seek, Write};
use std::process::Command;

use serde_json::Value;

/// `cargo xtask` sets this variable for whatever it runs on the test cluster's network.
pub const CLUSTER_VARIABLE: &str = "PODSPY_INSIDE_CLUSTER";

/// How a program ended, and what it printed.
#[derive(Debug)]
#[must_use = "check that it succeeded, or that it failed"]
pub struct Outcome {
    pub command: String,
    pub succeeded: bool,
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        self.assert_success();
        self.stdout
    }

    /// Asserts success, and parses the standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        let text = self.ok();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in:\n{text}"))
    }

    /// The objects that kubectl printed for a list, of which it may have been refused some.
    #[track_caller]
    pub fn objects(&self) -> Vec<Value> {
        let objects = serde_json::Deserializer::from_str(&self.stdout).into_iter().collect::<Result<_, _>>();
        objects.unwrap_or_else(|error| panic!("{error} in what `{}` printed", self.command))
    }

    /// Asserts success, and returns the standard error, where kubectl prints admission warnings.
    #[track_caller]
    pub fn warnings(self) -> String {
        self.assert_success();
        self.stderr
    }

    /// Asserts failure, and returns the standard error.
    #[track_caller]
    pub fn refusal(self) -> String {
        assert!(!self.succeeded, "`{}` should have failed:\n{}{}", self.command, self.stdout, self.stderr);
        self.stderr
    }

    #[track_caller]
    fn assert_success(&self) {
        assert!(self.succeeded, "`{}` failed:\n{}{}", self.command, self.stdout, self.stderr);
    }
}

pub fn kubectl(arguments: &[&str]) -> Outcome {
    run("kubectl", arguments)
}

/// Helm 4. Helm 3 is `run("helm3", ..)`. Tests start at the top of the source tree.
pub fn helm(arguments: &[&str]) -> Outcome {
    run("helm", arguments)
}

/// `go tool pprof`.
pub fn pprof(arguments: &[&str]) -> Outcome {
    // It saves each profile that it fetches, by default in the home folder.
    let saved = tempfile::tempdir().expect("a temporary folder");
    finish(command("go").args(["tool", "pprof"]).args(arguments).env("PPROF_TMPDIR", saved.path()), "")
}

pub fn run(program: &str, arguments: &[&str]) -> Outcome {
    run_with_input(program, arguments, "")
}

pub fn run_with_input(program: &str, arguments: &[&str], input: &str) -> Outcome {
    finish(command(program).args(arguments), input)
}

/// Refuses to run outside the test cluster, where kubectl would reach the developer's own.
pub(crate) fn command(program: &str) -> Command {
    assert!(std::env::var_os(CLUSTER_VARIABLE).is_some(), "this test needs the test cluster: run `cargo xtask test`");
    Command::new(program)
}

fn finish(command: &mut Command, input: &str) -> Outcome {
    let mut stdin = tempfile::tempfile().expect("a temporary file");
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).expect("room for a temporary file");
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let output = command.stdin(stdin).output().unwrap_or_else(|error| panic!("cannot run `{line}`: {error}"));
    Outcome {
        command: line,
        succeeded: output.status.success(),
        status: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}
