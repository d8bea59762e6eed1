//! The captures that the sidecar holds: their states, who waits for them, and which must go to make room.

use std::collections::VecDeque;
use std::sync::Mutex;

use jiff::Timestamp;
use podspy_api::{CaptureId, Code, Problem, Record, State, Trigger};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::files::{self, Store};
use crate::base::lock;

const MAX_CAPTURES: usize = 200;
/// The limit on targets in all records together, since the server holds those in memory.
const MAX_TARGETS: usize = 2000;
/// What a capture takes beside its result: a folder and a record, each rounded up to the disk's blocks.
const OVERHEAD_BYTES: u64 = 16 << 10;
const REMEMBERED_REMOVALS: usize = 256;

struct Entry {
    record: Record,
    stop: CancellationToken,
}

#[derive(Default)]
struct Contents {
    /// The oldest comes first.
    entries: Vec<Entry>,
    removed: VecDeque<CaptureId>,
}

pub struct Registry {
    pub store: Store,
    contents: Mutex<Contents>,
    changes: watch::Sender<()>,
}

impl Registry {
    /// Takes over what an earlier run left in the store.
    pub fn open(store: Store) -> Self {
        let entry = |record| Entry { record: recover(&store, record), stop: CancellationToken::new() };
        let (scrapes, kept): (Vec<_>, Vec<_>) =
            store.records().into_iter().partition(|it| it.trigger == Trigger::Scrape);
        for scrape in scrapes {
            store.remove(scrape.id);
        }
        let contents = Contents { entries: kept.into_iter().map(entry).collect(), ..Contents::default() };
        Self { store, contents: Mutex::new(contents), changes: watch::Sender::new(()) }
    }

    /// Adds a capture, and returns the token that asks it to stop.
    pub fn insert(&self, record: Record) -> CancellationToken {
        let stop = CancellationToken::new();
        let mut contents = lock(&self.contents);
        contents.entries.push(Entry { record, stop: stop.clone() });
        self.make_room(&mut contents, None);
        self.changes.send_replace(());
        stop
    }

    /// Changes a record and saves it. Does nothing if the capture has been removed.
    pub fn update(&self, id: CaptureId, change: impl FnOnce(&mut Record)) {
        let mut contents = lock(&self.contents);
        let Some(entry) = contents.entry(id) else { return };
        change(&mut entry.record);
        self.store.save(&entry.record);
        self.make_room(&mut contents, Some(id));
        self.changes.send_replace(());
    }

    /// Makes room for a running capture to write `bytes` more. Returns whether there is room.
    pub fn reserve(&self, id: CaptureId, bytes: u64) -> bool {
        let mut contents = lock(&self.contents);
        let Some(entry) = contents.entry(id) else { return false };
        entry.record.bytes += bytes;
        self.make_room(&mut contents, Some(id))
    }

    pub fn get(&self, id: CaptureId) -> Option<Record> {
        lock(&self.contents).entry(id).map(|entry| entry.record.clone())
    }

    /// The newest capture that a person asked for.
    pub fn latest(&self) -> Option<Record> {
        lock(&self.contents).kept().rfind(|record| !matches!(record.trigger, Trigger::Rule { .. })).cloned()
    }

    /// The oldest record that passes `test`.
    pub fn find(&self, test: impl Fn(&Record) -> bool) -> Option<Record> {
        lock(&self.contents).kept().find(|record| test(record)).cloned()
    }

    /// Every record but those of scrapes, newest first.
    pub fn list(&self) -> Vec<Record> {
        lock(&self.contents).kept().rev().cloned().collect()
    }

    pub fn was_removed(&self, id: CaptureId) -> bool {
        lock(&self.contents).removed.contains(&id)
    }

    pub fn used_bytes(&self) -> u64 {
        lock(&self.contents).used_bytes()
    }

    pub fn stop(&self, id: CaptureId) {
        if let Some(entry) = lock(&self.contents).entry(id) {
            entry.stop.cancel();
        }
    }

    /// Ends the scrapes that are ahead of a person's or a rule's capture in the queue for an asked process's profiler.
    pub fn stop_scrapes_for(&self, id: CaptureId) {
        let contents = lock(&self.contents);
        let Some(kind) = contents.kept().find(|record| record.id == id).map(|record| record.kind) else { return };
        let rivals =
            contents.entries.iter().filter(|it| it.record.trigger == Trigger::Scrape && it.record.kind == kind);
        rivals.for_each(|entry| entry.stop.cancel());
    }

