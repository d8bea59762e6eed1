//! The secrets of visitors that this user started, so that a later command can use the same one.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use podspy_api::visit::Secret;

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// If it cannot be kept, the next command adds a visitor of its own.
pub fn keep(secret: &Secret) -> Option<()> {
    let folder = folder()?;
    fs::create_dir_all(&folder).ok()?;
    for entry in fs::read_dir(&folder).ok()?.flatten() {
        if entry
            .metadata()
            .and_then(|file| file.modified())
            .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEPT_FOR))
        {
            fs::remove_file(entry.path()).ok();
        }
    }
    // Such a file is closed to other users from the start.
    let mut file = tempfile::NamedTempFile::new_in(&folder).ok()?;
    file.write_all(secret.greeting()).ok()?;
    file.persist(folder.join(secret.sha256())).ok().map(drop)
}

/// `sha256` comes from a pod's spec.
pub fn find(sha256: &str) -> Option<Secret> {
    let name = Some(sha256).filter(|name| name.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    Secret::from_greeting(fs::read_to_string(folder()?.join(name)).ok()?)
}

fn folder() -> Option<PathBuf> {
    let cache = std::env::var_os("KUBECACHEDIR").map(PathBuf::from);
    Some(cache.or_else(|| Some(std::env::home_dir()?.join(".kube").join("cache")))?.join("podspy"))
}
