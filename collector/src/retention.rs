//! Removes what is too old, and then the oldest until the rest fits. Replicas may all do so at once.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use object_store::path::Path;
use tokio::sync::Notify;

use crate::Collector;
use crate::archive::Archive;

const SWEEP_GAP: Duration = Duration::from_secs(600);
/// A volume must not fill up between two sweeps, so one also comes once this share of the size has been added.
const SHARE_BETWEEN_SWEEPS: u64 = 20;

pub struct Retention {
    age: Duration,
    bytes: u64,
    added_bytes: AtomicU64,
    is_due: Notify,
}

#[derive(Default)]
struct Capture {
    /// By the store's clock, since a pod's is not to be trusted.
    written_at: Option<SystemTime>,
    bytes: u64,
    files: Vec<Path>,
}

pub async fn keep_sweeping(Collector { retention, archive, metrics, .. }: &Collector) {
    loop {
        match retention.sweep(archive, SystemTime::now()).await {
            Ok(bytes) => drop(metrics.archive_bytes.set(bytes.cast_signed())),
            Err(error) => tracing::warn!("cannot sweep the archive: {error}"),
        }
        let _ = tokio::time::timeout(SWEEP_GAP, retention.is_due.notified()).await;
    }
}

impl Retention {
    pub fn new(age: Duration, bytes: u64) -> Self {
        Self { age, bytes, added_bytes: AtomicU64::new(0), is_due: Notify::new() }
    }

    pub fn note_added(&self, bytes: u64) {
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
            capture.bytes += object.size;
            capture.files.push(object.location);
        }
        let mut captures: Vec<_> = captures.into_values().collect();
        captures.sort_by_key(|capture| capture.written_at);
        let mut bytes: u64 = captures.iter().map(|capture| capture.bytes).sum();
        for capture in captures {
            if bytes <= self.bytes && capture.written_at >= now.checked_sub(self.age) {
                break;
            }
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
        // The first claims to be from the future.
        for (pod, minute) in [("a.1", 99_999), ("a.2", 2), ("a.3", 3)] {
            archive.put(&entry("shop", pod, minute), vec![0; 10_000].into()).await.unwrap();
            std::thread::sleep(Duration::from_millis(20));
        }
        let retention = Retention::new(DAY, 25_000);
        assert!((20_000..25_000).contains(&retention.sweep(&archive, SystemTime::now()).await.unwrap()));
        let left = archive.find(&Query::default()).await.unwrap();
        assert_eq!(left.iter().map(|entry| &entry.pod).collect::<Vec<_>>(), ["a.3", "a.2"]);

        assert_eq!(retention.sweep(&archive, SystemTime::now() + 2 * DAY).await.unwrap(), 0);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
