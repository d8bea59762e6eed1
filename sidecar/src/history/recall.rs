//! Takes part of history for a capture.

use std::ops::Range;
use std::time::{Duration, Instant};

use podspy_api::{CaptureId, Code, Kind, Mode, Problem, Target};
use podspy_sampler::Totals;
use podspy_sampler::vitals::Deltas;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::contents::{Contents, Segment, earlier};
use super::notes::Span;
use super::state::History;
use super::vitals::step_length;
use crate::base::lock;
use crate::worker::assemble::Part;

/// An asked process that is frozen may never answer, so it is waited for only this long.
const CUT_TIMEOUT: Duration = Duration::from_millis(1500);
/// A starved sampler is waited for this much longer. Its running segment is what an incident is about.
const STARVED_CUT_TIMEOUT: Duration = Duration::from_secs(10);
/// A snapshot of no longer ago than this is a request for the newest.
const NEWEST: Duration = Duration::from_secs(2);

pub struct Past {
    pub parts: Vec<Part>,
    pub targets: Vec<Target>,
    /// The notes that follow from `totals` are not among them, since a live part may still add to those.
    pub notes: Vec<Problem>,
    /// How the sampler did, if it took part.
    pub totals: Option<Totals>,
}

pub struct Recalled {
    pub past: Result<Past, Problem>,
    /// The vitals of the same time. There may be some although there is no profile.
    pub vitals: Deltas,
}

/// Takes the last `seconds`, or for a snapshot the one nearest to that long ago.
///
/// The files are linked into the folder of the capture `id`, so that they outlast their time in history.
pub async fn recall(history: &History, id: CaptureId, kind: Kind, seconds: f64, stop: &CancellationToken) -> Recalled {
    let asked_at = Instant::now();
    let Some(settings) = *history.settings.borrow() else {
        return Recalled { past: Err(switched_off(history)), vitals: Deltas::default() };
    };
    let is_up_to_date = kind.is_snapshot() || cut(history, kind, asked_at, stop).await;
    let (past, linking, time) = {
        let contents = history.contents();
        // The wait for the running segments must not push the oldest out of the span.
        let segments = choose(&contents, kind, seconds + asked_at.elapsed().as_secs_f64());
        let (parts, linking) = link(history, &contents, id, &segments);
        let time = time_of(kind, &segments, earlier(asked_at, seconds));
        let span =
            Span { kind, wanted_seconds: seconds, settings, contents: &contents, segments, is_up_to_date, asked_at };
        let past = if parts.is_empty() {
            Err(span.why_empty())
        } else {
            Ok(Past { parts, targets: span.targets(), notes: span.notes(), totals: span.totals() })
        };
        (past, linking, time)
    };
    let (linked, vitals) = tokio::join!(linking, history.vitals_over(time));
    Recalled { past: past.and_then(|past| linked.map(|()| past)), vitals }
}

/// The time whose vitals go with the segments. Without any, it is the time that was asked for, from `wanted_start` on.
fn time_of(kind: Kind, segments: &[&Segment], wanted_start: Instant) -> Range<Instant> {
    let start = segments.iter().map(|segment| segment.began()).min().unwrap_or(wanted_start);
    if !kind.is_snapshot() {
        return start..Instant::now();
    }
    let step = step_length();
    // The newest snapshot is the last word on the pod, so its vitals reach to the present, and to an exit.
    let end = if wanted_start.elapsed() <= NEWEST { Instant::now() } else { start };
    earlier(start, step.as_secs_f64())..end
}

fn switched_off(history: &History) -> Problem {
    let message = match &*lock(&history.rejection) {
        Some(rejection) => format!("this pod keeps no history, because {rejection}"),
        None => "this pod keeps no history. Switch it on, as with kubectl annotate pod NAME podspy/history=5m.".into(),
    };
    Problem::new(Code::NoHistory, message)
}

/// Ends the running segments and waits for them, so that the past reaches up to now. Returns whether the sampler's came.
async fn cut(history: &History, kind: Kind, asked_at: Instant, stop: &CancellationToken) -> bool {
    let last_number = history.contents().last_number;
    let sampler_has_come = || {
        let segments = &history.contents().segments;
        let mut fresh = segments.iter().rev().take_while(|segment| segment.number > last_number);
        fresh.any(|segment| segment.kind == kind && !segment.is_asked())
    };
    let asked_have_come = || !kind.is_in_history_by(Mode::Asked) || history.contents().awaited(asked_at).count() == 0;
    let mut arrivals = history.arrivals.subscribe();
    history.cuts.send_replace(());
    let _ = timeout(CUT_TIMEOUT, arrivals.wait_for(|()| sampler_has_come() && asked_have_come())).await;
    if !sampler_has_come() {
        // A recording that was only starting has not heard the first time.
        history.cuts.send_replace(());
    }
    let _ = stop.run_until_cancelled(timeout(STARVED_CUT_TIMEOUT, arrivals.wait_for(|()| sampler_has_come()))).await;
    sampler_has_come()
}

/// The segments that a capture of the past takes, oldest first.
fn choose(contents: &Contents, kind: Kind, seconds: f64) -> Vec<&Segment> {
    let of_kind = || contents.segments.iter().filter(|segment| segment.kind == kind);
    if !kind.is_snapshot() {
        return of_kind().filter(|segment| segment.age_seconds() < seconds).collect();
    }
    // A gap is chosen only if there is nothing else, and then says why.
    let remoteness =
        |segment: &&Segment| (segment.file.is_none(), ((segment.age_seconds() - seconds).abs() * 1e3) as u64);
    let Some(nearest) = of_kind().min_by_key(remoteness) else { return Vec::new() };
    // One round has each process once: those that ran then, and not also those that they replaced.
    of_kind().filter(|segment| segment.number == nearest.number).collect()
}

fn link(
    history: &History,
    contents: &Contents,
    id: CaptureId,
    chosen: &[&Segment],
) -> (Vec<Part>, impl Future<Output = Result<(), Problem>> + use<>) {
    let (mut parts, mut links) = (Vec::new(), Vec::new());
    for segment in chosen {
        let Some(file) = &segment.file else { continue };
        let path = history.store.past(id, parts.len());
        links.push((file.clone(), path.clone()));
        parts.push(Part { path, source: contents.target_of(segment) });
    }
    (parts, history.store.link(links))
}
