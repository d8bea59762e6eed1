//! Chooses the way into a pod.

use std::sync::{Mutex, PoisonError};

use futures_util::{StreamExt, stream};
use podspy_api::text::enumerate;
use podspy_api::visit::{MIN_RESERVE_BYTES, Secret, USUAL_NEED_BYTES, Visit};
use podspy_api::{Code, Engine, Problem, Settings};
use podspy_gopprof::ports::{Misses, Search};
use podspy_inject::{App, Config, EphemeralRequest, Perf, Role, has_first_releases_sidecar};
use tokio::sync::OnceCell;

use super::attach::{self, Fitness};
use super::many::{self, Scouts};
use super::options::no_history;
use super::{Options, narrow, perf, pprof, secrets, sidecars};
use crate::clients::pprof::Pprof;
use crate::clients::sidecar::Sidecar;
use crate::cluster::ephemeral::{self, NewContainer};
use crate::cluster::{Cluster, Pod};
use crate::random;
use crate::terminal::{self, say};

/// So many pods are looked at together before the user is asked.
const LOOKUPS_AT_ONCE: usize = 32;

pub enum Way {
    /// The settings are those to send it, which may name the app's container where the user did not.
    Sidecar(Box<Sidecar>, Settings),
    Pprof(Box<Pprof>),
    /// The pod has neither, so a sidecar must be added to it with [`Reach::add`].
    Ephemeral(Box<NewSidecar>),
}

/// What a command wants of each pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Go's own pprof will do, and a pod with nothing to profile gets no ephemeral container.
    Profile,
    /// Only a sidecar will do, and it is of use beside any program.
    Vitals,
}

/// An ephemeral sidecar that the API server has accepted in a dry run.
pub struct NewSidecar {
    pub container: NewContainer,
    secret: Option<Secret>,
    /// What the pod's ports answered when pprof was looked for.
    pub misses: Misses,
    /// Whether its image may be newer than the first release's, which reads Go only through pprof.
    pub is_recent: bool,
    /// The capture's settings, if it is added to attach.
    pub attaches_for: Option<Settings>,
}

pub struct Reach<'a> {
    cluster: &'a Cluster,
    options: &'a Options,
    /// The chart's settings are read when the first pod needs them.
    config: OnceCell<Config>,
    /// These are there if a workload or a selector is being profiled.
    scouts: Option<Scouts>,
    /// The ways that were found before the user was asked, each with its pod's path. [`Reach::find`] hands them out.
    found: Mutex<Vec<(String, Result<Way, Problem>)>>,
    is_declined: bool,
}

impl<'a> Reach<'a> {
    pub fn new(cluster: &'a Cluster, options: &'a Options) -> Self {
        Self { cluster, options, config: OnceCell::new(), scouts: None, found: Mutex::default(), is_declined: false }
    }

    /// Call this first for the pods of a workload or a selector, with the settings that [`Self::find`] will get.
    ///
    /// On a terminal it asks before any pod gets an ephemeral container.
    pub async fn prepare_for_many(&mut self, pods: &[Pod], settings: &Settings, need: Need) -> Result<(), Problem> {
        self.scouts = (need == Need::Profile).then(Scouts::default);
        if self.options.yes || self.options.no_ephemeral || !terminal::can_ask() {
            return Ok(());
        }
        let finding = stream::iter(pods).map(async |pod| (pod.path(), self.find(pod, settings).await));
        let found: Vec<_> = finding.buffered(LOOKUPS_AT_ONCE).collect().await;
        let adds_container = |way: &Result<Way, Problem>| match way {
            Ok(Way::Ephemeral(_)) => true,
            Ok(Way::Pprof(_)) => need == Need::Vitals && self.options.pprof.is_none(),
            Ok(Way::Sidecar(..)) | Err(_) => false,
        };
        let lacking = pods.iter().zip(&found).filter(|(_, (_, way))| adds_container(way));
        let names: Vec<_> = lacking.map(|(pod, _)| pod.name.as_str()).collect();
        self.is_declined = !names.is_empty() && !terminal::confirm(&many::question(&names, self.options)).await;
        self.found = Mutex::new(found);
        Ok(())
    }

