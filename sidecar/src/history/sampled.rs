//! The sampler's part of history: one recording of each kind, which never ends.

use std::time::Duration;

use podspy_api::{Kind, Mode, Problem, Settings};
use podspy_sampler::Totals;
use tokio::time::{Instant, timeout_at};

use super::contents::{Segment, Source, segment_length};
use super::state::History;
use crate::base::{config, new_capture_id};
use crate::sources::sampler::Sampler;
use crate::store::with_short_command;
use crate::worker::sample::Update;

const RESTART_PAUSE: Duration = Duration::from_secs(5);

/// Runs until it is dropped.
pub async fn run(history: &History, sampler: &Sampler, kind: Kind) {
    loop {
        let cause = record(history, sampler, kind).await;
        tracing::warn!("history has a gap: {cause}");
        // The gap is marked at both ends and for each capture meanwhile, so that any span that touches it has a mark.
        let mark_gap = || history.add(vec![Segment::gap(kind, Source::Sampler, &cause)]);
        let restart_at = Instant::now() + config::shortened(RESTART_PAUSE);
        let mut cuts = history.cuts.subscribe();
        mark_gap();
        while timeout_at(restart_at, cuts.changed()).await.is_ok() {
            mark_gap();
        }
        mark_gap();
    }
}

/// Returns only if the sampler dies, with the cause.
async fn record(history: &History, sampler: &Sampler, kind: Kind) -> Problem {
    let mut rate = history.settings_where(|_| true).await.rate;
    let settings = Settings { kind, rate: Some(rate), ..Settings::default() };
    let stem = history.store.history().join(kind.name());
    // Two dumps must fit between a deadlock and the liveness probe's kill.
    let length = if kind.is_snapshot() { segment_length() / 2 } else { segment_length() };
    let mut recording = sampler.start_history(new_capture_id(), settings, length, stem);
    let mut cuts = history.cuts.subscribe();
    let mut fallbacks = history.fallbacks.subscribe();
    fallbacks.mark_changed();
    loop {
        tokio::select! {
            _ = fallbacks.changed(), if kind == Kind::Cpu => recording.set_fallbacks(fallbacks.borrow().clone()),
            _ = cuts.changed(), if !kind.is_snapshot() => recording.cut(),
            changed = history.settings_where(move |settings| settings.rate != rate), if !kind.is_snapshot() => {
                rate = changed.rate;
                recording.set_rate(rate);
            }
            update = recording.next() => match update {
                Ok(update) if kind.is_snapshot() => add_dump(history, kind, update),
                Ok(update) => add(history, kind, update),
                Err(cause) => return cause,
            },
        }
    }
}

fn add(history: &History, kind: Kind, Update { report, segment, .. }: Update) {
    for target in report.targets {
        history.contents().add_member(target, Mode::Sampled);
    }
    if kind == Kind::Cpu {
        history.end_step();
    }
    history.add(vec![match segment.transpose() {
        Ok(file) => Segment::ending_now(kind, Source::Sampler, file, report.totals, report.notes),
        Err(cause) => Segment::gap(kind, Source::Sampler, &cause),
    }]);
}

/// A dump names its own processes, and a pod with none to dump has no segment.
fn add_dump(history: &History, kind: Kind, Update { report, segment, .. }: Update) {
    if report.targets.is_empty() {
        return;
    }
    let mut notes = report.notes;
    let Totals { samples, dropped, .. } = report.totals;
    notes.extend(Totals { samples, dropped, ..Totals::default() }.notes(&Settings { kind, ..Settings::default() }));
    let mut dump = match segment.transpose() {
        Ok(file) => Segment::ending_now(kind, Source::Sampler, file, Totals::default(), notes),
        Err(cause) => Segment::gap(kind, Source::Sampler, &cause),
    };
    if dump.file.is_none() && dump.gap.is_none() {
        dump.gap = report.error;
    }
    dump.targets = report.targets.into_iter().map(with_short_command).collect();
    history.add(vec![dump]);
}
