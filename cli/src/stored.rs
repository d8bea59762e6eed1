//! `list`, `get` and `open`: the captures that pods hold.

use std::cmp::Reverse;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use podspy_api::text::tidy;
use podspy_api::{CaptureId, Code, Problem, Record, State, Trigger, layout};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::capture::{Delivery, Part, Taken};
use crate::cluster::{Cluster, Pod};
use crate::reach::Sidecar;
use crate::target::{self, Pods};
use crate::terminal::{self, complain, say};
use crate::{Common, Ending, interrupt, show};

const AT_ONCE: usize = 16;
const POLL_GAP: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    target: target::Options,
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    show: show::Options,
}

#[derive(clap::Args)]
pub struct Open {
    #[command(flatten)]
    which: Which,
    /// The port on this machine [default: 7779, or any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_browser: bool,
}

#[derive(clap::Args)]
struct Which {
    #[command(flatten)]
    target: target::Options,
    /// The capture [default: the newest]
    id: Option<String>,
}

/// The sidecars of a target, and their captures, newest first.
struct Holdings {
    sidecars: Vec<Sidecar>,
    captures: Vec<(usize, Record)>,
    ending: Ending,
}

impl Holdings {
    async fn of(cluster: &Cluster, pods: &[Pod]) -> Result<Self, Problem> {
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
        holdings.captures.sort_by_key(|(_, record)| Reverse(record.started_at));
        Ok(holdings)
    }
}

impl Which {
    /// The target and the id. After a selector, the one word that follows is the id.
    fn parse(&self) -> Result<(Pods, Option<CaptureId>), Problem> {
        let mut target = self.target.clone();
        let id = self.id.clone().or_else(|| target.target.take_if(|_| target.selector.is_some()));
        let id = id.as_deref().map(tidy).filter(|id| !id.eq_ignore_ascii_case("latest")).map(str::parse).transpose();
        Ok((target.required()?.into_pods()?, id.map_err(|_| unknown("an id has 10 letters and digits."))?))
    }

    /// The record is `None` if the newest was asked for, and there is none.
    async fn find(&self, common: &Common) -> Result<(Sidecar, Option<Record>, Ending), Problem> {
        let ((wanted, id), cluster) = (self.parse()?, common.cluster.connect().await?);
        let Holdings { mut sidecars, captures, ending } =
            Holdings::of(&cluster, &cluster.some_pods(&wanted).await?).await?;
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
            (None, Some(id), _) => return Err(unknown(&format!("no pod of {wanted} holds capture {id}."))),
        };
        // A pod that failed may hold a newer one, but not the one that was named.
        Ok((sidecar, record, if id.is_some() { Ending::Success } else { ending }))
    }
}

fn unknown(cause: &str) -> Problem {
    Problem::new(Code::UnknownCapture, format!("{cause} kubectl podspy list shows them."))
}

pub async fn list(options: List, common: &Common) -> Result<Ending, Problem> {
    let (wanted, cluster) = (options.target.or_all()?.into_pods()?, common.cluster.connect().await?);
    let Holdings { sidecars, captures, ending } = Holdings::of(&cluster, &cluster.pods(&wanted).await?).await?;
    let listed = captures.iter().map(|(index, record)| (&sidecars[*index].pod, record));
    if common.wants_json() {
        let entries =
            listed.map(|(pod, record)| json!({"namespace": pod.namespace, "pod": pod.name, "record": record}));
        terminal::print_json(&entries.collect::<Vec<_>>())?;
    } else if captures.is_empty() {
        say(format!("No captures found. Sidecars asked: {}.", sidecars.len()));
    } else {
        let heading = ["NAMESPACE", "POD", "ID", "KIND", "STATE", "SAMPLES", "AGE", "BY"].map(String::from);
        let rows = listed.map(|(pod, record)| {
            let state = match (&record.error, record.state) {
                (Some(error), _) => format!("failed: {}", error.code),
                (None, State::Running) => "running".to_owned(),
                _ => "done".to_owned(),
            };
            let by =
                if let Trigger::Annotation { by: Some(by) } = &record.trigger { by } else { record.trigger.name() };
            let [id, kind, samples] = [record.id.to_string(), record.kind.to_string(), record.samples.to_string()];
            [pod.namespace.clone(), pod.name.clone(), id, kind, state, samples, age(record), by.to_owned()]
        });
        let first = usize::from(!options.target.all_namespaces);
        terminal::print_table(&[heading].into_iter().chain(rows).map(|row| row[first..].to_vec()).collect::<Vec<_>>())?;
    }
    Ok(ending)
}

fn age(record: &Record) -> String {
    match (jiff::Timestamp::now().as_second() - record.started_at.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub async fn get(options: Get, common: &Common) -> Result<Ending, Problem> {
    let (sidecar, record, ending) = options.which.find(common).await?;
    let none = || Problem::new(Code::UnknownCapture, "there is no capture yet. Take one with kubectl podspy capture.");
    let (mut record, pod) = (record.ok_or_else(none)?, &sidecar.pod);
    let delivery = Delivery::plan(&options.show, &record.settings, &pod.name, record.started_at, common)?;
    if record.state == State::Running {
        say(format!("Waiting for capture {} to end.", record.id));
    }
    while record.state == State::Running {
        tokio::time::sleep(POLL_GAP).await;
        record = sidecar.get(&format!("/v1/captures/{}", record.id)).await?;
    }
    let outcome = Taken::fetch(&sidecar, record).await;
    delivery
        .complete(vec![Part { namespace: Some(pod.namespace.clone()), name: pod.name.clone(), outcome }])
        .map(|_| ending)
}

pub async fn open(options: Open, common: &Common, stop: CancellationToken) -> Result<Ending, Problem> {
    let (sidecar, record, _) = interrupt::unless(&stop, options.which.find(common)).await?;
    let listener = match listen(options.port.unwrap_or(layout::DEFAULT_PORT)).await {
        Err(_) if options.port.is_none() => listen(0).await?,
        outcome => outcome?,
    };
    let address = listener.local_addr().map_err(|error| Problem::internal("listen", error))?;
    let page = record.map(|record| format!("v1/captures/{}/profile", record.id)).unwrap_or_default();
    let url = format!("http://{address}/{page}");
    if common.wants_json() { terminal::print_json(&json!({"url": url})) } else { terminal::print_line(&url) }?;
    say(format!("Forwarding to {} until Ctrl-C.", sidecar.pod.name));
    if !options.no_browser && browse(&url).is_err() {
        say("No browser could be started. Open that address yourself.");
    }
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let (Ok((mut local, _)), sidecar) = (accepted, sidecar.clone()) else { continue };
        tokio::spawn(async move {
            match sidecar.connect().await {
                // A browser that leaves is no news.
                Ok(mut tunnel) => drop(tokio::io::copy_bidirectional(&mut local, &mut tunnel).await),
                Err(problem) => complain(None, &problem),
            }
        });
    }
    Ok(Ending::Success)
}

/// On loopback alone.
pub async fn listen(port: u16) -> Result<TcpListener, Problem> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        Problem::bad_setting(format!("cannot listen on 127.0.0.1:{port}: {error}. Choose another with --port."))
    })
}

fn browse(url: &str) -> io::Result<()> {
    match std::env::var("BROWSER") {
        Ok(browser) if !browser.is_empty() => open::with_detached(url, browser),
        _ => open::that_detached(url),
    }
}
