//! Go's pprof from outside: at a URL, through a port-forward, or through the API server.

use std::sync::Arc;
use std::{fmt, io};

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use kube::client::ConfigExt;
use podspy_api::options::PprofLocation;
use podspy_api::text::tidy;
use podspy_api::{Code, Kind, Problem, Settings};
use podspy_gopprof::ports::Search;
use podspy_gopprof::{Absence, Body, Client, Fetched, Transport, get_over};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use super::Options;
use crate::cluster::{Cluster, Pod, causes};
use crate::offline::LIMIT_BYTES;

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
    /// With the user's credentials. `name` is the component's.
    ApiServer {
        cluster: Cluster,
        name: String,
    },
}

#[derive(Clone)]
pub struct Route {
    pub place: Place,
    pub tls: Option<TlsConnector>,
    pub authorization: Option<HeaderValue>,
}

pub struct Go {
    client: Client<Route>,
    /// What to do about an empty block or mutex profile, where the user cannot change the program.
    pub contention_remedy: Option<&'static str>,
}

impl Go {
    pub async fn probe(route: &Route, prefix: &str) -> Result<Self, Absence> {
        let client = Client::new(route.clone(), prefix).distant();
        client.probe().await.map(|()| Self { client, contention_remedy: None })
    }

    pub async fn in_pod(
        cluster: &Cluster,
        pod: &Pod,
        location: PprofLocation,
        options: &Options,
    ) -> Result<Search<Self>, Problem> {
        let missed = |answer: &str| Ok(Search::missed(format!("port {location}"), answer));
        let place = Place::PodPort { cluster: cluster.clone(), pod: pod.clone(), port: location.port };
        let mut route = Route { place, tls: None, authorization: None };
        loop {
            let absence = match Self::probe(&route, &location.prefix).await {
                Ok(go) => return Ok(Search::Found(go)),
                Err(absence) => absence,
            };
            if let Some(problem) = cluster_problem(&absence) {
                return Err(problem);
            }
            match absence {
                // The API server has vouched for the tunnel's far end, and a pod's certificate never names localhost.
                Absence::SpeaksTls | Absence::Broken(_) if route.tls.is_none() => {
                    route.tls = Some(connector(None, true)?)
                }
                Absence::Answer(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
                    match (route.authorization.is_some(), options.authorization()?) {
                        (false, Some(token)) => route.authorization = Some(token),
                        (false, None) => return missed(&format!("answers {status}, so give --pprof-token")),
                        (true, _) => return missed(&format!("answers {status} to the token")),
                    }
                }
                Absence::Broken(_) => return missed("speaks neither HTTP nor HTTPS"),
                other => return missed(&other.to_string()),
            }
        }
    }

    pub fn route(&self) -> &Route {
        self.client.transport()
    }

    pub async fn capture(&self, settings: &Settings, stop: &CancellationToken) -> Result<(Vec<u8>, Fetched), Problem> {
        let mut bytes = Vec::new();
        let can_stop = matches!(self.route().place, Place::Address { .. });
        let never = CancellationToken::new();
        let fetching = self.client.capture(settings, &mut bytes, LIMIT_BYTES, if can_stop { stop } else { &never });
        let outcome = if can_stop { Some(fetching.await) } else { stop.run_until_cancelled(fetching).await };
        match outcome {
            Some(Err(problem)) if problem.code == Code::ProfilingOff => Err(match self.contention_remedy {
                Some(remedy) => Problem::new(
                    problem.code,
                    format!("the {} profile of {} is empty. {remedy}", settings.kind, self.route()),
                ),
                None => problem,
            }),
            Some(outcome) => outcome.map(|fetched| (bytes, fetched)),
            None if settings.kind == Kind::Trace && !bytes.is_empty() => {
                let note =
                    Problem::new(Code::Truncated, "the trace was cut off, so Go's tools may read only its beginning.");
                Ok((bytes, Fetched { stopped_early: true, notes: vec![note], ..Fetched::default() }))
            }
            None => {
                let message = "Go sends a profile only at its end, and through the API server it cannot be asked to end \
                               early, so nothing is left. Ask for a shorter --duration.";
                Err(Problem::new(Code::Interrupted, message))
            }
        }
    }
}

/// Why the request never left the API server.
pub fn cluster_problem(absence: &Absence) -> Option<Problem> {
    let Absence::Broken(error) = absence else { return None };
    error.get_ref()?.downcast_ref::<Problem>().cloned()
}

impl Options {
    pub(super) fn authorization(&self) -> Result<Option<HeaderValue>, Problem> {
        let Some(token) = self.pprof_token.as_deref().map(tidy).filter(|token| !token.is_empty()) else {
            return Ok(None);
        };
        let header = HeaderValue::from_str(&format!("Bearer {}", token.trim_start_matches("Bearer ")));
        let mut header = header.map_err(|_| Problem::bad_setting("the token must be one line of plain text."))?;
        header.set_sensitive(true);
        Ok(Some(header))
    }

    pub(super) fn connector(&self) -> Result<TlsConnector, Problem> {
        let read = |path| {
            let roots = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let roots = roots.ok().filter(|roots| !roots.is_empty());
            roots.map(|roots| roots.iter().map(|root| root.to_vec()).collect()).ok_or_else(|| {
                Problem::new(Code::BadFile, "--pprof-ca must name a readable file of certificates in PEM.")
            })
        };
        connector(self.pprof_ca.as_ref().map(read).transpose()?, self.pprof_insecure)
    }
}

/// With no `roots`, the system's.
fn connector(roots: Option<Vec<Vec<u8>>>, trusts_any: bool) -> Result<TlsConnector, Problem> {
    let mut config = kube::Config::new(Uri::from_static("https://localhost"));
    config.root_cert = roots.or_else(|| trusts_any.then(Vec::new));
    config.accept_invalid_certs = trusts_any;
    let tls = config.rustls_client_config().map_err(|error| Problem::internal("set up TLS", causes(&error)))?;
    Ok(Arc::new(tls).into())
}

impl Route {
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
        let name = ServerName::try_from(bare(host).to_owned()).map_err(io::Error::other)?;
        get_over(tls.connect(name, stream).await?, request, stop).await
    }
}

/// Without the brackets of an IPv6 address.
fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

impl Transport for Route {
    async fn get(&self, path: &str, stop: CancellationToken) -> io::Result<Response<Body>> {
        match &self.place {
            Place::Address { host, port } => {
                self.get_over(TcpStream::connect((bare(host), *port)).await?, (host, *port), path, stop).await
            }
            Place::PodPort { cluster, pod, port } => {
                let tunnel = cluster.tunnel(pod, *port).await.map_err(io::Error::other)?;
                self.get_over(tunnel, ("localhost", *port), path, CancellationToken::new()).await
            }
            Place::ApiServer { cluster, .. } => {
                let request = Request::get(path).body(kube::client::Body::empty()).map_err(io::Error::other)?;
                let response = cluster.client.send(request).await;
                let response = response.map_err(|error| io::Error::other(cluster.explain(&error)))?;
                Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
            }
        }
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
