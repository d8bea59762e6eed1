//! The ways to a process: a sidecar, Go's own pprof, or a visitor that is added for the purpose.

mod component;
pub mod ephemeral;
mod go;
mod secrets;
mod sidecar;

use std::path::PathBuf;
use std::time::Duration;

use podspy_api::options::PprofLocation;
use podspy_api::visit::{Secret, Visit};
use podspy_api::{Code, Problem, Runtime, Settings, keys, layout};
use podspy_gopprof::ports::{self, CONVENTIONAL, Misses, Search, likelihood};
use podspy_inject::{Role, Visitor};
use serde_json::Value;
use tokio::sync::OnceCell;

pub use self::component::find_component;
pub use self::go::Go;
pub use self::sidecar::Sidecar;
use crate::cluster::{Cluster, IMAGE_HELP, Pod};
use crate::terminal::say;
use crate::{items, text};

const MOST_PORTS: usize = 8;

#[derive(clap::Args)]
#[command(next_help_heading = "Without the sidecar")]
#[group(id = "reach")]
pub struct Options {
    /// Where a pod serves Go's pprof: 6060, or 8080/internal for a path prefix
    #[arg(long, value_name = "PORT")]
    pprof: Option<PprofLocation>,
    /// A bearer token, for a pprof that asks for one. Your credentials for the cluster are never sent to it
    #[arg(long, value_name = "TOKEN", env = "PODSPY_PPROF_TOKEN", hide_env_values = true)]
    pprof_token: Option<String>,
    /// The authority that vouches for an https:// URL, in PEM
    #[arg(long, value_name = "FILE")]
    pprof_ca: Option<PathBuf>,
    /// Do not verify the certificate of an https:// URL
    #[arg(long, conflicts_with = "pprof_ca")]
    pprof_insecure: bool,
    #[arg(long, env = "PODSPY_IMAGE", help = IMAGE_HELP)]
    image: Option<String>,
    /// Fail rather than add an ephemeral container, which can never be removed
    #[arg(long)]
    no_ephemeral: bool,
    /// How long an ephemeral container waits for more work, and keeps its captures
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = crate::parse_span)]
    linger: Duration,
}

impl Options {
    pub fn names_pprof(&self) -> bool {
        self.pprof.is_some()
    }
}

pub enum Way {
    Sidecar(Box<Sidecar>),
    Go(Box<Go>),
}

/// A visitor that the API server would accept.
pub struct Plan {
    pub container: Value,
    secret: Option<Secret>,
    /// What the pod's ports answered.
    tried: Misses,
}

pub struct Reach<'a> {
    cluster: &'a Cluster,
    options: &'a Options,
    config: OnceCell<podspy_inject::Config>,
}

impl<'a> Reach<'a> {
    pub fn new(cluster: &'a Cluster, options: &'a Options) -> Self {
        Self { cluster, options, config: OnceCell::new() }
    }

    /// The way that is there, or else the plan for one. It changes nothing.
    pub async fn find(&self, pod: &Pod, settings: &Settings) -> Result<Result<Way, Plan>, Problem> {
        let asked = settings.container.as_deref();
        let container = if pod.object.is_null() { String::new() } else { pod.chosen_container(asked)? };
        // A sidecar knows of neither flag, but it alone has a past.
        let is_pprof_first =
            self.options.pprof.is_some() || self.options.pprof_token.is_some() && settings.last.is_none();
        if !is_pprof_first && let Some(sidecar) = self.sidecar(pod, &container).await? {
            return Ok(Ok(sidecar));
        }
        if !pod.object.is_null() {
            pod.require_running(&container)?;
        }
        if asked.is_none() && pod.lasting_containers().filter(|it| it["name"] != layout::CONTAINER).count() > 1 {
            say(format!("{}: taking container {container}. Choose another with -c.", pod.name));
        }
        let locations = self.pprof_locations(pod, &container, settings);
        let probe = |location| Go::in_pod(self.cluster, pod, location, self.options);
        let tried = match ports::search(locations, probe).await? {
            Search::Found(go) => return Ok(Ok(Way::Go(Box::new(go)))),
            Search::Missed(misses) => misses,
        };
        if is_pprof_first
            && self.options.pprof.is_none()
            && let Some(sidecar) = self.sidecar(pod, &container).await?
        {
            return Ok(Ok(sidecar));
        }
        if self.options.pprof.is_some() || self.options.no_ephemeral {
            let tried = if tried.is_empty() { "it has no sidecar".to_owned() } else { tried.to_string() };
            let message =
                format!("found no pprof: {tried}. Leave out --pprof and --no-ephemeral, to look from inside the pod.");
            return Err(Problem::new(Code::NoPprof, message));
        }
        self.plan(pod, container, tried.clone()).await.map(Err).map_err(|problem| with_tries(problem, &tried))
    }