    /// Finds the way that a capture with these settings would take. It changes nothing.
    pub async fn find(&self, pod: &Pod, settings: &Settings) -> Result<Way, Problem> {
        if let Some(way) = self.take_found(pod) {
            return way;
        }
        let Self { cluster, options, .. } = *self;
        let asked = settings.container.as_deref();
        let app = cluster.app_of(pod).await;
        let container = if pod.is_readable() { pod.choose_container(asked, &app)? } else { String::new() };
        if options.perf && pod.is_readable() {
            return self.find_for_perf(pod, &app, container, settings).await;
        } else if options.perf {
            say(format!("{}: you may not read this pod, so --perf can use only the sidecar that it has.", pod.name));
        }
        if settings.may_attach() && pod.is_readable() {
            return self.find_for_attach(pod, &app, container, settings).await;
        }
        // A sidecar cannot use --pprof, a token or a password, but only a sidecar keeps history.
        let is_pprof_first = options.pprof.is_some() || (options.has_credentials() && settings.last.is_none());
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
        if settings.engine == Engine::Perf {
            return Err(perf::needs_flag());
        }
        if self.scouts.is_some() {
            many::require_hope(pod, &app, &container, asked.is_some())?;
        }
        match self.dry_run(pod, container).await {
            Ok(new) => Ok(Way::Ephemeral(Box::new(NewSidecar { misses, ..new }))),
            Err(problem) => Err(with_misses(problem, &misses)),
        }
    }

    /// Takes only a sidecar with `PERFMON`, unless a new one would have to go without as well.
    async fn find_for_perf(
        &self,
        pod: &Pod,
        app: &App<'_>,
        container: String,
        settings: &Settings,
    ) -> Result<Way, Problem> {
        let mut seeing = sidecars::all(self.cluster, pod).await?;
        seeing.retain(|sidecar| sidecar.sees(&container));
        let through = |sidecar: &Sidecar| Way::Sidecar(Box::new(sidecar.clone()), settings.clone());
        if let Some(capable) = seeing.iter().find(|sidecar| perf::of(sidecar) == Perf::Granted) {
            return Ok(through(capable));
        }
        if self.options.no_ephemeral {
            return Err(perf::needs_ephemeral());
        }
        pod.require_running(&container)?;
        if settings.container.is_none() && pod.lasting_containers().len() > 1 {
            say(describe_choice(pod, app, &container));
        }
        let new = self.dry_run(pod, container).await?;
        if let Perf::Withheld(reason) = new.container.perf()
            && let Some(sidecar) = seeing.iter().find(|sidecar| perf::of(sidecar) != Perf::NotAsked)
        {
            say(format!("{}: using container {}, without PERFMON, because {reason}.", pod.name, sidecar.container));
            return Ok(through(sidecar));
        }
        Ok(Way::Ephemeral(Box::new(new)))
    }

    /// Takes only a sidecar of the app's user. One of another user can still tell which that is.
    async fn find_for_attach(
        &self,
        pod: &Pod,
        app: &App<'_>,
        mut container: String,
        settings: &Settings,
    ) -> Result<Way, Problem> {
        let mut user = None;
        for sidecar in sidecars::ordinary(self.cluster, pod).await? {
            if !sidecar.sees(&container) {
                continue;
            }
            match Fitness::of(&sidecar.app_processes().await?, settings) {
                Fitness::Fit => return Ok(Way::Sidecar(Box::new(sidecar), settings.clone())),
                Fitness::FitWithoutAttach => {
                    return Ok(Way::Sidecar(Box::new(sidecar), Settings { attach: None, ..settings.clone() }));
                }
                Fitness::TooOld => {}
                Fitness::OtherUser { container: seen_in, uid, gid } => {
                    container = seen_in.filter(|name| pod.container(name).is_some()).unwrap_or(container);
                    user = Some((uid, gid));
                }
            }
        }
        if self.options.no_ephemeral {
            return Err(attach::needs_ephemeral(user));
        }
        if settings.last.is_some() {
            return Err(no_history());
        }
        pod.require_running(&container)?;
        if settings.container.is_none() && pod.lasting_containers().len() > 1 {
            say(describe_choice(pod, app, &container));
        }
        if self.scouts.is_some() {
            many::require_hope(pod, app, &container, settings.container.is_some())?;
        }
        Ok(Way::Ephemeral(Box::new(self.dry_run_as(pod, container, Some(settings), user).await?)))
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
        self.add(pod, &self.dry_run(pod, container).await?).await
    }

    /// Adds the sidecar to the pod, and returns once it answers.
    pub async fn add(&self, pod: &Pod, new: &NewSidecar) -> Result<Sidecar, Problem> {
        if self.is_declined {
            return Err(many::declined());
        }
        let Some(finding) = self.scouts.as_ref().and_then(|scouts| scouts.finding_for(pod)) else {
            return self.add_now(pod, new).await;
        };
        let mut added = None;
        let scouting = async {
            let sidecar = added.insert(self.add_now(pod, new).await).as_ref().ok()?;
            many::judge_scout(pod, &sidecar.targets().await.ok()?, jiff::Timestamp::now())
        };
        let reason_to_skip = finding.get_or_init(|| scouting).await.clone();
        match (added, reason_to_skip) {
            (Some(outcome), _) => outcome,
            (None, Some(reason)) => Err(reason),
            (None, None) => self.add_now(pod, new).await,
        }
    }

