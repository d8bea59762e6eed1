//! Starts captures, whatever triggered them.

mod endpoint;
mod go;
mod run;
mod sampler;

use std::sync::Arc;

use jiff::Timestamp;
use podspy_api::options::PprofLocation;
use podspy_api::{CaptureId, Code, Problem, Record, Settings, Trigger};
use tokio::sync::Semaphore;

use self::endpoint::Endpoints;
use self::run::Run;
use self::sampler::Sampler;
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::worker::Jobs;

const MOST_RUNNING: usize = 16;

pub struct Capturer {
    pub registry: Registry,
    pub jobs: Jobs,
    pub endpoints: Endpoints,
    pub metrics: Metrics,
    sampler: Sampler,
    slots: Arc<Semaphore>,
}

impl Capturer {
    pub fn new(registry: Registry, pprof: Option<PprofLocation>) -> Self {
        Self {
            registry,
            jobs: Jobs::default(),
            endpoints: Endpoints::new(pprof),
            metrics: Metrics::default(),
            sampler: Sampler::new(),
            slots: Arc::new(Semaphore::new(MOST_RUNNING)),
        }
    }

    pub fn start(self: &Arc<Self>, id: CaptureId, settings: Settings, trigger: Trigger) -> Result<Record, Problem> {
        let slot = self.slots.clone().try_acquire_owned().map_err(|_| {
            let message =
                format!("{MOST_RUNNING} captures are running, which is the limit. Wait for one, or stop one.");
            Problem::new(Code::TooManyCaptures, message)
        })?;
        let record = Record::begin(id, settings.clone(), trigger, Timestamp::now());
        self.registry.store.save(&record)?;
        let by = if let Trigger::Annotation { by } = &record.trigger { by.as_deref() } else { None };
        tracing::info!(%id, %settings, trigger = %record.trigger.name(), by, "capture started");
        let run = Run { capturer: self.clone(), id, settings, stop: self.registry.insert(record.clone()) };
        let capturer = self.clone();
        tokio::spawn(async move {
            // In a task of its own, so that even after a panic the record does not stay running.
            let outcome = tokio::spawn(run.perform()).await;
            drop(slot);
            capturer.finish(id, outcome.unwrap_or_else(|error| Err(Problem::internal("capture", error))));
        });
        Ok(record)
    }

    /// Records a request that could not start, for a trigger that has nobody to answer.
    pub fn refuse(&self, id: CaptureId, settings: Settings, trigger: Trigger, problem: Problem) {
        self.registry.insert(Record::begin(id, settings, trigger, Timestamp::now()));
        self.finish(id, Err(problem));
    }

    pub fn running(&self) -> usize {
        MOST_RUNNING - self.slots.available_permits()
    }

    fn finish(&self, id: CaptureId, outcome: Result<(), Problem>) {
        let bytes = self.registry.store.tidy(id);
        let saved = self.registry.update(id, |record| {
            record.bytes = bytes;
            record.finish(outcome, Timestamp::now());
            self.metrics.count(record);
            log_outcome(record);
        });
        if let Err(problem) = saved {
            tracing::warn!(%id, "this capture will not outlast a restart: {problem}");
        }
        if self.registry.get(id).is_none() {
            // It was deleted while its workers were still writing.
            self.registry.store.remove(id);
        }
    }
}

pub fn log_outcome(record: &Record) {
    let id = record.id;
    match &record.error {
        Some(error) => tracing::warn!(%id, code = %error.code, "capture failed: {error}"),
        None => tracing::info!(%id, "capture done: {}", record.summary().join(" ")),
    }
}
