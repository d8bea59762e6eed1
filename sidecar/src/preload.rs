//! The init container of `podspy/preload`, which puts the library into the app's volume.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use podspy_api::{keys, preload};
use rustix::fs::{StatVfsMountFlags, statvfs};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));

/// Only logs a failure, since an init container that fails keeps the app from starting.
pub fn install(folder: &Path) {
    match write_files(folder) {
        Ok(()) => tracing::info!("installed the library of {}", keys::PRELOAD),
        Err(error) => tracing::warn!("the app starts without the library of {}: {error:#}", keys::PRELOAD),
    }
}

fn write_files(folder: &Path) -> Result<()> {
    // The list stays empty until the library is there: glibc complains, in every program, of one that it cannot load.
    let list = folder.join(preload::LIST_FILE);
    write_readable(&list, b"")?;
    let is_executable = !statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    ensure!(is_executable, "the node mounts its emptyDir volumes noexec, so no program could load it");

    // Half a library would crash whatever loads it, so it gets its name only when it is whole.
    let library = folder.join(preload::LIBRARY_FILE);
    let unfinished = library.with_extension("new");
    write_readable(&unfinished, LIBRARY)?;
    fs::rename(&unfinished, &library).with_context(|| format!("cannot write {}", library.display()))?;
    write_readable(&list, format!("{}\n", library.display()).as_bytes())
}

/// Writes a file that the app can read whatever its user, and whatever our umask.
fn write_readable(file: &Path, content: &[u8]) -> Result<()> {
    fs::write(file, content)
        .and_then(|()| fs::set_permissions(file, Permissions::from_mode(0o644)))
        .with_context(|| format!("cannot write {}", file.display()))
}
