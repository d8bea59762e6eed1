//! A client of a sidecar, or of the collector, which answers in the same way. What either sends is untrusted.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, USER_AGENT};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use podspy_api::archive::UNREADABLE_HEADER;
use podspy_api::attach::Access;
use podspy_api::forecast::Forecast;
use podspy_api::visit::Secret;
use podspy_api::{CaptureId, Code, Engine, Problem, Record, Settings, Target, Vitals, compat, keys, layout, vitals};
use podspy_gopprof::{root_error_kind, send_over};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::refusal::causes;
use crate::cluster::{Cluster, Pod, Tunnel};
use crate::input::MAX_PROFILE_BYTES;
use crate::result::{Captured, Via};
use crate::terminal::say;

/// A server takes a client without this header for the first release's plugin, and hides newer kinds from it.
const PLUGIN: &str = concat!("kubectl-podspy/", env!("CARGO_PKG_VERSION"));
/// Follows a remedy that is meant for the injected sidecar.
const NO_RESOURCES: &str = "An ephemeral container has no resources of its own, so first label the pod's template \
                            profile=enabled for a sidecar that has.";
const TOO_OLD_FOR_GO: &str = "This sidecar is too old to read that from Go's memory. Add --engine go-memory, to \
                              read it from an ephemeral container.";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);
/// A container runs a moment before it listens, and the kubelet reports its end a moment late.
const RETRY_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Sidecar {
    cluster: Cluster,
    pub pod: Pod,
    /// The name of the container that the server runs in.
    pub container: String,
    port: u16,
    secret: Option<Secret>,
    /// An ephemeral sidecar sees only this container. An injected one sees the whole pod.
    target_container: Option<String>,
}

/// The body of an answer that is not a success.
#[derive(Deserialize)]
struct Failure {
    code: Option<Code>,
    detail: Option<String>,
}

/// An entry of `/v1/targets`, as far as its use of CPU goes.
#[derive(Deserialize)]
pub struct Process {
    pub pid: u32,
    pub cpu_seconds: f64,
}

/// An entry of `/v1/targets`, as far as attaching goes.
#[derive(Deserialize)]
pub struct AppProcess {
    #[serde(flatten)]
    pub target: Target,
    /// A sidecar that is too old to attach gives none.
    pub access: Option<Access>,
}

pub struct Listed<T> {
    pub entries: Vec<T>,
    /// How many more there are, which the server or this plugin cannot read. The newest may be among them.
    pub unreadable: usize,
}

impl Sidecar {
    pub fn new(cluster: &Cluster, pod: &Pod, container: &str, port: u16) -> Self {
        Self {
            cluster: cluster.clone(),
            pod: pod.clone(),
            container: container.to_owned(),
            port,
            secret: None,
            target_container: None,
        }
    }

