//! History as the rest of the sidecar sees it: its settings, and what it holds now.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use podspy_api::history::History as HistorySettings;
use podspy_api::record::{Cost, Quality};
use podspy_api::{Kind, Mode, Problem, Target};
use serde::Serialize;
use tokio::sync::watch;
use utoipa::ToSchema;

use super::contents::{Contents, Note, Segment, Source};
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
        }
    }

    pub fn configure(&self, wanted: Option<HistorySettings>, rejection: Option<Problem>) {
        *lock(&self.rejection) = rejection;
        self.settings.send_if_modified(|settings| std::mem::replace(settings, wanted) != wanted);
    }

    pub fn is_on(&self) -> bool {
        self.settings.borrow().is_some()
    }

    pub async fn switched_on(&self) {
        // The sender lives as long as `self`, so this cannot fail.
        let _ = self.settings.subscribe().wait_for(Option::is_some).await;
    }

    /// The kinds that it has something to say of, or has tried to record.
    pub fn kinds(&self) -> Vec<Kind> {
        let contents = self.contents();
        let is_asked = |kind| contents.segments.iter().any(|segment| segment.kind == kind && segment.is_asked());
        let has_sampled_member = contents.members.iter().any(|member| member.mode == Mode::Sampled);
        // The sampler names its processes only with its first segment, so a history with nothing yet may be sampled.
        let may_be_sampled = has_sampled_member || !Kind::IN_HISTORY.into_iter().any(is_asked);
        let is_held = |&kind: &Kind| is_asked(kind) || (may_be_sampled && kind.is_in_history_by(Mode::Sampled));
        Kind::IN_HISTORY.into_iter().filter(is_held).collect()
    }

    pub fn status(&self) -> Status {
        let contents = self.contents();
        let reach = |oldest: &Segment| oldest.ended.elapsed().as_secs() + oldest.quality.seconds as u64;
        Status {
            settings: *self.settings.borrow(),
            seconds: contents.segments.front().map_or(0, reach),
            bytes: contents.bytes(),
            targets: contents.members.iter().map(|member| member.target.clone()).collect(),
            problem: lock(&self.rejection).clone(),
        }
    }

    pub(super) fn contents(&self) -> MutexGuard<'_, Contents> {
        lock(&self.contents)
    }

    pub(super) fn add(&self, segment: Segment, notes: Vec<Problem>) {
        let length = Duration::from_secs(self.settings.borrow().map_or(0, |settings| settings.seconds));
        let mut contents = self.contents();
        for problem in notes {
            contents.add_note(Note { kind: segment.kind, problem, is_gap: false, at: segment.ended });
        }
        contents.add_segment(segment);
        contents.trim(length, self.store.limit_bytes / STORE_DIVISOR);
        self.arrivals.send_replace(());
    }

    /// Notes that a part of history is missing.
    pub(super) fn note_gap(&self, kind: Kind, cause: &Problem) {
        let problem = Problem::new(cause.code, format!("history has a gap: {cause}"));
        self.contents().add_note(Note { kind, problem, is_gap: true, at: Instant::now() });
    }

    /// Notes a gap, and adds an empty segment so that nobody waits for one.
    pub(super) fn add_gap(&self, kind: Kind, source: Source, cause: &Problem) {
        self.note_gap(kind, cause);
        self.add(Segment::ending_now(kind, source, None, Quality::default(), Cost::default()), Vec::new());
    }
}
