//! The sampler's part of history: one recording of each kind, which never ends.

use std::time::Duration;

use podspy_api::{Kind, Mode, Problem, Settings};

use super::contents::{Segment, Source, segment_length};
use super::state::History;
use crate::base::{config, new_capture_id};
use crate::sources::sampler::Sampler;
use crate::worker::sample::Update;

const RESTART_PAUSE: Duration = Duration::from_secs(5);

/// Runs until it is dropped.
pub async fn run(history: &History, sampler: &Sampler, kind: Kind, rate: u32) {
    loop {
        let cause = record(history, sampler, kind, rate).await;
        tracing::warn!("history has a gap: {cause}");
        history.add_gap(kind, Source::Sampler, &cause);
        tokio::time::sleep(config::shortened(RESTART_PAUSE)).await;
    }
}

/// Returns only if the sampler dies, with the cause.
async fn record(history: &History, sampler: &Sampler, kind: Kind, rate: u32) -> Problem {
    let settings = Settings { kind, rate: Some(rate), ..Settings::default() };
    let stem = history.store.history().join(kind.name());
    let mut recording = sampler.start_history(new_capture_id(), settings, segment_length(), stem);
    let mut cuts = history.cuts.subscribe();
    loop {
        tokio::select! {
            _ = cuts.changed() => recording.cut(),
            update = recording.next() => match update {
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
    let file = segment.and_then(|saved| saved.inspect_err(|cause| history.note_gap(kind, cause)).ok());
    history.add(Segment::ending_now(kind, Source::Sampler, file, report.quality, report.cost), report.notes);
}
