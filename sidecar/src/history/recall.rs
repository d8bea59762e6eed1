//! Takes part of history for a capture.

use std::time::{Duration, Instant};

use podspy_api::{CaptureId, Code, Kind, Mode, Problem, Settings, Target};
use podspy_sampler::Totals;
use podspy_sampler::vitals::Deltas;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::contents::{Contents, Segment};
use super::notes::Span;
use super::query::Query;
use super::state::History;
use crate::base::lock;
use crate::worker::assemble::Part;

/// An asked process that is frozen may never answer, so it is waited for only this long.
const CUT_TIMEOUT: Duration = Duration::from_millis(1500);
/// A starved sampler is waited for this much longer. Its running segment is what an incident is about.
const STARVED_CUT_TIMEOUT: Duration = Duration::from_secs(10);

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
    /// An earlier dump of the goroutines, for the findings to compare with.
    pub earlier: Vec<Part>,
}

/// Takes the span that the settings name, or for a snapshot the one nearest to that long ago. `exited` is the container
/// whose exit the capture is for, if it is for one.
///
/// The files are linked into the folder of the capture `id`, so that they outlast their time in history.
pub async fn recall(
    history: &History,
    id: CaptureId,
    wanted: &Settings,
    exited: Option<&str>,
    stop: &CancellationToken,
) -> Recalled {
    let Some(settings) = *history.settings.borrow() else {
        return Recalled { past: Err(switched_off(history)), vitals: Deltas::default(), earlier: Vec::new() };
    };
    let Settings { kind, last, until, .. } = *wanted;
    let query = Query { kind, asked_at: Instant::now(), last: last.unwrap_or_default(), until, exited };
    let query = query.resolved(&history.contents());
    let needs_cut = query.needs_cut(&history.contents());
    let is_up_to_date = !needs_cut || cut(history, kind, query.end(), stop).await;
    let (past, earlier, linking, time) = {
        let contents = history.contents();
        let segments = query.choose(&contents);
        let earlier = Query::choose_earlier(&contents, &segments);
        let (mut parts, linking) = link(history, &contents, id, &[&segments[..], &earlier].concat());
        let earlier = parts.split_off(parts.len() - earlier.len());
        let time = query.time_of(&segments);
        let span = Span { query, settings, contents: &contents, segments, is_up_to_date };
        let past = if parts.is_empty() {
            Err(span.why_empty())
        } else {
            Ok(Past { parts, targets: span.targets(), notes: span.notes(), totals: span.totals() })
        };
        (past, earlier, linking, time)
    };
    let (linked, vitals) = tokio::join!(linking, history.vitals_over(time, query.reaches_now()));
    Recalled { past: past.and_then(|past| linked.map(|()| past)), vitals, earlier }
}

fn switched_off(history: &History) -> Problem {
    let message = match &*lock(&history.rejection) {
        Some(rejection) => format!("this pod keeps no history, because {rejection}"),
        None => "this pod keeps no history. Switch it on, as with kubectl annotate pod NAME podspy/history=5m.".into(),
    };
    Problem::new(Code::NoHistory, message)
}

/// Ends the running segments and waits for them, so that the past reaches up to `end`. Returns whether the sampler's came.
async fn cut(history: &History, kind: Kind, end: Instant, stop: &CancellationToken) -> bool {
    let last_number = history.contents().last_number;
    let sampler_has_come = || {
        let segments = &history.contents().segments;
        let mut fresh = segments.iter().rev().take_while(|segment| segment.number > last_number);
        fresh.any(|segment| segment.kind == kind && !segment.is_single())
    };
    let asked_have_come = || !kind.is_in_history_by(Mode::Asked) || history.contents().awaited(end).count() == 0;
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
