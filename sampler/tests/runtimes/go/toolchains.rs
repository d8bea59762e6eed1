//! Which releases of Go the tests use, and how they build its programs.
//!
//! Each way to build compiles Go's standard library anew, so most need `--all-versions`.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::versions::{chosen, prefix, wants_all_versions};

pub const NEWEST: u32 = 26;
/// conda-forge has no Go 1.14. The newest is the one that builds everything else.
const TOOLS: &[&str] = &[
    "go-1.13", "go-1.15", "go-1.16", "go-1.17", "go-1.18", "go-1.19", "go-1.20", "go-1.21", "go-1.22", "go-1.23",
    "go-1.24", "go-1.25", "go",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Plain,
    Stripped,
    /// Stripped too, as are the two below.
    PositionIndependent,
    /// With C code, and so linked by the C compiler, as a position-independent program.
    Cgo,
    /// It runs in QEMU.
    Arm64,
}

#[derive(Clone, Copy, Debug)]
pub struct Build {
    /// The second number of the release.
    pub release: u32,
    pub mode: Mode,
}

/// A program, which is deleted with this.
pub struct Binary {
    pub path: PathBuf,
    pub folder: TempDir,
    mode: Mode,
}

/// A stripped build by each of the chosen releases.
pub fn releases() -> Vec<Build> {
    let release = |tool: &str| tool.strip_prefix("go-1.").map_or(NEWEST, |number| number.parse().unwrap());
    chosen(TOOLS).into_iter().map(|tool| Build { release: release(tool), mode: Mode::Stripped }).collect()
}

/// Those, and with `--all-versions` the other modes.
pub fn builds() -> Vec<Build> {
    let others: [(Mode, &[u32]); 4] = [
        (Mode::Plain, &[13, 23, 24, 25, 26]),
        (Mode::PositionIndependent, &[17, 23, 24, 25, 26]),
        (Mode::Cgo, &[13, 20, 26]),
        (Mode::Arm64, &[17, 23, 26]),
    ];
    let others =
        others.into_iter().flat_map(|(mode, releases)| releases.iter().map(move |&release| Build { release, mode }));
    releases().into_iter().chain(others.filter(|_| wants_all_versions())).collect()
}

impl Build {
    pub const NEWEST: Self = Self { release: NEWEST, mode: Mode::Stripped };

    /// Builds the package of this name among the tests' programs.
    pub fn compile(self, package: &str) -> Binary {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(package);
        let root =
            prefix(&if self.release == NEWEST { "go".into() } else { format!("go-1.{}", self.release) }).join("go");
        let mut go = Command::new(root.parent().unwrap().join("bin/go"));
        go.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtimes/programs/go"));
        go.env("GOROOT", root).env("GOTOOLCHAIN", "local").env("CGO_ENABLED", "0").arg("build").arg("-o").arg(&path);
        // The newest shares its cache with xtask's builds. Old releases come with a library that has no such flags.
        if self.release == NEWEST {
            go.env("GOFLAGS", "-trimpath -buildvcs=false").env("GOEXPERIMENT", "goroutineleakprofile");
        } else {
            go.env("GOFLAGS", if self.release < 18 { "" } else { "-buildvcs=false" }).env_remove("GOEXPERIMENT");
        }
        go.args((self.mode != Mode::Plain).then_some("-ldflags=-s -w"));
        match self.mode {
            Mode::Plain | Mode::Stripped => &mut go,
            Mode::PositionIndependent => go.arg("-buildmode=pie"),
            Mode::Cgo => go.arg("-buildmode=pie").env("CGO_ENABLED", "1").env("CC", "gcc"),
            Mode::Arm64 => go.env("GOARCH", "arm64"),
        };
        let output = go.arg(format!("./{package}")).output().unwrap_or_else(|error| panic!("{go:?}: {error}"));
        assert!(output.status.success(), "{self:?}: {}", String::from_utf8_lossy(&output.stderr));
        Binary { path, folder, mode: self.mode }
    }
}

impl Binary {
    pub fn command(&self) -> Command {
        if self.mode != Mode::Arm64 {
            return Command::new(&self.path);
        }
        let mut qemu = Command::new(prefix("qemu").join("usr/bin/qemu-aarch64-static"));
        qemu.arg(&self.path);
        qemu
    }
}
