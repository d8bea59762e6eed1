//! A small file of /proc that is read again and again. Opening it costs several times as much as reading it.

use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};

/// An open file holds a page of kernel memory, which counts against the sidecar. Files beyond this many are opened
/// for each read.
const MAX_OPEN_FILES: usize = 512;
static OPEN_FILES: AtomicUsize = AtomicUsize::new(0);

/// A file that stays open between reads.
pub struct ProcFile {
    path: String,
    file: Option<File>,
}

impl ProcFile {
    pub fn new(path: String) -> Self {
        Self { path, file: None }
    }

    /// Reads the file's first page and parses it. Returns `None` once its process or thread has ended.
    pub fn parse<T>(&mut self, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let file = self.take().or_else(|| File::open(&self.path).ok())?;
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let (text, _) = rustix::io::pread(&file, &mut buffer, 0).ok()?;
        if OPEN_FILES.load(Ordering::Relaxed) < MAX_OPEN_FILES {
            OPEN_FILES.fetch_add(1, Ordering::Relaxed);
            self.file = Some(file);
        }
        parse(text)
    }

    fn take(&mut self) -> Option<File> {
        let file = self.file.take()?;
        OPEN_FILES.fetch_sub(1, Ordering::Relaxed);
        Some(file)
    }
}

impl Drop for ProcFile {
    fn drop(&mut self) {
        self.take();
    }
}

/// Parses the word at `position` as a number. White space separates the words, and the first is at 0.
pub fn number(text: &[u8], position: usize) -> Option<u64> {
    let word = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).nth(position)?;
    std::str::from_utf8(word).ok()?.parse().ok()
}
