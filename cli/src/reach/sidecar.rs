//! A client of a sidecar, injected or visiting, or of the collector, which answers alike. What it sends is untrusted.

use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::{Method, Request};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use podspy_api::visit::Secret;
use podspy_api::{CaptureId, Code, Problem, Record, layout};
use podspy_gopprof::ports::Misses;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, timeout};

use super::{ephemeral, secrets};
use crate::cluster::{Cluster, Pod, Tunnel, causes};
use crate::offline::LIMIT_BYTES;
use crate::{items, text};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);
/// A container runs a moment before it listens, and the kubelet reports its end a moment late.
const SETTLING: Duration = Duration::from_secs(8);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Sidecar {
    cluster: Cluster,
    pub pod: Pod,
    /// Its container's.
    pub name: String,
    port: u16,
    secret: Option<Secret>,
    /// The one container that a visitor sees.
    visited: Option<String>,
    /// What the pod's ports answered, if that is why it was added.
    pub tried_from_outside: Misses,
}

impl Sidecar {
    /// The injected one, and the visitors that run and will answer this user.
    pub async fn all_of(cluster: &Cluster, pod: &Pod) -> Result<Vec<Self>, Problem> {
        let mut found = Vec::from_iter(Self::injected(cluster, pod).await?);
        for container in items(&pod.object["spec"]["ephemeralContainers"]) {
            let (name, visit) = (text(&container["name"]), ephemeral::visit_of(container));
            let Some(visit) = visit.filter(|_| container["command"][0] == layout::PROGRAM) else { continue };
            let secret = visit.secret_sha256.as_deref().and_then(secrets::find);
            if ephemeral::obstacle(pod, name).is_none() && secret.is_some() == visit.secret_sha256.is_some() {
                // It may be on its way in, or out.
                match ephemeral::wait_until_running(cluster, pod, name).await {
                    Ok(pod) => match Self::visitor(cluster, &pod, container, secret).await {
                        Err(problem) if problem.code == Code::Forbidden => return Err(problem),
                        outcome => found.extend(outcome.ok()),
                    },
                    Err(_) => continue,
                }
            }
        }
        Ok(found)
    }

    /// Returns once it answers.
    pub async fn visitor(
        cluster: &Cluster,
        pod: &Pod,
        container: &Value,
        secret: Option<Secret>,
    ) -> Result<Self, Problem> {
        let visit = ephemeral::visit_of(container).unwrap_or_default();
        let name = text(&container["name"]).to_owned();
        let sidecar = Self { name, secret, visited: Some(visit.container), ..Self::on(cluster, pod, visit.port) };
        sidecar.read("/healthz", HEALTH_TIMEOUT).await.map(|_| sidecar)
    }

    async fn injected(cluster: &Cluster, pod: &Pod) -> Result<Option<Self>, Problem> {
        let first = match podspy_inject::sidecar_port(&pod.object) {
            Some(port) => pod.require_running(layout::CONTAINER).map(|()| port)?,
            None if pod.object.is_null() => layout::DEFAULT_PORT,
            None => return Ok(None),
        };
        for port in first..=first.saturating_add(layout::SPARE_PORTS) {
            let sidecar = Self::on(cluster, pod, port);
            match sidecar.exchange(Method::GET, "/healthz", HEALTH_TIMEOUT).await {
                Ok(_) => return Ok(Some(sidecar)),
                // Something else has this port, so the sidecar has taken a later one.
                Err(problem) if problem.code == Code::Unreachable => {}
                Err(problem) if problem.code == Code::NotRunning => break,
                Err(problem) => return Err(problem),
            }
        }
        if pod.object.is_null() {
            // For the refusal, which names the right.
            return cluster.reread(pod).await.map(|_| None);
        }
        let sidecar = Self::on(cluster, pod, first);
        sidecar.read("/healthz", HEALTH_TIMEOUT).await.map(|_| Some(sidecar))
    }

    fn on(cluster: &Cluster, pod: &Pod, port: u16) -> Self {
        let (cluster, pod, name) = (cluster.clone(), pod.clone(), layout::CONTAINER.to_owned());
        Self { cluster, pod, name, port, secret: None, visited: None, tried_from_outside: Misses::default() }
    }

