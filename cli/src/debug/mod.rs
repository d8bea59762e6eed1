//! `debug`: Delve in the pod, served on this machine.

mod copy;
mod live;
mod owners;
mod relay;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use podspy_api::debug::{MOST_BINARY_BYTES, Plan};
use podspy_api::visit::{Secret, Visit};
use podspy_api::{Code, Problem, Runtime};
use podspy_inject::Config;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::cluster::{Cluster, Pod};
use crate::reach::{Sidecar, ephemeral};
use crate::terminal::say;
use crate::{Common, Ending, interrupt, offline, open, parse_span, target, text};

/// How long a supervisor waits for the plugin to connect.
const ARRIVAL_SECONDS: u64 = 120;

#[derive(clap::Args)]
#[group(id = "debugging")]
pub struct Options {
    #[command(flatten)]
    target: target::Options,
    /// The container, if not the pod's default
    #[arg(short, long)]
    container: Option<String>,
    /// The process, where the container has several of Go
    #[arg(long, conflicts_with = "copy")]
    pid: Option<u32>,
    /// The port on this machine, or 0 for any
    #[arg(long, default_value_t = 40000)]
    port: u16,
    /// Print this function's calls and their arguments, and serve no client. It may be repeated
    #[arg(long, value_name = "FUNCTION")]
    trace: Vec<String>,
    /// When the session ends by itself
    #[arg(short, long, default_value = "1h", value_parser = parse_span)]
    duration: Duration,
    /// How long the app may stand still, where its liveness probe allows that [default: 5m, or half a leader's lease]
    #[arg(long, value_name = "DURATION", value_parser = parse_span, conflicts_with = "copy")]
    max_stop: Option<Duration>,
    /// Debug a copy of the pod from its start, with no limit on stops
    #[arg(long)]
    copy: bool,
    /// Run this build in the copy. Make it with CGO_ENABLED=0 GOOS=linux go build -gcflags='all=-N -l'
    #[arg(long, value_name = "FILE", requires = "copy")]
    binary: Option<PathBuf>,
    /// Let the copy write to the original's persistent volumes
    #[arg(long, requires = "copy")]
    share_volumes: bool,
    /// Debug a Go that is newer than Delve knows
    #[arg(long, requires = "copy")]
    any_go: bool,
    /// The podspy-delve image, where the chart is not installed
    #[arg(long, env = "PODSPY_DELVE_IMAGE")]
    image: Option<String>,
}

/// What both ways of debugging start from.
struct Debugging<'a> {
    options: &'a Options,
    cluster: Cluster,
    config: Config,
    pod: Pod,
    /// The leases that the pod holds.
    leases: Vec<Value>,
    visit: Visit,
    secret: Secret,
    plan: Plan,
    binary: Vec<u8>,
    listener: Option<TcpListener>,
    wants_json: bool,
    stop: CancellationToken,
}

pub async fn run(options: Options, common: &Common, stop: CancellationToken) -> Result<Ending, Problem> {
    let debugging = interrupt::unless(&stop, Debugging::prepare(&options, common, stop.clone())).await?;
    if options.copy { copy::debug(debugging).await } else { live::debug(debugging).await }.map(|()| Ending::Success)
}

