//! The archive. docs/collector.md describes its layout.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use axum::body::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, Result, RetryConfig};
use podspy_api::archive::{Entry, MAX_LISTED, workload_of};
use podspy_api::{CaptureId, Kind};
use serde::Deserialize;

const FORMAT_VERSION: &str = "v1";
const ENTRY_EXTENSION: &str = "json";
const READS_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Archive {
    store: Arc<dyn ObjectStore>,
    root: Path,
}

/// Each field that is given must match.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub namespace: Option<String>,
    pub workload: Option<String>,
    pub pod: Option<String>,
    pub id: Option<CaptureId>,
    pub kind: Option<Kind>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Listing {
    /// The newest comes first.
    pub entries: Vec<Entry>,
    /// How many more match and cannot be read. The log names each.
    pub unreadable: usize,
}

impl Archive {
    pub fn open(location: &str) -> anyhow::Result<Self> {
        // A sidecar tries again by itself, and must hear of a failure before it gives up waiting.
        let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        let (scheme, rest) = location.split_once("://").unwrap_or_default();
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let store: Arc<dyn ObjectStore> = match scheme {
            "" => Arc::new(LocalFileSystem::new_with_prefix(location)?.with_fsync(true).with_automatic_cleanup(true)),
            "s3" => Arc::new(AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build()?),
            "gs" => Arc::new(GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retry).build()?),
            "az" => Arc::new(MicrosoftAzureBuilder::from_env().with_container_name(bucket).with_retry(retry).build()?),
            _ => bail!("begin it with s3://, gs:// or az://"),
        };
        Ok(Self { store, root: Path::parse(prefix)?.join(FORMAT_VERSION) })
    }

    /// Returns whether the capture is new. The entry is written last, so one that is there has its result.
    pub async fn put(&self, entry: &Entry, result: Bytes) -> Result<bool> {
        let entry_path = self.path_of(entry, ENTRY_EXTENSION);
        match self.store.head(&entry_path).await {
            Err(Error::NotFound { .. }) => {}
            outcome => return outcome.map(|_| false),
        }
        if !result.is_empty() {
            self.store.put(&self.path_of(entry, entry.record.extension()), result.into()).await?;
        }
        self.store.put(&entry_path, serde_json::json!(entry).to_string().into()).await.map(|_| true)
    }

    pub async fn find(&self, query: &Query) -> Result<Listing> {
        let mut found = self.entry_files(query).await?;
        found.sort_unstable_by(|a, b| b.cmp(a));
        found.truncate(MAX_LISTED);
        let reads =
            futures_util::stream::iter(found).map(async |(_, path)| Ok::<_, Error>((self.read(&path).await?, path)));
        let mut files = reads.buffered(READS_AT_ONCE);
        let mut listing = Listing::default();
        while let Some((bytes, path)) = files.try_next().await? {
            // A sweep may have removed the entry since it was listed.
            let Some(bytes) = bytes else { continue };
            match serde_json::from_slice(&bytes) {
                Ok(entry) => listing.entries.push(entry),
                Err(error) => {
                    tracing::warn!("cannot read the entry {path}, which is damaged or from a newer release: {error}");
                    listing.unreadable += 1;
                }
            }
        }
        // Within a second, ids are in random order.
        listing.entries.sort_by_key(|entry| Reverse((entry.record.id.issued_at(), entry.record.started_at)));
        Ok(listing)
    }

    pub async fn result(&self, entry: &Entry) -> Result<BoxStream<'static, Result<Bytes>>> {
        Ok(self.store.get(&self.path_of(entry, entry.record.extension())).await?.into_stream())
    }

    pub fn objects(&self) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list(Some(&self.root))
    }

    pub fn namespace_of(&self, file: &Path) -> String {
        file.prefix_match(&self.root).and_then(|mut parts| Some(parts.next()?.as_ref().to_owned())).unwrap_or_default()
    }

    /// Removes the files of one capture, its entry first. Another replica may have been first.
    pub async fn remove(&self, mut files: Vec<Path>) -> Result<()> {
        files.sort_by_key(|file| file.extension() != Some(ENTRY_EXTENSION));
        for file in files {
            match self.store.delete(&file).await {
                Ok(()) | Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The entries whose paths match, each with its id. None is opened.
    async fn entry_files(&self, query: &Query) -> Result<Vec<(CaptureId, Path)>> {
        let workload = query.pod.as_deref().map(workload_of).or(query.workload.as_deref());
        let wanted = [query.namespace.as_deref(), workload, query.pod.as_deref()];
        let folder = wanted.iter().map_while(|part| *part).fold(self.root.clone(), Path::join);
        let matching = self.store.list(Some(&folder)).try_filter_map(async |object| {
            let parts: Vec<_> = object.location.prefix_match(&self.root).into_iter().flatten().collect();
            let is_in_place =
                wanted.iter().zip(&parts).all(|(wanted, part)| wanted.is_none_or(|it| it == part.as_ref()));
            Ok(query.id_of(&object.location).filter(|_| is_in_place).map(|id| (id, object.location.clone())))
        });
        matching.try_collect().await
    }

    async fn read(&self, path: &Path) -> Result<Option<Bytes>> {
        match self.store.get(path).await {
            Err(Error::NotFound { .. }) => Ok(None),
            outcome => outcome?.bytes().await.map(Some),
        }
    }

    fn path_of(&self, entry: &Entry, extension: &str) -> Path {
        let name = format!("{}-{}.{extension}", entry.record.id, entry.record.kind);
        [&entry.namespace, &entry.workload, &entry.pod, &name]
            .into_iter()
            .fold(self.root.clone(), |path, part| path.join(part.as_str()))
    }
}

impl Query {
    /// The capture's id, if the file is an entry and its name matches.
    fn id_of(&self, file: &Path) -> Option<CaptureId> {
        let (id, kind) = file.filename()?.strip_suffix(ENTRY_EXTENSION)?.strip_suffix('.')?.split_once('-')?;
        let id: CaptureId = id.parse().ok()?;
        let is_in_time = self.since.is_none_or(|since| since <= id.issued_at())
            && self.until.is_none_or(|until| id.issued_at() <= until);
        let is_of_kind = self.kind.is_none_or(|wanted| wanted.to_string() == kind);
        (is_in_time && is_of_kind && self.id.is_none_or(|wanted| wanted == id)).then_some(id)
    }
}

#[cfg(test)]
pub mod tests {
    use podspy_api::{Record, Settings, Trigger};

    use super::*;

    pub fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + 60 * minute).unwrap()
    }

    pub fn entry(namespace: &str, pod: &str, minute: i64) -> Entry {
        let mut record = Record::begin(CaptureId::new(at(minute), 0), Settings::default(), Trigger::Http, at(minute));
        record.finish(Ok(()), at(minute));
        let [namespace, workload, pod, pod_uid] = [namespace, workload_of(pod), pod, "uid"].map(String::from);
        Entry { namespace, workload, pod, pod_uid, received_at: at(minute), record }
    }

    /// The files in fixtures/ never change.
    #[tokio::test]
    async fn an_archive_of_version_1_opens_whole() {
        let archive = Archive::open("fixtures").unwrap();
        let [entry] =
            &archive.find(&Query { pod: Some("web-0".into()), ..Query::default() }).await.unwrap().entries[..]
        else {
            panic!("it has one capture")
        };
        let chunks: Vec<_> = archive.result(entry).await.unwrap().try_collect().await.unwrap();
        assert_eq!(
            [podspy_profile::read(chunks.concat(), 1 << 20).unwrap().sample_count(), entry.record.samples],
            [19; 2]
        );
    }

    #[tokio::test]
    async fn a_capture_is_stored_once_and_found_by_place_and_time() {
        let folder = tempfile::tempdir().unwrap();
        let archive = Archive::open(folder.path().to_str().unwrap()).unwrap();
        let entries = [
            entry("shop", "web-0", 1),
            entry("shop", "web-1", 2),
            entry("shop", "web-admin", 3),
            entry("blog", "web-0", 4),
        ];
        for entry in &entries {
            assert!(archive.put(entry, "first".into()).await.unwrap());
            assert!(!archive.put(entry, "second".into()).await.unwrap());
        }
        let file = format!("v1/shop/web/web-0/{}-cpu.pb.gz", entries[0].record.id);
        assert_eq!(std::fs::read(folder.path().join(file)).unwrap(), b"first");

        let text = |text: &str| Some(text.to_owned());
        for (query, expected) in [
            (Query::default(), vec![3, 2, 1, 0]),
            (Query { namespace: text("shop"), workload: text("web"), ..Query::default() }, vec![1, 0]),
            (Query { pod: text("web-0"), ..Query::default() }, vec![3, 0]),
            (Query { since: Some(at(2)), until: Some(at(3)), ..Query::default() }, vec![2, 1]),
            (Query { kind: Some(Kind::Heap), ..Query::default() }, vec![]),
            (Query { namespace: text("../v1/shop"), ..Query::default() }, vec![]),
        ] {
            let expected: Vec<_> = expected.into_iter().map(|index| entries[index].clone()).collect();
            assert_eq!(archive.find(&query).await.unwrap().entries, expected);
        }
    }

    #[tokio::test]
    async fn captures_of_one_second_are_found_in_the_order_that_they_started() {
        let folder = tempfile::tempdir().unwrap();
        let archive = Archive::open(folder.path().to_str().unwrap()).unwrap();
        let newest_first = [(900, 2), (500, 3), (100, 1)].map(|(millis, random)| {
            let mut entry = entry("shop", "web-0", 1);
            entry.record.id = CaptureId::new(at(1), random);
            entry.record.started_at += Duration::from_millis(millis);
            entry
        });
        for entry in &newest_first {
            archive.put(entry, "result".into()).await.unwrap();
        }
        assert_eq!(archive.find(&Query::default()).await.unwrap().entries, newest_first);
    }
}
