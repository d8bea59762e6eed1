//! Removes what is too old, and then the largest namespace's oldest until the rest fits. Replicas may all do so at once.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use object_store::path::Path;
use tokio::sync::Notify;

use crate::archive::Archive;
use crate::metrics::Metrics;

const SWEEP_GAP: Duration = Duration::from_secs(600);
/// A volume must not fill up between two sweeps, so one also comes once this share of the size has been added.
const SHARE_BETWEEN_SWEEPS: u64 = 20;
/// Each file counts as at least this, since small files would use up inodes, and a sweep's memory, long before the size.
const MIN_FILE_BYTES: u64 = 32 << 10;

pub struct Retention {
    age: Duration,
    bytes: u64,
    added_bytes: AtomicU64,
    is_due: Notify,
}

#[derive(Default)]
struct Capture {
    /// The time is by the store's clock, since a pod's is not to be trusted.
    written_at: Option<SystemTime>,
    bytes: u64,
    files: Vec<Path>,
}

impl Retention {
    pub fn new(age: Duration, bytes: u64) -> Self {
        Self { age, bytes, added_bytes: AtomicU64::new(0), is_due: Notify::new() }
    }

    /// Sweeps for ever.
    pub async fn run(&self, archive: &Archive, metrics: &Metrics) {
        loop {
            match self.sweep(archive, SystemTime::now()).await {
                Ok(bytes) => drop(metrics.archive_bytes.set(bytes.cast_signed())),
                Err(error) => tracing::warn!("cannot sweep the archive: {error}"),
            }
            let _ = tokio::time::timeout(SWEEP_GAP, self.is_due.notified()).await;
        }
    }

    pub fn note_added(&self, bytes: u64) {
        let bytes = bytes.max(MIN_FILE_BYTES) + MIN_FILE_BYTES;
        if self.added_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > self.bytes / SHARE_BETWEEN_SWEEPS {
            self.added_bytes.store(0, Ordering::Relaxed);
            self.is_due.notify_one();
        }
    }

    /// Returns the size of what is left.
    async fn sweep(&self, archive: &Archive, now: SystemTime) -> object_store::Result<u64> {
        let (mut objects, mut captures) = (archive.objects(), HashMap::<String, Capture>::new());
        while let Some(object) = objects.try_next().await? {
            let (folder, name) = object.location.as_ref().rsplit_once('/').unwrap_or_default();
            let capture =
                captures.entry(format!("{folder}/{}", name.split('.').next().unwrap_or_default())).or_default();
            capture.written_at = capture.written_at.max(Some(object.last_modified.into()));
            capture.bytes += object.size.max(MIN_FILE_BYTES);
            capture.files.push(object.location);
        }
        let mut captures: Vec<_> = captures.into_values().collect();
        captures.sort_by_key(|capture| Reverse(capture.written_at));
        // A capture's rank is the size of it and of the newer ones in its namespace. So the largest namespace loses
        // its oldest first, and cannot push out the others.
        let (mut held, oldest) = (HashMap::<String, u64>::new(), now.checked_sub(self.age));
        let rank = |capture: Capture| {
            let held = held.entry(archive.namespace_of(&capture.files[0])).or_default();
            *held += capture.bytes;
            ((capture.written_at < oldest, *held), capture)
        };
        let mut ranked: Vec<_> = captures.into_iter().map(rank).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        let mut bytes: u64 = ranked.iter().map(|(_, capture)| capture.bytes).sum();
        while let Some((_, capture)) = ranked.pop_if(|((is_old, _), _)| *is_old || bytes > self.bytes) {
            bytes -= capture.bytes;
            archive.remove(capture.files).await?;
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::Query;
    use crate::archive::tests::entry;

    #[tokio::test]
    async fn whole_captures_go_by_size_and_by_age_and_nothing_else_does() {
        const DAY: Duration = Duration::from_secs(86_400);
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("someone-elses"), "").unwrap();
        let archive = Archive::open(folder.path().to_str().unwrap()).unwrap();
        // The second claims to be from the future.
        for (namespace, pod, minute) in
            [("quiet", "b", 1), ("shop", "a.1", 99_999), ("shop", "a.2", 2), ("shop", "a.3", 3)]
        {
            archive.put(&entry(namespace, pod, minute), vec![0; 10_000].into()).await.unwrap();
            std::thread::sleep(Duration::from_millis(20));
        }
        let retention = Retention::new(DAY, 200_000);
        assert_eq!(retention.sweep(&archive, SystemTime::now()).await.unwrap(), 6 * MIN_FILE_BYTES);
        let left = archive.find(&Query::default()).await.unwrap().entries;
        assert_eq!(left.iter().map(|entry| &entry.pod).collect::<Vec<_>>(), ["a.3", "a.2", "b"]);

        assert_eq!(retention.sweep(&archive, SystemTime::now() + 2 * DAY).await.unwrap(), 0);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
