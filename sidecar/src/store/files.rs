//! The files of the store. docs/reference.md describes the format.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use podspy_api::{CaptureId, Code, Problem, Record};
use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT_VERSION: &str = "v1";
const RECORD: &str = "record.json";
const RESULT: &str = "result";
const CHECKPOINT: &str = "checkpoint";
pub const TRIGGERS: &str = "triggers.json";
pub const FIRINGS: &str = "rules.json";

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    /// What all captures may take together.
    pub limit_bytes: u64,
}

impl Store {
    pub fn new(dir: &Path, limit_bytes: u64) -> Self {
        Self { root: dir.join(FORMAT_VERSION), limit_bytes }
    }

    /// The most that an asked process may send for a person or a rule.
    pub fn max_result_bytes(&self) -> u64 {
        self.limit_bytes / 2
    }

    /// The most that it may send for a scrape or for history, which come again and again.
    pub fn max_unattended_result_bytes(&self) -> u64 {
        self.limit_bytes / 16
    }

    /// Every record, oldest first. A capture whose record cannot be read is removed.
    pub fn records(&self) -> Vec<Record> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let read = |id| {
            let record = read_json::<Record>(&self.folder(id).join(RECORD)).filter(|record| record.id == id);
            if record.is_none() {
                tracing::warn!("removing capture {id}, whose record is damaged");
                self.remove(id);
            }
            record
        };
        let mut records: Vec<_> = ids.filter_map(read).collect();
        records.sort_by_key(|record| record.started_at);
        records
    }

    pub fn save(&self, record: &Record) -> Result<(), Problem> {
        write_json(&self.folder(record.id).join(RECORD), record)
    }

    /// The result is pprof, or for a trace or a text dump the runtime's own bytes.
    pub fn result(&self, id: CaptureId) -> PathBuf {
        self.folder(id).join(RESULT)
    }

    /// What the sampler has so far.
    pub fn checkpoint(&self, id: CaptureId) -> PathBuf {
        self.folder(id).join(CHECKPOINT)
    }

    /// What one asked process has sent so far.
    pub fn part(&self, id: CaptureId, pid: u32) -> PathBuf {
        self.folder(id).join(format!("part-{pid}"))
    }

    /// Removes what a capture needed only while it ran, and returns the size of its result.
    pub fn remove_working_files(&self, id: CaptureId) -> u64 {
        for entry in fs::read_dir(self.folder(id)).into_iter().flatten().flatten() {
            if ![RECORD, RESULT].contains(&&*entry.file_name().to_string_lossy()) {
                // A file that stays now goes with its capture.
                let _ = fs::remove_file(entry.path());
            }
        }
        fs::metadata(self.result(id)).map_or(0, |file| file.len())
    }

    pub fn remove(&self, id: CaptureId) {
        // The record goes first, so that a capture is never left without its result.
        let _ = fs::remove_file(self.folder(id).join(RECORD));
        if let Err(error) = fs::remove_dir_all(self.folder(id))
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot remove capture {id}: {error}");
        }
    }

    /// A segment of history that a capture has taken.
    pub fn past(&self, id: CaptureId, number: usize) -> PathBuf {
        self.folder(id).join(format!("past-{number}"))
    }

    pub fn history(&self) -> PathBuf {
        self.root.join("history")
    }

    /// Reads the state named [`TRIGGERS`] or [`FIRINGS`].
    pub fn state<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        read_json(&self.root.join(name))
    }

    /// A failure is only logged: at worst, something is repeated after a restart of the sidecar.
    pub fn save_state(&self, name: &str, state: &impl Serialize) {
        if let Err(problem) = write_json(&self.root.join(name), state) {
            tracing::warn!("{problem}");
        }
    }

    fn folder(&self, id: CaptureId) -> PathBuf {
        self.root.join(id.to_string())
    }
}

/// A reader, also after a crash of the node, finds the old file or the whole new one.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Problem> {
    commit(&write_draft(path, write)?, path)
}

/// Replaces a file without waiting for the disk, which would leave a gap in the samples. [`commit`] syncs it later.
pub fn write_checkpoint(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Problem> {
    fs::rename(write_draft(path, write)?, path).map_err(|error| failure(path, &error))
}

fn write_draft(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<PathBuf, Problem> {
    let draft = path.with_extension("draft");
    let written = File::create(&draft).and_then(|file| {
        let mut out = BufWriter::new(file);
        write(&mut out)?;
        out.flush()
    });
    written.map(|()| draft).map_err(|error| failure(path, &error))
}

/// Moves a finished file into place.
pub fn commit(draft: &Path, path: &Path) -> Result<(), Problem> {
    let moved = File::open(draft).and_then(|file| file.sync_data()).and_then(|()| fs::rename(draft, path));
    moved.map_err(|error| failure(path, &error))
}

pub fn failure(path: &Path, error: &io::Error) -> Problem {
    let message = format!(
        "cannot use {} in the sidecar's store: {error}. Check that the node's disk has room and that the volume is writable.",
        path.display()
    );
    Problem::new(Code::StoreFailed, message)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Problem> {
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(|error| failure(path, &error))?;
    write_atomically(path, |out| Ok(serde_json::to_writer(out, value)?))
}
