//! Starts captures, whatever triggered them.

mod endpoint;
mod go;
mod past;
mod run;
mod sampler;

use std::sync::Arc;

use jiff::Timestamp;
use podspy_api::options::PprofLocation;
use podspy_api::{CaptureId, Code, Problem, Record, Settings, Trigger};
use tokio::sync::Semaphore;

pub use self::endpoint::Endpoint;
use self::endpoint::Endpoints;
pub use self::run::COMMAND_CHARACTERS;
use self::run::Run;
use self::sampler::Sampler;
use crate::history::History;
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::rules::Rulebook;
use crate::worker::Jobs;

const MOST_RUNNING: usize = 16;
const MOST_SCRAPES: usize = 8;
/// One result from Go may be the store's size over this, or for a scrape or history over the second.
const ASKED_SHARE: u64 = 2;
pub const UNATTENDED_SHARE: u64 = 16;

pub struct Capturer {
    pub registry: Registry,
    pub jobs: Jobs,
    pub endpoints: Endpoints,
    pub metrics: Metrics,
    pub sampler: Sampler,
    pub history: History,
    pub rules: Rulebook,
    slots: Arc<Semaphore>,
    scrape_slots: Arc<Semaphore>,
}

impl Capturer {
    pub fn new(registry: Registry, pprof: Option<PprofLocation>) -> Self {
        Self {
            rules: Rulebook::open(&registry.store),
            registry,
            jobs: Jobs::default(),
            endpoints: Endpoints::new(pprof),
            metrics: Metrics::default(),
            sampler: Sampler::new(),
            history: History::default(),
            slots: Arc::new(Semaphore::new(MOST_RUNNING)),
            scrape_slots: Arc::new(Semaphore::new(MOST_SCRAPES)),
        }
    }

    pub fn start(self: &Arc<Self>, id: CaptureId, settings: Settings, trigger: Trigger) -> Result<Record, Problem> {
        let is_scrape = trigger == Trigger::Scrape;
        let (slots, most) = if is_scrape { (&self.scrape_slots, MOST_SCRAPES) } else { (&self.slots, MOST_RUNNING) };
        let slot = slots.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{most} captures are running, which is the limit. Wait for one, or stop one.");
            Problem::new(Code::TooManyCaptures, message)
        })?;
        let record = Record::begin(id, settings.clone(), trigger, Timestamp::now());
        self.registry.store.save(&record)?;
        if !is_scrape {
            let by = Some(record.trigger.author()).filter(|&author| author != record.trigger.name());
            tracing::info!(%id, %settings, trigger = %record.trigger.name(), by, "capture started");
        }
        let most_go_bytes = self.registry.limit_bytes / if is_scrape { UNATTENDED_SHARE } else { ASKED_SHARE };
        let run =
            Run { capturer: self.clone(), id, settings, most_go_bytes, stop: self.registry.insert(record.clone()) };
        let capturer = self.clone();
        tokio::spawn(async move {
            // In a task of its own, so that even after a panic the record does not stay running.
            let outcome = tokio::spawn(run.perform()).await;
            drop(slot);
            capturer.finish(id, outcome.unwrap_or_else(|error| Err(Problem::internal("capture", error))));
        });
        Ok(record)
    }

    /// For a trigger that has nobody to answer: a request that cannot start is recorded as failed.
    pub fn start_or_record(self: &Arc<Self>, id: CaptureId, settings: Result<Settings, Problem>, trigger: Trigger) {
        if let Err(problem) = settings.clone().and_then(|settings| self.start(id, settings, trigger.clone())) {
            self.registry.insert(Record::begin(id, settings.unwrap_or_default(), trigger, Timestamp::now()));
            self.finish(id, Err(problem));
        }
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
        // One every few seconds would bury the rest. The metrics count them.
        _ if record.trigger == Trigger::Scrape => {}
        Some(error) => tracing::warn!(%id, code = %error.code, "capture failed: {error}"),
        None => tracing::info!(%id, "capture done: {}", record.summary().join(" ")),
    }
}
