//! The words and tables of a diagnosis, which the terminal and the page both show.

use jiff::Timestamp;
use podspy_api::Vitals;
use podspy_api::text::enumerate;
use serde::Serialize;

use super::report::{Diagnosis, LastExit, Report};
use crate::cluster::events::Event;
use crate::cluster::health::{Health, brief};
use crate::commands::figures::{UNKNOWN, against_limit, mebibytes, millicores, or_unknown, percent};
use crate::commands::hotspots::{Share, Wait};

const MAX_EVENTS: usize = 8;
const MAX_NAMED_PODS: usize = 5;

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    pub heading: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

/// One sentence on the whole, for when there is no finding to lead with.
pub fn verdict(diagnosis: &Diagnosis) -> Option<String> {
    let target = &diagnosis.target;
    if !diagnosis.findings.is_empty() {
        None
    } else if !diagnosis.is_conclusive() {
        Some(format!("Could not tell what is wrong with {target}, as its app could not be examined."))
    } else if diagnosis.pods.iter().all(|pod| pod.not_checked.is_empty()) && diagnosis.left_out.is_empty() {
        Some(format!("Found nothing wrong with {target}."))
    } else {
        Some(format!("Found nothing wrong with {target}, in what could be checked."))
    }
}

pub fn left_out(diagnosis: &Diagnosis) -> Option<String> {
    let names = &diagnosis.left_out;
    let more = (names.len() > MAX_NAMED_PODS).then(|| format!("{} more", names.len() - MAX_NAMED_PODS));
    let listed = enumerate(names.iter().take(MAX_NAMED_PODS).chain(&more), "and");
    (!names.is_empty()).then(|| format!("Not examined: {listed}. Name a pod, or raise --max-pods."))
}

/// Names a pod, with its namespace if the diagnosis spans several.
pub fn pod_name(diagnosis: &Diagnosis, namespace: &str, pod: &str) -> String {
    if diagnosis.pods.iter().all(|other| other.namespace == namespace) {
        pod.to_owned()
    } else {
        format!("{namespace}/{pod}")
    }
}

pub fn tables(report: &Report, now: Timestamp) -> Vec<Table> {
    let mut tables = vec![vitals(report), terminations(&report.containers, now)];
    tables.push(shares("Hottest code".to_owned(), &["CPU", "SHARE", "FUNCTION"], &report.hottest, millicores));
    tables.push(waits("Longest waits".to_owned(), &report.waits));
    if let Some(LastExit { container, at, hottest, growth, heap, waits: last_waits }) = &report.last_exit {
        let title = |what| format!("{what} before container {container} ended, {} ago", brief(now.duration_since(*at)));
        let bytes = |bytes: f64| mebibytes(bytes as u64);
        tables.push(shares(title("Code that ran as memory grew"), &["GROWTH", "SHARE", "FUNCTION"], growth, bytes));
        tables.push(shares(title("Live memory"), &["HEAP", "SHARE", "FUNCTION"], heap, bytes));
        tables.push(waits(title("Waits"), last_waits));
        tables.push(shares(title("Hottest code"), &["CPU", "SHARE", "FUNCTION"], hottest, millicores));
    }
    tables.push(events(&report.events, now));
    tables.retain(|table| !table.rows.is_empty());
    tables
}

/// What was checked, what was not, and how far to trust the rest.
pub fn remarks(report: &Report) -> Vec<String> {
    let checked = (!report.checked.is_empty()).then(|| format!("Checked: {}.", enumerate(&report.checked, "and")));
    let gaps = report.not_checked.iter().map(|gap| format!("Not checked: {}, since {}", gap.what, gap.message));
    checked.into_iter().chain(gaps).chain(report.notes.iter().map(|note| format!("Note: {note}"))).collect()
}

