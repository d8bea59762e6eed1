//! Chooses the way into a pod.

use podspy_api::text::enumerate;
use podspy_api::visit::{MIN_RESERVE_BYTES, Secret, USUAL_NEED_BYTES, Visit};
use podspy_api::{Code, Problem, Settings};
use podspy_gopprof::ports::{Misses, Search};
use podspy_inject::{App, Config, EphemeralRequest, Role};
use tokio::sync::OnceCell;

use super::options::no_history;
use super::{Options, narrow, pprof, secrets, sidecars};
use crate::clients::pprof::Pprof;
use crate::clients::sidecar::Sidecar;
use crate::cluster::ephemeral::{self, NewContainer};
use crate::cluster::{Cluster, Pod};
use crate::random;
use crate::terminal::say;

pub enum Way {
    /// The settings are those to send it, which may name the app's container where the user did not.
    Sidecar(Box<Sidecar>, Settings),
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
        let app = cluster.app_of(pod).await;
        let container = if pod.is_readable() { pod.choose_container(asked, &app)? } else { String::new() };
        // A sidecar cannot use --pprof or a token, but only a sidecar keeps history.
        let is_pprof_first = options.pprof.is_some() || (options.pprof_token.is_some() && settings.last.is_none());
        if !is_pprof_first && let Some(way) = self.through_sidecar(pod, &app, &container, settings).await? {
            return Ok(way);
        }
        if settings.last.is_some() {
            return Err(no_history());
        }

        if pod.is_readable() {
            pod.require_running(&container)?;
        }
        if asked.is_none() && pod.lasting_containers().len() > 1 {
            say(describe_choice(pod, &app, &container));
        }
        let misses = match pprof::find(cluster, pod, &container, settings, options).await? {
            Search::Found(pprof) => return Ok(Way::Pprof(Box::new(pprof))),
            Search::Missed(misses) => misses,
        };
        if options.pprof.is_some() {
            return Err(no_pprof(&misses));
        }

        if is_pprof_first && let Some(way) = self.through_sidecar(pod, &app, &container, settings).await? {
            return Ok(way);
        }
        if options.no_ephemeral {
            return Err(no_pprof(&misses));
        }
        match self.dry_run(pod, container).await {
            Ok((container, secret)) => Ok(Way::Ephemeral(Box::new(NewSidecar { container, secret, misses }))),
            Err(problem) => Err(with_misses(problem, &misses)),
        }
    }

    /// Returns a sidecar although Go's pprof can be reached without one, and adds one unless the flags forbid that.
    pub async fn sidecar(&self, pod: &Pod, settings: &Settings) -> Result<Sidecar, Problem> {
        let app = self.cluster.app_of(pod).await;
        let asked = settings.container.as_deref();
        let container = if pod.is_readable() { pod.choose_container(asked, &app)? } else { String::new() };
        if let Some(sidecar) = sidecars::seeing(self.cluster, pod, &container).await? {
            return Ok(sidecar);
        }
        if self.options.no_ephemeral || self.options.pprof.is_some() {
            let message = "the pod has no sidecar. Leave out --pprof and --no-ephemeral, to look from inside it.";
            return Err(Problem::new(Code::NoProcess, message));
        }
        let (container, secret) = self.dry_run(pod, container).await?;
        self.add(pod, &NewSidecar { container, secret, misses: Misses::default() }).await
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

    async fn through_sidecar(
        &self,
        pod: &Pod,
        app: &App<'_>,
        container: &str,
        settings: &Settings,
    ) -> Result<Option<Way>, Problem> {
        let Some(sidecar) = sidecars::seeing(self.cluster, pod, container).await? else { return Ok(None) };
        let settings = narrow::to_app(pod, app, &sidecar, settings).await?;
        Ok(Some(Way::Sidecar(Box::new(sidecar), settings)))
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
        let container = ephemeral::dry_run(self.cluster, pod, request, config).await?;
        require_memory(&container)?;
        Ok((container, secret))
    }
}

fn describe_choice(pod: &Pod, app: &App<'_>, container: &str) -> String {
    let ignored: Vec<_> = pod.lasting_containers().into_iter().filter(|name| app.ignores(name)).collect();
    let left_out =
        if ignored.is_empty() { String::new() } else { format!(", and leaving out {}", enumerate(ignored, "and")) };
    format!("{}: taking container {container}{left_out}. Choose another with -c.", pod.name)
}

/// Spares the pod a container that is sure to give up. One that is added checks what is really free.
fn require_memory(container: &NewContainer) -> Result<(), Problem> {
    match ephemeral::terms_of(&container.spec).and_then(|terms| terms.memory_bytes) {
        Some(limit) if limit <= MIN_RESERVE_BYTES + USUAL_NEED_BYTES => {
            let message = format!(
                "an ephemeral container shares the pod's memory limit, and {} MiB is too little for both. Raise the \
                 limit, or label the pod's template profile=enabled for a sidecar with memory of its own.",
                limit >> 20
            );
            Err(Problem::new(Code::NoHeadroom, message))
        }
        _ => Ok(()),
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