    pub async fn stop_all(&self) {
        lock(&self.contents).entries.iter().for_each(|entry| entry.stop.cancel());
        let is_quiet = || lock(&self.contents).entries.iter().all(|entry| entry.record.state != State::Running);
        self.wait_for(|| is_quiet().then_some(())).await;
    }

    pub fn remove(&self, id: CaptureId) {
        self.discard(&mut lock(&self.contents), id);
        self.changes.send_replace(());
    }

    /// The record once it is no longer running, or `None` if it is removed first.
    pub async fn finished(&self, id: CaptureId) -> Option<Record> {
        self.wait_for(|| {
            Some(self.get(id)).filter(|found| found.as_ref().is_none_or(|record| record.state != State::Running))
        })
        .await
    }

    /// Asks `condition` now and after each change, until it has an answer.
    pub async fn wait_for<T>(&self, mut condition: impl FnMut() -> Option<T>) -> T {
        let mut changes = self.changes.subscribe();
        loop {
            if let Some(answer) = condition() {
                return answer;
            }
            // The sender lives as long as `self`, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    /// Drops finished captures, oldest first, until the rest fit. Returns whether they do.
    fn make_room(&self, contents: &mut Contents, spared: Option<CaptureId>) -> bool {
        let targets = |contents: &Contents| contents.kept().map(|record| record.targets.len()).sum::<usize>();
        while contents.kept().count() > MAX_CAPTURES
            || targets(contents) > MAX_TARGETS
            || contents.used_bytes() > self.store.limit_bytes
        {
            let Some(oldest) =
                contents.kept().find(|record| record.state != State::Running && Some(record.id) != spared)
            else {
                break;
            };
            tracing::info!(id = %oldest.id, "capture dropped to make room");
            self.discard(contents, oldest.id);
        }
        contents.used_bytes() <= self.store.limit_bytes
    }

    fn discard(&self, contents: &mut Contents, id: CaptureId) {
        contents.entries.extract_if(.., |entry| entry.record.id == id).for_each(|entry| entry.stop.cancel());
        contents.removed.push_front(id);
        contents.removed.truncate(REMEMBERED_REMOVALS);
        self.store.remove(id);
    }
}

impl Contents {
    fn entry(&mut self, id: CaptureId) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.record.id == id)
    }

    /// Every record but those of scrapes, which come and go beside the others and push none out.
    fn kept(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.entries.iter().map(|entry| &entry.record).filter(|record| record.trigger != Trigger::Scrape)
    }

    fn used_bytes(&self) -> u64 {
        let of_recordings = |record: &Record| record.recordings.iter().map(|recording| recording.bytes).sum::<u64>();
        self.kept().map(|record| record.bytes + of_recordings(record) + OVERHEAD_BYTES).sum()
    }
}

pub fn log_outcome(record: &Record) {
    // A scrape every few seconds would bury the rest of the log. The metrics count them.
    if record.trigger == Trigger::Scrape {
        return;
    }
    let id = record.id;
    let findings: String = record.findings.iter().map(|finding| finding.line() + " ").collect();
    match &record.error {
        Some(error) => tracing::warn!(%id, code = %error.code, "capture failed: {findings}{error}"),
        None if findings.is_empty() => tracing::info!(%id, "capture done: {}", record.summary().join(" ")),
        None => tracing::warn!(%id, "capture done: {}", record.summary().join(" ")),
    }
}

/// Ends a capture that was running when the sidecar last stopped, with its checkpoint if it has one.
fn recover(store: &Store, mut record: Record) -> Record {
    if record.state != State::Running {
        return check_result(store, record);
    }
    let result = store.result(record.id);
    let is_saved =
        record.samples > 0 && (result.exists() || files::commit(&store.checkpoint(record.id), &result).is_ok());
    let interrupted = |rest| Problem::new(Code::Interrupted, format!("the sidecar restarted during the capture{rest}"));
    let outcome = if is_saved {
        record.notes.push(interrupted(". What it had saved by then is kept."));
        Ok(())
    } else {
        Err(interrupted(", before anything was saved. Capture again."))
    };
    record.stopped_early = true;
    record.finish(outcome, Timestamp::now());
    record.bytes = files::remove_working_files(&store.folder(record.id), &record.recordings);
    log_outcome(&record);
    store.save(&record);
    record
}

/// A crash of the node can leave a record on the disk without all of its result.
fn check_result(store: &Store, mut record: Record) -> Record {
    let bytes = store.result(record.id).metadata().map_or(0, |file| file.len());
    if record.state == State::Done && bytes < record.bytes {
        let message = "the node stopped before the result had reached its disk. Capture again.";
        record.state = State::Failed;
        record.error = Some(Problem::new(Code::Interrupted, message));
    }
    let id = record.id;
    record.recordings.retain(|it| store.recording(id, it.pid).metadata().is_ok_and(|file| file.len() == it.bytes));
    record
}

