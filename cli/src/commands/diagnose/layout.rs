//! The words and tables of a diagnosis, which the terminal and the page both show.

use jiff::Timestamp;
use podspy_api::text::enumerate;
use podspy_api::{Code, FindingCode, Kind, Problem, Vitals};
use podspy_profile::{Holder, amount};
use serde::Serialize;

use super::holders::Largest;
use super::report::{Capture, Diagnosis, LastExit, Report};
use super::tasks;
use crate::cluster::events::Event;
use crate::cluster::health::{Health, brief};
use crate::commands::figures::{UNKNOWN, against_limit, mebibytes, millicores, or_unknown, percent};
use crate::commands::hotspots::{MIN_SAMPLES, Share, Wait};

const CPU_HEADING: &[&str] = &["CPU", "SHARE", "FUNCTION"];
const HEAP_HEADING: &[&str] = &["HEAP", "SHARE", "FUNCTION"];
const MAX_EVENTS: usize = 8;
const MAX_NAMED_PODS: usize = 5;

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    pub heading: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
    /// How far to trust the rows.
    pub notes: Vec<String>,
}

impl Table {
    fn new(title: impl Into<String>, heading: &'static [&'static str], rows: Vec<Vec<String>>) -> Self {
        Self { title: title.into(), heading, rows, notes: Vec::new() }
    }

    fn drawn_from(self, capture: Option<&Capture>) -> Self {
        let notes = capture.into_iter().flat_map(|capture| &capture.notes).filter(|note| is_about_shares(note));
        Self { notes: notes.map(|note| format!("Note: {note}")).collect(), ..self }
    }
}

fn is_about_shares(note: &Problem) -> bool {
    matches!(note.code, Code::ThinPicture | Code::Approximate)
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
    let mut tables = vec![
        vitals(report),
        terminations(&report.containers, now),
        shares("Hottest code", CPU_HEADING, &report.hottest, millicores).drawn_from(report.capture(Kind::Cpu, false)),
        waits("Longest waits", &report.waits).drawn_from(report.capture(Kind::Wall, false)),
        task_waits(report),
        shares("Live memory", HEAP_HEADING, &report.heap, bytes).drawn_from(report.capture(Kind::Heap, false)),
    ];
    if let Some(largest) = &report.holders {
        let title = if largest.is_change { "Holders that grew" } else { "Largest holders of memory" };
        tables.push(holders(title, largest).drawn_from(report.capture(Kind::Retained, false)));
    }
    if let Some(walk) = &report.last_walk {
        let ago = brief(now.duration_since(walk.at));
        let title = format!("Largest holders of memory in container {}, {ago} ago", walk.container);
        tables.push(holders(title, &walk.largest).drawn_from(report.capture(Kind::Retained, true)));
    }
    if let Some(exit) = &report.last_exit {
        tables.extend(tables_of_exit(report, exit, now));
    }
    tables.push(events(&report.events, now));
    tables.retain(|table| !table.rows.is_empty());
    tables
}

fn tables_of_exit(report: &Report, exit: &LastExit, now: Timestamp) -> Vec<Table> {
    let title = |what| {
        format!("Before an exit of container {}, {} ago: {what}", exit.container, brief(now.duration_since(exit.at)))
    };
    let of = |kind| report.capture(kind, true);
    let mut tables = Vec::new();
    // Every process grows as it starts, so these would only mislead about another kind of end.
    if report.findings.iter().any(|finding| is_about_memory(finding.code)) {
        let growth =
            shares(title("code that ran as memory grew"), &["GROWTH", "SHARE", "FUNCTION"], &exit.growth, bytes);
        let heap = shares(title("live memory"), HEAP_HEADING, &exit.heap, bytes);
        tables.extend([growth.drawn_from(of(Kind::Growth)), heap.drawn_from(of(Kind::Heap))]);
    }
    tables.push(waits(title("waits"), &exit.waits));
    tables.push(shares(title("hottest code"), CPU_HEADING, &exit.hottest, millicores).drawn_from(of(Kind::Cpu)));
    tables
}

fn bytes(bytes: f64) -> String {
    mebibytes(bytes as u64)
}

pub fn is_about_memory(code: FindingCode) -> bool {
    matches!(code, FindingCode::OomKilled | FindingCode::MemoryNearLimit | FindingCode::MemoryGrowing)
}

