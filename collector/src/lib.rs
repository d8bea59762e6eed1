//! Takes captures from sidecars: Events, the archive, and export to Pyroscope. What a sidecar sends is untrusted.

mod archive;
mod backend;
mod browse;
mod events;
mod identity;
mod limits;
mod metrics;
mod pyroscope;
mod retention;
mod server;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use podspy_api::quantity::Quantity;

use crate::archive::Archive;
use crate::identity::Identities;
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::pyroscope::Pyroscope;
use crate::retention::Retention;

/// podspy's collector. The Helm chart sets all of this.
#[derive(clap::Parser)]
#[command(version)]
pub struct Args {
    #[arg(long)]
    namespace: String,
    /// The name of its Service, and of the Secret and the ConfigMap of its CA.
    #[arg(long)]
    name: String,
    #[arg(long, default_value_t = 8443)]
    port: u16,
    /// The port for probes and metrics, in plain HTTP.
    #[arg(long, default_value_t = 8080)]
    admin_port: u16,
    /// A folder, or s3://, gs:// or az:// with a bucket and a prefix. Credentials come from the environment.
    #[arg(long)]
    archive: String,
    #[arg(long, value_parser = humantime::parse_duration)]
    retention_age: Duration,
    #[arg(long)]
    retention_size: Quantity,
    #[command(flatten)]
    pyroscope: pyroscope::Args,
}

struct Collector {
    client: kube::Client,
    archive: Archive,
    identities: Identities,
    limits: Limits,
    retention: Retention,
    pyroscope: Option<Pyroscope>,
    metrics: Metrics,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        tracing_subscriber::fmt().json().flatten_event(true).with_max_level(tracing::Level::INFO).init();
        // This fails only if a provider is installed already.
        let _ = Arc::unwrap_or_clone(podspy_certs::crypto()).install_default();
        let client = kube::Client::try_default().await.context("cannot find the API server. Run this in a pod")?;
        let metrics = Metrics::default();
        let collector = Collector {
            archive: Archive::open(&self.archive)
                .with_context(|| format!("cannot use {} as the archive", self.archive))?,
            identities: Identities::new(client.clone()),
            limits: Limits::default(),
            retention: Retention::new(self.retention_age, self.retention_size.units()),
            pyroscope: Pyroscope::start(&self.pyroscope, metrics.clone())?,
            metrics,
            client,
        };
        server::run(Arc::new(collector), &self).await
    }
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
