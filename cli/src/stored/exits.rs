//! The captures that the rule `exit` took when a container last ended, and the walk that a memory rule took before.

use jiff::{SignedDuration, Timestamp};
use podspy_api::text::{capitalized, enumerate};
use podspy_api::{Code, Kind, Problem, Record, State, Trigger};

use super::archive::{Archive, Filter};
use super::in_pods;
use crate::clients::sidecar::Sidecar;
use crate::cluster::{Cluster, Pod};
use crate::reach::sidecars;
use crate::result::Captured;
use crate::target::Pods;

/// The rule starts all of one exit's captures at once.
const SAME_EXIT: SignedDuration = SignedDuration::from_secs(2);

/// What is left of the latest exit that was captured.
pub struct Exits {
    pub container: String,
    pub at: Timestamp,
    /// There is one for each kind, and some may have failed.
    pub records: Vec<Record>,
    store: Store,
}

enum Store {
    Sidecar(Box<Sidecar>),
    Archive(Box<Archive>, Pods),
}

#[derive(Clone, Copy)]
struct Sought<'a> {
    container: Option<&'a str>,
    /// Gives the container of a record that counts.
    container_of: fn(&Record) -> Option<&str>,
    is_wanted: &'a (dyn Fn(&Record) -> bool + Sync),
}

impl<'a> Sought<'a> {
    fn exit_of(container: Option<&'a str>) -> Self {
        Self { container, container_of: exited, is_wanted: &|_| true }
    }
}

impl Exits {
    /// Looks in the pod's sidecar, and then in the archive. With a `container`, only its exits count.
    pub async fn find(cluster: &Cluster, pod: &Pod, container: Option<&str>) -> Result<Option<Self>, Problem> {
        Self::anywhere(cluster, pod, Sought::exit_of(container)).await
    }

    /// Like [`Self::find`], for the latest wanted walk of the heap that a memory rule finished.
    pub async fn last_walk(
        cluster: &Cluster,
        pod: &Pod,
        container: &str,
        is_wanted: &(dyn Fn(&Record) -> bool + Sync),
    ) -> Result<Option<Self>, Problem> {
        Self::anywhere(cluster, pod, Sought { container: Some(container), container_of: walked, is_wanted }).await
    }

    pub async fn in_sidecar(cluster: &Cluster, pod: &Pod, container: Option<&str>) -> Result<Option<Self>, Problem> {
        Self::ask_sidecar(cluster, pod, Sought::exit_of(container)).await
    }

    pub async fn in_archive(cluster: &Cluster, pod: &Pod, container: Option<&str>) -> Result<Option<Self>, Problem> {
        Self::ask_archive(cluster, pod, Sought::exit_of(container)).await
    }

    async fn anywhere(cluster: &Cluster, pod: &Pod, sought: Sought<'_>) -> Result<Option<Self>, Problem> {
        if pod.is_readable() && pod.sidecar_port().is_none() {
            return Ok(None);
        }
        match Self::ask_sidecar(cluster, pod, sought).await {
            Ok(None) | Err(_) if pod.sends_to_collector() => Self::ask_archive(cluster, pod, sought).await,
            outcome => outcome,
        }
    }

    async fn ask_sidecar(cluster: &Cluster, pod: &Pod, sought: Sought<'_>) -> Result<Option<Self>, Problem> {
        let Some(sidecar) = sidecars::injected(cluster, pod).await? else { return Ok(None) };
        let records = sidecar.records().await?.entries;
        Ok(Self::latest(records, sought, Store::Sidecar(Box::new(sidecar))))
    }

    async fn ask_archive(cluster: &Cluster, pod: &Pod, sought: Sought<'_>) -> Result<Option<Self>, Problem> {
        let Some(archive) = Archive::find(cluster).await? else { return Ok(None) };
        let (archive, wanted) = (archive.of_namespace(&pod.namespace), Pods::Named(pod.name.clone()));
        let mut entries = archive.entries(&wanted, None, &Filter::default()).await?.entries;
        // A StatefulSet's earlier pod had the same name.
        entries.retain(|entry| pod.metadata().uid.as_ref().is_none_or(|uid| *uid == entry.pod_uid));
        let records = entries.into_iter().map(|entry| entry.record).collect();
        Ok(Self::latest(records, sought, Store::Archive(Box::new(archive), wanted)))
    }

