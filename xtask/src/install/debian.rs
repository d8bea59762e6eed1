//! Files from a named Debian release and architecture, whichever the host runs. mmdebstrap sets apt up for them.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::apt;
use crate::process::Run;

const NO_MIRROR: &str = "cannot fetch from Debian: mmdebstrap needs perl, and a way to Debian's mirrors";
/// The first of apt's sources is the release itself.
const WITHOUT_UPDATES: &str = r#"--setup-hook=sed -i '1!d' "$1/etc/apt/sources.list""#;

pub struct Mmdebstrap {
    folder: TempDir,
}

impl Mmdebstrap {
    pub fn fetch() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        apt::unpack(&["mmdebstrap", "debian-archive-keyring"], folder.path())?;
        Ok(Self { folder })
    }

    /// Unpacks packages and their dependencies into `tree`. None of their scripts run.
    pub fn unpack(&self, release: &str, packages: &[&str], tree: &Path) -> Result<()> {
        unpack(self.command(), release, packages, tree)
    }

    /// Does the same for another architecture, and without the release's updates.
    pub fn unpack_foreign(&self, release: &str, architecture: &str, packages: &[&str], tree: &Path) -> Result<()> {
        let mut command = self.command();
        command.arg(format!("--architectures={architecture}")).arg(WITHOUT_UPDATES);
        unpack(command, release, packages, tree)
    }

    /// Downloads packages, without their dependencies, into `folder`.
    pub fn download(&self, release: &str, architecture: &str, packages: &[&str], folder: &Path) -> Result<()> {
        let mut command = self.command();
        command.arg(format!("--architectures={architecture}"));
        run_apt(command, release, "deb", &format!("download {}", packages.join(" ")), folder)
    }

    /// Downloads the makers' own archive of a source package into `folder`.
    pub fn download_source(&self, release: &str, package: &str, folder: &Path) -> Result<()> {
        run_apt(self.command(), release, "deb-src", &format!("source --download-only --tar-only {package}"), folder)
    }

    fn command(&self) -> Command {
        let tools = self.folder.path();
        let mut command = Command::new(tools.join("usr/bin/mmdebstrap"));
        // The skipped check guards root against packages' scripts, and this variant runs none.
        command.args(["--variant=extract", "--mode=chrootless", "--skip=check/chrootless"]);
        command.arg(format!("--keyring={}", tools.join("usr/share/keyrings/debian-archive-keyring.gpg").display()));
        command
    }
}

fn unpack(mut mmdebstrap: Command, release: &str, packages: &[&str], tree: &Path) -> Result<()> {
    mmdebstrap.arg(format!("--include={}", packages.join(","))).arg(release).arg(tree).capture().context(NO_MIRROR)?;
    Ok(())
}

/// Runs apt-get in `folder`, on the release's lists of this `kind`.
fn run_apt(mut mmdebstrap: Command, release: &str, kind: &str, arguments: &str, folder: &Path) -> Result<()> {
    let tree = tempfile::tempdir()?;
    mmdebstrap
        .arg(WITHOUT_UPDATES)
        .arg(format!(r#"--setup-hook=sed -i 's/^deb /{kind} /' "$1/etc/apt/sources.list""#))
        .arg(format!("--setup-hook=export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG; apt-get update && apt-get {arguments}"))
        .arg(release)
        .arg(tree.path())
        .current_dir(folder)
        .capture()
        .context(NO_MIRROR)?;
    Ok(())
}
