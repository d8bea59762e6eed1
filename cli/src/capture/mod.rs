//! `capture`: every source of a target at once, and one result.

mod deliver;
mod take;

use std::time::Duration;

use futures_util::{StreamExt, stream};
use podspy_api::{Code, Problem, Runtime, Settings};
use tokio_util::sync::CancellationToken;

pub use self::deliver::{Delivery, Part, Taken};
use self::take::Clock;
use crate::reach::{self, Reach};
use crate::target::{self, Pods, Target};
use crate::terminal::{Progress, say};
use crate::{Common, Ending, interrupt, show};

const REDRAW_GAP: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(id = "capture")]
pub struct Options {
    #[command(flatten)]
    target: target::Options,
    /// How long to sample: 30, 30s or 1m30s [default: 30s, and none for a snapshot]
    #[arg(short, long, alias = "seconds")]
    duration: Option<String>,
    /// Take this much of the past, from a pod that keeps history
    #[arg(long, value_name = "DURATION")]
    last: Option<String>,
    /// cpu. Ruby and Python: wall, growth, threads. Go: heap, allocs, goroutine, block, mutex, threadcreate, trace
    #[arg(short, long)]
    kind: Option<String>,
    /// Samples a second, for Ruby and Python [default: 99]
    #[arg(long)]
    rate: Option<String>,
    /// Only this container
    #[arg(short, long)]
    container: Option<String>,
    /// Only this process
    #[arg(long)]
    pid: Option<String>,
    /// Go's text dump: 1 or 2
    #[arg(long, value_name = "LEVEL")]
    debug: Option<String>,
    /// Have Go collect garbage before a heap profile
    #[arg(long)]
    gc: bool,
    /// What reads Ruby: auto or rbspy
    #[arg(long)]
    engine: Option<String>,
    /// How many pods to capture at a time
    #[arg(long, value_name = "PODS", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: u16,
    #[command(flatten)]
    show: show::Options,
    #[command(flatten)]
    reach: reach::Options,
}

impl Options {
    /// A URL that was copied from a browser or a script keeps its meaning.
    fn settings(&self, target: &Target) -> Result<Settings, Problem> {
        let flags = [
            ("duration", &self.duration),
            ("last", &self.last),
            ("kind", &self.kind),
            ("rate", &self.rate),
            ("container", &self.container),
            ("pid", &self.pid),
            ("debug", &self.debug),
            ("engine", &self.engine),
            ("gc", &self.gc.then(|| "true".to_owned())),
        ];
        let mut pairs: Vec<_> =
            flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?))).collect();
        if let Target::Url(url) = target {
            let named = url.path().split_once("/debug/pprof/").map(|(_, name)| name).filter(|name| !name.is_empty());
            pairs.extend(named.map(|name| ("kind".to_owned(), name.replace("profile", "cpu"))));
            pairs.extend(form_urlencoded::parse(url.query().unwrap_or_default().as_bytes()).into_owned());
        }
        let settings = Settings::from_pairs(pairs)?;
        if !matches!(target, Target::Pods(_)) || self.reach.names_pprof() {
            if !settings.kind.suits(Runtime::Go) {
                let message = format!("--kind {} is not for Go. Take cpu, heap or goroutine.", settings.kind);
                return Err(Problem::new(Code::WrongKind, message));
            }
            if settings.last.is_some() {
                return Err(take::no_history());
            }
            if settings.pid.is_some() {
                return Err(Problem::bad_setting("pprof is of one process, so --pid does not apply. Leave it out."));
            }
        }
        Ok(settings)
    }
}

pub async fn run(options: Options, common: &Common, stop: CancellationToken) -> Result<Ending, Problem> {
    let target = options.target.required()?;
    let settings = options.settings(&target)?;
    let mut delivery = Delivery::plan(&options.show, &settings, &target.to_string(), jiff::Timestamp::now(), common)?;
    let clock = Clock::default();
    let Target::Pods(wanted) = &target else {
        let go = interrupt::unless(&stop, reach::find_component(&target, &common.cluster, &options.reach)).await?;
        let outcome = showing_progress(&clock, &settings, 1, take::from_go(&go, &settings, &clock, &stop)).await;
        return delivery.complete(vec![Part { namespace: None, name: target.to_string(), outcome }]);
    };

    let cluster = common.cluster.connect().await?;
    let pods = interrupt::unless(&stop, cluster.some_pods(wanted)).await?;
    delivery.expect(&pods, !matches!(wanted, Pods::Named(_)))?;
    let at_once = usize::from(options.concurrency);
    if pods.len() > at_once {
        say(format!("Taking {} pods, {at_once} at a time. Raise --concurrency to see them at one moment.", pods.len()));
    }
    let reach = Reach::new(&cluster, &options.reach);
    let taking = stream::iter(&pods).map(async |pod| Part {
        namespace: Some(pod.namespace.clone()),
        name: pod.name.clone(),
        outcome: take::from_pod(&reach, pod, &settings, &clock, &stop).await,
    });
    let mut parts: Vec<_> =
        showing_progress(&clock, &settings, pods.len(), taking.buffer_unordered(at_once).collect()).await;
    parts.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    delivery.complete(parts)
}

async fn showing_progress<T>(clock: &Clock, settings: &Settings, sources: usize, work: impl Future<Output = T>) -> T {
    let (progress, each) = (Progress::begin(), settings.duration().unwrap_or_default());
    let drawing = async {
        loop {
            let (done, whole) = (clock.sampled(each), each * sources as u32);
            let message = match done.is_zero() {
                true => "connecting".to_owned(),
                false => format!("{} {}s of {}s", settings.kind, (done / sources as u32).as_secs(), each.as_secs()),
            };
            progress.show(done, whole, message);
            tokio::time::sleep(REDRAW_GAP).await;
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = drawing => never,
    }
}
