//! `list` and `get`: the captures in pods, and in the archive.

mod holdings;
mod reference;

use jiff::Timestamp;
use podspy_api::{Code, Problem, Record, State};
use serde_json::json;

pub use self::holdings::Which;
use self::holdings::{Holdings, held, once_ended};
pub use self::reference::Reference;
use crate::archive::{Archive, Filter};
use crate::capture::{Delivery, Part};
use crate::cluster::{Cluster, Pod};
use crate::target::{self, Pods};
use crate::terminal::{self, say};
use crate::{Common, Ending, show};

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