#[cfg(test)]
mod tests {
    use std::fs;

    use podspy_api::Settings;

    use super::*;

    const MEBI: u64 = 1 << 20;

    fn open(dir: &tempfile::TempDir) -> Registry {
        Registry::open(Store::new(dir.path(), 4 * MEBI))
    }

    fn begin(registry: &Registry, number: u32) -> CaptureId {
        let at = Timestamp::from_second(1_800_000_000 + i64::from(number)).unwrap();
        let id = CaptureId::new(at, number);
        registry.insert(Record::begin(id, Settings::default(), Trigger::Http, at));
        registry.update(id, |record| record.samples = 5);
        registry.store.block_until_flushed();
        id
    }

    fn ids(registry: &Registry) -> Vec<CaptureId> {
        registry.list().iter().map(|record| record.id).collect()
    }

    #[test]
    fn the_oldest_finished_capture_goes_first_and_a_running_one_never() {
        let dir = tempfile::tempdir().unwrap();
        let registry = open(&dir);
        let [running, old, new, newest] = [1, 2, 3, 4].map(|number| begin(&registry, number));
        for id in [running, old, new] {
            assert!(registry.reserve(id, MEBI));
        }
        for id in [old, new] {
            registry.update(id, |record| record.finish(Ok(()), Timestamp::now()));
        }
        assert!(registry.reserve(newest, MEBI));
        assert_eq!(ids(&registry), [newest, new, running]);
        assert!(registry.was_removed(old));
        assert!(!registry.reserve(newest, 3 * MEBI));
        registry.store.block_until_flushed();
        assert_eq!(ids(&open(&dir)), [newest, running]);
    }

    #[test]
    fn a_recording_counts_towards_the_store_and_is_forgotten_if_its_file_is_lost() {
        let dir = tempfile::tempdir().unwrap();
        let registry = open(&dir);
        let [old, new] = [1, 2].map(|number| begin(&registry, number));
        for id in [old, new] {
            registry.update(id, |record| {
                record.recordings.push(podspy_api::attach::Recording { pid: 7, bytes: 3 * MEBI });
                record.finish(Ok(()), Timestamp::now());
            });
        }
        assert_eq!(ids(&registry), [new]);
        registry.store.block_until_flushed();
        assert_eq!(open(&dir).get(new).unwrap().recordings, []);
    }

    #[test]
    fn a_scrape_gives_way_to_a_person_and_not_to_another_scrape() {
        let (dir, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
        let (registry, ids) = (open(&dir), [1, 2].map(|number| CaptureId::new(now, number)));
        let stops = ids.map(|id| registry.insert(Record::begin(id, Settings::default(), Trigger::Scrape, now)));
        registry.stop_scrapes_for(ids[1]);
        assert!(!stops[0].is_cancelled());
        registry.stop_scrapes_for(begin(&registry, 3));
        assert!(stops.iter().all(CancellationToken::is_cancelled));
    }

    #[test]
    fn a_capture_whose_result_a_crash_cut_short_has_failed() {
        let dir = tempfile::tempdir().unwrap();
        let registry = open(&dir);
        let ids = [(1, "whole"), (2, "")].map(|(number, result)| {
            let id = begin(&registry, number);
            registry.reserve(id, 5);
            registry.update(id, |record| record.finish(Ok(()), Timestamp::now()));
            fs::write(registry.store.result(id), result).unwrap();
            id
        });
        registry.store.block_until_flushed();
        let registry = open(&dir);
        assert_eq!(ids.map(|id| registry.get(id).unwrap().state), [State::Done, State::Failed]);
    }

    #[test]
    fn a_restart_keeps_checkpoints_and_drops_only_damaged_records() {
        let dir = tempfile::tempdir().unwrap();
        let registry = open(&dir);
        let [saved, unsaved, damaged] = [1, 2, 3].map(|number| begin(&registry, number));
        fs::write(registry.store.checkpoint(saved), "so far").unwrap();
        fs::write(registry.store.result(damaged).with_file_name("record.json"), "{\"id\":").unwrap();

        let registry = open(&dir);
        assert_eq!(ids(&registry), [unsaved, saved]);
        let record = registry.get(saved).unwrap();
        assert_eq!((record.state, record.stopped_early, record.notes[0].code), (State::Done, true, Code::Interrupted));
        assert_eq!(fs::read(registry.store.result(saved)).unwrap(), b"so far");
        assert_eq!(registry.get(unsaved).unwrap().error.unwrap().code, Code::Interrupted);
    }
}
