//! A layer of Debian packages. mmdebstrap resolves them in the named release, whichever one the host runs.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Layer, sha256};
use crate::install::{apt, cache};
use crate::process::{Run, step};

#[derive(Debug)]
pub struct Debian {
    pub release: &'static str,
    /// These packages and their dependencies are unpacked. None of their scripts run.
    pub packages: &'static [&'static str],
}

/// The layer leaves out documentation, and what mmdebstrap leaves of the host and of its own work.
const OMITTED: &[&str] = &[
    "dev",
    "etc/apt",
    "etc/hostname",
    "etc/resolv.conf",
    "tmp",
    "usr/share/doc",
    "usr/share/locale",
    "usr/share/man",
    "var/cache",
    "var/lib/apt",
    "var/lib/dpkg",
    "var/log",
];

impl Debian {
    pub fn layer(&self) -> Result<Layer> {
        let folder = cache()?.join("debian");
        let tree = folder.join(format!("{}-{}", self.release, &sha256(self.packages.join(",").as_bytes())[..12]));
        if !tree.exists() {
            std::fs::create_dir_all(&folder)?;
            let work = tempfile::tempdir_in(&folder)?;
            self.unpack(&work.path().join("tools"), &work.path().join("tree"))?;
            std::fs::rename(work.path().join("tree"), &tree)?;
        }
        let mut layer = Layer::default();
        layer.add_tree("".as_ref(), &tree, OMITTED)?;
        layer.add_folder("tmp".as_ref(), 0o1777)?;
        Ok(layer)
    }

    fn unpack(&self, tools: &Path, tree: &Path) -> Result<()> {
        step(format!("Fetching {} from Debian {}", self.packages.join(", "), self.release));
        apt::unpack(&["mmdebstrap", "debian-archive-keyring"], tools)?;
        // The skipped check guards root against packages' scripts, and this variant runs none.
        Command::new(tools.join("usr/bin/mmdebstrap"))
            .args(["--variant=extract", "--mode=chrootless", "--skip=check/chrootless"])
            .arg(format!("--keyring={}", tools.join("usr/share/keyrings/debian-archive-keyring.gpg").display()))
            .arg(format!("--include={}", self.packages.join(",")))
            .arg(self.release)
            .arg(tree)
            .capture()
            .context("cannot fetch Debian's packages: mmdebstrap needs perl, and a way to Debian's mirrors")?;
        Ok(())
    }
}
