//! A client of Go's pprof from outside: at a URL, through a port-forward, or through the API server.

use std::sync::Arc;
use std::{fmt, io};

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use kube::client::ConfigExt;
use podspy_api::{Code, Kind, Problem, Settings};
use podspy_gopprof::{Absence, Body, Client, Fetched, Transport, get_over};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use crate::cluster::refusal::causes;
use crate::cluster::{Cluster, Pod};
use crate::input::MAX_PROFILE_BYTES;

#[derive(Clone)]
pub enum Place {
    Address {
        host: String,
        port: u16,
    },
    PodPort {
        cluster: Cluster,
        pod: Pod,
        port: u16,
    },
    /// Requests go to the API server with the user's credentials. `name` is what messages call the component.
    ApiServer {
        cluster: Cluster,
        name: String,
    },
}

#[derive(Clone)]
pub struct Route {
    place: Place,
    pub tls: Option<TlsConnector>,
    pub authorization: Option<HeaderValue>,
}

/// Which certificates a TLS connection accepts.
pub enum Trust {
    System,
    /// Only those that these CAs, given in DER, have signed.
    Roots(Vec<Vec<u8>>),
    Anyone,
}

impl Trust {
    pub fn connector(self) -> Result<TlsConnector, Problem> {
        let mut config = kube::Config::new(Uri::from_static("https://localhost"));
        config.accept_invalid_certs = matches!(self, Self::Anyone);
        config.root_cert = match self {
            Self::System => None,
            Self::Roots(roots) => Some(roots),
            Self::Anyone => Some(Vec::new()),
        };
        let tls = config.rustls_client_config().map_err(|error| Problem::internal("set up TLS", causes(&error)))?;
        Ok(Arc::new(tls).into())
    }
}

pub struct Pprof {
    client: Client<Route>,
    /// What to do about an empty block or mutex profile, where the user cannot change the program.
    pub contention_remedy: Option<&'static str>,
}

impl Pprof {
    pub async fn probe(route: &Route, prefix: &str) -> Result<Self, Absence> {
        let client = Client::new(route.clone(), prefix).distant().locate().await?;
        Ok(Self { client, contention_remedy: None })
    }

    pub fn route(&self) -> &Route {
        self.client.transport()
    }

    pub async fn capture(&self, settings: &Settings, stop: &CancellationToken) -> Result<(Vec<u8>, Fetched), Problem> {
        let mut bytes = Vec::new();
        let outcome = if matches!(self.route().place, Place::Address { .. }) {
            self.client.capture(settings, &mut bytes, MAX_PROFILE_BYTES, stop).await
        } else {
            // Through the API server a connection cannot be half closed, which is how Go is asked to end early.
            let never = CancellationToken::new();
            let fetching = self.client.capture(settings, &mut bytes, MAX_PROFILE_BYTES, &never);
            let outcome = stop.run_until_cancelled(fetching).await;
            outcome.unwrap_or_else(|| cut_off(settings.kind, &bytes))
        };
        match (outcome, self.contention_remedy.filter(|_| matches!(settings.kind, Kind::Block | Kind::Mutex))) {
            (Ok(fetched), _) => Ok((bytes, fetched)),
            (Err(problem), Some(remedy)) if problem.code == Code::ProfilingOff => {
                let message = format!("the {} profile of {} is empty. {remedy}", settings.kind, self.route());
                Err(Problem { message, ..problem })
            }
            (Err(problem), _) => Err(problem),
        }
    }
}

/// The outcome of a request that was dropped once these `bytes` had arrived.
fn cut_off(kind: Kind, bytes: &[u8]) -> Result<Fetched, Problem> {
    if kind == Kind::Trace && !bytes.is_empty() {
        let note = Problem::new(Code::Truncated, "the trace was cut off, so Go's tools may read only its beginning.");
        return Ok(Fetched { stopped_early: true, notes: vec![note], ..Fetched::default() });
    }
    let message = "Go sends a profile only at its end, and through the API server it cannot be asked to end early, so \
                   nothing is left. Ask for a shorter --duration.";
    Err(Problem::new(Code::Interrupted, message))
}

/// Returns the problem if it was the API server that refused or failed, and not what is behind it.
pub fn cluster_problem(absence: &Absence) -> Option<Problem> {
    let Absence::Broken(error) = absence else { return None };
    error.get_ref()?.downcast_ref::<Problem>().cloned()
}

impl Route {
    pub fn new(place: Place) -> Self {
        Self { place, tls: None, authorization: None }
    }

    async fn get_over(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        (host, port): (&str, u16),
        path: &str,
        stop: CancellationToken,
    ) -> io::Result<Response<Body>> {
        let mut request = Request::get(path).header(HOST, format!("{host}:{port}"));
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let Some(tls) = &self.tls else { return get_over(stream, request, stop).await };
        let name = ServerName::try_from(without_brackets(host).to_owned()).map_err(io::Error::other)?;
        get_over(tls.connect(name, stream).await?, request, stop).await
    }
}

/// A URL puts an IPv6 address in brackets.
fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

impl Transport for Route {
    async fn get(&self, path: &str, stop: CancellationToken) -> io::Result<Response<Body>> {
        match &self.place {
            Place::Address { host, port } => {
                self.get_over(TcpStream::connect((without_brackets(host), *port)).await?, (host, *port), path, stop)
                    .await
            }
            Place::PodPort { cluster, pod, port } => {
                let tunnel = cluster.tunnel(pod, *port).await.map_err(io::Error::other)?;
                self.get_over(tunnel, ("localhost", *port), path, CancellationToken::new()).await
            }
            Place::ApiServer { cluster, .. } => {
                let response = cluster.get_raw(path).await.map_err(io::Error::other)?;
                Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
            }
        }
    }

    fn has_credentials(&self) -> bool {
        self.authorization.is_some()
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Address { host, port } => write!(f, "{host}:{port}"),
            Place::PodPort { port, .. } => write!(f, "port {port}"),
            Place::ApiServer { name, .. } => f.write_str(name),
        }
    }
}
