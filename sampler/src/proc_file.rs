//! A small file of /proc that is read again and again. Opening it costs several times as much as reading it.

use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};

/// An open file holds a page of kernel memory, which counts against the sidecar. Past this, files are opened each time.
const MOST_OPEN: usize = 512;
static OPEN: AtomicUsize = AtomicUsize::new(0);

pub struct ProcFile {
    path: String,
    file: Option<File>,
}

impl ProcFile {
    pub fn new(path: String) -> Self {
        Self { path, file: None }
    }

    /// `None` once its thread has ended.
    pub fn parse<T>(&mut self, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let file = self.take().or_else(|| File::open(&self.path).ok())?;
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let (text, _) = rustix::io::pread(&file, &mut buffer, 0).ok()?;
        if OPEN.load(Ordering::Relaxed) < MOST_OPEN {
            OPEN.fetch_add(1, Ordering::Relaxed);
            self.file = Some(file);
        }
        parse(text)
    }

    fn take(&mut self) -> Option<File> {
        self.file.take().inspect(|_| _ = OPEN.fetch_sub(1, Ordering::Relaxed))
    }
}

impl Drop for ProcFile {
    fn drop(&mut self) {
        self.take();
    }
}
