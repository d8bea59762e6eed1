//! The certificate in use. Each new connection takes the current one, so a change needs no restart.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use jiff::Timestamp;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::leaf::Leaf;

#[derive(Debug, Default)]
pub struct Serving {
    leaf: RwLock<Option<Leaf>>,
    is_published: AtomicBool,
}

impl Serving {
    /// Tells whether a client would accept the certificate at that moment.
    pub fn trust_probe(self: Arc<Self>) -> impl Fn() -> bool + Clone {
        move || {
            self.is_published.load(Ordering::Relaxed) && self.expiry().is_some_and(|expiry| expiry > Timestamp::now())
        }
    }

    pub fn server_config(self: Arc<Self>) -> Result<Arc<rustls::ServerConfig>, rustls::Error> {
        let builder =
            rustls::ServerConfig::builder_with_provider(crate::crypto()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_no_client_auth().with_cert_resolver(self)))
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        self.leaf().map(|leaf| leaf.validity.until)
    }

    pub(crate) fn leaf(&self) -> Option<Leaf> {
        self.leaf.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn replace(&self, leaf: Leaf) {
        *self.leaf.write().unwrap_or_else(PoisonError::into_inner) = Some(leaf);
    }

    pub(crate) fn set_published(&self, is_published: bool) {
        self.is_published.store(is_published, Ordering::Relaxed);
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.leaf().map(|leaf| leaf.key)
    }
}
