//! Finds captures in the pods that hold them.

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use podspy_api::text::tidy;
use podspy_api::{CaptureId, Code, Kind, Problem, Record, State};

use crate::Ending;
use crate::capture::Taken;
use crate::cluster::{Cluster, Pod};
use crate::reach::Sidecar;
use crate::target::{self, Pods};
use crate::terminal::{complain, say};

const AT_ONCE: usize = 16;
const POLL_GAP: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Which {
    #[command(flatten)]
    target: target::Options,
    /// The capture [default: the newest]
    id: Option<String>,
}

/// The sidecars of a target, and their captures, newest first.
pub(super) struct Holdings {
    pub sidecars: Vec<Sidecar>,
    pub captures: Vec<(usize, Record)>,
    pub ending: Ending,
}

impl Holdings {
    pub(super) async fn of(cluster: &Cluster, pods: &[Pod], kind: Option<Kind>) -> Result<Self, Problem> {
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
    pub(super) fn parse(&self) -> Result<(Pods, Option<CaptureId>), Problem> {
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

pub(super) async fn held(
    cluster: &Cluster,
    wanted: &Pods,
    id: Option<CaptureId>,
    kind: Option<Kind>,
) -> Result<Held, Problem> {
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

pub(super) fn unknown(cause: &str) -> Problem {
    Problem::new(Code::UnknownCapture, format!("{cause} kubectl podspy list shows them."))
}

pub(super) async fn once_ended(sidecar: &Sidecar, mut record: Record) -> Result<Taken, Problem> {
    if record.state == State::Running {
        say(format!("Waiting for capture {} to end.", record.id));
    }
    while record.state == State::Running {
        tokio::time::sleep(POLL_GAP).await;
        record = sidecar.get(&format!("/v1/captures/{}", record.id)).await?;
    }
    Taken::fetch(sidecar, record).await
}
