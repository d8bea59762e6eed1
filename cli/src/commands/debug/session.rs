//! What both ways of debugging start from: the pod, its container and the plan for Delve.

use std::collections::BTreeSet;
use std::path::Path;

use k8s_openapi::api::coordination::v1::Lease;
use podspy_api::debug::{MAX_BINARY_BYTES, Plan};
use podspy_api::runtime::titles_where;
use podspy_api::text::tidy;
use podspy_api::visit::{Secret, Visit};
use podspy_api::{Code, Kind, Problem, Runtime, Target};
use podspy_inject::{Config, Role};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::options::Options;
use crate::cluster::{Cluster, Pod};
use crate::commands::local_port;
use crate::common::Common;
use crate::reach::sidecars;
use crate::terminal::say;
use crate::{input, random};

/// How long the debugger's container waits for the plugin to connect.
const CONNECT_SECONDS: u64 = 120;
const MAX_LISTED_PROCESSES: usize = 8;

pub struct Session<'a> {
    pub options: &'a Options,
    pub cluster: Cluster,
    pub config: Config,
    pub pod: Pod,
    /// The leases that the pod holds.
    pub leases: Vec<Lease>,
    pub visit: Visit,
    pub secret: Secret,
    pub plan: Plan,
    /// The build that `--binary` names, or nothing.
    pub binary: Vec<u8>,
    /// Where clients connect. With `--trace` there are none.
    pub listener: Option<TcpListener>,
    pub wants_json: bool,
    pub stop: CancellationToken,
}

impl<'a> Session<'a> {
    /// Checks all that it can, and changes nothing in the cluster.
    pub async fn prepare(options: &'a Options, common: &Common, stop: CancellationToken) -> Result<Self, Problem> {
        let wanted = options.target.required()?.into_pods()?;
        let binary = options.binary.as_deref().map(read_binary).transpose()?;
        let listener = if options.trace.is_empty() { Some(local_port::listen(options.port).await?) } else { None };
        let cluster = common.cluster.connect().await?;
        let (pod, leases) = choose_pod(&cluster, &cluster.require_pods(&wanted).await?).await?;
        let container = pod.choose_container(options.container.as_deref(), &cluster.app_of(&pod).await)?;
        if options.binary.is_none() {
            require_go_process(&cluster, &pod, &container, options).await?;
        }
        let secret = random::secret()?;
        Ok(Self {
            options,
            config: cluster.config(Role::Debugger, options.image.as_deref()).await?,
            cluster,
            pod,
            leases,
            visit: Visit {
                container,
                port: random::port()?,
                idle_seconds: CONNECT_SECONDS,
                secret_sha256: Some(secret.sha256()),
                ..Visit::default()
            },
            secret,
            plan: Plan {
                pid: options.pid,
                trace: options.trace.iter().map(|name| tidy(name).to_owned()).collect(),
                seconds: options.duration.as_secs(),
                binary_bytes: binary.as_ref().map(|binary| binary.len() as u64),
                takes_any_go: options.any_go,
                ..Plan::default()
            },
            binary: binary.unwrap_or_default(),
            listener,
            wants_json: common.wants_json(),
            stop,
        })
    }

    pub fn is_tracing(&self) -> bool {
        !self.options.trace.is_empty()
    }
}

fn read_binary(path: &Path) -> Result<Vec<u8>, Problem> {
    let bytes = input::read(path, MAX_BINARY_BYTES)?;
    if !bytes.starts_with(b"\x7fELF") {
        let message = format!("{} is not a program for Linux. Build it with CGO_ENABLED=0 GOOS=linux.", path.display());
        return Err(Problem::new(Code::BadFile, message));
    }
    Ok(bytes)
}

/// Prefers a pod that holds a lease, since of an operator's replicas only the leader does anything.
async fn choose_pod(cluster: &Cluster, pods: &[Pod]) -> Result<(Pod, Vec<Lease>), Problem> {
    let mut leases: Vec<Lease> = Vec::new();
    for namespace in BTreeSet::from_iter(pods.iter().map(|pod| &pod.namespace)) {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        leases.extend(cluster.list(&path, "").await.unwrap_or_default());
    }
    let is_leader = |pod: &Pod| leases.iter().any(|lease| holds(pod, lease));
    let best = pods.iter().min_by_key(|pod| (!is_leader(pod), pod.phase() != Some("Running")));
    let pod = best.unwrap_or(&pods[0]);
    if pods.len() > 1 {
        let which = if is_leader(pod) { "the leader" } else { "one" };
        say(format!("Taking pod {}, {which} of {}.", pod.name, pods.len()));
    }
    leases.retain(|lease| holds(pod, lease));
    // Debugging needs the pod's spec, and the API server's refusal names the right that is missing.
    let pod = if pod.is_readable() { pod.clone() } else { cluster.refresh(pod).await? };
    Ok((pod, leases))
}

/// A holder's identity is usually its pod's name, an underscore and a random id.
fn holds(pod: &Pod, lease: &Lease) -> bool {
    let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default();
    lease.metadata.namespace.as_ref() == Some(&pod.namespace) && holder.split('_').next() == Some(&pod.name)
}

/// A pod with a sidecar can say what it runs before anything is added to it. Any other pod passes.
async fn require_go_process(cluster: &Cluster, pod: &Pod, container: &str, options: &Options) -> Result<(), Problem> {
    let Ok(Some(sidecar)) = sidecars::seeing(cluster, pod, container).await else { return Ok(()) };
    let mut targets = sidecar.targets().await.unwrap_or_default();
    targets.retain(|target| {
        target.container.as_deref() == Some(container) && options.pid.is_none_or(|pid| pid == target.pid)
    });
    let (of_go, others): (Vec<_>, Vec<_>) = targets.into_iter().partition(|target| target.runtime == Some(Runtime::Go));
    if of_go.is_empty() && !others.is_empty() {
        let message = format!(
            "container {container} has no Go process. It runs: {}. Choose another with -c. For {} there is kubectl \
             podspy capture --kind threads.",
            list(&others),
            titles_where("and", |runtime| runtime != Runtime::Go && Kind::Threads.suits(runtime)),
        );
        return Err(Problem::new(Code::NoProcess, message));
    }
    if of_go.len() > 1 && !options.copy {
        let message =
            format!("container {container} has several Go processes: {}. Choose one with --pid.", list(&of_go));
        return Err(Problem::new(Code::AmbiguousTarget, message));
    }
    Ok(())
}

fn list(targets: &[Target]) -> String {
    targets.iter().take(MAX_LISTED_PROCESSES).map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
