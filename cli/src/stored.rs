//! `list` and `get`: the captures in pods, and in the archive.

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use podspy_api::text::tidy;
use podspy_api::{CaptureId, Code, Kind, Problem, Record, State};
use serde_json::json;

use crate::archive::{Archive, Filter, parse_time};
use crate::capture::{Delivery, Part, Taken};
use crate::cluster::{Cluster, Pod};
use crate::reach::Sidecar;
use crate::target::{self, Pods};
use crate::terminal::{self, complain, say};
use crate::{Common, Ending, show};

const AT_ONCE: usize = 16;
const POLL_GAP: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    target: target::Options,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    show: show::Options,
}

#[derive(clap::Args)]
pub struct Which {
    #[command(flatten)]
    target: target::Options,
    /// The capture [default: the newest]
    id: Option<String>,
}

/// The sidecars of a target, and their captures, newest first.
struct Holdings {
    sidecars: Vec<Sidecar>,
    captures: Vec<(usize, Record)>,
    ending: Ending,
}

impl Holdings {
    async fn of(cluster: &Cluster, pods: &[Pod], kind: Option<Kind>) -> Result<Self, Problem> {
        let asking = stream::iter(pods).map(async |pod| {
            let mut held = Vec::new();
            for sidecar in Sidecar::all_of(cluster, pod).await? {
                held.push((sidecar.get::<Vec<Record>>("/v1/captures").await?, sidecar));
            }
            Ok(held)
        });
        let answers: Vec<Result<_, Problem>> = asking.buffered(AT_ONCE).collect().await;
        let is_every_one_failed = answers.iter().all(Result::is_err);
        let mut holdings = Self { sidecars: Vec::new(), captures: Vec::new(), ending: Ending::Success };
        for (pod, answer) in pods.iter().zip(answers) {
            match answer {
                Err(problem) if is_every_one_failed => return Err(problem),
                Err(problem) => {
                    complain(Some(&pod.name), &problem);
                    holdings.ending = Ending::Partial;
                }
                Ok(held) => held.into_iter().for_each(|(records, sidecar)| {
                    holdings.captures.extend(records.into_iter().map(|record| (holdings.sidecars.len(), record)));
                    holdings.sidecars.push(sidecar);
                }),
            }
        }
        holdings.captures.retain(|(_, record)| kind.is_none_or(|kind| kind == record.kind));
        holdings.captures.sort_by_key(|(_, record)| Reverse(record.started_at));
        Ok(holdings)
    }
}

impl Which {
    /// The target and the id. After a selector, the one word that follows is the id.
    fn parse(&self) -> Result<(Pods, Option<CaptureId>), Problem> {
        let mut target = self.target.clone();
        let id = self.id.clone().or_else(|| target.target.take_if(|_| target.selector.is_some()));
        let id = id.as_deref().map(tidy).filter(|id| !id.eq_ignore_ascii_case("latest")).map(str::parse).transpose();
        Ok((target.required()?.into_pods()?, id.map_err(|_| unknown("an id has 10 letters and digits."))?))
    }

    pub fn names_id(&self) -> bool {
        self.id.is_some() || self.target.selector.is_some() && self.target.target.is_some()
    }

    pub async fn find(&self, cluster: &Cluster, kind: Option<Kind>) -> Result<Held, Problem> {
        let (wanted, id) = self.parse()?;
        held(cluster, &wanted, id, kind).await
    }
}

/// The record is `None` if the newest was asked for, and there is none.
type Held = (Sidecar, Option<Record>, Ending);