    async fn sidecar(&self, pod: &Pod, container: &str) -> Result<Option<Way>, Problem> {
        let found = Sidecar::all_of(self.cluster, pod).await?.into_iter().find(|sidecar| sidecar.sees(container));
        Ok(found.map(|sidecar| Way::Sidecar(Box::new(sidecar))))
    }

    /// Carries out a plan.
    pub async fn visit(&self, pod: &Pod, plan: Plan) -> Result<Sidecar, Problem> {
        let name = text(&plan.container["name"]);
        say(format!("{}: adding the ephemeral container {name}, as the pod has no sidecar.", pod.name));
        if let Some(secret) = &plan.secret {
            secrets::keep(secret);
        }
        let pod = ephemeral::add(self.cluster, pod, &plan.container).await?;
        let mut sidecar = Sidecar::visitor(self.cluster, &pod, &plan.container, plan.secret).await?;
        sidecar.tried_from_outside = plan.tried;
        Ok(sidecar)
    }

    async fn plan(&self, pod: &Pod, container: String, tried: Misses) -> Result<Plan, Problem> {
        let config =
            self.config.get_or_try_init(|| self.cluster.config(self.options.image.as_deref(), |it| &mut it.image));
        // Every process of the node can reach such a pod's loopback address.
        let secret = (pod.object["spec"]["hostNetwork"] == true).then(crate::random).transpose()?.map(Secret::new);
        let visit = Visit {
            container,
            port: ephemeral::random_port()?,
            idle_seconds: self.options.linger.as_secs(),
            secret_sha256: secret.as_ref().map(Secret::sha256),
            ..Visit::default()
        };
        let visitor = Visitor { role: Role::Sidecar, visit, ptrace_refused: None, user: None };
        Ok(Plan { container: ephemeral::rehearse(self.cluster, pod, visitor, config.await?).await?, secret, tried })
    }

    /// Only ports that must be this container's: a neighbour's profile would be a wrong picture.
    fn pprof_locations(&self, pod: &Pod, container: &str, settings: &Settings) -> Vec<PprofLocation> {
        if let Some(named) = &self.options.pprof {
            return vec![named.clone()];
        }
        if !settings.kind.suits(Runtime::Go) || settings.pid.is_some() {
            return Vec::new();
        }
        let is_alone = pod.lasting_containers().filter(|it| it["name"] != layout::CONTAINER).count() == 1;
        if let Ok(annotated) = text(&pod.object["metadata"]["annotations"][keys::PPROF]).parse()
            && (is_alone || settings.container.is_none())
        {
            return vec![annotated];
        }
        let declared = items(&pod.container(container)["ports"]).iter().filter(|port| port["protocol"] == "TCP");
        let mut ports: Vec<_> =
            declared.filter_map(|port| u16::try_from(port["containerPort"].as_u64()?).ok()).collect();
        ports.extend((is_alone && pod.object["spec"]["hostNetwork"] != true).then_some(CONVENTIONAL));
        ports.sort_by_key(|&port| likelihood(port, false));
        ports.dedup();
        ports.into_iter().take(MOST_PORTS).map(|port| PprofLocation { port, prefix: String::new() }).collect()
    }
}

/// Adds what the pod's ports answered, which may hold the easier remedy.
pub fn with_tries(problem: Problem, tried: &Misses) -> Problem {
    if tried.is_empty() {
        return problem;
    }
    Problem { message: format!("{problem} As for Go's own pprof, {tried}."), ..problem }
}
