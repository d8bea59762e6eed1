//! Gets to the API server as kubectl would.
//!
//! kube's own loader is not used, because it parts from kubectl over missing files, empty values, proxies and every
//! kind of credential that expires.

mod choice;
mod credentials;
mod exec;
mod kubeconfig;
mod oidc;
mod options;
mod proxy;
mod session;
mod transport;

use std::fmt::Display;

use podspy_api::{Code, Problem};

pub use self::options::Options;
pub use self::session::Session;

/// The contexts that `--context` can name.
pub fn context_names(options: &Options) -> Vec<String> {
    kubeconfig::Kubeconfig::load(options.file()).map(|loaded| loaded.contexts.into_keys().collect()).unwrap_or_default()
}

fn unusable(cause: impl Display, remedy: &str) -> Problem {
    Problem::new(Code::Unreachable, format!("cannot use the kubeconfig: {cause}. {remedy}."))
}