fn vitals(report: &Report) -> Table {
    let health_of = |name: &str| report.containers.iter().find(|health| health.name == name);
    let vitals_of = |name: &str| report.vitals.iter().find(|vitals| vitals.container == name);
    let unlisted = report.vitals.iter().map(|vitals| &vitals.container).filter(|name| health_of(name).is_none());
    let names = report.containers.iter().map(|health| &health.name).chain(unlisted);
    let seconds = report.vitals.iter().map(|vitals| vitals.seconds).reduce(f64::max);
    Table {
        title: seconds.map_or("Containers".to_owned(), |seconds| format!("Vitals over {seconds:.0} s")),
        heading: &["CONTAINER", "STATE", "RESTARTS", "CPU", "THROTTLED", "CPU WAIT", "MEMORY"],
        rows: names.map(|name| container_row(name, health_of(name), vitals_of(name))).collect(),
    }
}

fn container_row(name: &str, health: Option<&Health>, vitals: Option<&Vitals>) -> Vec<String> {
    let state =
        |health: &Health| if health.running && !health.ready { "NotReady".to_owned() } else { health.state.clone() };
    let cpu_limit = vitals.and_then(|it| it.cpu_limit).or(health.and_then(|it| it.cpu_limit));
    let memory_limit = vitals.and_then(|it| it.memory_limit_bytes).or(health.and_then(|it| it.memory_limit_bytes));
    vec![
        name.to_owned(),
        or_unknown(health.map(state)),
        or_unknown(health.map(|health| health.restarts.to_string())),
        against_limit(vitals.map(|vitals| vitals.cores), cpu_limit, millicores),
        or_unknown(vitals.and_then(|vitals| vitals.throttled).map(percent)),
        or_unknown(vitals.and_then(|vitals| vitals.run_queue_seconds).map(|seconds| format!("{seconds:.1} s"))),
        against_limit(vitals.map(|vitals| vitals.memory_bytes), memory_limit, mebibytes),
    ]
}

fn terminations(containers: &[Health], now: Timestamp) -> Table {
    let row = |health: &Health| {
        let end = health.last_termination.as_ref()?;
        Some(vec![health.name.clone(), end.to_string(), end.when(now)])
    };
    let rows = containers.iter().filter_map(row).collect();
    Table { title: "Last termination".to_owned(), heading: &["CONTAINER", "HOW", "WHEN"], rows }
}

fn shares(title: String, heading: &'static [&'static str], shares: &[Share], amount: impl Fn(f64) -> String) -> Table {
    let row = |share: &Share| {
        let origin = if share.own || share.function.starts_with('[') { "" } else { ", outside the app's code" };
        vec![amount(share.amount), percent(share.share), format!("{}{origin}", share.function)]
    };
    Table { title, heading, rows: shares.iter().map(row).collect() }
}

fn waits(title: String, waits: &[Wait]) -> Table {
    let row = |wait: &Wait| {
        let on = wait.remote.as_ref().map(|remote| format!(" on {remote}")).unwrap_or_default();
        let function = wait.function.clone().unwrap_or_else(|| "anywhere".to_owned());
        vec![format!("{:.1}", wait.threads), format!("{}{on}", wait.waits_in), function]
    };
    Table { title, heading: &["THREADS", "WAIT", "FUNCTION"], rows: waits.iter().map(row).collect() }
}

fn events(events: &[Event], now: Timestamp) -> Table {
    let row = |event: &Event| {
        vec![
            event.last_seen.map_or(UNKNOWN.to_owned(), |at| brief(now.duration_since(at))),
            event.count.to_string(),
            event.reason.clone(),
            event.message.clone().unwrap_or_else(|| "(left out, as it may hold a secret)".to_owned()),
        ]
    };
    let newest = &events[events.len().saturating_sub(MAX_EVENTS)..];
    let title = if newest.len() < events.len() {
        format!("The last {MAX_EVENTS} of {} Events", events.len())
    } else {
        "Events".to_owned()
    };
    Table { title, heading: &["AGE", "COUNT", "REASON", "MESSAGE"], rows: newest.iter().map(row).collect() }
}
