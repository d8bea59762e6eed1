//! Takes part of history for a capture.

use std::fs;
use std::time::{Duration, Instant};

use podspy_api::record::{Cost, Quality};
use podspy_api::runtime::titles_where;
use podspy_api::text::enumerate;
use podspy_api::{CaptureId, Code, Kind, Mode, Problem, Target};

use super::contents::{Contents, Member, Segment, Source, snapshot_spread};
use super::state::History;
use crate::store;
use crate::worker::assemble::Part;

const CUT_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Past {
    pub parts: Vec<Part>,
    pub targets: Vec<Target>,
    pub notes: Vec<Problem>,
    /// How the sampler did, if it took part.
    pub sampling: Option<(Quality, Cost)>,
}

/// Takes the last `seconds`, or for a snapshot the one nearest to that long ago.
///
/// The files are linked into the folder of the capture `id`, so that they outlast their time in history.
pub async fn recall(history: &History, id: CaptureId, kind: Kind, seconds: f64) -> Result<Past, Problem> {
    let Some(settings) = *history.settings.borrow() else {
        let message = "this pod keeps no history. Switch it on, as with kubectl annotate pod NAME podspy/history=5m.";
        return Err(Problem::new(Code::NoHistory, message));
    };
    if !kind.is_snapshot() {
        cut(history, kind, settings.go_cpu && kind.is_in_history_by(Mode::Asked)).await;
    }
    let contents = history.contents();
    let chosen = choose(&contents, kind, seconds);
    // The span reaches a second before the oldest segment, so that it covers what was noted as that began.
    let span = chosen.first().map_or(seconds, |oldest| oldest.age_seconds() + oldest.quality.seconds + 1.0);
    let span = Duration::from_secs_f64(span);
    let members: Vec<_> = contents.members.iter().filter(|member| member.last_seen.elapsed() <= span).collect();
    let has = |mode| members.iter().any(|member| member.mode == mode);
    let targets: Vec<_> =
        members.iter().filter(|member| is_covered(member, kind, &chosen)).map(|member| member.target.clone()).collect();
    let left_out = targets.iter().find_map(|target| target.problem.clone());
    let recent_notes = contents.notes.iter().filter(|note| note.kind == kind && note.at.elapsed() <= span);
    let go_cpu_note = (kind == Kind::Cpu && has(Mode::Asked) && !settings.go_cpu).then(|| {
        Problem::new(Code::NoHistory, "history leaves Go's one CPU profiler free. Add go-cpu=true to podspy/history.")
    });

    let parts = link(history, &contents, id, &chosen)?;
    if parts.is_empty() {
        let gap = recent_notes.filter(|note| note.is_gap).map(|note| note.problem.clone()).next();
        return Err(match (gap.or(left_out), has(Mode::Sampled)) {
            (Some(cause), _) => cause,
            (None, true) => nothing_sampled(kind),
            (None, false) => go_cpu_note.unwrap_or_else(|| nothing_yet(kind)),
        });
    }
    let mut notes = vec![Problem::new(Code::Approximate, origin(kind, span.as_secs() - 1, seconds))];
    if !kind.is_snapshot() {
        notes.extend(recent_notes.map(|note| note.problem.clone()));
    }
    notes.extend(go_cpu_note);
    notes.extend(left_out);
    let sampling = if has(Mode::Sampled) { sum_sampled(&chosen) } else { None };
    Ok(Past { parts, targets, notes, sampling })
}

/// Ends the running segments and waits for them, so that the past reaches up to now.
async fn cut(history: &History, kind: Kind, includes_asked: bool) {
    let cut_at = Instant::now();
    let mut arrivals = history.arrivals.subscribe();
    history.cuts.send_replace(());
    let have_arrived = |_: &()| {
        let segments = &history.contents().segments;
        let fresh = || segments.iter().rev().take_while(|it| it.ended >= cut_at).filter(|it| it.kind == kind);
        let expects_asked = includes_asked && segments.iter().any(Segment::is_asked);
        fresh().any(|it| !it.is_asked()) && (!expects_asked || fresh().any(Segment::is_asked))
    };
    // A source that has just died sends nothing more.
    let _ = tokio::time::timeout(CUT_TIMEOUT, arrivals.wait_for(have_arrived)).await;
}

