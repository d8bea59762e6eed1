//! The loop that keeps the Secret, the `caBundle` and the served certificate in step.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration as Registration;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::authority::Authority;
use crate::error::failed;
use crate::leaf::Leaf;
use crate::{Bundle, Error, Serving};

/// How long a CA is published before it is used: each API server reads the bundle from a cache.
const PROPAGATION_DELAY: Duration = Duration::from_secs(3);
/// How long after that an earlier CA stays, for a replica that is slow to follow.
const RETIREMENT_DELAY: Duration = Duration::from_secs(600);
const MAX_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(20);
const MANAGER: &str = "podspy-webhook";

#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// The Secret holds a CA that podspy makes and renews.
    Own { ca_life: SignedDuration, leaf_life: SignedDuration },
    /// The Secret holds a serving certificate from cert-manager or the user, and is only read.
    Supplied,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub namespace: String,
    pub secret: String,
    /// The name of the MutatingWebhookConfiguration.
    pub registration: String,
    pub dns_name: String,
    pub source: Source,
}

struct Reconciler {
    config: Config,
    secrets: Api<Secret>,
    registrations: Api<Registration>,
    serving: Arc<Serving>,
    /// The newest CA, and when we first saw it published.
    published: Option<(Bundle, Instant)>,
}

/// Runs for ever. While the API server is away, the last certificate stays in use.
pub async fn run(client: Client, config: Config, serving: Arc<Serving>) {
    let secrets = Api::namespaced(client.clone(), &config.namespace);
    let registrations = Api::all(client);
    let mut changes = stream::select(changes(&secrets, &config.secret), changes(&registrations, &config.registration));
    let mut reconciler = Reconciler { config, secrets, registrations, serving, published: None };
    loop {
        let pause = match timeout(RECONCILE_TIMEOUT, reconciler.reconcile()).await {
            Ok(Ok(pause)) => pause,
            // Another replica was first, and its change is on its way.
            Ok(Err(error)) if error.is_conflict() => RETRY_INTERVAL / 10,
            Ok(Err(error)) => {
                tracing::warn!(secret = reconciler.config.secret, "{error}");
                RETRY_INTERVAL
            }
            Err(_) => {
                tracing::warn!("the API server did not answer in time about the certificates");
                RETRY_INTERVAL
            }
        };
        tokio::select! {
            _ = changes.next() => {}
            () = sleep(pause) => {}
        }
    }
}

fn changes<K>(api: &Api<K>, name: &str) -> BoxStream<'static, ()>
where
    K: Resource + Clone + std::fmt::Debug + Send + k8s_openapi::serde::de::DeserializeOwned + 'static,
{
    // The selector is what lets a Role limit the watch to this one object.
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    watcher(api.clone(), config).default_backoff().map(drop).boxed()
}

impl Reconciler {
    /// Returns how long it will be until something is due.
    async fn reconcile(&mut self) -> Result<Duration, Error> {
        let now = Timestamp::now();
        let registration = self
            .registrations
            .get(&self.config.registration)
            .await
            .map_err(failed("read the webhook's registration"))?;
        let in_use = self.serving.leaf();
        let newest = self.newest_leaf(&registration, in_use.as_ref(), now).await;

        // Even with a broken Secret, what is being served must stay trusted.
        let needed: Vec<_> = in_use.iter().chain(&newest).map(|leaf| &leaf.anchors).collect();
        let since =
            self.published.take().filter(|(anchors, _)| newest.as_ref().is_ok_and(|leaf| leaf.anchors == *anchors));
        let may_retire = since.as_ref().is_some_and(|(_, since)| since.elapsed() > RETIREMENT_DELAY);
        let bundles = bundles_of(&registration);
        let all_include = |anchors: &Bundle| bundles.iter().all(|bundle| bundle.includes(anchors));
        if let Err(error) = self.publish(&registration, &bundles, &needed, may_retire, now).await {
            if !error.is_conflict() {
                self.serving.set_published(in_use.is_some_and(|leaf| all_include(&leaf.anchors)));
            }
            return Err(error);
        }
        self.serving.set_published(true);

        let newest = newest?;
        let since = since.filter(|(anchors, _)| all_include(anchors)).map_or_else(Instant::now, |(_, since)| since);
        self.published = Some((newest.anchors.clone(), since));
        if let Some(remaining) = PROPAGATION_DELAY.checked_sub(since.elapsed()) {
            return Ok(remaining);
        }
        let until_renewal = Duration::try_from(newest.next_renewal().duration_since(now)).unwrap_or(MAX_INTERVAL);
        if in_use.is_none_or(|leaf| leaf.key.cert != newest.key.cert) {
            tracing::info!(expires = %newest.validity.until, "serving a new certificate");
            self.serving.replace(newest);
        }
        Ok(until_renewal.clamp(RETRY_INTERVAL, MAX_INTERVAL))
    }

