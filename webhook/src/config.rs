//! The sidecar's settings, with the CA that the collector has published.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use podspy_inject::Config;
use tokio::sync::watch;

/// The server waits this long for the CA, since a pod that is injected without it never sends its captures.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the settings, which change whenever the collector publishes a CA.
pub async fn watch_collector_ca(client: &Client, mut config: Config) -> watch::Receiver<Arc<Config>> {
    let (sender, mut current) = watch::channel(Arc::new(config.clone()));
    let Some(collector) = config.collector.clone() else { return current };
    let named = watcher::Config::default().fields(&format!("metadata.name={}", collector.name));
    let maps = watcher(Api::<ConfigMap>::namespaced(client.clone(), &collector.namespace), named);
    tokio::spawn(maps.default_backoff().applied_objects().for_each(move |map| {
        match map {
            Ok(map) => {
                if let Some(collector) = &mut config.collector
                    && let Some(authority) = map.data.and_then(|mut data| data.remove(podspy_certs::PUBLISHED_KEY))
                {
                    collector.authority = authority;
                }
                sender.send_replace(Arc::new(config.clone()));
            }
            Err(error) => tracing::warn!("cannot read the collector's CA: {error}"),
        }
        std::future::ready(())
    }));
    let _ = tokio::time::timeout(FIRST_READ_TIMEOUT, current.changed()).await;
    current
}
