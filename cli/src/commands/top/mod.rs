//! `top`: pods by CPU, from the sidecars that they already have. It changes no pod, and leaves no capture behind.

mod reading;

use std::time::Duration;

use futures_util::{StreamExt, stream};
use podspy_api::text::enumerate;
use podspy_api::{Code, Problem};
use serde::Serialize;
use serde_json::json;

use self::reading::{Hottest, Reading};
use super::figures::{against_limit, mebibytes, millicores, or_unknown, percent};
use crate::common::{Common, parse_duration};
use crate::exit::Exit;
use crate::target;
use crate::terminal::{self, say};

const HEADING: [&str; 7] = ["NAMESPACE", "POD", "CPU", "THROTTLED", "MEMORY", "RESTARTS", "HOTTEST"];
const MAX_DURATION: Duration = Duration::from_secs(30);
const MAX_NAMED_PODS: usize = 8;

#[derive(clap::Args)]
#[group(id = "top")]
pub struct Options {
    #[command(flatten)]
    target: target::Options,
    /// How long to watch each pod, up to 30s
    #[arg(short, long, default_value = "3s", value_parser = parse_span)]
    duration: Duration,
    /// How many pods to read at a time
    #[arg(long, value_name = "PODS", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: u16,
}

fn parse_span(typed: &str) -> Result<Duration, &'static str> {
    parse_duration(typed).ok().filter(|span| *span <= MAX_DURATION).ok_or("write a time from 1s to 30s")
}

#[derive(Serialize)]
struct Unread {
    namespace: String,
    pod: String,
    #[serde(flatten)]
    problem: Problem,
}

pub async fn run(options: Options, common: &Common) -> Result<Exit, Problem> {
    let wanted = options.target.or_all()?.into_pods()?;
    let cluster = common.cluster.connect().await?;
    let pods = match cluster.pods(&wanted).await? {
        pods if pods.is_empty() && !wanted.is_all() => cluster.require_pods(&wanted).await?,
        pods => pods,
    };
    let at_once = usize::from(options.concurrency);
    let with_sidecar = pods.iter().filter(|pod| pod.sidecar_port().is_some()).count();
    if with_sidecar > at_once {
        say(format!("Reading {with_sidecar} pods, {at_once} at a time. Raise --concurrency to be quicker."));
    }

    let reading = stream::iter(&pods).map(async |pod| (pod, reading::read(&cluster, pod, options.duration).await));
    let (mut readings, mut unread) = (Vec::new(), Vec::new());
    for (pod, outcome) in reading.buffer_unordered(at_once).collect::<Vec<_>>().await {
        match outcome {
            Ok(reading) => readings.push(reading),
            Err(problem) => unread.push(Unread { namespace: pod.namespace.clone(), pod: pod.name.clone(), problem }),
        }
    }
    readings.sort_by(|a, b| b.cores.total_cmp(&a.cores).then_with(|| a.pod.cmp(&b.pod)));
    unread.sort_by(|a, b| (&a.namespace, &a.pod).cmp(&(&b.namespace, &b.pod)));

    if common.wants_json() {
        terminal::print_json(&json!({"pods": readings, "unread": unread}))?;
    } else if pods.is_empty() {
        say("No pods found.");
    } else {
        print(&readings, &unread, options.target.all_namespaces)?;
    }
    // Most namespaces have pods without a sidecar, so those alone are no failure.
    Ok(match (readings.is_empty(), unread.iter().any(|it| it.problem.code != Code::NoProcess)) {
        (true, _) if !unread.is_empty() => Exit::Failure,
        (_, true) => Exit::Partial,
        (_, false) => Exit::Success,
    })
}

fn print(readings: &[Reading], unread: &[Unread], has_namespaces: bool) -> Result<(), Problem> {
    if !readings.is_empty() {
        let rows = [HEADING.map(str::to_owned)].into_iter().chain(readings.iter().map(cells));
        terminal::print_table(&rows.map(|row| row[usize::from(!has_namespaces)..].to_vec()).collect::<Vec<_>>())?;
    }
    let name = |namespace: &str, pod: &str| if has_namespaces { format!("{namespace}/{pod}") } else { pod.to_owned() };
    let notes = readings.iter().flat_map(|it| it.notes.iter().map(|note| (name(&it.namespace, &it.pod), note)));
    for (pods, note) in grouped(notes) {
        say(format!("Note: {pods}: {note}"));
    }
    for (pods, problem) in grouped(unread.iter().map(|it| (name(&it.namespace, &it.pod), &it.problem))) {
        say(format!("Not read: {pods}: {problem}"));
    }
    Ok(())
}

fn cells(reading: &Reading) -> [String; HEADING.len()] {
    let hottest = match &reading.hottest {
        Hottest::Found { function, share, .. } => format!("{:>4} {function}", percent(*share)),
        Hottest::Missing { why } => format!("({why})"),
    };
    [
        reading.namespace.clone(),
        reading.pod.clone(),
        against_limit(Some(reading.cores), reading.cpu_limit, millicores),
        or_unknown(reading.throttled.map(percent)),
        against_limit(reading.memory_bytes, reading.memory_limit_bytes, mebibytes),
        or_unknown(reading.restarts.map(|count| count.to_string())),
        hottest,
    ]
}

/// Names together the pods that have the same problem.
fn grouped<'a>(problems: impl Iterator<Item = (String, &'a Problem)>) -> Vec<(String, &'a Problem)> {
    let mut groups: Vec<(Vec<String>, &Problem)> = Vec::new();
    for (pod, problem) in problems {
        match groups.iter_mut().find(|(_, known)| *known == problem) {
            Some((pods, _)) => pods.push(pod),
            None => groups.push((vec![pod], problem)),
        }
    }
    let name = |pods: Vec<String>| {
        let more = (pods.len() > MAX_NAMED_PODS).then(|| format!("{} more", pods.len() - MAX_NAMED_PODS));
        enumerate(pods.into_iter().take(MAX_NAMED_PODS).chain(more), "and")
    };
    groups.into_iter().map(|(pods, problem)| (name(pods), problem)).collect()
}
