//! Puts a client together: TCP, the proxy, TLS, and the headers that say who is asking.

use std::env;
use std::error::Error;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::client::retry::RetryPolicy;
use podspy_api::Problem;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tower::retry::RetryLayer;
use tower::{BoxError, ServiceBuilder};

use super::choice::Choice;
use super::credentials::{Credentials, basic};
use super::kubeconfig::Identity;
use super::proxy::{Protocol, Proxy};
use super::unusable;
use crate::cluster::refusal::causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// All that stays the same when the credentials are renewed.
pub struct Transport {
    /// The server, and whom to impersonate.
    config: kube::Config,
    tls: ClientConfig,
    tls_server_name: Option<ServerName<'static>>,
    proxy: Option<Proxy>,
}

impl Transport {
    pub fn new(choice: &Choice) -> Result<Self, Problem> {
        let Choice { cluster, user, .. } = choice;
        let mut config = kube::Config::new(choice.server()?);
        config.auth_info.impersonate = user.as_user.get().map(str::to_owned);
        config.auth_info.impersonate_uid = user.as_uid.get().map(str::to_owned);
        config.auth_info.impersonate_groups = user.as_groups.clone();
        config.auth_info.impersonate_user_extra = user.as_user_extra.clone().map(|extra| extra.into_iter().collect());
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
        config.root_cert = match cluster.authorities()? {
            Some(pem) => Some(certificates(&pem, "certificate-authority")?.iter().map(|der| der.to_vec()).collect()),
            // A machine may have no roots of its own, and none are needed here.
            None if config.accept_invalid_certs => Some(Vec::new()),
            None => None,
        };
        let tls_server_name = cluster.tls_server_name.get().map(|name| ServerName::try_from(name.to_owned()));
        Ok(Self {
            tls: config.rustls_client_config().map_err(|error| rejected(&error))?,
            tls_server_name: tls_server_name.transpose().map_err(|error| unusable(error, "Mend tls-server-name"))?,
            proxy: Proxy::choose(&config.cluster_url, cluster.proxy_url.get(), |name| env::var(name).ok())?,
            config,
        })
    }

    pub fn has_tls(&self) -> bool {
        self.config.cluster_url.scheme_str() == Some("https")
    }

    pub fn client(&self, credentials: Credentials) -> Result<kube::Client, Problem> {
        let mut config = self.config.clone();
        config.auth_info.auth_provider = credentials.provider;
        if let Some(value) = &credentials.authorization {
            config.headers.push((AUTHORIZATION, secret_header(value)?));
        }
        let mut tls = self.tls.clone();
        // Clones share their sessions, and a resumed session would keep the certificate that it began with.
        tls.resumption = rustls::client::Resumption::default();
        if let Some(identity) = &credentials.identity {
            tls.client_auth_cert_resolver = Arc::new(load(identity, &tls)?);
        }

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let Some(proxy) = &self.proxy else { return assemble(&config, self.secure(tcp, &tls)) };
        if proxy.protocol == Protocol::Socks5 {
            let mut socks = SocksV5::new(proxy.address.clone(), tcp);
            if let Some((user, password)) = proxy.user_and_password.clone() {
                socks = socks.with_auth(user, password);
            }
            return assemble(&config, self.secure(socks, &tls));
        }
        // As in Go, a proxy that speaks TLS is held to the cluster's settings for TLS.
        let mut tunnel = Tunnel::new(proxy.address.clone(), self.secure(tcp, &tls));
        if let Some((user, password)) = &proxy.user_and_password {
            tunnel = tunnel.with_auth(secret_header(&basic(user, password))?);
        }
        assemble(&config, self.secure(tunnel, &tls))
    }

    /// Adds TLS to those of the `connector`'s connections whose address asks for it.
    fn secure<C>(&self, connector: C, tls: &ClientConfig) -> HttpsConnector<C> {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        if let Some(name) = &self.tls_server_name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        builder.enable_http1().wrap_connector(connector)
    }
}

/// Names the server in a message, with the proxy if there is one.
impl Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = &self.config.cluster_url;
        match &self.proxy {
            Some(proxy) => write!(f, "{server} through {proxy}"),
            None => write!(f, "{server}"),
        }
    }
}

fn assemble(
    config: &kube::Config,
    connector: impl Connect + Clone + Send + Sync + 'static,
) -> Result<kube::Client, Problem> {
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let client = builder.pool_timer(TokioTimer::new()).build::<_, kube::client::Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(RetryLayer::new(RetryPolicy::server_retry()))
        .option_layer(config.auth_layer().map_err(|error| rejected(&error))?)
        .layer(config.extra_headers_layer().map_err(|error| rejected(&error))?)
        .map_err(BoxError::from)
        .service(client);
    Ok(kube::Client::new(service, &config.default_namespace))
}

/// rustls's usual way parses the certificate, and so refuses X.509 version 1, which `openssl x509 -req` long made.
fn load(Identity { certificate, key }: &Identity, tls: &ClientConfig) -> Result<SingleCertAndKey, Problem> {
    let remedy = "Use an unencrypted key in PEM: RSA of 2,048 to 4,096 bits, ECDSA on P-256 or P-384, or Ed25519";
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| unusable("the client key cannot be read", remedy))?;
    let key = tls.crypto_provider().key_provider.load_private_key(key);
    let key = key.map_err(|_| unusable("the client key is of a kind that is not supported", remedy))?;
    Ok(CertifiedKey::new(certificates(certificate, "client certificate")?, key).into())
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().collect();
    if found.is_empty() {
        return Err(unusable(format!("the {what} holds no certificate"), "Give one in PEM"));
    }
    Ok(found)
}

fn secret_header(value: &str) -> Result<HeaderValue, Problem> {
    let header = HeaderValue::from_str(value);
    let mut header = header.map_err(|_| unusable("the token has a control character in it", "Put it on one line"))?;
    header.set_sensitive(true);
    Ok(header)
}

fn rejected(error: &dyn Error) -> Problem {
    unusable(causes(error), "Check that kubectl get pods works")
}
