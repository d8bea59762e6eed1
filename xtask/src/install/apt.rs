//! Packages from the host's distribution.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use anyhow::{Context, Result, ensure};

use super::is_on_path;
use crate::process::{Run, is_root, step};

pub struct Package {
    pub name: &'static str,
    /// A program or an absolute path. Where it exists, the package is not needed, whoever put it there.
    pub provides: &'static str,
}

pub const CPP: Package = Package { name: "g++", provides: "c++" };
pub const CURL: Package = Package { name: "curl", provides: "curl" };
pub const IP: Package = Package { name: "iproute2", provides: "ip" };
pub const MUSL: Package = Package { name: "musl-tools", provides: "musl-gcc" };
pub const PERF: Package = Package { name: "linux-perf", provides: "perf" };
pub const STRIP: Package = Package { name: "binutils", provides: "strip" };
pub const BROWSER: [Package; 2] = [
    Package { name: "chromium-driver", provides: "chromedriver" },
    Package { name: "fonts-dejavu-core", provides: "/usr/share/fonts/truetype/dejavu" },
];

impl Package {
    fn is_present(&self) -> bool {
        if self.provides.starts_with('/') { Path::new(self.provides).exists() } else { is_on_path(self.provides) }
    }
}

pub fn install(packages: &[Package]) -> Result<()> {
    let missing: Vec<_> = packages.iter().filter(|package| !package.is_present()).map(|package| package.name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    ensure!(is_on_path("apt-get"), "there is no apt-get: install your system's equivalents of Debian's {names}");
    ensure!(is_root(), "packages are missing, and only root can add them: run `sudo apt-get install {names}`");
    step(format!("Installing {names} with apt"));
    refresh_lists();
    Command::new("apt-get")
        .args(["install", "--yes", "--no-install-recommends", "--no-remove"])
        .args(missing)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .capture()?;
    Ok(())
}

/// Unpacks packages, without their dependencies, into a folder. It installs nothing, so it needs no root.
pub fn unpack(names: &[&str], folder: &Path) -> Result<()> {
    ensure!(is_on_path("apt-get"), "there is no apt-get to fetch {}: use a Debian or Ubuntu machine", names.join(", "));
    if is_root() {
        refresh_lists();
    }
    let downloads = tempfile::tempdir()?;
    Command::new("apt-get")
        .arg("download")
        .args(names)
        .current_dir(&downloads)
        .capture()
        .context("cannot download packages: if apt's lists are old, run `sudo apt-get update`")?;
    extract_all(downloads.path(), folder)
}

/// Unpacks each package that is in `downloads`.
pub fn extract_all(downloads: &Path, folder: &Path) -> Result<()> {
    for package in fs::read_dir(downloads)? {
        Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(folder).capture()?;
    }
    Ok(())
}

/// Updates apt's lists, once in each run of xtask.
fn refresh_lists() {
    static REFRESH: Once = Once::new();
    REFRESH.call_once(|| {
        // One unreachable third-party source fails the update, though the lists that matter may have arrived.
        if let Err(error) = Command::new("apt-get").args(["update", "-qq"]).capture() {
            eprintln!("warning: {error:#}");
        }
    });
}
