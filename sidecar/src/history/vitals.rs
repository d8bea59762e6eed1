//! Keeps history's series of vitals up to date.

use std::ops::Range;
use std::time::{Duration, Instant};

use podspy_api::Vitals;
use podspy_api::vitals::Point;
use podspy_sampler::containers::Detail;
use podspy_sampler::vitals::Deltas;
use tokio::time::timeout;

use super::contents::segment_length;
use super::state::History;
use crate::sources::{Containers, Meter};

/// A step ends with each segment of CPU, so that a capture's vitals cover the same time as its picture. In between,
/// one ends after this share of a segment.
const STEP_SHARE_OF_SEGMENT: f64 = 0.55;

/// Runs until it is dropped.
pub async fn run(history: &History, containers: &Containers) {
    let mut meter = Meter::new(containers.watch());
    let mut requests = history.step_requests.subscribe();
    let mut last_end = None;
    let mut was_failing = false;
    loop {
        let request = *requests.borrow_and_update();
        let outcome = meter.advance(Detail::BusyThreads).await;
        if !was_failing && let Err(cause) = &outcome {
            tracing::warn!("history's vitals have a gap: {cause}");
        }
        was_failing = outcome.is_err();
        let now = Instant::now();
        if let Ok(deltas) = outcome
            && let Some(start) = last_end.replace(now)
        {
            history.contents().series.add(start..now, deltas.narrowed(None), history.length());
        }
        history.answered_step_request.send_replace(request);
        let _ = timeout(step_length(), requests.changed()).await;
    }
}

pub(super) fn step_length() -> Duration {
    segment_length().mul_f64(STEP_SHARE_OF_SEGMENT)
}

impl History {
    /// The series as a chart shows it, oldest first.
    pub fn points(&self) -> Vec<Point> {
        self.contents().series.points(step_length() / 2)
    }

    /// A leak is mostly too slow to show in a few seconds, so this adds what history has seen of one.
    pub fn add_memory_rises(&self, containers: &mut [Vitals]) {
        self.contents().series.add_rises(containers);
    }

    /// Has the running step end now, and returns the number of this request.
    pub(super) fn end_step(&self) -> u64 {
        self.step_requests.send_modify(|number| *number += 1);
        *self.step_requests.borrow()
    }

    /// The vitals of `span`, and if it `reaches_now` also of the time since then, however slow the last reading is.
    pub(super) async fn vitals_over(&self, span: Range<Instant>, reaches_now: bool) -> Deltas {
        let request = self.end_step();
        let (mut answers, mut settings) = (self.answered_step_request.subscribe(), self.settings.subscribe());
        // A reading has a timeout of its own.
        tokio::select! {
            _ = answers.wait_for(|&answered| answered >= request) => {}
            _ = settings.wait_for(Option::is_none) => {}
        }
        self.contents().series.over(&if reaches_now { span.start..Instant::now() } else { span })
    }
}