    fn latest(mut records: Vec<Record>, sought: Sought<'_>, store: Store) -> Option<Self> {
        let Sought { container, container_of, is_wanted } = sought;
        records.retain(is_wanted);
        records.retain(|record| container_of(record).is_some_and(|name| container.is_none_or(|wanted| wanted == name)));
        let newest = records.iter().max_by_key(|record| record.started_at)?;
        let (container, at) = (container_of(newest)?.to_owned(), newest.started_at);
        records.retain(|it| container_of(it) == Some(&container) && at.duration_since(it.started_at) < SAME_EXIT);
        records.sort_by_key(|record| record.started_at);
        Some(Self { container, at, records, store })
    }

    pub async fn fetch(&self, record: &Record) -> Result<Captured, Problem> {
        match &self.store {
            Store::Sidecar(sidecar) => in_pods::wait_for_result(sidecar, record.clone()).await,
            Store::Archive(archive, wanted) => {
                Ok(archive.fetch(wanted, Some(record.id), &Filter::default()).await?.captured)
            }
        }
    }

    /// Names those that have a result, such as `3nazkbzm06 (growth)`.
    fn usable(&self) -> Vec<String> {
        let usable = self.records.iter().filter(|record| record.state != State::Failed);
        usable.map(|record| format!("{} ({})", record.id, record.kind)).collect()
    }
}

fn exited(record: &Record) -> Option<&str> {
    match &record.trigger {
        Trigger::Rule { rule, container, .. } if rule == "exit" => Some(container),
        _ => None,
    }
}

fn walked(record: &Record) -> Option<&str> {
    match &record.trigger {
        Trigger::Rule { container, .. } if record.kind == Kind::Retained && record.state == State::Done => {
            Some(container)
        }
        _ => None,
    }
}

/// Says how to have the next exit captured.
pub fn preparation(pod: &Pod) -> String {
    if pod.sidecar_port().is_none() {
        return "To capture its next end, give the pod's template the label profile=enabled and the annotation \
                podspy/when=exit."
            .to_owned();
    }
    format!("To capture its next end, add exit to the annotation podspy/when of pod {}.", pod.name)
}

/// Names the pod's crash loop, if it has one, and the captures that the loop has left.
pub async fn crash_loop(cluster: &Cluster, pod: &Pod) -> Option<Problem> {
    let now = Timestamp::now();
    let looping = pod.health(now).into_iter().find(|health| health.crash_loop)?;
    let (name, flags) = (&pod.name, &cluster.flags);
    let command = |verb| format!("kubectl podspy{flags} -n {} {verb} {name}", pod.namespace);
    let left = match Exits::find(cluster, pod, Some(&looping.name)).await.map(|found| found.map(|it| it.usable())) {
        Ok(Some(usable)) if !usable.is_empty() => {
            format!("The rule exit left {}, which {} ID fetches.", enumerate(usable, "and"), command("get"))
        }
        Ok(Some(_)) => format!("The rule exit caught nothing, and {} shows why.", command("list")),
        Ok(None) => preparation(pod),
        Err(problem) => format!("Its captures cannot be listed, since {problem}"),
    };
    let message = format!("{} {left} {} looks for the cause.", looping.describe_crash_loop(now)?, command("diagnose"));
    Some(Problem::new(Code::NotRunning, message))
}

/// Puts the pod's crash loop in the place of a `problem` that only says that there was no process to read.
pub async fn explain(cluster: &Cluster, pod: &Pod, problem: Problem) -> Problem {
    if !is_symptom(problem.code) && problem.code != Code::Idle {
        return problem;
    }
    let now = cluster.refresh(pod).await;
    match crash_loop(cluster, now.as_ref().unwrap_or(pod)).await {
        Some(cause) if problem.code == Code::Idle => {
            Problem { message: format!("{problem} {}", capitalized(&cause.message)), ..problem }
        }
        Some(cause) => problem.reworded(|_| cause.message),
        None => problem,
    }
}

pub fn is_symptom(code: Code) -> bool {
    matches!(code, Code::NotRunning | Code::NoProcess | Code::StillStarting | Code::TargetExited)
}
