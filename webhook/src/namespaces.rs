//! What the webhook knows of namespaces and their LimitRanges.
//!
//! Watches keep a small summary of each. Wherever that may be behind, the API server is asked instead, because
//! a missed Pod Security label or LimitRange would get the pod rejected.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::api::{ListParams, PartialObjectMeta};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use podspy_inject::{LimitRange, Namespace};
use serde::de::DeserializeOwned;

/// A summary is not used for this long after a change, since `kubectl apply` of a folder changes a namespace, its
/// LimitRange and its pods within moments of each other.
const DISTRUST_AFTER_CHANGE: Duration = Duration::from_secs(5);
/// This is well within the API server's timeout, so that the pod gets our warning.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const PAGE_SIZE: u32 = 250;

struct Summary<T> {
    value: T,
    changed_at: Option<Instant>,
}

/// Summaries by namespace and name. There are none until the watch has listed every object.
type Table<T> = Mutex<Option<BTreeMap<(String, String), Summary<T>>>>;

pub struct Namespaces {
    client: Client,
    namespaces: Table<Arc<Namespace>>,
    limit_ranges: Table<LimitRange>,
}

impl Namespaces {
    pub fn watch(client: Client) -> Arc<Self> {
        let this = Arc::new(Self { client, namespaces: Table::default(), limit_ranges: Table::default() });
        let shared = this.clone();
        tokio::spawn(async move {
            let namespaces = Api::all(shared.client.clone());
            let limit_ranges = Api::all(shared.client.clone());
            tokio::join!(
                mirror(namespaces, &shared.namespaces, summarise),
                mirror(limit_ranges, &shared.limit_ranges, bounds)
            )
        });
        this
    }

    /// `is_labelled` says that the API server sees the namespace as opted in.
    pub async fn get(&self, name: &str, is_labelled: bool) -> anyhow::Result<(Arc<Namespace>, Vec<LimitRange>)> {
        if let Some(namespace) = cached(&self.namespaces, name).and_then(|mut found| found.pop())
            && (namespace.is_enabled || !is_labelled)
            && let Some(limit_ranges) = cached(&self.limit_ranges, name)
        {
            return Ok((namespace, limit_ranges));
        }
        let namespaces = Api::all(self.client.clone());
        let limit_ranges = Api::namespaced(self.client.clone(), name);
        let all = ListParams::default();
        let lookup = async { tokio::try_join!(namespaces.get(name), limit_ranges.list(&all)) };
        let found = tokio::time::timeout(LOOKUP_TIMEOUT, lookup)
            .await
            .map_err(anyhow::Error::from)
            .and_then(|found| Ok(found?));
        let (namespace, limit_ranges) = found.context("cannot look up the pod's namespace")?;
        Ok((summarise(&namespace), limit_ranges.items.iter().map(bounds).collect()))
    }
}

fn summarise(namespace: &PartialObjectMeta<core::Namespace>) -> Arc<Namespace> {
    Arc::new(Namespace::new(&namespace.name_any(), namespace.labels(), namespace.annotations()))
}

fn bounds(range: &core::LimitRange) -> LimitRange {
    LimitRange::from_spec(&serde_json::json!(range.spec))
}

fn lock<T>(table: &Mutex<T>) -> MutexGuard<'_, T> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns what the table holds for a namespace, unless that may be out of date.
fn cached<T: Clone>(table: &Table<T>, namespace: &str) -> Option<Vec<T>> {
    let table = lock(table);
    let from = table.as_ref()?.range((namespace.to_owned(), String::new())..);
    let mut values = Vec::new();
    for (_, summary) in from.take_while(|((own, _), _)| own == namespace) {
        if summary.changed_at.is_some_and(|at| at.elapsed() <= DISTRUST_AFTER_CHANGE) {
            return None;
        }
        values.push(summary.value.clone());
    }
    Some(values)
}

async fn mirror<K, T>(api: Api<K>, table: &Table<T>, summarise: fn(&K) -> T)
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let key = |object: &K| (object.namespace().unwrap_or_else(|| object.name_any()), object.name_any());
    let summary = |object: &K, changed_at| Summary { value: summarise(object), changed_at };
    loop {
        let mut events = watcher(api.clone(), watcher::Config::default().page_size(PAGE_SIZE)).boxed();
        let mut listed = BTreeMap::new();
        while let Some(event) = events.next().await {
            let Ok(event) = event.inspect_err(|error| tracing::warn!("a watch failed: {error}")) else { break };
            let mut table = lock(table);
            match (event, table.as_mut()) {
                (Event::Init, _) => {
                    *table = None;
                    listed.clear();
                }
                (Event::InitApply(object), _) => {
                    listed.insert(key(&object), summary(&object, None));
                }
                (Event::InitDone, _) => *table = Some(std::mem::take(&mut listed)),
                (Event::Apply(object), Some(all)) => {
                    all.insert(key(&object), summary(&object, Some(Instant::now())));
                }
                (Event::Delete(object), Some(all)) => {
                    all.remove(&key(&object));
                }
                (Event::Apply(_) | Event::Delete(_), None) => {}
            }
        }
        // A new watch is started, since one that resumes gives no sign of having caught up.
        *lock(table) = None;
        tokio::time::sleep(DISTRUST_AFTER_CHANGE).await;
    }
}
