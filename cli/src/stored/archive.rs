//! The collector's archive, through a port-forward to it.

use jiff::{SignedDuration, Timestamp};
use podspy_api::archive::{BROWSE_PORT, Entry, workload_of};
use podspy_api::text::tidy;
use podspy_api::{CaptureId, Code, Kind, Problem};

use crate::clients::sidecar::{Listed, Sidecar};
use crate::cluster::Cluster;
use crate::result::{Captured, Via};
use crate::target::{Pods, WorkloadType};
use crate::terminal::say;

const COLLECTOR_CONTAINER: &str = "collector";

#[derive(clap::Args, Clone, Default)]
#[group(id = "filter")]
pub struct Filter {
    /// Look in the collector's archive. That is the default for a pod or a workload that is gone
    #[arg(long)]
    archive: bool,
    /// Only captures of this kind
    #[arg(short, long)]
    pub kind: Option<Kind>,
    /// Only captures from then on, in the archive: 2h for two hours ago, 2027-03-01 or 2027-03-01T14:30Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only captures up to then, in the archive
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

impl Filter {
    pub fn latest(kind: Kind, until: Timestamp) -> Self {
        Self { archive: true, kind: Some(kind), since: None, until: Some(until) }
    }

    pub fn wants_archive(&self) -> bool {
        self.archive || self.since.is_some() || self.until.is_some()
    }
}

/// A time without a zone is in UTC, as are all times that podspy prints.
pub fn parse_time(typed: &str) -> Result<Timestamp, Problem> {
    let typed = tidy(typed).trim_end_matches(" ago");
    let ago = if typed.eq_ignore_ascii_case("now") {
        Some(Default::default())
    } else {
        humantime::parse_duration(&typed.to_lowercase()).ok()
    };
    let relative = ago.and_then(|ago| Timestamp::now().checked_sub(SignedDuration::try_from(ago).ok()?).ok());
    let civil = || jiff::tz::Offset::UTC.to_timestamp(typed.parse().ok()?).ok();
    relative.or_else(|| typed.parse().ok()).or_else(civil).ok_or_else(|| {
        Problem::bad_setting("that is not a time. Write now, 2h for two hours ago, 2027-03-01 or 2027-03-01T14:30Z.")
    })
}

pub struct Fetched {
    pub entry: Entry,
    pub captured: Captured,
    /// The newest capture was asked for, and one that cannot be read may be newer than this.
    pub may_be_stale: bool,
}

pub struct Archive {
    collector: Sidecar,
    namespace: String,
}

impl Archive {
    /// Returns `None` if the chart has no collector.
    pub async fn find(cluster: &Cluster) -> Result<Option<Self>, Problem> {
        let Some(place) = cluster.installed_config().await?.and_then(|config| config.collector) else {
            return Ok(None);
        };
        let with_role = |problem: Problem| match problem.code {
            Code::Forbidden => {
                let message = format!(
                    "you may not read the archive. Ask to be bound to the Role {}-reader in namespace {}.",
                    place.name, place.namespace
                );
                Problem { message, ..problem }
            }
            _ => problem,
        };
        cluster.require_port_forward(&place.namespace, None).await.map_err(with_role)?;
        let selector = format!("podspy/collector={}", place.name);
        let path = format!("/api/v1/namespaces/{}/pods", place.namespace);
        let pods = cluster.list_pods(&path, &selector).await.map_err(with_role)?;
        let Some(pod) = pods.iter().find(|pod| pod.is_running(COLLECTOR_CONTAINER) && !pod.is_terminating()) else {
            let message = format!("the collector is not running. See kubectl -n {} get pods.", place.namespace);
            return Err(Problem::new(Code::NotRunning, message));
        };
        Ok(Some(Self {
            collector: Sidecar::new(cluster, pod, COLLECTOR_CONTAINER, BROWSE_PORT),
            namespace: cluster.namespace.clone(),
        }))
    }

    /// Looks in this namespace, and not in the user's own.
    pub fn of_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    pub async fn require(cluster: &Cluster) -> Result<Self, Problem> {
        Self::find(cluster).await?.ok_or_else(|| {
            Problem::new(Code::NotFound, "there is no archive. Install the chart with collector.enabled=true.")
        })
    }

