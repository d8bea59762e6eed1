//! Running the programs that a user would run.

use std::io::{Seek, Write};
use std::path::Path;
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
    /// The exit status, or `None` if a signal ended the program.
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

    /// The objects that kubectl printed for a list. Those that the API server refused are missing.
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

/// Runs Helm 4. For Helm 3, use `run("helm3", ..)`.
pub fn helm(arguments: &[&str]) -> Outcome {
    run("helm", arguments)
}

/// Runs `go tool pprof`.
pub fn pprof(arguments: &[&str]) -> Outcome {
    // pprof saves each profile that it fetches, by default in the home folder.
    let saved = tempfile::tempdir().expect("a temporary folder");
    finish(Command::new("go").args(["tool", "pprof"]).args(arguments).env("PPROF_TMPDIR", saved.path()), "")
}

/// What `go tool pprof` prints for a profile.
#[track_caller]
pub fn pprof_of(profile: &[u8], arguments: &[&str]) -> String {
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(profile).expect("room for a temporary file");
    pprof(&[arguments, &[&file.path().to_string_lossy()]].concat()).ok()
}

/// Runs a program that never speaks to Kubernetes, and so needs no test cluster.
pub fn run_without_cluster(program: &str, arguments: &[&str]) -> Outcome {
    finish(Command::new(program).args(arguments), "")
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
    let mut command = Command::new(program);
    command.current_dir(checkout());
    command
}

/// The top of the source tree. Programs start there, so that a test can name the chart as a user would.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("a crate inside the source tree")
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
