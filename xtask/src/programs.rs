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
/// Cargo's profile for [`Profile::Dist`]. It has a folder in target/, where `dist` is that of a release's files.
const SMALL: &str = "small";
const STATIC: &str = "-C target-feature=+crt-static";
/// Each process reads all of its relocations as it starts. Packed, they take 10 KB in place of 400.
const PACKED_RELOCATIONS: &str = "-C link-arg=-Wl,-z,pack-relative-relocs";

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    /// The programs come from the one unoptimised build that also makes every test.
    Test,
    /// The programs are optimised, for the demo and for `cargo xtask test --release`.
    Release,
    /// The programs are also made as small as they can be, for users' clusters.
    Dist,
}

/// What compiles the workspace's own crates for the tests.
#[derive(Clone, Copy)]
pub enum Compiler {
    Rustc,
    /// Clippy is rustc with more lints, and here denies warnings. A pass of its own would first check every dependency
    /// again, which takes minutes.
    Clippy,
}

impl Compiler {
    /// Adds the flags of the tests' build to a cargo command that has its subcommand.
    pub fn select(self, command: &mut Command) -> &mut Command {
        if let Self::Clippy = self {
            command.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver").env("CLIPPY_ARGS", "-Dwarnings");
        }
        statically(command).args(WHOLE_WORKSPACE)
    }
}

impl Profile {
    pub fn folder(self) -> PathBuf {
        let name = match self {
            Self::Test => "debug",
            Self::Release => "release",
            Self::Dist => SMALL,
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
            Self::Test => return build_tests(Compiler::Rustc),
            Self::Release => "release",
            Self::Dist => SMALL,
        };
        step(format!("Building {} with optimisation. The first build takes many minutes", packages.join(", ")));
        let mut build = cargo();
        statically(build.args(["build", "--profile", profile]));
        if self == Self::Dist && can_pack_relocations() {
            build.env("RUSTFLAGS", format!("{STATIC} {PACKED_RELOCATIONS}"));
        }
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
pub fn build_tests(compiler: Compiler) -> Result<()> {
    step("Building every program and test, unoptimised. The first build takes some minutes");
    let targets = match compiler {
        Compiler::Rustc => ["--bins", "--tests"],
        Compiler::Clippy => ["--all-targets", "--keep-going"],
    };
    compiler.select(cargo().arg("build")).args(targets).run()?;
    Profile::Test.link_plugin()
}

/// Adds the flags of a static build to a cargo command that has its subcommand.
pub fn statically(command: &mut Command) -> &mut Command {
    // Naming the target keeps the flag from build scripts and macros, which cannot be static.
    command.env("RUSTFLAGS", STATIC);
    command.args(["--locked", "--target-dir=target", "--target", &target()])
}

/// A static program applies its own relocations, and glibc knows packed ones only from 2.36 on.
fn can_pack_relocations() -> bool {
    let printed = Command::new("getconf").arg("GNU_LIBC_VERSION").capture();
    printed.ok().and_then(|it| it.stdout.trim().strip_prefix("glibc 2.")?.parse::<u32>().ok()) >= Some(36)
}

fn target() -> String {
    format!("{}-unknown-linux-gnu", std::env::consts::ARCH)
}
