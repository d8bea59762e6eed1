//! A capture that is named where a file could be: by its id, or as `TARGET@TIME`.

use jiff::Timestamp;
use podspy_api::text::tidy;
use podspy_api::{CaptureId, Code, Kind, Problem};

use super::archive::{Archive, Fetched, Filter, parse_time};
use super::in_pods::{self, Found, unknown_capture};
use crate::cluster::Cluster;
use crate::result::Captured;
use crate::target::{self, Pods};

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

    /// `kind` is the kind that `TARGET@TIME` looks for.
    pub async fn fetch(&self, cluster: &Cluster, kind: Kind) -> Result<Captured, Problem> {
        match self {
            Self::Id(id) => fetch_by_id(cluster, *id).await,
            Self::At(wanted, time) => {
                let archive = Archive::require(cluster).await?;
                let Fetched { entry, mut captured, .. } =
                    archive.fetch(wanted, None, &Filter::latest(kind, *time)).await?;
                let origin = format!("{} of {} at {:.0}.", entry.record.id, entry.pod, entry.record.started_at);
                captured.notes.insert(0, origin);
                Ok(captured)
            }
        }
    }
}

async fn fetch_by_id(cluster: &Cluster, id: CaptureId) -> Result<Captured, Problem> {
    let all = Pods::Selected { selector: String::new(), everywhere: false };
    // One request to the archive is cheaper than one to every pod.
    if let Ok(Some(archive)) = Archive::find(cluster).await
        && let Ok(Fetched { captured, .. }) = archive.fetch(&all, Some(id), &Filter::default()).await
    {
        return Ok(captured);
    }
    match in_pods::find(cluster, &all, Some(id), None).await {
        Ok(Found { sidecar, record: Some(record), .. }) => in_pods::wait_for_result(&sidecar, record).await,
        Err(problem) if !matches!(problem.code, Code::NotFound | Code::UnknownCapture) => Err(problem),
        _ => Err(unknown_capture(&format!(
            "there is no such file, and no such capture in namespace {}.",
            cluster.namespace
        ))),
    }
}
