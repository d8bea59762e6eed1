//! A capture, named where a file could be.

use jiff::Timestamp;
use podspy_api::text::tidy;
use podspy_api::{CaptureId, Code, Kind, Problem};

use super::holdings::{held, once_ended, unknown};
use crate::Common;
use crate::archive::{Archive, Filter, parse_time};
use crate::capture::Taken;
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