    /// Marks it as an ephemeral sidecar, which may answer only those who know its secret.
    pub fn ephemeral(self, target_container: String, secret: Option<Secret>) -> Self {
        Self { target_container: Some(target_container), secret, ..self }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn is_ephemeral(&self) -> bool {
        self.target_container.is_some()
    }

    pub fn sees(&self, container: &str) -> bool {
        self.target_container.as_ref().is_none_or(|target| target == container)
    }

    /// Asks once whether the server is there. It fails with [`Code::NotRunning`] if nothing listens at the port.
    pub async fn probe(&self) -> Result<(), Problem> {
        self.send(Method::GET, "/healthz", HEALTH_TIMEOUT).await.map(drop)
    }

    pub async fn wait_until_healthy(&self) -> Result<(), Problem> {
        self.get_with_retries("/healthz", HEALTH_TIMEOUT).await.map(drop)
    }

    pub async fn targets(&self) -> Result<Vec<Target>, Problem> {
        Ok(self.list("/v1/targets").await?.entries)
    }

    pub async fn app_processes(&self) -> Result<Vec<AppProcess>, Problem> {
        Ok(self.list("/v1/targets").await?.entries)
    }

    pub async fn processes(&self) -> Result<Vec<Process>, Problem> {
        Ok(self.list("/v1/targets").await?.entries)
    }

    /// Measures each container for `span`, or for as long as a request may take. It fails rather than return none.
    pub async fn vitals(&self, span: Duration, container: Option<&str>) -> Result<Vec<Vitals>, Problem> {
        let only = container.map(|name| format!("&container={name}")).unwrap_or_default();
        let path = format!("/v1/vitals?seconds={}{only}", span.as_secs().clamp(1, vitals::MAX_SECONDS));
        let report: vitals::Report = match self.get_with_retries(&path, ANSWER_TIMEOUT).await {
            Err(problem) if problem.code == Code::UnknownRoute => {
                let message = "the sidecar is too old to measure vitals. Create the pod again for a newer one.";
                return Err(Problem::new(problem.code, message));
            }
            answer => parse(answer?.body())?,
        };
        if report.now.containers.is_empty() {
            let none_runs = Problem::new(Code::NotRunning, "no container of the app was running.");
            return Err(report.notes.into_iter().next().unwrap_or(none_runs));
        }
        Ok(report.now.containers)
    }

    /// Takes a capture that the sidecar neither keeps nor archives, and returns its pprof.
    pub async fn scrape(&self, settings: &Settings) -> Result<Vec<u8>, Problem> {
        let path = format!("/v1/scrape?{}", query(settings));
        Ok(self.send(Method::POST, &path, ANSWER_TIMEOUT).await?.into_body().into())
    }

    pub async fn records(&self) -> Result<Listed<Record>, Problem> {
        self.list("/v1/captures").await
    }

    pub async fn record(&self, id: CaptureId) -> Result<Record, Problem> {
        parse(self.get_with_retries(&format!("/v1/captures/{id}"), ANSWER_TIMEOUT).await?.body())
    }

    pub async fn start(&self, settings: &Settings) -> Result<Record, Problem> {
        let started = self.post(&format!("/v1/captures?{}", query(settings))).await;
        // This plugin has checked the settings, so a sidecar that refuses them is of another release.
        started.map_err(|problem| match compat::newer_setting(settings) {
            Some(feature) if problem.code == Code::BadSetting => Problem::bad_setting(compat::too_old_for(feature)),
            _ => problem,
        })
    }

    /// Fails as a capture would. The first release has no such route.
    pub async fn forecast(&self, settings: &Settings) -> Result<Forecast, Problem> {
        parse(self.get_with_retries(&format!("/v1/forecast?{}", query(settings)), ANSWER_TIMEOUT).await?.body())
    }

    pub async fn stop(&self, id: CaptureId) -> Result<Record, Problem> {
        self.post(&format!("/v1/captures/{id}/stop")).await
    }

    /// Downloads the result of a capture that has ended, or returns the capture's error.
    pub async fn result(&self, record: Record) -> Result<Captured, Problem> {
        let needs_injection = |problem: &Problem| self.is_ephemeral() && problem.message.contains(keys::RESOURCES);
        if let Some(mut error) = record.failure() {
            if needs_injection(&error) {
                error.message = format!("{error} {NO_RESOURCES}");
            }
            if self.is_too_old_for_go(&record).await {
                error.message = format!("{error} {TOO_OLD_FOR_GO}");
            }
            return Err(error);
        }
        let caveat = record.notes.iter().any(needs_injection).then(|| format!("Note: {NO_RESOURCES}"));
        let bytes = self.download(&format!("/v1/captures/{}/profile?format=raw", record.id)).await?;
        let via = if self.is_ephemeral() { Via::Ephemeral } else { Via::Sidecar };
        let mut captured = Captured::of_record(record, bytes, via);
        captured.notes.extend(caveat);
        Ok(captured)
    }

    /// Replaces a result with the JFR recording of this process, or without a PID with the capture's only one.
    pub async fn with_recording(&self, captured: Captured, pid: Option<u32>) -> Result<Captured, Problem> {
        let record =
            captured.record.as_ref().filter(|_| !matches!(captured.via, Via::Archive)).ok_or_else(no_recording)?;
        let path = format!("/v1/captures/{}/profile?format=jfr&only=pid={}", record.id, record.recording(pid)?.pid);
        Ok(Captured { bytes: self.download(&path).await?, ..captured })
    }

    /// Whether a newer sidecar would have read a Go process's memory where this one has failed.
    async fn is_too_old_for_go(&self, record: &Record) -> bool {
        let is_of_go = |error: &Problem| {
            error.code == Code::NoPprof || (error.code == Code::WrongKind && error.message.contains("not for go,"))
        };
        // Only the first release has no vitals. Any other refuses this span at once.
        record.error.as_ref().is_some_and(is_of_go)
            && Engine::GoMemory.can_take(&record.settings)
            && self
                .send(Method::GET, "/v1/vitals?seconds=0", HEALTH_TIMEOUT)
                .await
                .is_err_and(|it| it.code == Code::UnknownRoute)
    }

    pub async fn download(&self, path: &str) -> Result<Vec<u8>, Problem> {
        Ok(self.get_with_retries(path, DOWNLOAD_TIMEOUT).await?.into_body().into())
    }

    /// Returns the entries that can be read, and tells the user of those that the server or this plugin cannot read.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Listed<T>, Problem> {
        let response = self.get_with_retries(path, ANSWER_TIMEOUT).await?;
        let Pod { namespace, name, .. } = &self.pod;
        let unreadable = response.headers().get(UNREADABLE_HEADER).and_then(|count| count.to_str().ok()?.parse().ok());
        if let Some(count @ 1..) = unreadable {
            say(format!(
                "Note: the collector left out {} that it cannot read. kubectl logs -n {namespace} {name} says which.",
                entries(count)
            ));
        }
        let mut readable = Vec::new();
        let mut errors = Vec::new();
        for entry in parse::<Vec<Box<RawValue>>>(response.body())? {
            match serde_json::from_str(entry.get()) {
                Ok(entry) => readable.push(entry),
                Err(error) => errors.push(error),
            }
        }
        if let Some(first) = errors.first() {
            say(format!(
                "Note: this plugin left out {} from {name} that it cannot read ({first}). If the cluster's podspy is \
                 newer, update this plugin.",
                entries(errors.len())
            ));
        }
        Ok(Listed { entries: readable, unreadable: unreadable.unwrap_or(0) + errors.len() })
    }