/// The segments that a capture of the past takes, oldest first.
fn choose(contents: &Contents, kind: Kind, seconds: f64) -> Vec<&Segment> {
    let of_kind = contents.segments.iter().filter(|segment| segment.kind == kind);
    if !kind.is_snapshot() {
        return of_kind.filter(|segment| segment.age_seconds() < seconds).collect();
    }
    let snapshots: Vec<_> = of_kind.filter(|segment| segment.file.is_some()).collect();
    let ages = snapshots.iter().map(|segment| segment.age_seconds());
    let Some(nearest) = ages.min_by(|a, b| (a - seconds).abs().total_cmp(&(b - seconds).abs())) else {
        return Vec::new();
    };
    // One round has the processes that ran then, and not also those that they replaced.
    let spread = snapshot_spread().as_secs_f64();
    snapshots.into_iter().filter(|segment| (segment.age_seconds() - nearest).abs() < spread).collect()
}

/// Whether the record lists the process: it is in the result, or it should have been.
fn is_covered(Member { target, mode, .. }: &Member, kind: Kind, chosen: &[&Segment]) -> bool {
    match mode {
        Mode::Sampled => kind.is_in_history_by(Mode::Sampled),
        Mode::Asked => {
            let has_segment = chosen.iter().any(|segment| segment.source == Source::Asked { pid: target.pid });
            has_segment || (kind.is_snapshot() && target.problem.is_some())
        }
    }
}

fn link(history: &History, contents: &Contents, id: CaptureId, chosen: &[&Segment]) -> Result<Vec<Part>, Problem> {
    let mut parts = Vec::new();
    for segment in chosen {
        let Some(file) = &segment.file else { continue };
        let path = history.store.past(id, parts.len());
        fs::hard_link(file, &path).map_err(|error| store::failure(&path, &error))?;
        parts.push(Part { path, source: contents.target_of(segment) });
    }
    Ok(parts)
}

/// The note that says where the result is from. History covered `span` seconds, of the `wanted`.
fn origin(kind: Kind, span: u64, wanted: f64) -> String {
    if kind.is_snapshot() {
        format!("this is history's snapshot of {span} s before the capture.")
    } else if (span as f64) + 1.0 < wanted {
        format!("history went back only {span} s, not {wanted}.")
    } else if kind == Kind::Growth {
        format!("the {span} s from history count only memory above each process's recent peak.")
    } else {
        format!("{span} s of this are from history, which samples sparsely.")
    }
}

fn nothing_sampled(kind: Kind) -> Problem {
    match kind {
        Kind::Cpu => Problem::new(Code::Idle, "the app used no CPU in that time. Look further back."),
        Kind::Growth => Problem::new(Code::Idle, "the app's memory passed no peak in that time. Look further back."),
        _ => nothing_yet(kind),
    }
}

fn nothing_yet(kind: Kind) -> Problem {
    // What an asked process gives over a span is kept only with `go-cpu`, and has a note of its own.
    let kept = |mode| {
        let is_kept = |kind: &Kind| kind.is_in_history_by(mode) && (mode == Mode::Sampled || kind.is_snapshot());
        let runtimes = titles_where("and", |runtime| runtime.history_engine(mode).is_some());
        format!("{} of {runtimes}", enumerate(Kind::IN_HISTORY.into_iter().filter(is_kept), "and"))
    };
    let message = format!("history holds no {kind} yet. It keeps {}, and {}.", kept(Mode::Sampled), kept(Mode::Asked));
    Problem::new(Code::NoHistory, message)
}

fn sum_sampled(segments: &[&Segment]) -> Option<(Quality, Cost)> {
    let sampled = || segments.iter().filter(|segment| !segment.is_asked());
    let seconds: f64 = sampled().map(|segment| segment.quality.seconds).sum();
    if seconds <= 0.0 {
        return None;
    }
    let samples: f64 = sampled().map(|segment| segment.quality.rate * segment.quality.seconds).sum();
    let dropped = sampled().map(|segment| segment.quality.dropped).sum();
    let cpu_seconds = sampled().map(|segment| segment.cost.cpu_seconds).sum();
    Some((Quality { seconds, rate: samples / seconds, dropped }, Cost { cpu_seconds }))
}
