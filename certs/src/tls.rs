//! The choice of cryptography.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The one crypto provider that podspy and kube share.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is what kube and rcgen build with")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
