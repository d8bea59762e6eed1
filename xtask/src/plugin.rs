//! Builds `kubectl-podspy`, and puts it where the tools' PATH finds it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;

use crate::checkout::{self, cargo};
use crate::process::{Run, step};

pub const PLUGIN_FOLDER: &str = "target/plugin";
const PROGRAM: &str = "kubectl-podspy";

/// By the command of the unit tests, since any other would build the dependencies again with other features.
pub fn build_for_tests() -> Result<()> {
    step("Building the plugin");
    crate::test::unit_tests().args(["--quiet", "--test=offline", "--no-run"]).run()?;
    link("debug")
}

pub fn build_for_release() -> Result<()> {
    step("Building the plugin");
    cargo().args(["build", "--release", "--locked", "--package", PROGRAM]).run()?;
    link("release")
}

fn link(profile: &str) -> Result<()> {
    let link = checkout::path(PLUGIN_FOLDER).join(PROGRAM);
    fs::create_dir_all(checkout::path(PLUGIN_FOLDER))?;
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    Ok(symlink(Path::new("..").join(profile).join(PROGRAM), link)?)
}
