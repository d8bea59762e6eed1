//! `list`: the captures in pods, or in the archive.

use jiff::Timestamp;
use podspy_api::archive::MAX_LISTED;
use podspy_api::{Problem, Record, State};
use serde::Serialize;

use crate::clients::sidecar::Listed;
use crate::cluster::Cluster;
use crate::cluster::health::brief;
use crate::common::Common;
use crate::exit::Exit;
use crate::stored::archive::{Archive, Filter};
use crate::stored::in_pods::{self, Listing};
use crate::target::{self, Pods};
use crate::terminal::{self, say};

const HEADING: [&str; 8] = ["NAMESPACE", "POD", "ID", "KIND", "STATE", "SAMPLES", "AGE", "BY"];

#[derive(clap::Args)]
#[group(id = "list")]
pub struct Options {
    #[command(flatten)]
    target: target::Options,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Serialize)]
struct Row {
    namespace: String,
    pod: String,
    record: Record,
}

pub async fn run(options: Options, common: &Common) -> Result<Exit, Problem> {
    let wanted = options.target.or_all()?.into_pods()?;
    let cluster = common.cluster.connect().await?;
    let archive = if options.filter.wants_archive() {
        Archive::require(&cluster).await?
    } else {
        match options.list_in_pods(&cluster, &wanted).await {
            Err(problem) => Archive::after(problem, &cluster, &wanted).await?,
            Ok(Listing { sidecars, captures, exit }) => {
                let rows = captures.into_iter().map(|(sidecar, record)| Row {
                    namespace: sidecar.pod.namespace,
                    pod: sidecar.pod.name,
                    record,
                });
                let if_none = format!("No captures found. Sidecars asked: {}.", sidecars.len());
                options.print(rows.collect(), &if_none, common)?;
                return Ok(exit);
            }
        }
    };
    let Listed { entries, unreadable } = archive.entries(&wanted, None, &options.filter).await?;
    if entries.len() + unreadable >= MAX_LISTED {
        say(format!("These are the newest {}. See older ones with --until.", entries.len()));
    }
    let rows =
        entries.into_iter().map(|entry| Row { namespace: entry.namespace, pod: entry.pod, record: entry.record });
    options.print(rows.collect(), "The archive has no such capture.", common)?;
    Ok(if unreadable > 0 { Exit::Partial } else { Exit::Success })
}

impl Options {
    async fn list_in_pods(&self, cluster: &Cluster, wanted: &Pods) -> Result<Listing, Problem> {
        let is_named = self.target.target.is_some();
        let pods = if is_named { cluster.require_pods(wanted).await? } else { cluster.pods(wanted).await? };
        in_pods::list(cluster, &pods, self.filter.kind).await
    }

    fn print(&self, rows: Vec<Row>, if_none: &str, common: &Common) -> Result<(), Problem> {
        if common.wants_json() {
            return terminal::print_json(&serde_json::json!(rows));
        }
        if rows.is_empty() {
            say(if_none);
            return Ok(());
        }
        let first_column = if self.target.all_namespaces { 0 } else { 1 };
        let lines = [HEADING.map(String::from)].into_iter().chain(rows.into_iter().map(cells));
        terminal::print_table(&lines.map(|line| line[first_column..].to_vec()).collect::<Vec<_>>())
    }
}

fn cells(Row { namespace, pod, record }: Row) -> [String; HEADING.len()] {
    let state = match (&record.error, record.state) {
        (Some(error), _) => format!("failed: {}", error.code),
        (None, State::Running) => "running".to_owned(),
        (None, State::Done | State::Failed) => "done".to_owned(),
    };
    [
        namespace,
        pod,
        record.id.to_string(),
        record.kind.to_string(),
        state,
        record.samples.to_string(),
        brief(Timestamp::now().duration_since(record.started_at)),
        record.client.clone().unwrap_or_else(|| record.trigger.author().to_owned()),
    ]
}
