//! A CA that is never replaced, for clients whose trust is fixed for their lives.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::authority::{Authority, CERTIFICATE};
use crate::error::failed;
use crate::{Error, Serving};

/// The ConfigMap's key for the CA's certificate.
pub const PUBLISHED_KEY: &str = CERTIFICATE;
const CA_LIFE: SignedDuration = SignedDuration::from_hours(30 * 8760);
const LEAF_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);
const RECONCILE_INTERVAL: Duration = Duration::from_secs(600);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Runs for ever. The Secret and the ConfigMap have one name, and the chart makes both, empty.
pub async fn run_static_ca(client: Client, namespace: String, name: String, dns_name: String, serving: Arc<Serving>) {
    let secrets = Api::namespaced(client.clone(), &namespace);
    let maps = Api::namespaced(client, &namespace);
    loop {
        let outcome = reconcile(&secrets, &maps, &name, &dns_name, &serving).await;
        if let Some(error) = outcome.as_ref().err().filter(|error| !error.is_conflict()) {
            tracing::warn!(secret = name, "{error}");
        }
        tokio::time::sleep(if outcome.is_ok() { RECONCILE_INTERVAL } else { RETRY_INTERVAL }).await;
    }
}

async fn reconcile(
    secrets: &Api<Secret>,
    maps: &Api<ConfigMap>,
    name: &str,
    dns_name: &str,
    serving: &Serving,
) -> Result<(), Error> {
    let now = Timestamp::now();
    let secret = secrets.get(name).await.map_err(failed("read the Secret"))?;
    // A damaged CA is left for a person to repair, since running pods trust no other.
    let authority = match secret.data.as_ref().filter(|data| !data.is_empty()) {
        Some(data) => Authority::from_secret(data)?,
        None => {
            let authority = Authority::generate(now, CA_LIFE)?;
            let patch =
                json!({"metadata": {"resourceVersion": secret.resource_version()}, "data": authority.to_secret()});
            secrets.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(failed("store the CA"))?;
            authority
        }
    };
    let patch = Patch::Merge(json!({"data": {PUBLISHED_KEY: authority.anchors.to_pem()}}));
    maps.patch(name, &PatchParams::default(), &patch).await.map_err(failed("publish the CA"))?;
    serving.replace(authority.issue(dns_name, now, LEAF_LIFE)?);
    serving.set_published(true);
    Ok(())
}