    /// Opens a connection that is ready for HTTP.
    pub async fn connect(&self) -> Result<Tunnel, Problem> {
        let mut tunnel = self.cluster.tunnel(&self.pod, self.port).await?;
        if let Some(secret) = &self.secret {
            // If the tunnel has ended, reading from it says why.
            let _ = tunnel.write_all(secret.greeting()).await;
        }
        Ok(tunnel)
    }

    /// A POST is never repeated, since it may have arrived although no answer came.
    async fn post(&self, path: &str) -> Result<Record, Problem> {
        match self.send(Method::POST, path, ANSWER_TIMEOUT).await {
            Err(problem) if is_transient(&problem) => {
                // If the container has gone, this says why.
                self.wait_until_healthy().await?;
                Err(problem)
            }
            answer => parse(answer?.body()),
        }
    }

    /// Outlasts a dropped connection and a restart of the server, and says why if its container has gone.
    async fn get_with_retries(&self, path: &str, time_limit: Duration) -> Result<Response<Bytes>, Problem> {
        let mut failing_since = None;
        loop {
            let problem = match self.send(Method::GET, path, time_limit).await {
                Err(problem) if is_transient(&problem) => problem,
                outcome => return outcome,
            };
            if let Ok(pod) = self.cluster.refresh(&self.pod).await
                && let Some(failure) = pod.container_failure(&self.container)
            {
                return Err(failure);
            }
            if failing_since.get_or_insert_with(Instant::now).elapsed() > RETRY_TIMEOUT {
                return Err(problem);
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn send(&self, method: Method, path: &str, time_limit: Duration) -> Result<Response<Bytes>, Problem> {
        let tunnel = self.connect().await?;
        let outcome = timeout(time_limit, exchange(tunnel, method, path)).await.map_err(io::Error::other).flatten();
        let response = outcome.map_err(|error| self.no_answer(&error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let failure: Failure = parse(response.body())?;
        Err(Problem::new(failure.code.unwrap_or(Code::Unknown), failure.detail.unwrap_or_default()))
    }

    fn no_answer(&self, error: &io::Error) -> Problem {
        let is_closed = root_error_kind(error) == io::ErrorKind::ConnectionRefused;
        let message = format!(
            "podspy does not answer on port {} ({}). See kubectl logs {} -c {}.",
            self.port,
            causes(error),
            self.pod.name,
            self.container
        );
        Problem::new(if is_closed { Code::NotRunning } else { Code::Unreachable }, message)
    }
}

/// The problem of a result that did not come from a sidecar, if its JFR recording is wanted.
pub fn no_recording() -> Problem {
    let message = "only the sidecar that attached to a JVM has its JFR recording, and the archive keeps none. Take \
                   another format.";
    Problem::new(Code::WrongFormat, message)
}

async fn exchange(tunnel: Tunnel, method: Method, path: &str) -> io::Result<Response<Bytes>> {
    let request = Request::builder().method(method).uri(path).header(HOST, "localhost").header(USER_AGENT, PLUGIN);
    let (head, body) = send_over(tunnel, request).await?.into_parts();
    if !head.headers.contains_key(layout::VERSION_HEADER) {
        return Err(io::Error::other("something else has its port"));
    }
    let body = Limited::new(body, MAX_PROFILE_BYTES as usize).collect().await.map_err(io::Error::other)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

/// The annotation's form has the query's keys, and no value in it needs escaping.
fn query(settings: &Settings) -> String {
    settings.to_string().replace(',', "&")
}

fn is_transient(problem: &Problem) -> bool {
    matches!(problem.code, Code::Unreachable | Code::NotRunning)
}

fn entries(count: usize) -> String {
    if count == 1 { "1 entry".to_owned() } else { format!("{count} entries") }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(body).map_err(|error| {
        let message =
            format!("cannot read podspy's answer ({error}). If the cluster's podspy is newer, update this plugin.");
        Problem::new(Code::Internal, message)
    })
}
