//! Debian's builds of PHP. Each is unpacked with its own C library, so that it runs on any host.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::platforms::Installer;
use super::{Tools, apt};
use crate::process::shell_words;

/// The sample app's image has these too.
pub const FPM_PACKAGES: &[&str] = &["busybox", "php8.2-fpm"];
/// The releases that conda-forge lacks, each with its Debian release and any further packages.
const OTHERS: [(&str, &str, &[&str]); 2] =
    [("8.2", "bookworm", &["php-excimer", "libapache2-mod-php8.2"]), ("8.4", "trixie", &[])];

impl Tools {
    /// Returns the folder in which the packages are unpacked.
    pub fn install_fpm(&self) -> Result<PathBuf> {
        let installer = Installer::new(self);
        let folder = installer.once("debian/php-fpm", &FPM_PACKAGES.join(" "), |folder| {
            installer.mmdebstrap()?.unpack("bookworm", FPM_PACKAGES, &folder.join("root"))?;
            write_php_launcher(folder, "php-fpm", "usr/sbin/php-fpm8.2")
        })?;
        Ok(folder.join("root"))
    }

    /// Installs the other releases with their headers, and one for arm64. QEMU must be installed first.
    pub(super) fn install_other_phps(&self) -> Result<()> {
        let installer = Installer::new(self);
        for (version, release, further) in OTHERS {
            let cli = format!("php{version}-cli");
            let packages = [&[cli.as_str()], further].concat();
            installer.once(&format!("debian/php-{version}"), &packages.join(" "), |folder| {
                let root = folder.join("root");
                installer.mmdebstrap()?.unpack(release, &packages, &root)?;
                // The headers are the same for any architecture, and their package depends on a whole toolchain.
                let downloads = tempfile::tempdir()?;
                installer.mmdebstrap()?.download(
                    release,
                    "amd64",
                    &[&format!("php{version}-dev")],
                    downloads.path(),
                )?;
                apt::extract_all(downloads.path(), &root)?;
                if further.iter().any(|package| package.contains("apache2")) {
                    write_launcher(folder, "apache2", "usr/sbin/apache2", &[])?;
                }
                write_php_launcher(folder, "php", &format!("usr/bin/php{version}"))
            })?;
        }
        let emulated = installer.once("arm64/php-8.2", "bookworm", |folder| {
            let root = folder.join("root");
            installer.mmdebstrap()?.unpack_foreign("bookworm", "arm64", &["php8.2-cli"], &root)?;
            installer.write_launcher(folder, "php", &root, &root.join("usr/bin/php8.2"))
        });
        emulated.map(drop)
    }
}

fn write_php_launcher(folder: &Path, name: &str, program: &str) -> Result<()> {
    let extensions = find(&folder.join("root/usr/lib/php"), "20")?;
    write_launcher(folder, name, program, &["-n", "-d", &format!("extension_dir={}", extensions.display())])
}

/// Writes a script that has the release's own loader run `program`.
fn write_launcher(folder: &Path, name: &str, program: &str, arguments: &[&str]) -> Result<()> {
    let root = folder.join("root");
    let libraries = ["lib", "usr/lib"].map(|it| root.join(format!("{it}/{ARCH}-linux-gnu")));
    let loader = find(&libraries[0], "ld-linux").or_else(|_| find(&libraries[1], "ld-linux"))?;
    let words = [loader.into(), "--library-path".into(), std::env::join_paths(&libraries)?, root.join(program).into()];
    let words = words.iter().map(|word| word.to_string_lossy()).chain(arguments.iter().map(|&it| it.into()));
    let launcher = folder.join("bin").join(name);
    fs::create_dir_all(folder.join("bin"))?;
    fs::write(&launcher, format!("#!/bin/sh\nexec {} \"$@\"\n", shell_words(words)))?;
    Ok(fs::set_permissions(launcher, fs::Permissions::from_mode(0o755))?)
}

/// The entry of `folder` whose name begins with `start`.
fn find(folder: &Path, start: &str) -> Result<PathBuf> {
    let entry = fs::read_dir(folder)?.flatten().find(|entry| entry.file_name().to_string_lossy().starts_with(start));
    Ok(entry.with_context(|| format!("{} has no {start}*: update xtask's list of packages", folder.display()))?.path())
}
