//! A small file of /proc that is read again and again. Opening it costs several times as much as reading it.

use std::fs::File;

pub struct ProcFile {
    path: String,
    file: Option<File>,
}

impl ProcFile {
    pub fn new(path: String) -> Self {
        Self { path, file: None }
    }

    /// `None` once its thread has ended. An open file never passes to another thread that is given the same id.
    pub fn parse<T>(&mut self, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        if self.file.is_none() {
            self.file = File::open(&self.path).ok();
        }
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let (text, _) = rustix::io::pread(self.file.as_ref()?, &mut buffer, 0).ok()?;
        parse(text)
    }

    pub fn close(&mut self) {
        self.file = None;
    }
}
