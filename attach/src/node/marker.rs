//! How podspy's processes remember that an inspector is open because of them.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use podspy_sampler::survey::Process;

/// Every container can write here, even with a read-only root, and it outlasts a container's restart.
const MARKER_FOLDER: &str = "/dev/shm";
const MAX_ID_BYTES: u64 = 64;
const AGAIN: &str = "again";

/// A file that exists from before the signal until the inspector is sure to close.
///
/// It is empty at first. Then it holds the inspector's id, which is new each time that the inspector opens. Once that is
/// closed, it may say that the same signal has yet to open another.
pub struct Marker(PathBuf);

impl Marker {
    pub fn of(process: &Process) -> Self {
        let started = process.identity.start_time().as_millis();
        Self(PathBuf::from(format!("{MARKER_FOLDER}/.podspy-inspector-{}-{started}", process.target.pid)))
    }

    pub fn exists(&self) -> bool {
        self.0.symlink_metadata().is_ok()
    }

    pub fn write(&self, id: &str) -> io::Result<()> {
        options().write(true).create(true).truncate(true).open(&self.0)?.write_all(id.as_bytes())
    }

    /// A blocked loop acts on a signal a second time when it turns. If it then blocks anew, the helper cannot close that.
    pub fn expect_again(&self) {
        // If this fails, the marker is empty, and that claims the inspector too.
        let _ = self.write(AGAIN);
    }

    /// Whether podspy opened the inspector that has this id. `is_pending` says that the loop has not turned since a signal.
    pub fn claims(&self, id: &str, is_pending: bool) -> bool {
        let mut noted = String::new();
        let read =
            options().read(true).open(&self.0).and_then(|file| file.take(MAX_ID_BYTES).read_to_string(&mut noted));
        read.is_ok() && (noted.is_empty() || noted == id || (noted == AGAIN && !is_pending))
    }

    pub fn remove(&self) {
        // It is gone already if podspy did not open the inspector.
        let _ = fs::remove_file(&self.0);
    }
}

/// The app can write to the folder too, and may have put a link or a pipe there.
fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}
