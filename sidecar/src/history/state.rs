//! History as the rest of the sidecar sees it: its settings, and what it holds now.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use podspy_api::history::History as HistorySettings;
use podspy_api::{Code, Kind, Mode, Problem, Target};
use podspy_sampler::plan::Assignment;
use serde::Serialize;
use tokio::sync::watch;
use utoipa::ToSchema;

use super::contents::{Contents, Segment, best_of_each};
use crate::base::lock;
use crate::store::Store;

/// History may take the store's size divided by this, in addition to what the captures take.
const STORE_DIVISOR: u64 = 4;

pub struct History {
    pub(super) store: Store,
    pub(super) settings: watch::Sender<Option<HistorySettings>>,
    /// Why a value of `podspy/history` is not in force.
    pub(super) rejection: Mutex<Option<Problem>>,
    contents: Mutex<Contents>,
    /// A change asks for the running segments to end now.
    pub(super) cuts: watch::Sender<()>,
    /// A change says that a segment has been added.
    pub(super) arrivals: watch::Sender<()>,
    /// The processes without pprof whose CPU the sampler is to record.
    pub(super) fallbacks: watch::Sender<Vec<Assignment>>,
    /// Counts the requests for the running step of vitals to end now.
    pub(super) step_requests: watch::Sender<u64>,
    pub(super) answered_step_request: watch::Sender<u64>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = HistoryStatus)]
pub struct Status {
    /// Null while it is off.
    #[schema(value_type = Option<podspy_api::history::History>)]
    settings: Option<HistorySettings>,
    /// How far back it goes now.
    seconds: u64,
    bytes: u64,
    /// The processes that it has found, each with its `problem` if it is left out.
    targets: Vec<Target>,
    /// Why the value of `podspy/history` is ignored, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<Problem>,
}

impl History {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            settings: watch::Sender::default(),
            rejection: Mutex::default(),
            contents: Mutex::default(),
            cuts: watch::Sender::default(),
            arrivals: watch::Sender::default(),
            fallbacks: watch::Sender::default(),
            step_requests: watch::Sender::default(),
            answered_step_request: watch::Sender::default(),
        }
    }

    pub fn configure(&self, wanted: Option<HistorySettings>, rejection: Option<Problem>) {
        *lock(&self.rejection) = rejection;
        let before = *self.settings.borrow();
        if before.zip(wanted).is_some_and(|(before, wanted)| before.go_cpu != wanted.go_cpu) {
            self.contents().go_cpu_switched_at = Some(Instant::now());
        }
        self.settings.send_if_modified(|settings| std::mem::replace(settings, wanted) != wanted);
    }

    /// From now on, a segment is kept until it has been taken in a batch.
    pub fn keep_for_feed(&self) {
        self.contents().fed_number.get_or_insert(0);
    }

    pub fn is_on(&self) -> bool {
        self.settings.borrow().is_some()
    }

    pub async fn switched_on(&self) {
        self.settings_where(|_| true).await;
    }

    /// The kinds that it has something to say of, or has tried to record.
    pub fn kinds(&self) -> Vec<Kind> {
        let contents = self.contents();
        let is_off = |segment: &Segment| segment.gap.as_ref().is_some_and(|gap| gap.code == Code::ProfilingOff);
        let is_single = |kind| contents.segments.iter().any(|it| it.kind == kind && it.is_single() && !is_off(it));
        let is_sampled = |kind| contents.members.iter().any(|it| it.mode == Mode::Sampled && it.is_kept_for(kind));
        // The sampler names its processes only with its first segment, so a history with nothing yet may be sampled.
        let is_blank = !Kind::IN_HISTORY.into_iter().any(|kind| is_single(kind) || is_sampled(kind));
        let is_held =
            |&kind: &Kind| is_single(kind) || is_sampled(kind) || (is_blank && kind.is_in_history_by(Mode::Sampled));
        Kind::IN_HISTORY.into_iter().filter(is_held).collect()
    }

    /// Whether it has a thread dump of the container from the last `seconds`.
    pub fn has_dump_of(&self, container: &str, seconds: f64) -> bool {
        self.contents().segments.iter().any(|segment| segment.is_dump_of(container) && segment.age_seconds() <= seconds)
    }

    pub fn status(&self) -> Status {
        let contents = self.contents();
        Status {
            settings: *self.settings.borrow(),
            seconds: contents.segments.front().map_or(0, |oldest| oldest.reach_seconds() as u64),
            bytes: contents.bytes(),
            targets: best_of_each(&contents.members),
            problem: lock(&self.rejection).clone(),
        }
    }

    /// Waits until history is on with settings that pass the test, and returns them.
    pub(super) async fn settings_where(&self, test: impl Fn(HistorySettings) -> bool) -> HistorySettings {
        let mut changes = self.settings.subscribe();
        loop {
            if let Some(settings) = changes.borrow_and_update().filter(|&settings| test(settings)) {
                return settings;
            }
            // The sender lives as long as `self`, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    pub(super) fn contents(&self) -> MutexGuard<'_, Contents> {
        lock(&self.contents)
    }

    /// How far back it is to go.
    pub(super) fn length(&self) -> Duration {
        Duration::from_secs(self.settings.borrow().map_or(0, |settings| settings.seconds))
    }

    /// Adds the segments at once, so that nobody sees only some of them.
    pub(super) fn add(&self, segments: Vec<Segment>) {
        let mut contents = self.contents();
        contents.add_segments(segments);
        self.store.discard(contents.trim(self.length(), self.store.limit_bytes / STORE_DIVISOR));
        drop(contents);
        self.arrivals.send_replace(());
    }
}