/// What was checked, what was not, and what the captures lack.
pub fn remarks(report: &Report) -> Vec<String> {
    let mut remarks = Vec::new();
    if !report.checked.is_empty() {
        remarks.push(format!("Checked: {}.", enumerate(&report.checked, "and")));
    }
    remarks.extend(report.not_checked.iter().map(|gap| format!("Not checked: {}, since {}", gap.what, gap.message)));
    if report.capture(Kind::Cpu, false).is_some_and(|cpu| cpu.samples < MIN_SAMPLES) {
        remarks.push(
            "Note: too few samples caught the app running to tell its hottest code. A longer -d has more.".to_owned(),
        );
    }
    let is_answered = |note: &Problem| {
        (tasks::are_left_out(note) && report.capture(Kind::Tasks, false).is_some())
            || (note.code == Code::NoAttach && report.not_checked.iter().any(|gap| gap.code == note.code))
    };
    // Captures that run together share their troubles, and word them with slightly different figures.
    let mut told = Vec::new();
    for capture in report.captures.iter().filter(|capture| !capture.at_exit) {
        // The app has paid for each capture that attached.
        let is_told = |note: &Problem| told.contains(&note.code) && note.code != Code::CostToApp;
        let is_new = |note: &&Problem| !is_about_shares(note) && !is_answered(note) && !is_told(note);
        let new: Vec<_> = capture.notes.iter().filter(is_new).collect();
        remarks.extend(new.iter().map(|note| format!("Note: {note}")));
        told.extend(new.iter().map(|note| note.code));
    }
    remarks
}

fn vitals(report: &Report) -> Table {
    let health_of = |name: &str| report.containers.iter().find(|health| health.name == name);
    let vitals_of = |name: &str| report.vitals.iter().find(|vitals| vitals.container == name);
    let unlisted = report.vitals.iter().map(|vitals| &vitals.container).filter(|name| health_of(name).is_none());
    let names = report.containers.iter().map(|health| &health.name).chain(unlisted);
    let seconds = report.vitals.iter().map(|vitals| vitals.seconds).reduce(f64::max);
    Table::new(
        seconds.map_or("Containers".to_owned(), |seconds| format!("Vitals over {seconds:.0} s")),
        &["CONTAINER", "STATE", "RESTARTS", "CPU", "THROTTLED", "CPU WAIT", "MEMORY"],
        names.map(|name| container_row(name, health_of(name), vitals_of(name))).collect(),
    )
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
    Table::new("Last termination", &["CONTAINER", "HOW", "WHEN"], rows)
}

fn shares(
    title: impl Into<String>,
    heading: &'static [&'static str],
    shares: &[Share],
    amount: impl Fn(f64) -> String,
) -> Table {
    let row = |share: &Share| {
        let origin = if share.own || share.function.starts_with('[') { "" } else { ", outside the app's code" };
        vec![amount(share.amount), percent(share.share), format!("{}{origin}", share.function)]
    };
    Table::new(title, heading, shares.iter().map(row).collect())
}

fn waits(title: impl Into<String>, waits: &[Wait]) -> Table {
    let row = |wait: &Wait| {
        let on = wait.remote.as_ref().map(|remote| format!(" on {remote}")).unwrap_or_default();
        let peer = wait.peer.as_ref().map(|peer| format!(" ({peer})")).unwrap_or_default();
        let function = wait.function.clone().unwrap_or_else(|| "anywhere".to_owned());
        vec![format!("{:.1}", wait.threads), format!("{}{on}{peer}", wait.waits_in), function]
    };
    Table::new(title, &["THREADS", "WAIT", "FUNCTION"], waits.iter().map(row).collect())
}

fn holders(title: impl Into<String>, largest: &Largest) -> Table {
    let row = |holder: &Holder| {
        vec![amount(holder.held.bytes, "bytes"), holder.held.objects.to_string(), holder.path.clone()]
    };
    Table::new(title, &["MEMORY", "OBJECTS", "PATH"], largest.paths.iter().map(row).collect())
}

fn task_waits(report: &Report) -> Table {
    let total = report.capture(Kind::Tasks, false).map_or(0, |capture| capture.samples);
    let rows = report.task_waits.iter().map(|it| vec![it.tasks.to_string(), it.waits_in.clone(), it.function.clone()]);
    Table::new(format!("Waits of asyncio tasks, {total} in all"), &["TASKS", "WAIT", "FUNCTION"], rows.collect())
}

fn events(events: &[Event], now: Timestamp) -> Table {
    let row = |event: &Event| {
        vec![
            event.last_seen.map_or(UNKNOWN.to_owned(), |at| brief(now.duration_since(at))),
            event.count.to_string(),
            event.reason.clone(),
            event
                .message
                .clone()
                .unwrap_or_else(|| "(left out, as it may hold a secret: see kubectl events)".to_owned()),
        ]
    };
    let newest = &events[events.len().saturating_sub(MAX_EVENTS)..];
    let title = if newest.len() < events.len() {
        format!("The last {MAX_EVENTS} of {} Events", events.len())
    } else {
        "Events".to_owned()
    };
    Table::new(title, &["AGE", "COUNT", "REASON", "MESSAGE"], newest.iter().map(row).collect())
}
