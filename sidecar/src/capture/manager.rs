//! Starts captures, whatever triggered them, and sees that each record ends.

use std::sync::Arc;

use jiff::Timestamp;
use podspy_api::forecast::Forecast;
use podspy_api::{CaptureId, Code, Problem, Record, Settings, Trigger};
use podspy_profile::Assessment;
use podspy_sampler::vitals::Deltas;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::metrics::Metrics;
use super::run::Run;
use super::unattached::Unattached;
use super::vitals::{self, Measurement};
use super::{attached, findings, forecast, live, past};
use crate::base::consent::Consent;
use crate::base::new_capture_id;
use crate::history::{self, History, Recalled};
use crate::sources::Sources;
use crate::store::{Registry, log_outcome};
use crate::worker::assemble::Part;

const MAX_RUNNING: usize = 16;
/// Scrapes have slots of their own, so that a scraper cannot keep a person out.
const MAX_SCRAPES: usize = 8;

pub struct Captures {
    registry: Arc<Registry>,
    sources: Sources,
    history: Arc<History>,
    metrics: Metrics,
    slots: Arc<Semaphore>,
    scrape_slots: Arc<Semaphore>,
}

/// A capture that has been accepted.
pub struct Started {
    pub record: Record,
    /// Says whether the store had room for the record. If not, the capture fails.
    pub stored: oneshot::Receiver<Result<(), Problem>>,
}

impl Captures {
    pub fn new(registry: Arc<Registry>, sources: Sources, history: Arc<History>) -> Self {
        Self {
            registry,
            sources,
            history,
            metrics: Metrics::default(),
            slots: Arc::new(Semaphore::new(MAX_RUNNING)),
            scrape_slots: Arc::new(Semaphore::new(MAX_SCRAPES)),
        }
    }

    pub fn start(self: &Arc<Self>, id: CaptureId, settings: Settings, trigger: Trigger) -> Result<Started, Problem> {
        self.start_record(Record::begin(id, settings, trigger, Timestamp::now()))
    }

    /// Starts the capture that a record from [`Record::begin`] describes.
    pub fn start_record(self: &Arc<Self>, mut record: Record) -> Result<Started, Problem> {
        let slot = self.take_slot(&record.trigger)?;
        let consent = apply_consent(&mut record.settings, &record.trigger);
        let store = &self.registry.store;
        let (id, settings) = (record.id, record.settings.clone());
        let creating = store.create(&record);
        let (stored_sender, stored) = oneshot::channel();
        let is_scrape = record.trigger == Trigger::Scrape;
        if !is_scrape {
            let by = Some(record.trigger.author()).filter(|&author| author != record.trigger.name());
            tracing::info!(%id, %settings, trigger = %record.trigger.name(), by, "capture started");
        }
        let run = Run {
            id,
            settings,
            consent,
            max_answer_bytes: if is_scrape { store.max_unattended_result_bytes() } else { store.max_result_bytes() },
            stop: self.registry.insert(record.clone()),
            registry: self.registry.clone(),
            sources: self.sources.clone(),
            measurement: Measurement::default(),
        };
        let this = self.clone();
        tokio::spawn(async move {
            let created = creating.await;
            // Only a client of the API listens.
            let _ = stored_sender.send(created.clone());
            let outcome = match created {
                // The capture has a task of its own, so that even after a panic its record does not stay running.
                Ok(()) => tokio::spawn(perform(run, this.history.clone())).await,
                Err(problem) => Ok(Err(problem)),
            };
            let succeeded = this.registry.get(id).filter(|_| matches!(outcome, Ok(Ok(()))));
            let recordings = succeeded.map(|record| record.recordings).unwrap_or_default();
            let bytes = this.registry.store.remove_working_files(id, recordings).await;
            drop(slot);
            this.finish(id, bytes, outcome.unwrap_or_else(|error| Err(Problem::internal("capture", error))));
        });
        Ok(Started { record, stored })
    }

