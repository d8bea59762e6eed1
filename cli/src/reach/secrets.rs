//! The secrets of the ephemeral containers that this user added, so that a later command can use the same container.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use podspy_api::visit::Secret;

const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn save(secret: &Secret) -> io::Result<()> {
    let folder = folder().ok_or(io::ErrorKind::NotFound)?;
    fs::create_dir_all(&folder)?;
    remove_old(&folder)?;
    // A temporary file is closed to other users from the start.
    let mut file = tempfile::NamedTempFile::new_in(&folder)?;
    file.write_all(secret.greeting())?;
    file.persist(folder.join(secret.sha256()))?;
    Ok(())
}

pub fn find(sha256: &str) -> Option<Secret> {
    // The hash comes from a pod's spec, and must not name a file elsewhere.
    if !sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    Secret::from_greeting(fs::read_to_string(folder()?.join(sha256)).ok()?)
}

fn remove_old(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten() {
        let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
        if age.is_some_and(|age| age > MAX_AGE) {
            // Another command may have removed it first.
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

fn folder() -> Option<PathBuf> {
    let cache = match std::env::var_os("KUBECACHEDIR") {
        Some(named) => PathBuf::from(named),
        None => std::env::home_dir()?.join(".kube").join("cache"),
    };
    Some(cache.join("podspy"))
}
