//! The files of the store. docs/reference.md describes the format.
//!
//! The server has one thread, so it leaves every change to a file to a [`Disk`]. Another syncs the file afterwards, and
//! nothing waits for that.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::task::Poll;

use podspy_api::attach::Recording;
use podspy_api::{CaptureId, Code, Problem, Record, Trigger};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::Disk;
use super::spool::Spool;

const FORMAT_VERSION: &str = "v1";
const RECORD: &str = "record.json";
const RESULT: &str = "result";
const CHECKPOINT: &str = "checkpoint";
pub const TRIGGERS: &str = "triggers.json";
pub const FIRINGS: &str = "rules.json";
/// While more than this is waiting for the disk, no more is read from asked processes.
const MAX_BACKLOG_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    /// What all captures may take together.
    pub limit_bytes: u64,
    changes: Disk,
    syncs: Disk,
}

impl Store {
    pub fn new(dir: &Path, limit_bytes: u64) -> Self {
        Self { root: dir.join(FORMAT_VERSION), limit_bytes, changes: Disk::start(), syncs: Disk::start() }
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

    /// Makes a capture's folder, with its first record.
    pub fn create(&self, record: &Record) -> impl Future<Output = Result<(), Problem>> + use<> {
        let (path, json) = (self.folder(record.id).join(RECORD), to_json(record));
        self.changes.ask(move || write_file(&path, &json))
    }

    /// Saves a record soon. A failure is only logged, since the record is still right in memory.
    pub fn save(&self, record: &Record) {
        let folder = self.folder(record.id);
        let synced = match record.trigger {
            Trigger::Scrape => Vec::new(),
            _ => vec![folder.join(RESULT), folder.join(RECORD)],
        };
        self.save_soon(folder.join(RECORD), to_json(record), synced);
    }

    /// Waits for the changes that have been asked for so far.
    pub async fn flush(&self) {
        self.changes.ask(|| ()).await;
    }

    #[cfg(test)]
    pub fn block_until_flushed(&self) {
        self.changes.block_until_idle();
    }

    /// Does any other work on the store's files, after the changes that have been asked for so far.
    pub fn change<T, Work>(&self, work: Work) -> impl Future<Output = T> + use<T, Work>
    where
        T: Send + 'static,
        Work: FnOnce() -> T + Send + 'static,
    {
        self.changes.ask(work)
    }

    /// Moves a finished file into place.
    pub async fn commit(&self, draft: &Path, path: &Path) -> Result<(), Problem> {
        let (draft, path) = (draft.to_owned(), path.to_owned());
        self.change(move || commit(&draft, &path)).await
    }

    /// Gives each file a second name, before any removal that is asked for later.
    pub fn link(&self, links: Vec<(PathBuf, PathBuf)>) -> impl Future<Output = Result<(), Problem>> + use<> {
        self.change(move || {
            links.iter().try_for_each(|(file, link)| fs::hard_link(file, link).map_err(|error| failure(link, &error)))
        })
    }

    /// Removes files soon. One that stays goes with its folder.
    pub fn discard(&self, files: Vec<PathBuf>) {
        if !files.is_empty() {
            self.changes.run(move || files.iter().for_each(|file| drop(fs::remove_file(file))));
        }
    }

    /// Has `fetch` write a new file, and pauses it whenever the disk falls behind.
    pub async fn receive<T>(
        &self,
        path: &Path,
        fetch: impl AsyncFnOnce(&mut Spool) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let mut spool = Spool::create(&self.changes, path.to_owned());
        let fetched = self.paced(fetch(&mut spool)).await;
        self.change(spool.close()).await.map_err(|error| failure(path, &error))?;
        fetched
    }

    async fn paced<T>(&self, writing: impl Future<Output = T>) -> T {
        tokio::pin!(writing);
        loop {
            let until_backed_up = std::future::poll_fn(|context| {
                let is_backed_up = self.changes.backlog_bytes() > MAX_BACKLOG_BYTES;
                if is_backed_up { Poll::Ready(None) } else { writing.as_mut().poll(context).map(Some) }
            });
            match until_backed_up.await {
                Some(outcome) => return outcome,
                None => self.flush().await,
            }
        }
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

    /// A JVM's own recording. It stays only if the record lists it.
    pub fn recording(&self, id: CaptureId, pid: u32) -> PathBuf {
        self.folder(id).join(recording_name(pid))
    }

    /// What the first or the second walk of one process's heap gave.
    pub fn walk(&self, id: CaptureId, pid: u32, number: usize) -> PathBuf {
        self.folder(id).join(format!("walk-{pid}-{number}"))
    }

    /// Removes what a capture needed only while it ran, and returns the size of its result.
    pub async fn remove_working_files(&self, id: CaptureId, kept: Vec<Recording>) -> u64 {
        let folder = self.folder(id);
        self.change(move || remove_working_files(&folder, &kept)).await
    }

    pub fn remove(&self, id: CaptureId) {
        let folder = self.folder(id);
        // This takes the place of saving the record, and goes first, so that a capture is never without its result.
        let record = folder.join(RECORD);
        self.changes.replace(&record.clone(), move || {
            let _ = fs::remove_file(record);
            if let Err(error) = fs::remove_dir_all(folder)
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!("cannot remove capture {id}: {error}");
            }
        });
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
        let path = self.root.join(name);
        self.save_soon(path.clone(), to_json(state), vec![path]);
    }

    /// Writes a file, and then has the files in `synced` synced in their order.
    fn save_soon(&self, path: PathBuf, content: Vec<u8>, synced: Vec<PathBuf>) {
        let syncs = self.syncs.clone();
        self.changes.replace(&path.clone(), move || match write_file(&path, &content) {
            // A file that is not there has no need of a sync.
            Ok(()) => syncs.replace(&path, move || {
                synced.iter().for_each(|path| drop(File::open(path).and_then(|file| file.sync_data())));
            }),
            Err(problem) => tracing::warn!("this will not outlast a restart: {problem}"),
        });
    }

    pub(super) fn folder(&self, id: CaptureId) -> PathBuf {
        self.root.join(id.to_string())
    }
}

/// Returns the size of the result in `folder`.
pub(super) fn remove_working_files(folder: &Path, kept: &[Recording]) -> u64 {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if ![RECORD, RESULT].contains(&&*name) && kept.iter().all(|recording| recording_name(recording.pid) != name) {
            // A file that stays now goes with its capture.
            let _ = fs::remove_file(entry.path());
        }
    }
    fs::metadata(folder.join(RESULT)).map_or(0, |file| file.len())
}

fn recording_name(pid: u32) -> String {
    format!("recording-{pid}.jfr")
}

/// A reader finds the old file or the whole new one.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Problem> {
    let draft = draft_of(path);
    let written = File::create(&draft).and_then(|file| {
        let mut out = BufWriter::new(file);
        write(&mut out)?;
        out.flush()
    });
    if let Err(error) = written {
        // The room that it takes may be what the next file needs.
        let _ = fs::remove_file(draft);
        return Err(failure(path, &error));
    }
    commit(&draft, path)
}

/// Where a file is written before it is moved into place.
pub fn draft_of(path: &Path) -> PathBuf {
    path.with_extension("draft")
}

/// Moves a finished file into place. The server uses [`Store::commit`].
pub fn commit(draft: &Path, path: &Path) -> Result<(), Problem> {
    fs::rename(draft, path).map_err(|error| failure(path, &error))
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

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("records and states have only text as keys")
}

fn write_file(path: &Path, content: &[u8]) -> Result<(), Problem> {
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(|error| failure(path, &error))?;
    write_atomically(path, |out| out.write_all(content))
}
