//! Builds podspy's programs. They are static, so that the same files run here and in an image with no C library.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::checkout::{self, cargo};
use crate::process::{Run, step};

pub const PLUGIN: &str = "kubectl-podspy";
/// This folder is on the tools' PATH, and holds a link to the plugin that was built last.
pub const PLUGIN_FOLDER: &str = "target/plugin";
/// These are built together, because any other choice would build the dependencies again with other features.
const IMAGE_PROGRAMS: [&str; 3] = ["podspy-control", "podspy-sidecar", "podspy-debugger"];
/// The tests and clippy both select this, so that every dependency has the same features for both.
pub const WHOLE_WORKSPACE: [&str; 2] = ["--workspace", "--all-features"];

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    /// The programs come from the one unoptimised build that also makes every test.
    Test,
    /// The programs are optimised, for the demo, the benchmarks and `cargo xtask image`.
    Release,
    /// The programs are also made as small as they can be, for publishing.
    Dist,
}

impl Profile {
    pub fn folder(self) -> PathBuf {
        let name = match self {
            Self::Test => "debug",
            Self::Release => "release",
            Self::Dist => "dist",
        };
        checkout::path("target").join(target()).join(name)
    }

    pub fn program(self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// Builds the programs that go into the images.
    pub fn build_image_programs(self) -> Result<()> {
        self.build(&IMAGE_PROGRAMS)
    }

    /// Builds the plugin, and makes it the one that kubectl finds.
    pub fn build_plugin(self) -> Result<()> {
        self.build(&[PLUGIN])?;
        self.link_plugin()
    }

    fn build(self, packages: &[&str]) -> Result<()> {
        let profile = match self {
            Self::Test => return build_tests(),
            Self::Release => "release",
            Self::Dist => "dist",
        };
        step(format!("Building {} with optimisation. The first build takes many minutes", packages.join(", ")));
        let mut build = cargo();
        statically(build.args(["build", "--profile", profile]));
        build.args(packages.iter().map(|name| format!("--package={name}"))).run()
    }

    fn link_plugin(self) -> Result<()> {
        let link = checkout::path(PLUGIN_FOLDER).join(PLUGIN);
        fs::create_dir_all(checkout::path(PLUGIN_FOLDER))?;
        if link.is_symlink() {
            fs::remove_file(&link)?;
        }
        Ok(symlink(self.program(PLUGIN), link)?)
    }
}

/// Builds every test and every program at once, which compiles each dependency only once.
pub fn build_tests() -> Result<()> {
    step("Building every program and test, unoptimised. The first build takes some minutes");
    statically(cargo().arg("build")).args(WHOLE_WORKSPACE).args(["--bins", "--tests"]).run()?;
    Profile::Test.link_plugin()
}

/// Adds the flags of a static build to a cargo command that has its subcommand.
pub fn statically(command: &mut Command) -> &mut Command {
    // Naming the target keeps the flag from build scripts and macros, which cannot be static.
    command.env("RUSTFLAGS", "-C target-feature=+crt-static");
    command.args(["--locked", "--target-dir=target", "--target", &target()])
}

fn target() -> String {
    format!("{}-unknown-linux-gnu", std::env::consts::ARCH)
}
