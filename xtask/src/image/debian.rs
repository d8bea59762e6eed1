//! A layer of Debian packages. mmdebstrap resolves them in the named release, whichever one the host runs.

use std::path::Path;

use anyhow::Result;

use super::{Layer, sha256};
use crate::install::{Mmdebstrap, cache};
use crate::process::step;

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
            step(format!("Fetching {} from Debian {}", self.packages.join(", "), self.release));
            Mmdebstrap::fetch()?.unpack(self.release, self.packages, &work.path().join("tree"))?;
            std::fs::rename(work.path().join("tree"), &tree)?;
        }
        Self::layer_of(&tree, &[])
    }

    /// Packs packages that are already unpacked, without the `unused` paths.
    pub fn layer_of(tree: &Path, unused: &[&str]) -> Result<Layer> {
        let mut layer = Layer::default();
        layer.add_tree("".as_ref(), tree, &[OMITTED, unused].concat())?;
        layer.add_folder("tmp".as_ref(), 0o1777)?;
        Ok(layer)
    }
}
