//! `capture`: asks every source of a target at once, and makes one result.

mod options;
mod progress;
mod take;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use podspy_api::Problem;
use tokio_util::sync::CancellationToken;

pub use self::options::Options;
pub use self::progress::Progress;
use self::take::Capture;
use crate::cluster::Pod;
use crate::common::Common;
use crate::exit::Exit;
use crate::interrupt;
use crate::reach::{self, Reach};
use crate::result::{Content, Delivery, Scope, Source};
use crate::target::{Pods, Target};
use crate::terminal::say;

pub async fn run(options: Options, common: &Common, stop: CancellationToken) -> Result<Exit, Problem> {
    let target = options.target.required()?;
    let settings = options.settings(&target)?;
    let subject = target.to_string();
    let content = Content::of_settings(&settings);
    let mut delivery =
        Delivery::plan(&options.show, &settings, content, &subject, Timestamp::now(), common.wants_json())?;
    let progress = Progress::new(&settings);
    let capture = Capture { settings: &settings, progress: &progress, stop: &stop };

    let Target::Pods(wanted) = &target else {
        let pprof = interrupt::unless(&stop, reach::find_component(&target, &common.cluster, &options.reach)).await?;
        let outcome = progress.show_during(1, capture.take_from_pprof(&pprof)).await;
        return delivery.complete(vec![Source { namespace: None, name: subject, outcome }]);
    };

    let cluster = common.cluster.connect().await?;
    let pods = interrupt::unless(&stop, cluster.require_pods(wanted)).await?;
    let names: Vec<_> = pods.iter().map(|pod| (pod.namespace.as_str(), pod.name.as_str())).collect();
    delivery.expect(scope(wanted, &pods), &names)?;
    let at_once = usize::from(options.concurrency);
    if pods.len() > at_once {
        say(format!("Taking {} pods, {at_once} at a time. Raise --concurrency to see them at one moment.", pods.len()));
    }
    let reach = Reach::new(&cluster, &options.reach);
    let taking = stream::iter(&pods).map(async |pod| Source {
        namespace: Some(pod.namespace.clone()),
        name: pod.name.clone(),
        outcome: capture.take_from_pod(&cluster, &reach, pod).await,
    });
    let mut sources: Vec<_> = progress.show_during(pods.len(), taking.buffer_unordered(at_once).collect()).await;
    sources.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    delivery.complete(sources)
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
