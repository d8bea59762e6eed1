//! A self-renewing CA in one Secret, serving certificates from it, and the `caBundle` that trusts them.
//!
//! Every replica runs the same loop, and there is no leader: the API server's optimistic locking settles races.

mod authority;
mod bundle;
mod keeper;
mod lasting;
mod leaf;
mod serving;

pub use bundle::Bundle;
pub use keeper::{Config, Source, bundles_of, keep};
pub use lasting::{PUBLISHED_KEY, keep_lasting};
pub use serving::Serving;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The one crypto provider that podspy and kube share.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is what kube and rcgen build with")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {doing}: {source}")]
    Api { doing: &'static str, source: Box<kube::Error> },
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error(
        "the certificate cannot be served: {0}. It must be valid now, name its Service, match its key and be signed by ca.crt"
    )]
    Unusable(#[from] rustls::Error),
    #[error("the Secret has no usable {0}")]
    Missing(&'static str),
}

impl Error {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Api { source, .. } if matches!(&**source, kube::Error::Api(status) if status.code == 409))
    }
}