impl<'a> Debugging<'a> {
    /// Changes nothing.
    async fn prepare(options: &'a Options, common: &Common, stop: CancellationToken) -> Result<Self, Problem> {
        let wanted = options.target.required()?.into_pods()?;
        let binary = options.binary.as_deref().map(read_binary).transpose()?;
        let listener = if options.trace.is_empty() { Some(open::listen(options.port).await?) } else { None };
        let cluster = common.cluster.connect().await?;
        let (pod, leases) = choose(&cluster, cluster.some_pods(&wanted).await?).await?;
        let container = pod.chosen_container(options.container.as_deref())?;
        if options.binary.is_none() {
            ask_sidecar(&cluster, &pod, &container, options).await?;
        }
        let secret = Secret::new(crate::random()?);
        Ok(Self {
            options,
            config: cluster.config(options.image.as_deref(), |config| &mut config.delve_image).await?,
            cluster,
            pod,
            leases,
            visit: Visit {
                container,
                port: ephemeral::random_port()?,
                idle_seconds: ARRIVAL_SECONDS,
                secret_sha256: Some(secret.sha256()),
                ..Visit::default()
            },
            secret,
            plan: Plan {
                pid: options.pid,
                trace: options.trace.iter().map(|name| podspy_api::text::tidy(name).to_owned()).collect(),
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
}

fn read_binary(path: &std::path::Path) -> Result<Vec<u8>, Problem> {
    Some(offline::read(path, MOST_BINARY_BYTES)?).filter(|bytes| bytes.starts_with(b"\x7fELF")).ok_or_else(|| {
        let message = format!("{} is not a program for Linux. Build it with CGO_ENABLED=0 GOOS=linux.", path.display());
        Problem::new(Code::BadFile, message)
    })
}

/// Of an operator's replicas only the leader does anything.
async fn choose(cluster: &Cluster, pods: Vec<Pod>) -> Result<(Pod, Vec<Value>), Problem> {
    let mut leases = Vec::new();
    for namespace in BTreeSet::from_iter(pods.iter().map(|pod| &pod.namespace)) {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        leases.extend(cluster.list(&path, "").await.unwrap_or_default());
    }
    let held_by = |pod: &Pod| {
        let is_held = |lease: &&Value| {
            lease["metadata"]["namespace"] == pod.namespace
                && text(&lease["spec"]["holderIdentity"]).split('_').next() == Some(&pod.name)
        };
        leases.iter().filter(is_held).cloned().collect::<Vec<_>>()
    };
    let best = pods.iter().min_by_key(|pod| (held_by(pod).is_empty(), pod.object["status"]["phase"] != "Running"));
    let pod = best.unwrap_or(&pods[0]);
    if pods.len() > 1 {
        say(format!(
            "Taking pod {}, {} of {}.",
            pod.name,
            if held_by(pod).is_empty() { "one" } else { "the leader" },
            pods.len()
        ));
    }
    Ok((if pod.object.is_null() { cluster.reread(pod).await? } else { pod.clone() }, held_by(pod)))
}

/// A pod with the sidecar can say what it runs before anything is added to it.
async fn ask_sidecar(cluster: &Cluster, pod: &Pod, container: &str, options: &Options) -> Result<(), Problem> {
    let sidecars = Sidecar::all_of(cluster, pod).await.unwrap_or_default();
    let Some(sidecar) = sidecars.iter().find(|sidecar| sidecar.sees(container)) else { return Ok(()) };
    let mut targets: Vec<podspy_api::Target> = sidecar.get("/v1/targets").await.unwrap_or_default();
    targets.retain(|target| {
        target.container.as_deref() == Some(container) && options.pid.is_none_or(|pid| pid == target.pid)
    });
    let gos: Vec<_> = targets.iter().filter(|target| target.runtime == Some(Runtime::Go)).collect();
    let list = |targets: &[&podspy_api::Target]| {
        targets.iter().take(8).map(ToString::to_string).collect::<Vec<_>>().join(", ")
    };
    match gos[..] {
        [] if !targets.is_empty() => {
            let message = format!(
                "container {container} has no Go process. It runs: {}. Choose another with -c. For Ruby and Python \
                 there is kubectl podspy capture --kind threads.",
                list(&targets.iter().collect::<Vec<_>>())
            );
            Err(Problem::new(Code::NoProcess, message))
        }
        [_, _, ..] if !options.copy => {
            let message =
                format!("container {container} has several Go processes: {}. Choose one with --pid.", list(&gos));
            Err(Problem::new(Code::AmbiguousTarget, message))
        }
        _ => Ok(()),
    }
}