    /// Another of podspy's servers, which answers in the same way.
    pub fn at(cluster: &Cluster, pod: &Pod, container: &str, port: u16) -> Self {
        Self { name: container.to_owned(), ..Self::on(cluster, pod, port) }
    }

    pub fn is_visitor(&self) -> bool {
        self.visited.is_some()
    }

    pub fn sees(&self, container: &str) -> bool {
        self.visited.as_ref().is_none_or(|visited| visited == container)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Problem> {
        parse(&self.read(path, ANSWER_TIMEOUT).await?)
    }

    /// Sent once, as it may have arrived although no answer came.
    pub async fn post(&self, path: &str) -> Result<Record, Problem> {
        match self.exchange(Method::POST, path, ANSWER_TIMEOUT).await {
            Err(problem) if is_transient(&problem) => {
                Err(self.read("/healthz", HEALTH_TIMEOUT).await.err().unwrap_or(problem))
            }
            answer => parse(&answer?),
        }
    }

    /// pprof, or Go's trace or text dump.
    pub async fn result(&self, id: CaptureId) -> Result<Vec<u8>, Problem> {
        self.download(&format!("/v1/captures/{id}/profile?format=raw")).await
    }

    pub async fn download(&self, path: &str) -> Result<Vec<u8>, Problem> {
        Ok(self.read(path, DOWNLOAD_TIMEOUT).await?.into())
    }

    /// A connection that is ready for HTTP.
    pub async fn connect(&self) -> Result<Tunnel, Problem> {
        let mut tunnel = self.cluster.tunnel(&self.pod, self.port).await?;
        if let Some(secret) = &self.secret {
            // If the tunnel has ended, reading says why.
            let _ = tunnel.write_all(secret.greeting()).await;
        }
        Ok(tunnel)
    }

    /// Outlasts a dropped connection and a restart of its server, and says why if its container has gone.
    async fn read(&self, path: &str, patience: Duration) -> Result<Bytes, Problem> {
        let mut failing_since = None;
        loop {
            match self.exchange(Method::GET, path, patience).await {
                Err(problem) if is_transient(&problem) => {
                    let pod = self.cluster.reread(&self.pod).await;
                    if let Some(obstacle) = pod.ok().and_then(|pod| ephemeral::obstacle(&pod, &self.name)) {
                        return Err(obstacle);
                    }
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > SETTLING {
                        return Err(problem);
                    }
                    sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn exchange(&self, method: Method, path: &str, patience: Duration) -> Result<Bytes, Problem> {
        let tunnel = self.connect().await?;
        let exchange = async {
            let request = Request::builder().method(method).uri(path).header(HOST, "localhost");
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(tunnel)).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request.body(Empty::<Bytes>::new())?).await?.into_parts();
            if !head.headers.contains_key(layout::VERSION_HEADER) {
                return Err("something else has its port".into());
            }
            let body = Limited::new(body, LIMIT_BYTES as usize).collect().await?.to_bytes();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>((head.status, body))
        };
        let (status, body) =
            timeout(patience, exchange).await.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
                let cause = causes(&*error);
                let code = if cause.contains("refused") { Code::NotRunning } else { Code::Unreachable };
                let (pod, name, port) = (&self.pod.name, &self.name, self.port);
                Problem::new(
                    code,
                    format!("podspy does not answer on port {port} ({cause}). See kubectl logs {pod} -c {name}."),
                )
            })?;
        if status.is_success() {
            return Ok(body);
        }
        let failure: Value = parse(&body)?;
        Err(Problem::new(
            serde_json::from_value(failure["code"].clone()).unwrap_or(Code::Unknown),
            text(&failure["detail"]),
        ))
    }
}

fn is_transient(problem: &Problem) -> bool {
    matches!(problem.code, Code::Unreachable | Code::NotRunning)
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(body).map_err(|error| {
        Problem::new(
            Code::Internal,
            format!("cannot read podspy's answer ({error}). If the cluster's podspy is newer, update this plugin."),
        )
    })
}
