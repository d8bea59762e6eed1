//! A file that is written through a [`Disk`], so that writing to it never waits.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::disk::Disk;

/// The writer must keep the disk's backlog within bounds.
pub struct Spool {
    disk: Disk,
    shared: Arc<Shared>,
}

struct Shared {
    path: PathBuf,
    file: OnceLock<File>,
    /// The first error, after which nothing more is written.
    error: OnceLock<io::Error>,
}

impl Spool {
    pub fn create(disk: &Disk, path: PathBuf) -> Self {
        let shared = Arc::new(Shared { path, file: OnceLock::new(), error: OnceLock::new() });
        let spool = Self { disk: disk.clone(), shared: shared.clone() };
        disk.run(move || shared.attempt(|| File::create(&shared.path).map(|file| drop(shared.file.set(file)))));
        spool
    }

    /// Returns the last step, to be queued on the same disk. It removes a file that is not whole, and says why.
    pub fn close(self) -> impl FnOnce() -> io::Result<()> + Send + 'static {
        let shared = self.shared;
        move || {
            shared.outcome().inspect_err(|_| {
                // The room that it takes may be what the next file needs.
                let _ = fs::remove_file(&shared.path);
            })
        }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.shared.outcome()?;
        let (shared, copy) = (self.shared.clone(), bytes.to_vec());
        let write = move || shared.attempt(|| shared.file.get().map_or(Ok(()), |mut file| file.write_all(&copy)));
        self.disk.run_holding(bytes.len(), write);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Shared {
    fn attempt(&self, step: impl FnOnce() -> io::Result<()>) {
        if self.error.get().is_none()
            && let Err(error) = step()
        {
            self.error.get_or_init(|| error);
        }
    }

    fn outcome(&self) -> io::Result<()> {
        self.error.get().map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error.to_string())))
    }
}