    /// Turns to the archive if the `problem` is that a pod or its capture is gone. Otherwise it returns the problem.
    pub async fn after(problem: Problem, cluster: &Cluster, wanted: &Pods) -> Result<Self, Problem> {
        let is_gone = matches!(problem.code, Code::NotFound | Code::NotRunning | Code::UnknownCapture);
        if !is_gone || !can_select(wanted) {
            return Err(problem);
        }
        match Self::find(cluster).await {
            Ok(Some(archive)) => {
                say(format!("Looking in the archive, since {problem}"));
                Ok(archive)
            }
            Ok(None) => Err(problem),
            Err(other) => Err(Problem { message: format!("{problem} It may be archived, but {other}"), ..problem }),
        }
    }

    /// Returns the entries that match, newest first.
    pub async fn entries(
        &self,
        wanted: &Pods,
        id: Option<CaptureId>,
        filter: &Filter,
    ) -> Result<Listed<Entry>, Problem> {
        if !can_select(wanted) {
            return Err(Problem::bad_setting("the archive knows no labels. Name a pod or a workload, or nothing."));
        }
        let mut query = form_urlencoded::Serializer::new(String::new());
        if !matches!(wanted, Pods::Selected { everywhere: true, .. }) {
            query.append_pair("namespace", &self.namespace);
        }
        let filters = [
            ("id", id.map(|id| id.to_string())),
            ("kind", filter.kind.map(|kind| kind.to_string())),
            ("since", filter.since.map(|time| time.to_string())),
            ("until", filter.until.map(|time| time.to_string())),
        ];
        query.extend_pairs(filters.into_iter().filter_map(|(key, value)| Some((key, value?))));
        let mut pod_prefix = String::new();
        match wanted {
            Pods::Named(pod) => {
                query.append_pair("pod", pod);
            }
            // The archive files their pods under the Deployment or CronJob that made them, as a pod's name gives it.
            Pods::Workload(WorkloadType::ReplicaSet | WorkloadType::Job, name) => {
                pod_prefix = format!("{name}-");
                query.append_pair("workload", workload_of(&format!("{pod_prefix}bbbbb")));
            }
            Pods::Workload(_, name) => {
                query.append_pair("workload", name);
            }
            Pods::Selected { .. } => {}
        }
        let mut listed: Listed<Entry> = self.collector.list(&format!("/v1/archive?{}", query.finish())).await?;
        listed.entries.retain(|entry| entry.pod.starts_with(&pod_prefix));
        Ok(listed)
    }

    /// Downloads the capture with this id, or with no id the newest that has a result.
    pub async fn fetch(&self, wanted: &Pods, id: Option<CaptureId>, filter: &Filter) -> Result<Fetched, Problem> {
        let Listed { entries, unreadable } = self.entries(wanted, id, filter).await?;
        let Some(entry) = entries.iter().find(|entry| entry.record.error.is_none()).or(entries.first()) else {
            let message = format!(
                "the archive has no such capture in namespace {}. kubectl podspy list --archive shows them.",
                self.namespace
            );
            return Err(Problem::new(Code::UnknownCapture, message));
        };
        let mut captured = self.download(entry).await?;
        let may_be_stale = id.is_none() && unreadable > 0;
        if may_be_stale {
            captured
                .notes
                .push("Note: this may not be the newest, since some of the archive cannot be read.".to_owned());
        }
        Ok(Fetched { entry: entry.clone(), captured, may_be_stale })
    }

    /// Fails with the capture's own error if it has no result.
    pub async fn download(&self, entry: &Entry) -> Result<Captured, Problem> {
        if let Some(error) = entry.record.failure() {
            return Err(error);
        }
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("namespace", &entry.namespace)
            .append_pair("pod", &entry.pod)
            .append_pair("id", &entry.record.id.to_string())
            .finish();
        let bytes = self.collector.download(&format!("/v1/archive/result?{query}")).await?;
        Ok(Captured::of_record(entry.record.clone(), bytes, Via::Archive))
    }
}

/// The archive keeps no labels, so it cannot follow a selector or a Service.
fn can_select(wanted: &Pods) -> bool {
    match wanted {
        Pods::Named(_) => true,
        Pods::Workload(kind, _) => *kind != WorkloadType::Service,
        Pods::Selected { .. } => wanted.is_all(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_age_a_date_or_an_instant() {
        for typed in ["2027-03-01", "2027-03-01 00:00", "2027-03-01T01:00+01:00"] {
            assert_eq!(parse_time(typed).unwrap().to_string(), "2027-03-01T00:00:00Z");
        }
        assert!(parse_time("2h ago").unwrap() < parse_time("90M").unwrap() && parse_time("yesterday").is_err());
    }
}
