//! The collector's archive, through a port-forward to it.

use jiff::{SignedDuration, Timestamp};
use podspy_api::archive::{BROWSE_PORT, Entry, workload_of};
use podspy_api::text::tidy;
use podspy_api::{CaptureId, Code, Kind, Problem};

use crate::capture::Taken;
use crate::cluster::{Cluster, Pod};
use crate::reach::Sidecar;
use crate::target::{Pods, WorkloadType};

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

/// Without a zone it is UTC, as all times that podspy prints are.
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

pub struct Archive {
    collector: Sidecar,
    namespace: String,
}

impl Archive {
    /// `None` if the chart has no collector.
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
        let pods = cluster
            .list(&format!("/api/v1/namespaces/{}/pods", place.namespace), &selector)
            .await
            .map_err(with_role)?;
        let is_up = |pod: &Pod| {
            pod.require_running("collector").is_ok() && pod.object["metadata"]["deletionTimestamp"].is_null()
        };
        let pod = pods.into_iter().map(Pod::new).find(is_up).ok_or_else(|| {
            Problem::new(
                Code::NotRunning,
                format!("the collector is not running. See kubectl -n {} get pods.", place.namespace),
            )
        })?;
        Ok(Some(Self {
            collector: Sidecar::at(cluster, &pod, "collector", BROWSE_PORT),
            namespace: cluster.namespace.clone(),
        }))
    }

    pub async fn require(cluster: &Cluster) -> Result<Self, Problem> {
        let none =
            || Problem::new(Code::NotFound, "there is no archive. Install the chart with collector.enabled=true.");
        Self::find(cluster).await?.ok_or_else(none)
    }

    /// It keeps no labels, so it knows no selector and no Service.
    pub fn knows(wanted: &Pods) -> bool {
        match wanted {
            Pods::Named(_) => true,
            Pods::Workload(kind, _) => kind.singular != "service",
            Pods::Selected { selector, .. } => selector.is_empty(),
        }
    }

    /// Newest first.
    pub async fn entries(&self, wanted: &Pods, id: Option<CaptureId>, filter: &Filter) -> Result<Vec<Entry>, Problem> {
        let is_made = |kind: &WorkloadType| matches!(kind.short, "rs" | "job");
        let (place, everywhere) = match wanted {
            _ if !Self::knows(wanted) => {
                return Err(Problem::bad_setting("the archive knows no labels. Name a pod or a workload, or nothing."));
            }
            Pods::Named(pod) => (Some(("pod", pod.clone())), false),
            // Their names may have a suffix too, from a Deployment or a CronJob.
            Pods::Workload(kind, name) if is_made(kind) => {
                (Some(("workload", workload_of(&format!("{name}-bbbbb")).to_owned())), false)
            }
            Pods::Workload(_, name) => (Some(("workload", name.clone())), false),
            Pods::Selected { everywhere, .. } => (None, *everywhere),
        };
        let pairs = [
            ("namespace", (!everywhere).then(|| self.namespace.clone())),
            ("id", id.map(|id| id.to_string())),
            ("kind", filter.kind.map(|kind| kind.to_string())),
            ("since", filter.since.map(|time| time.to_string())),
            ("until", filter.until.map(|time| time.to_string())),
        ];
        let pairs = pairs.into_iter().filter_map(|(key, value)| Some((key, value?))).chain(place);
        let mut entries: Vec<Entry> = self.collector.get(&format!("/v1/archive?{}", query(pairs))).await?;
        if let Pods::Workload(kind, name) = wanted {
            entries.retain(|entry| !is_made(kind) || entry.pod.starts_with(&format!("{name}-")));
        }
        Ok(entries)
    }

    /// The one with that id, or else the newest that has a result.
    pub async fn one(&self, wanted: &Pods, id: Option<CaptureId>, filter: &Filter) -> Result<(Entry, Taken), Problem> {
        let entries = self.entries(wanted, id, filter).await?;
        let entry = entries.into_iter().min_by_key(|entry| entry.record.error.is_some()).ok_or_else(|| {
            let message = format!(
                "the archive has no such capture in namespace {}. kubectl podspy list --archive shows them.",
                self.namespace
            );
            Problem::new(Code::UnknownCapture, message)
        })?;
        entry.record.error.clone().map_or(Ok(()), Err)?;
        let pairs =
            [("namespace", entry.namespace.clone()), ("pod", entry.pod.clone()), ("id", entry.record.id.to_string())];
        let result = self.collector.download(&format!("/v1/archive/result?{}", query(pairs))).await?;
        let taken =
            Taken { bytes: result, via: "archive", notes: entry.record.summary(), record: Some(entry.record.clone()) };
        Ok((entry, taken))
    }
}

fn query(pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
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
