//! A diagnosis as one HTML file. cli/page/diagnosis.js describes its data, and shows it.

use jiff::Timestamp;
use podspy_api::{FindingCode, Kind, Problem};
use podspy_profile::{Format, Page, View, printable, viewer};
use serde_json::{Value, json};

use super::layout;
use super::report::{Capture, Diagnosis, Report};
use crate::result::show;

pub fn render(diagnosis: &Diagnosis, now: Timestamp) -> Result<Vec<u8>, Problem> {
    let title = format!("Diagnosis of {}", diagnosis.target);
    let findings = diagnosis.findings.iter().map(|entry| {
        let pod = layout::pod_name(diagnosis, &entry.namespace, &entry.pod);
        json!({"code": entry.finding.code, "pod": pod, "message": printable(&entry.finding.message)})
    });
    let pods: Result<Vec<_>, Problem> = diagnosis.pods.iter().map(|report| pod(report, now)).collect();
    let data = json!({
        "title": title,
        "at": diagnosis.at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string(),
        "verdict": layout::verdict(diagnosis),
        "isConclusive": diagnosis.is_conclusive(),
        "findings": findings.collect::<Vec<_>>(),
        "pods": pods?,
        "leftOut": layout::left_out(diagnosis),
    });
    let page = Page::new(&[include_str!("../../../page/diagnosis.js")], include_str!("../../../page/diagnosis.css"));
    show::collect(|out| Ok(page.framing(viewer()).write(&title, &data, out)?))
}

fn pod(report: &Report, now: Timestamp) -> Result<Value, Problem> {
    let graphs: Result<Vec<_>, Problem> = report.captures.iter().map(|capture| graph(report, capture)).collect();
    Ok(json!({
        "name": report.name,
        "namespace": report.namespace,
        "node": report.node,
        "tables": layout::tables(report, now),
        "remarks": layout::remarks(report),
        "graphs": graphs?,
        "firstGraph": first_graph(report),
    }))
}

/// Each capture is a whole page of its own, which the diagnosis shows in a frame.
fn graph(report: &Report, capture: &Capture) -> Result<Value, Problem> {
    let name = match (capture.at_exit, capture.kind) {
        (false, kind) => kind.to_string(),
        (true, Kind::Retained) => "retained by a memory rule".to_owned(),
        (true, kind) => format!("{kind} at the exit"),
    };
    let id = capture.id.map(|id| format!(", capture {id}")).unwrap_or_default();
    let view = View {
        title: format!("{name} of {}{id}", report.name),
        notes: capture.notes.iter().map(|note| format!("Note: {note}")).collect(),
        ..View::default()
    };
    let page = show::render(&capture.profile, Format::Html, &view)?;
    let profile = &capture.profile;
    let has_own_code = profile.samples().any(|it| profile.walk(it.stack).any(|id| profile.is_own(profile.frame(id))));
    let is_dump = matches!(capture.kind, Kind::Threads | Kind::Tasks | Kind::Goroutine);
    let stacks = is_dump.then(|| show::render(&capture.profile, Format::Text, &View::default())).transpose()?;
    Ok(json!({
        "name": name,
        "purpose": capture.kind.purpose(),
        "page": String::from_utf8_lossy(&page),
        "hasOwnCode": has_own_code,
        "stacks": stacks.as_deref().map(String::from_utf8_lossy),
    }))
}

/// The page opens at the graph that bears on the first finding.
fn first_graph(report: &Report) -> usize {
    let kinds: &[Kind] = match report.findings.first().map(|finding| finding.code) {
        Some(code) if layout::is_about_memory(code) => &[Kind::Growth, Kind::Heap, Kind::Retained],
        Some(FindingCode::ThreadsStuck | FindingCode::CrashLoop) => &[Kind::Threads, Kind::Goroutine],
        Some(FindingCode::LoopBlocked | FindingCode::SlowDownstream) => &[Kind::Wall],
        _ => &[Kind::Cpu],
    };
    // The captures of the last exit come last, and explain a death best.
    let wanted = |capture: &Capture| kinds.contains(&capture.kind);
    let mut captures = report.captures.iter();
    if kinds == [Kind::Cpu] { captures.position(wanted) } else { captures.rposition(wanted) }.unwrap_or(0)
}
