//! `capture`: asks every source of a target at once, and makes one result.

mod options;
mod progress;
mod take;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use podspy_api::{Problem, Settings};
use tokio_util::sync::CancellationToken;

pub use self::options::Options;
pub use self::progress::Progress;
use self::take::Capture;
use crate::cluster::{Cluster, Pod};
use crate::common::Common;
use crate::exit::Exit;
use crate::interrupt;
use crate::reach::{self, Need, Reach};
use crate::result::show::Download;
use crate::result::{Content, Delivery, PodRevision, Scope, Source};
use crate::target::{Pods, Target};
use crate::terminal::say;

pub const DEFAULT_CONCURRENCY: u16 = 32;

pub async fn run(options: Options, common: &Common, stop: CancellationToken) -> Result<Exit, Problem> {
    let target = options.target.required()?;
    let settings = options.settings(&target)?;
    let subject = target.to_string();
    let content = Content::of_settings(&settings);
    let mut delivery =
        Delivery::plan(&options.show, &settings, content, &subject, Timestamp::now(), common.wants_json())?;

    let download = options.show.download()?;

    let Target::Pods(wanted) = &target else {
        let pprof = interrupt::unless(&stop, reach::find_component(&target, &common.cluster, &options.reach)).await?;
        let progress = Progress::new(&settings);
        let capture = Capture { settings: &settings, download, progress: &progress, stop: &stop };
        let outcome = progress.show_during(1, capture.take_from_pprof(&pprof)).await;
        return delivery.complete(vec![Source { namespace: None, name: subject, outcome }]);
    };

    let cluster = common.cluster.connect().await?;
    let pods = interrupt::unless(&stop, cluster.require_pods(wanted)).await?;
    let names: Vec<_> = pods.iter().map(|pod| (pod.namespace.as_str(), pod.name.as_str())).collect();
    delivery.expect(scope(wanted, &pods), &names)?;
    delivery.adds_title = !options.show.wants_raw();
    delivery.revisions = pods.iter().filter_map(revision_of).collect();
    if pods.len() > usize::from(options.concurrency) {
        let (count, at_once) = (pods.len(), options.concurrency);
        say(format!("Taking {count} pods, {at_once} at a time. Raise --concurrency to see them at one moment."));
    }
    let mut reach = Reach::new(&cluster, &options.reach);
    if !matches!(wanted, Pods::Named(_)) {
        interrupt::unless(&stop, reach.prepare_for_many(&pods, &settings, Need::Profile)).await?;
    }
    delivery.complete(take_all(&cluster, &reach, &pods, &settings, download, options.concurrency, &stop).await)
}

/// Captures the pods, `at_once` at a time and under one progress bar. The sources are in the order of their names.
pub async fn take_all(
    cluster: &Cluster,
    reach: &Reach<'_>,
    pods: &[Pod],
    settings: &Settings,
    download: Download,
    at_once: u16,
    stop: &CancellationToken,
) -> Vec<Source> {
    let progress = Progress::new(settings);
    let capture = Capture { settings, download, progress: &progress, stop };
    let taking = stream::iter(pods).map(async |pod| Source {
        namespace: Some(pod.namespace.clone()),
        name: pod.name.clone(),
        outcome: capture.take_from_pod(cluster, reach, pod).await,
    });
    let mut sources: Vec<_> = progress.show_during(pods.len(), taking.buffer_unordered(at_once.into()).collect()).await;
    sources.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    sources
}

fn revision_of(pod: &Pod) -> Option<PodRevision> {
    let owner = pod.metadata().owner_references.iter().flatten().next()?;
    let (workload, revision) = match pod.label("pod-template-hash") {
        Some(hash) => (owner.name.strip_suffix(hash)?.strip_suffix('-')?, format!("rs/{}", owner.name)),
        None => (owner.name.as_str(), pod.label("controller-revision-hash")?.to_owned()),
    };
    Some(PodRevision {
        namespace: pod.namespace.clone(),
        pod: pod.name.clone(),
        workload: workload.to_owned(),
        revision,
        created: pod.metadata().creation_timestamp.as_ref().map(|time| time.0),
    })
}

fn scope(wanted: &Pods, pods: &[Pod]) -> Scope {
    if matches!(wanted, Pods::Named(_)) {
        Scope::One
    } else if pods.iter().all(|pod| pod.namespace == pods[0].namespace) {
        Scope::Pods
    } else {
        Scope::PodsOfNamespaces
    }
}
