//! cargo-nextest, which runs each test as a process. .config/nextest.toml says which tests may run together.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::suite::Suite;
use crate::checkout::{self, cargo, cargo_tool};
use crate::install::Tools;
use crate::process::Run;
use crate::programs::Compiler;

const CARGO_METADATA: &str = "cargo-metadata";
const BINARIES_METADATA: &str = "binaries-metadata";

/// The tests that have been built, narrowed by the user's filter.
pub struct Nextest<'a> {
    program: PathBuf,
    /// With these files nextest never calls cargo, which has no network on the cluster.
    metadata: TempDir,
    filter: &'a [String],
}

impl<'a> Nextest<'a> {
    /// Finds the test binaries. Call it after `programs::build_tests`.
    pub fn new(tools: &Tools, compiler: Compiler, filter: &'a [String]) -> Result<Self> {
        let program = tools.nextest()?;
        let metadata = tempfile::tempdir()?;

        let workspace = cargo().args(["metadata", "--format-version=1", "--no-deps"]).capture()?;
        fs::write(metadata.path().join(CARGO_METADATA), workspace.stdout)?;

        let mut list = cargo_tool(&program);
        compiler.select(list.args(["nextest", "list", "--list-type=binaries-only", "--message-format=json"]));
        let binaries = list.capture()?;
        fs::write(metadata.path().join(BINARIES_METADATA), binaries.stdout)?;

        Ok(Self { program, metadata, filter })
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Counts the tests of a suite that the filter chooses.
    pub fn count(&self, suite: Suite) -> Result<usize> {
        let mut list = Command::new(&self.program);
        self.select(list.args(["nextest", "list", "--message-format=oneline"]), suite);
        Ok(list.capture()?.stdout.lines().count())
    }

    /// Completes a command that starts `self.program()`, so that it runs the suite's tests that are in `filterset`.
    pub fn add_run_arguments(&self, command: &mut Command, suite: Suite, filterset: &str) {
        self.select(command.args(["nextest", "run", "--filterset", filterset]), suite);
    }

    fn select(&self, command: &mut Command, suite: Suite) {
        command.current_dir(checkout::root()).args(["--profile", suite.name()]);
        for name in [CARGO_METADATA, BINARIES_METADATA] {
            command.arg(format!("--{name}")).arg(self.metadata.path().join(name));
        }
        command.arg("--").args(self.filter);
    }
}
