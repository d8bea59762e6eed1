//! Chooses the way into a pod.

use podspy_api::visit::{Secret, Visit};
use podspy_api::{Code, Problem, Settings};
use podspy_gopprof::ports::{Misses, Search};
use podspy_inject::{Config, EphemeralRequest, Role};
use tokio::sync::OnceCell;

use super::{Options, pprof, secrets, sidecars};
use crate::clients::pprof::Pprof;
use crate::clients::sidecar::Sidecar;
use crate::cluster::ephemeral::{self, NewContainer};
use crate::cluster::{Cluster, Pod};
use crate::random;
use crate::terminal::say;

pub enum Way {
    Sidecar(Box<Sidecar>),
    Pprof(Box<Pprof>),
    /// The pod has neither, so a sidecar must be added to it with [`Reach::add`].
    Ephemeral(Box<NewSidecar>),
}

/// An ephemeral sidecar that the API server has accepted in a dry run.
pub struct NewSidecar {
    pub container: NewContainer,
    secret: Option<Secret>,
    /// What the pod's ports answered when pprof was looked for.
    pub misses: Misses,
}

pub struct Reach<'a> {
    cluster: &'a Cluster,
    options: &'a Options,
    /// The chart's settings are read when the first pod needs them.
    config: OnceCell<Config>,
}

impl<'a> Reach<'a> {
    pub fn new(cluster: &'a Cluster, options: &'a Options) -> Self {
        Self { cluster, options, config: OnceCell::new() }
    }

    /// Finds the way that a capture with these settings would take. It changes nothing.
    pub async fn find(&self, pod: &Pod, settings: &Settings) -> Result<Way, Problem> {
        let Self { cluster, options, .. } = *self;
        let asked = settings.container.as_deref();
        let container = if pod.is_readable() { pod.choose_container(asked)? } else { String::new() };
        // A sidecar cannot use --pprof or a token, but only a sidecar keeps history.
        let is_pprof_first = options.pprof.is_some() || (options.pprof_token.is_some() && settings.last.is_none());
        if !is_pprof_first && let Some(sidecar) = sidecars::seeing(cluster, pod, &container).await? {
            return Ok(Way::Sidecar(Box::new(sidecar)));
        }

        if pod.is_readable() {
            pod.require_running(&container)?;
        }
        if asked.is_none() && pod.app_container_count() > 1 {
            say(format!("{}: taking container {container}. Choose another with -c.", pod.name));
        }
        let misses = match pprof::find(cluster, pod, &container, settings, options).await? {
            Search::Found(pprof) => return Ok(Way::Pprof(Box::new(pprof))),
            Search::Missed(misses) => misses,
        };
        if options.pprof.is_some() {
            return Err(no_pprof(&misses));
        }

        if is_pprof_first && let Some(sidecar) = sidecars::seeing(cluster, pod, &container).await? {
            return Ok(Way::Sidecar(Box::new(sidecar)));
        }
        if options.no_ephemeral {
            return Err(no_pprof(&misses));
        }
        match self.dry_run(pod, container).await {
            Ok((container, secret)) => Ok(Way::Ephemeral(Box::new(NewSidecar { container, secret, misses }))),
            Err(problem) => Err(with_misses(problem, &misses)),
        }
    }

    /// Adds the sidecar to the pod, and returns once it answers.
    pub async fn add(&self, pod: &Pod, new: &NewSidecar) -> Result<Sidecar, Problem> {
        let name = &new.container.spec.name;
        say(format!("{}: adding the ephemeral container {name}, as the pod has no sidecar.", pod.name));
        if let Some(secret) = &new.secret {
            // If it cannot be saved, the next command adds a container of its own.
            let _ = secrets::save(secret);
        }
        let pod = ephemeral::add(self.cluster, pod, &new.container).await?;
        sidecars::connect_ephemeral(self.cluster, &pod, &new.container.spec, new.secret.clone()).await
    }

    async fn dry_run(&self, pod: &Pod, container: String) -> Result<(NewContainer, Option<Secret>), Problem> {
        let read_config = || self.cluster.config(Role::Sidecar, self.options.image.as_deref());
        let config = self.config.get_or_try_init(read_config).await?;
        // On the host's network, every process of the node can reach the pod's loopback address.
        let secret = if pod.uses_host_network() { Some(random::secret()?) } else { None };
        let visit = Visit {
            container,
            port: random::port()?,
            idle_seconds: self.options.linger.as_secs(),
            secret_sha256: secret.as_ref().map(Secret::sha256),
            ..Visit::default()
        };
        let request = EphemeralRequest { role: Role::Sidecar, visit, ptrace_refused: None, user: None };
        self.cluster.require_port_forward(&pod.namespace, Some(&pod.name)).await?;
        Ok((ephemeral::dry_run(self.cluster, pod, request, config).await?, secret))
    }
}

fn no_pprof(misses: &Misses) -> Problem {
    let tried = if misses.is_empty() { "it has no sidecar".to_owned() } else { misses.to_string() };
    let message =
        format!("found no pprof: {tried}. Leave out --pprof and --no-ephemeral, to look from inside the pod.");
    Problem::new(Code::NoPprof, message)
}

/// Adds what the pod's ports answered, which may hold the easier remedy.
pub fn with_misses(problem: Problem, misses: &Misses) -> Problem {
    if misses.is_empty() {
        return problem;
    }
    Problem { message: format!("{problem} As for Go's own pprof, {misses}."), ..problem }
}
