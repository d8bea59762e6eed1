//! All that can be learned about one pod. Whatever fails is kept as a problem, and stops nothing else.

use jiff::{SignedDuration, Timestamp};
use podspy_api::{CaptureId, Code, Kind, Problem, Record, Target, Vitals};
use podspy_profile::{Profile, pprof};

use super::holders::LastWalk;
use super::live::{Examiner, Live};
use super::privacy;
use crate::cluster::events::Event;
use crate::cluster::{Cluster, Pod};
use crate::input::MAX_PROFILE_BYTES;
use crate::interrupt;
use crate::result::{Captured, show};
use crate::stored::exits::Exits;

/// The rule also fires when a worker is OOM-killed and its container lives on, of which Kubernetes knows nothing.
const RECENT_EXIT: SignedDuration = SignedDuration::from_hours(1);
/// A capture that began this much before a container's last run ended is of an earlier run.
const SAME_END: SignedDuration = SignedDuration::from_secs(10);

pub struct Evidence {
    /// The pod as it was after the captures, so that an exit during them counts.
    pub pod: Pod,
    /// The container that was asked for.
    pub only: Option<String>,
    /// The containers that are not the app, and so are not profiled.
    pub ignored: Vec<String>,
    pub is_deleted: bool,
    pub live: Result<Live, Problem>,
    pub exit: Result<Option<Exit>, Problem>,
    /// What a memory rule found in the heap of a container that has been OOM-killed.
    pub last_walk: Option<LastWalk>,
    pub events: Result<Vec<Event>, Problem>,
}

/// What the rule `exit` captured.
pub struct Exit {
    pub container: String,
    pub at: Timestamp,
    pub captures: Vec<Taken>,
}

/// One capture, or the attempt at one.
pub struct Taken {
    pub kind: Kind,
    /// There is no record if it could not start, or if Go's pprof was asked directly.
    pub record: Option<Record>,
    pub profile: Result<Profile, Problem>,
}

impl Taken {
    pub fn new(kind: Kind, record: Option<Record>, captured: Result<Captured, Problem>) -> Self {
        let record = captured.as_ref().ok().and_then(|captured| captured.record.clone()).or(record);
        let read = |it: Captured| pprof::read_without_addresses(it.bytes, MAX_PROFILE_BYTES).map_err(show::problem);
        // A download adds the record's findings to its error, and a diagnosis has its own.
        let captured = captured.map_err(|problem| record.as_ref().and_then(|it| it.error.clone()).unwrap_or(problem));
        Self { kind, record, profile: captured.and_then(read).map(privacy::without_lock_holders) }
    }

    pub fn profiles(captures: &[Self]) -> Vec<(Kind, &Profile)> {
        captures.iter().filter_map(|taken| Some((taken.kind, taken.profile.as_ref().ok()?))).collect()
    }

    pub fn targets(captures: &[Self]) -> Vec<Target> {
        captures.iter().flat_map(|taken| &taken.record).flat_map(|record| record.targets.clone()).collect()
    }

    pub fn id(&self) -> Option<CaptureId> {
        self.record.as_ref().map(|record| record.id)
    }

    pub fn vitals(&self) -> &[Vitals] {
        self.record.as_ref().map_or(&[], |record| &record.vitals)
    }

    /// An app that did nothing is an answer, and not a failure.
    pub fn failure(&self) -> Option<&Problem> {
        self.profile.as_ref().err().filter(|problem| problem.code != Code::Idle)
    }
}

impl Evidence {
    pub async fn gather(cluster: &Cluster, examiner: &Examiner<'_>, pod: &Pod) -> Self {
        let only = examiner.settings.container.clone();
        let app = cluster.app_of(pod).await;
        let ignored = pod.lasting_containers().into_iter().filter(|name| app.ignores(name) && only.is_none());
        let ignored = ignored.map(str::to_owned).collect();
        let live = examiner.examine(pod).await;
        let (pod, is_deleted) = match cluster.refresh(pod).await {
            Ok(now) if now.metadata().uid == pod.metadata().uid => (now, false),
            Ok(_) => (pod.clone(), true),
            Err(problem) => (pod.clone(), problem.code == Code::NotFound),
        };
        let finding_exit = interrupt::unless(examiner.stop, last_exit(cluster, &pod, only.as_deref()));
        let (exit, events) = tokio::join!(finding_exit, cluster.events_of(&pod));
        let of_exit = exit.as_ref().ok().and_then(Option::as_ref);
        let finding_walk = LastWalk::find(cluster, &pod, only.as_deref(), of_exit);
        let last_walk = examiner.stop.run_until_cancelled(finding_walk).await.flatten();
        Self { pod, only, ignored, is_deleted, live, exit, last_walk, events }
    }

    /// Makes do with what a pod left in the archive. If it left nothing, this fails with `absence`.
    pub async fn of_deleted(
        cluster: &Cluster,
        name: &str,
        only: Option<&str>,
        absence: Problem,
    ) -> Result<Self, Problem> {
        let pod = Pod::unreadable(&cluster.namespace, name);
        let Ok(Some(exits)) = Exits::in_archive(cluster, &pod, only).await else { return Err(absence) };
        let (exit, events) = tokio::join!(fetch(exits), cluster.events_of(&pod));
        Ok(Self {
            last_walk: LastWalk::find(cluster, &pod, only, Some(&exit)).await,
            pod,
            only: only.map(str::to_owned),
            ignored: Vec::new(),
            is_deleted: true,
            live: Err(Problem::new(Code::NotFound, "the pod no longer exists.")),
            exit: Ok(Some(exit)),
            events,
        })
    }
}

/// Fetches the captures of the last exit, unless that is too long ago to explain anything.
async fn last_exit(cluster: &Cluster, pod: &Pod, only: Option<&str>) -> Result<Option<Exit>, Problem> {
    let now = Timestamp::now();
    let mut ended = pod.health(now);
    ended.retain(|health| health.recent_termination(now).is_some() && only.is_none_or(|only| only == health.name));
    let Some(health) = ended.iter().min_by_key(|health| !health.crash_loop) else {
        // Nothing is known to have ended, so the archive is not troubled, and a failure to look is no gap.
        let found = Exits::in_sidecar(cluster, pod, only).await.ok().flatten();
        return match found.filter(|exits| now.duration_since(exits.at) < RECENT_EXIT) {
            Some(exits) => Ok(Some(fetch(exits).await)),
            None => Ok(None),
        };
    };
    let Some(exits) = Exits::find(cluster, pod, Some(&health.name)).await? else { return Ok(None) };
    // The rule rests after it has fired, so in a loop its captures are often of an earlier run.
    let ended_at = health.last_termination.as_ref().and_then(|end| end.finished_at);
    let is_of_last_run = ended_at.is_some_and(|at| at.duration_since(exits.at) < SAME_END);
    if is_of_last_run || now.duration_since(exits.at) < RECENT_EXIT { Ok(Some(fetch(exits).await)) } else { Ok(None) }
}

async fn fetch(exits: Exits) -> Exit {
    let mut captures = Vec::new();
    for record in exits.records.iter().filter(|record| record.kind.is_known() && !record.settings.is_opaque()) {
        captures.push(Taken::new(record.kind, Some(record.clone()), exits.fetch(record).await));
    }
    Exit { container: exits.container, at: exits.at, captures }
}
