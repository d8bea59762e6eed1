//! A small file of /proc that is read again and again. Opening it costs several times as much as reading it.

use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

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

/// The word at this position.
pub fn number(text: &[u8], position: usize) -> Option<u64> {
    let word = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).nth(position)?;
    std::str::from_utf8(word).ok()?.parse().ok()
}

/// /proc counts time in these.
pub fn from_ticks(ticks: u64) -> Duration {
    Duration::from_nanos(ticks.saturating_mul(1_000_000_000 / rustix::param::clock_ticks_per_second()))
}

/// The clock of a process's start time.
pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or(Duration::MAX)
}