    /// Returns the certificate that should be served once its CA is trusted. It is `in_use` if that is still right.
    async fn newest_leaf(
        &self,
        registration: &Registration,
        in_use: Option<&Leaf>,
        now: Timestamp,
    ) -> Result<Leaf, Error> {
        let Config { secret: name, dns_name, .. } = &self.config;
        let secret = self.secrets.get_opt(name).await.map_err(failed("read the Secret"))?;
        let data = secret.as_ref().and_then(|secret| secret.data.clone()).unwrap_or_default();
        let Source::Own { ca_life, leaf_life } = self.config.source else {
            return Leaf::from_secret(&data, dns_name, now);
        };

        let stored = Authority::from_secret(&data).and_then(|authority| {
            let kept = in_use.filter(|leaf| leaf.anchors == authority.anchors && now < leaf.validity.renewal());
            // The leaf is dated no earlier than the CA, which a replica whose clock is ahead may have made.
            let leaf = kept
                .cloned()
                .map_or_else(|| authority.issue(dns_name, now.max(authority.validity.from), leaf_life), Ok)?;
            Ok((authority.validity.renewal(), leaf))
        });
        let reason = match stored {
            Ok((renewal, leaf)) if now < renewal => return Ok(leaf),
            Ok(_) => "it has reached two thirds of its life".to_owned(),
            Err(_) if secret.is_none() => "there was none".to_owned(),
            Err(error) => error.to_string(),
        };
        let authority = Authority::generate(now, ca_life)?;
        self.store(&authority, secret, registration).await?;
        tracing::info!(reason, expires = %authority.validity.until, "made a new CA");
        authority.issue(dns_name, now, leaf_life)
    }

    /// Fails with a conflict if another replica has written since `old` was read.
    async fn store(&self, authority: &Authority, old: Option<Secret>, owner: &Registration) -> Result<(), Error> {
        let name = &self.config.secret;
        let data = authority.to_secret();
        let (params, patch) = match old {
            Some(old) => (
                patch_params(),
                Patch::Merge(json!({"metadata": {"resourceVersion": old.resource_version()}, "data": data})),
            ),
            // The Secret is created by an apply, since a Role can limit that to one name and cannot so limit a POST.
            // Each apply has a field manager of its own, so that it conflicts with any other replica's.
            None => {
                let metadata = json!({
                    "name": name,
                    "ownerReferences": [owner.owner_ref(&())],
                    "labels": {"app.kubernetes.io/managed-by": MANAGER},
                });
                let manager = format!("{MANAGER}-{}", Timestamp::now().as_nanosecond());
                (
                    PatchParams::apply(&manager),
                    Patch::Apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})),
                )
            }
        };
        self.secrets.patch(name, &params, &patch).await.map(drop).map_err(failed("store the CA"))
    }

    async fn publish(
        &self,
        registration: &Registration,
        bundles: &[Bundle],
        needed: &[&Bundle],
        may_retire: bool,
        now: Timestamp,
    ) -> Result<(), Error> {
        let all = Bundle(bundles.iter().flat_map(|bundle| bundle.0.iter().cloned()).collect());
        let revised = all.revised(needed, may_retire, now);
        if needed.is_empty() || bundles.iter().all(|bundle| *bundle == revised) {
            return Ok(());
        }
        let pem = ByteString(revised.to_pem().into_bytes());
        let webhooks = registration.webhooks.iter().flatten();
        let webhooks: Vec<_> =
            webhooks.map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": pem}})).collect();
        let patch = Patch::Strategic(
            json!({"metadata": {"resourceVersion": registration.resource_version()}, "webhooks": webhooks}),
        );
        self.registrations
            .patch(&self.config.registration, &patch_params(), &patch)
            .await
            .map_err(failed("set the caBundle"))?;
        tracing::info!(certificates = revised.0.len(), "published the caBundle");
        Ok(())
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() }
}

/// Returns the `caBundle` of each webhook of a registration.
pub fn bundles_of(registration: &Registration) -> Vec<Bundle> {
    let pems = registration.webhooks.iter().flatten().map(|webhook| webhook.client_config.ca_bundle.as_ref());
    pems.map(|pem| pem.map_or_else(Bundle::default, |pem| Bundle::parse(&pem.0))).collect()
}