    /// Starts a capture for a trigger that has nobody to answer. One that cannot start is recorded as failed.
    pub fn start_or_record(self: &Arc<Self>, id: CaptureId, settings: Result<Settings, Problem>, trigger: Trigger) {
        if let Err(problem) = settings.clone().and_then(|settings| self.start(id, settings, trigger.clone())) {
            self.registry.insert(Record::begin(id, settings.unwrap_or_default(), trigger, Timestamp::now()));
            self.finish(id, 0, Err(problem));
        }
    }

    /// Says what a capture would do. That needs a slot, as the capture would.
    pub async fn forecast(&self, mut settings: Settings) -> Result<Forecast, Problem> {
        let slot = self.take_slot(&Trigger::Http)?;
        let run = Run {
            id: new_capture_id(),
            consent: apply_consent(&mut settings, &Trigger::Http),
            settings,
            max_answer_bytes: 0,
            stop: CancellationToken::new(),
            registry: self.registry.clone(),
            sources: self.sources.clone(),
            measurement: Measurement::default(),
        };
        let history = self.history.clone();
        // It has a task of its own, so that it removes its files although the client leaves.
        let making = tokio::spawn(async move {
            let _slot = slot;
            forecast::make(run, &history).await
        });
        making.await.unwrap_or_else(|error| Err(Problem::internal("check", error)))
    }

    /// How many are running, without scrapes.
    pub fn running(&self) -> usize {
        MAX_RUNNING - self.slots.available_permits()
    }

    pub fn render_metrics(&self) -> Result<String, std::fmt::Error> {
        self.metrics.render(self.running(), self.registry.used_bytes())
    }

    fn take_slot(&self, trigger: &Trigger) -> Result<OwnedSemaphorePermit, Problem> {
        let (slots, limit) = match trigger {
            Trigger::Scrape => (&self.scrape_slots, MAX_SCRAPES),
            _ => (&self.slots, MAX_RUNNING),
        };
        slots.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{limit} captures are running, which is the limit. Wait for one, or stop one.");
            Problem::new(Code::TooManyCaptures, message)
        })
    }

    fn finish(&self, id: CaptureId, bytes: u64, outcome: Result<(), Problem>) {
        self.registry.update(id, |record| {
            record.bytes = bytes;
            record.finish(outcome, Timestamp::now());
            self.metrics.count(record);
            log_outcome(record);
        });
        if self.registry.get(id).is_none() {
            // The capture was deleted while its workers were still writing.
            self.registry.store.remove(id);
        }
    }
}

/// Has the settings say whether the capture attaches, whoever has decided that.
fn apply_consent(settings: &mut Settings, trigger: &Trigger) -> Consent {
    let consent = Consent::of(settings.attach, trigger);
    let is_live = settings.last.is_none() || settings.seconds.is_some();
    settings.attach = if consent == Consent::Given && is_live { Some(true) } else { settings.attach.map(|_| false) };
    consent
}

async fn perform(mut run: Run, history: Arc<History>) -> Result<(), Problem> {
    attached::give_duration(&mut run).await;
    let mut earlier_dump = Vec::new();
    let outcome = take_result(&run, &history, &mut earlier_dump).await;
    findings::add(&run, outcome.is_ok(), earlier_dump).await;
    let assessment = outcome?;
    // Only the finished result shows whether the picture is thin. Its parts may each be, and together have enough.
    run.update(|record| drop(record.notes.splice(..0, assessment.notes)));
    Ok(())
}

async fn take_result(run: &Run, history: &History, earlier_dump: &mut Vec<Part>) -> Result<Assessment, Problem> {
    let mut live_totals = None;
    let taking = live::take(run, &mut live_totals);
    if run.settings.last.is_none() {
        return vitals::measure(run, Deltas::default(), taking).await.map(|live| live.assessment);
    }
    let exited = run.exited_container();
    let Recalled { past, vitals, earlier } =
        history::recall(history, run.id, &run.settings, exited.as_deref(), &run.stop).await;
    *earlier_dump = earlier;
    if run.settings.seconds.is_none() {
        run.update(|record| vitals::describe(record, vitals));
        let outcome = async { past::deliver(run, past?).await }.await;
        return Unattached::by_history(run).await.report(run, outcome);
    }
    let live = vitals::measure(run, vitals, taking).await;
    past::join(run, past, live, live_totals).await
}
