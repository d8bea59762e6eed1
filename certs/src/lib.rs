//! A self-renewing CA in one Secret, serving certificates from it, and the `caBundle` that trusts them.
//!
//! Every replica runs the same loop, and there is no leader: the API server's optimistic locking settles races.

mod authority;
mod bundle;
mod error;
mod leaf;
mod reconcile;
mod serving;
mod static_ca;
mod tls;

pub use bundle::Bundle;
pub use error::Error;
#[doc(hidden)]
pub use reconcile::run as keep;
pub use reconcile::{Config, Source, bundles_of, run};
pub use serving::Serving;
#[doc(hidden)]
pub use static_ca::run_static_ca as keep_lasting;
pub use static_ca::{PUBLISHED_KEY, run_static_ca};
pub use tls::crypto;