async fn held(cluster: &Cluster, wanted: &Pods, id: Option<CaptureId>, kind: Option<Kind>) -> Result<Held, Problem> {
    let Holdings { mut sidecars, captures, ending } =
        Holdings::of(cluster, &cluster.some_pods(wanted).await?, kind).await?;
    let found = captures.into_iter().find(|(_, record)| id.is_none_or(|id| id == record.id));
    let (sidecar, record) = match (found, id, &sidecars[..]) {
        (Some((index, record)), ..) => (sidecars.swap_remove(index), Some(record)),
        (None, _, []) => {
            let message =
                format!("{wanted} has no sidecar, so it holds no captures. Take one with kubectl podspy capture.");
            return Err(Problem::new(Code::UnknownCapture, message));
        }
        (None, None, [first, ..]) => (first.clone(), None),
        // It may still be on its way, and the sidecar waits for such a one.
        (None, Some(id), [only]) => (only.clone(), Some(only.get(&format!("/v1/captures/{id}")).await?)),
        (None, Some(id), _) => return Err(unknown(&format!("no pod holds capture {id}."))),
    };
    // A pod that failed may hold a newer one, but not the one that was named.
    Ok((sidecar, record, if id.is_some() { Ending::Success } else { ending }))
}

fn unknown(cause: &str) -> Problem {
    Problem::new(Code::UnknownCapture, format!("{cause} kubectl podspy list shows them."))
}

/// Where to look next, if the problem is that the pod or its capture is gone.
async fn archive_after(problem: Problem, cluster: &Cluster, wanted: &Pods) -> Result<Archive, Problem> {
    let is_gone = matches!(problem.code, Code::NotFound | Code::NotRunning | Code::UnknownCapture);
    if !is_gone || !Archive::knows(wanted) {
        return Err(problem);
    }
    match Archive::find(cluster).await {
        Ok(Some(archive)) => {
            say(format!("Looking in the archive, since {problem}"));
            Ok(archive)
        }
        Ok(None) => Err(problem),
        Err(other) => Err(Problem { message: format!("{problem} It may be archived, but {other}"), ..problem }),
    }
}

pub async fn list(List { target, filter }: List, common: &Common) -> Result<Ending, Problem> {
    let (wanted, cluster) = (target.or_all()?.into_pods()?, common.cluster.connect().await?);
    let in_pods = async {
        let pods = if target.target.is_some() { cluster.some_pods(&wanted).await } else { cluster.pods(&wanted).await };
        Holdings::of(&cluster, &pods?, filter.kind).await
    };
    let archive = match filter.wants_archive() {
        true => Archive::require(&cluster).await?,
        false => match in_pods.await {
            Err(problem) => archive_after(problem, &cluster, &wanted).await?,
            Ok(Holdings { sidecars, captures, ending }) => {
                let place = |index: usize| (sidecars[index].pod.namespace.clone(), sidecars[index].pod.name.clone());
                let listed = captures.into_iter().map(|(index, record)| (place(index), record)).collect();
                let none = format!("No captures found. Sidecars asked: {}.", sidecars.len());
                return print(listed, &none, target.all_namespaces, common).map(|()| ending);
            }
        },
    };
    let entries = archive.entries(&wanted, None, &filter).await?;
    if entries.len() >= podspy_api::archive::MOST_LISTED {
        say(format!("These are the newest {}. See older ones with --until.", entries.len()));
    }
    let listed = entries.into_iter().map(|entry| ((entry.namespace, entry.pod), entry.record)).collect();
    print(listed, "The archive has no such capture.", target.all_namespaces, common).map(|()| Ending::Success)
}

/// Each record comes with its namespace and pod.
fn print(
    listed: Vec<((String, String), Record)>,
    if_none: &str,
    shows_namespace: bool,
    common: &Common,
) -> Result<(), Problem> {
    if common.wants_json() {
        let entries = listed
            .iter()
            .map(|((namespace, pod), record)| json!({"namespace": namespace, "pod": pod, "record": record}));
        return terminal::print_json(&entries.collect::<Vec<_>>());
    }
    if listed.is_empty() {
        say(if_none);
        return Ok(());
    }
    let heading = ["NAMESPACE", "POD", "ID", "KIND", "STATE", "SAMPLES", "AGE", "BY"].map(String::from);
    let rows = listed.into_iter().map(|((namespace, pod), record)| {
        let state = match (&record.error, record.state) {
            (Some(error), _) => format!("failed: {}", error.code),
            (None, State::Running) => "running".to_owned(),
            _ => "done".to_owned(),
        };
        let [id, kind, samples] = [record.id.to_string(), record.kind.to_string(), record.samples.to_string()];
        [namespace, pod, id, kind, state, samples, age(&record), record.trigger.author().to_owned()]
    });
    let first = usize::from(!shows_namespace);
    terminal::print_table(&[heading].into_iter().chain(rows).map(|row| row[first..].to_vec()).collect::<Vec<_>>())
}

