//! Where a user's credentials come from, in kubectl's order of precedence.

use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use kube::config::AuthProviderConfig;
use podspy_api::Problem;

use super::choice::Choice;
use super::exec;
use super::kubeconfig::{Cluster, Exec, Identity, unreadable};
use super::oidc::Oidc;
use super::options::Options;

/// The kubelet replaces a service account's token well before it expires.
const TOKEN_FILE_PERIOD: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Default)]
pub struct Credentials {
    /// The value of the `Authorization` header.
    pub authorization: Option<String>,
    pub identity: Option<Identity>,
    /// A provider other than `oidc`, which is left to kube.
    pub provider: Option<AuthProviderConfig>,
    pub expiry: Option<Timestamp>,
}

pub struct Source {
    /// What the kubeconfig itself holds.
    written: Credentials,
    renewal: Option<Renewal>,
}

enum Renewal {
    TokenFile(PathBuf),
    Oidc(Oidc),
    Plugin(Box<(Exec, Cluster)>),
}

impl Source {
    /// kubectl sends no credentials to a server that does not speak TLS.
    pub fn none() -> Self {
        Self { written: Credentials::default(), renewal: None }
    }

    pub fn of(choice: &Choice, options: &Options) -> Result<Self, Problem> {
        let user = &choice.user;
        let password = user.username.get().map(|name| basic(name, user.password.as_str()));
        let mut written = Credentials {
            authorization: user.token.get().map(bearer).or(password),
            identity: user.identity()?,
            ..Credentials::default()
        };
        let renewal = match (user.token_file.get(), &user.auth_provider, &user.exec) {
            (Some(path), ..) => Some(Renewal::TokenFile(path.into())),
            _ if written.authorization.is_some() => None,
            (_, Some(provider), _) if provider.name == "oidc" => Some(Renewal::Oidc(Oidc::new(choice, options))),
            (_, Some(provider), _) => {
                written.provider = Some(provider.clone());
                None
            }
            (_, _, Some(exec)) if written.identity.is_none() => {
                Some(Renewal::Plugin(Box::new((exec.clone(), choice.cluster.clone()))))
            }
            _ => None,
        };
        Ok(Self { written, renewal })
    }

    /// Whether `obtain` may give other credentials the next time.
    pub fn is_renewable(&self) -> bool {
        self.renewal.is_some()
    }

    /// Whether the first credentials are as old as the kubeconfig, and not made on demand.
    pub fn begins_stale(&self) -> bool {
        matches!(self.renewal, Some(Renewal::Oidc(_)))
    }

    pub async fn obtain(&mut self) -> Result<Credentials, Problem> {
        let mut expiry = None;
        match &mut self.renewal {
            None => {}
            Some(Renewal::TokenFile(path)) => {
                match fs::read_to_string(&path) {
                    Ok(token) => self.written.authorization = Some(bearer(&token)),
                    // A file may be removed once it has been read, so the last token stands.
                    Err(_) if self.written.authorization.is_some() => {}
                    Err(error) => return Err(unreadable(path, &error)),
                }
                expiry = Some(Timestamp::now() + TOKEN_FILE_PERIOD);
            }
            Some(Renewal::Oidc(oidc)) => self.written.authorization = Some(bearer(&oidc.next_token().await?)),
            Some(Renewal::Plugin(plugin)) => return exec::run(&plugin.0, &plugin.1).await,
        }
        Ok(Credentials { expiry, ..self.written.clone() })
    }
}

pub fn bearer(token: &str) -> String {
    format!("Bearer {}", token.trim())
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
}
