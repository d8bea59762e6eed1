//! Gives a capture's record the vitals of its span.

use std::convert::Infallible;
use std::time::Duration;

use podspy_api::{Code, Problem, Record};
use podspy_sampler::containers::Detail;
use podspy_sampler::vitals::Deltas;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::run::Run;
use crate::base::config;
use crate::sources::Meter;

/// A snapshot, or a capture that fails at once, is measured for this long. It is five periods of a CPU limit.
const MIN_SPAN: Duration = Duration::from_millis(500);
/// Readings in between catch the threads that end during the capture, and a resize.
const READING_GAP: Duration = Duration::from_secs(1);

/// The vitals of a capture's live part, from when [`measure`] begins until [`settle`] is called.
#[derive(Default)]
pub struct Measurement(Mutex<Option<Running>>);

struct Running {
    meter: Meter,
    began: Instant,
    deltas: Deltas,
}

/// Measures while `work` runs, and settles at its end unless `work` has. `past` comes before the live part.
pub async fn measure<T>(run: &Run, past: Deltas, work: impl Future<Output = T>) -> T {
    // Nobody sees a scrape's record.
    if run.is_scrape() {
        return work.await;
    }
    let settling = async {
        let outcome = work.await;
        settle(run).await;
        outcome
    };
    tokio::select! {
        // The readings go first, so that they hold the lock before `work` can settle.
        biased;
        never = keep_reading(run, past) => match never {},
        outcome = settling => outcome,
    }
}

/// Ends the measurement, if it is running, and puts the vitals into the record.
pub async fn settle(run: &Run) {
    let Some(Running { mut meter, began, mut deltas }) = run.measurement.0.lock().await.take() else { return };
    run.stop.run_until_cancelled(sleep_until(began + config::shortened(MIN_SPAN))).await;
    let last = meter.advance(Detail::AllThreads).await.map(|last| deltas.add(&last));
    run.update(|record| {
        describe(record, deltas);
        if let Err(cause) = last {
            record.notes.push(Problem::new(Code::NoVitals, format!("its vitals do not reach to its end: {cause}")));
        }
    });
}

/// Puts into the record the vitals of the containers that the capture is about, and says what they lack.
pub fn describe(record: &mut Record, deltas: Deltas) {
    let deltas = narrowed(deltas, record);
    record.vitals = deltas.vitals();
    record.notes.extend(deltas.notes());
}

fn narrowed(deltas: Deltas, record: &Record) -> Deltas {
    let of_pid = || record.targets.iter().find(|it| Some(it.pid) == record.settings.pid)?.container.as_deref();
    deltas.narrowed(record.settings.container.as_deref().or_else(of_pid))
}

async fn keep_reading(run: &Run, past: Deltas) -> Infallible {
    let mut slot = run.measurement.0.lock().await;
    let mut meter = Meter::new(run.sources.containers.watch());
    // After a reading that fails the next begins the span, and a failure of the last is told.
    let _ = meter.advance(Detail::AllThreads).await;
    *slot = Some(Running { meter, began: Instant::now(), deltas: past });
    drop(slot);
    loop {
        sleep(READING_GAP).await;
        let mut slot = run.measurement.0.lock().await;
        let Some(running) = &mut *slot else { break };
        if let Ok(latest) = running.meter.advance(Detail::BusyThreads).await {
            running.deltas.add(&latest);
        }
    }
    std::future::pending().await
}

/// Puts the vitals so far into the record, to be kept with a checkpoint.
pub fn describe_so_far(run: &Run, record: &mut Record) {
    if let Ok(slot) = run.measurement.0.try_lock()
        && let Some(running) = &*slot
    {
        record.vitals = narrowed(running.deltas.clone(), record).vitals();
    }
}