fn age(record: &Record) -> String {
    match (Timestamp::now().as_second() - record.started_at.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub async fn get(Get { which, filter, show }: Get, common: &Common) -> Result<Ending, Problem> {
    let ((wanted, id), cluster) = (which.parse()?, common.cluster.connect().await?);
    let plan = |pod: &str, record: &Record| Delivery::plan(&show, &record.settings, pod, record.started_at, common);
    let archive = match filter.wants_archive() {
        true => Archive::require(&cluster).await?,
        false => match held(&cluster, &wanted, id, filter.kind).await {
            Ok((sidecar, Some(record), ending)) => {
                let delivery = plan(&sidecar.pod.name, &record)?;
                let (outcome, Pod { namespace, name, .. }) = (once_ended(&sidecar, record).await, sidecar.pod);
                return delivery.complete(vec![Part { namespace: Some(namespace), name, outcome }]).map(|_| ending);
            }
            Ok(_) => {
                let none = Problem::new(
                    Code::UnknownCapture,
                    "there is no capture yet. Take one with kubectl podspy capture.",
                );
                archive_after(none, &cluster, &wanted).await?
            }
            Err(problem) => archive_after(problem, &cluster, &wanted).await?,
        },
    };
    let (entry, taken) = archive.one(&wanted, id, &filter).await?;
    plan(&entry.pod, &entry.record)?.complete(vec![Part {
        namespace: Some(entry.namespace),
        name: entry.pod,
        outcome: Ok(taken),
    }])
}

async fn once_ended(sidecar: &Sidecar, mut record: Record) -> Result<Taken, Problem> {
    if record.state == State::Running {
        say(format!("Waiting for capture {} to end.", record.id));
    }
    while record.state == State::Running {
        tokio::time::sleep(POLL_GAP).await;
        record = sidecar.get(&format!("/v1/captures/{}", record.id)).await?;
    }
    Taken::fetch(sidecar, record).await
}

/// A capture, where a file could be named.
pub enum Reference {
    Id(CaptureId),
    At(Pods, Timestamp),
}

impl Reference {
    pub fn parse(typed: &str) -> Option<Self> {
        match typed.split_once('@') {
            Some((name, time)) => Some(Self::At(target::parse(name).ok()?.into_pods().ok()?, parse_time(time).ok()?)),
            None => tidy(typed).parse().ok().map(Self::Id),
        }
    }

    pub async fn fetch(&self, kind: Kind, common: &Common) -> Result<Taken, Problem> {
        let (cluster, all) =
            (common.cluster.connect().await?, Pods::Selected { selector: String::new(), everywhere: false });
        let id = match self {
            Self::At(wanted, time) => {
                let (entry, mut taken) =
                    Archive::require(&cluster).await?.one(wanted, None, &Filter::latest(kind, *time)).await?;
                taken
                    .notes
                    .insert(0, format!("{} of {} at {:.0}.", entry.record.id, entry.pod, entry.record.started_at));
                return Ok(taken);
            }
            Self::Id(id) => Some(*id),
        };
        // One question there is cheaper than one to every pod.
        if let Ok(Some(archive)) = Archive::find(&cluster).await
            && let Ok((_, taken)) = archive.one(&all, id, &Filter::default()).await
        {
            return Ok(taken);
        }
        match held(&cluster, &all, id, None).await {
            Ok((sidecar, Some(record), _)) => once_ended(&sidecar, record).await,
            Err(problem) if !matches!(problem.code, Code::NotFound | Code::UnknownCapture) => Err(problem),
            _ => {
                Err(unknown(&format!("there is no such file, and no such capture in namespace {}.", cluster.namespace)))
            }
        }
    }
}
