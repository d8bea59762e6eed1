//! The archive. docs/collector.md describes its layout.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::body::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, Result};
use podspy_api::archive::{Entry, MAX_LISTED, workload_of};
use podspy_api::{CaptureId, Kind};
use serde::Deserialize;

use crate::backend;

const FORMAT_VERSION: &str = "v1";
const ENTRY_EXTENSION: &str = "json";
const READS_AT_ONCE: usize = 16;
/// A result is read in parts of this size, each with a request of its own.
const PART_BYTES: u64 = 2 << 20;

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
        let (store, prefix) = backend::open(location)?;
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

    /// A bucket's client gives a request 30 s, body and all. So no request is open while a slow reader is waited for.
    pub async fn result(&self, entry: &Entry) -> Result<BoxStream<'static, Result<Bytes>>> {
        let (store, path) = (self.store.clone(), self.path_of(entry, entry.record.extension()));
        let size = store.head(&path).await?.size;
        let read = move |start: u64| {
            let (store, path) = (store.clone(), path.clone());
            async move { store.get_range(&path, start..size.min(start + PART_BYTES)).await }
        };
        Ok(futures_util::stream::iter((0..size).step_by(PART_BYTES as usize)).then(read).boxed())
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
    use std::time::Duration;

    use axum::http::header::{CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE};
    use axum::http::{HeaderMap, StatusCode};
    use axum::response::{IntoResponse, Response};
    use object_store::aws::AmazonS3Builder;
    use object_store::{ClientOptions, RetryConfig};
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

    /// Answers as S3 does a request for all of an object, or for a range of it.
    fn answer_as_s3(object: &Bytes, request: &HeaderMap) -> Response {
        let headers = [(ETAG, "\"1\""), (LAST_MODIFIED, "Fri, 15 Jan 2027 08:00:00 GMT")];
        let Some(range) = request.get(RANGE) else { return (headers, object.clone()).into_response() };
        let (first, last) = range.to_str().unwrap().trim_start_matches("bytes=").split_once('-').unwrap();
        let part = object.slice(first.parse::<usize>().unwrap()..=last.parse().unwrap());
        let range = [(CONTENT_RANGE, format!("bytes {first}-{last}/{}", object.len()))];
        (StatusCode::PARTIAL_CONTENT, headers, range, part).into_response()
    }

    #[tokio::test]
    async fn a_reader_that_outlasts_the_buckets_timeout_gets_the_whole_result() {
        const TIMEOUT: Duration = Duration::from_secs(2);
        // This fails only if a provider is installed already.
        let _ = Arc::unwrap_or_clone(podspy_certs::crypto()).install_default();
        let object: Bytes = (0..2 * PART_BYTES + 5).map(|index| (index % 251) as u8).collect();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let store = AmazonS3Builder::new()
            .with_client_options(ClientOptions::new().with_allow_http(true).with_timeout(TIMEOUT))
            .with_retry(RetryConfig { retry_timeout: TIMEOUT / 3, ..RetryConfig::default() })
            .with_endpoint(format!("http://{}", listener.local_addr().unwrap()))
            .with_bucket_name("profiles")
            .with_access_key_id("key")
            .with_secret_access_key("key");
        let served = object.clone();
        let answer = move |request: HeaderMap| std::future::ready(answer_as_s3(&served, &request));
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

        let archive = Archive { store: Arc::new(store.build().unwrap()), root: FORMAT_VERSION.into() };
        let mut chunks = archive.result(&entry("shop", "web-0", 1)).await.unwrap();
        let mut read = vec![chunks.try_next().await.unwrap().unwrap()];
        tokio::time::sleep(TIMEOUT + TIMEOUT / 10).await;
        read.extend(chunks.try_collect::<Vec<_>>().await.unwrap());
        assert!(read.concat() == object);
    }
}