    fn take_found(&self, pod: &Pod) -> Option<Result<Way, Problem>> {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        let index = found.iter().position(|(path, _)| *path == pod.path())?;
        Some(found.swap_remove(index).1)
    }

    /// Where neither the spec nor the kubelet has the app's true user, only a first container can tell it.
    async fn add_now(&self, pod: &Pod, new: &NewSidecar) -> Result<Sidecar, Problem> {
        let sidecar = self.add_one(pod, new).await?;
        let Some(settings) = &new.attaches_for else { return Ok(sidecar) };
        let Fitness::OtherUser { container, uid, gid } = Fitness::of(&sidecar.app_processes().await?, settings) else {
            return Ok(sidecar);
        };
        say(format!("{}: the app turns out to run as {uid}:{gid}, which takes a second container.", pod.name));
        let target = new.container.spec.target_container_name.clone();
        let container = container.filter(|name| pod.container(name).is_some()).or(target).unwrap_or_default();
        let second = self.dry_run_as(&sidecar.pod, container, Some(settings), Some((uid, gid))).await?;
        self.add_one(&sidecar.pod, &second).await
    }

    async fn add_one(&self, pod: &Pod, new: &NewSidecar) -> Result<Sidecar, Problem> {
        let name = &new.container.spec.name;
        let ending = match new.attaches_for {
            Some(_) => format!(" to attach, {}.", attach::describe_user(&new.container)),
            None => perf::describe_addition(&new.container.perf(), self.options.linger().as_secs()),
        };
        say(format!("{}: adding the ephemeral container {name}{ending}", pod.name));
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
        // A new pod would have a newer sidecar, but not the hung process that the user wants to see.
        let lacks_engine = settings.engine == Engine::GoMemory && has_first_releases_sidecar(pod.json());
        let suits = |sidecar: &Sidecar| sidecar.sees(container) && (sidecar.is_ephemeral() || !lacks_engine);
        let Some(sidecar) = sidecars::ordinary(self.cluster, pod).await?.into_iter().find(suits) else {
            return Ok(None);
        };
        let settings = narrow::to_app(pod, app, &sidecar, settings).await?;
        Ok(Some(Way::Sidecar(Box::new(sidecar), settings)))
    }

    async fn dry_run(&self, pod: &Pod, container: String) -> Result<NewSidecar, Problem> {
        self.dry_run_as(pod, container, None, None).await
    }

    /// `user` is the one that the app was seen to run as.
    async fn dry_run_as(
        &self,
        pod: &Pod,
        container: String,
        attaches_for: Option<&Settings>,
        user: Option<(u32, u32)>,
    ) -> Result<NewSidecar, Problem> {
        let read_config = || self.cluster.config(Role::Sidecar, self.options.image.as_deref());
        let config = self.config.get_or_try_init(read_config).await?;
        let wants_perf = self.options.perf;
        // Only a chart that knows perf events says whether it allows them.
        let is_recent = self.options.image.is_some() || config.allow_perf.is_some();
        if wants_perf && !is_recent {
            return Err(perf::needs_newer_image());
        }
        let attaches = attaches_for.is_some();
        if attaches {
            attach::require_able(config, self.options.image.is_some())?;
        }
        // On the host's network, every process of the node can reach the pod's loopback address. Anywhere the app can,
        // and it must not keep a container with PERFMON from ending, nor command one that may be root.
        let secret = if pod.uses_host_network() || wants_perf || attaches { Some(random::secret()?) } else { None };
        let visit = Visit {
            container,
            attaches,
            port: random::port()?,
            idle_seconds: self.options.linger().as_secs(),
            secret_sha256: secret.as_ref().map(Secret::sha256),
            ..Visit::default()
        };
        let request = EphemeralRequest { role: Role::Sidecar, visit, ptrace_refused: None, user };
        self.cluster.require_port_forward(&pod.namespace, Some(&pod.name)).await?;
        let wanted = if wants_perf { Perf::Granted } else { Perf::NotAsked };
        let container = ephemeral::dry_run(self.cluster, pod, request, wanted, config).await?;
        require_memory(&container)?;
        Ok(NewSidecar { container, secret, misses: Misses::default(), is_recent, attaches_for: attaches_for.cloned() })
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
