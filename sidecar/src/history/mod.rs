//! The recent past, as small pprof files that are dropped as they age.

mod feed;
mod go;
mod recall;
mod sampling;

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use podspy_api::history::History as Settings;
use podspy_api::record::{Cost, Quality};
use podspy_api::text::one_line;
use podspy_api::{Kind, Problem, Runtime, Target};
use serde::Serialize;
use tokio::sync::watch;
use utoipa::ToSchema;

pub use self::feed::feed;
pub use self::recall::Past;
use crate::capture::{COMMAND_CHARACTERS, Capturer};
use crate::lock;

const GAP: &str = "history has a gap";
const MOST_TARGETS: usize = 128;
const MOST_SEGMENTS: usize = 4096;
/// Of the store's size, and beside it.
const SHARE_OF_STORE: u64 = 4;
/// The snapshots of one round, one for each Go process, end within this of each other.
const SNAPSHOT_ROUND: Duration = Duration::from_secs(3);

struct Segment {
    number: u64,
    kind: Kind,
    ended: Instant,
    /// `None` if nothing happened in it.
    file: Option<PathBuf>,
    bytes: u64,
    /// Which Go process it is of. Otherwise it is the sampler's, of them all.
    go_pid: Option<u32>,
    quality: Quality,
    cost: Cost,
}

#[derive(Default)]
struct Contents {
    /// Oldest first.
    segments: VecDeque<Segment>,
    last_number: u64,
    /// Each with when it was last seen.
    targets: Vec<(Target, Instant)>,
    /// The latest caveat of each code and kind.
    notes: Vec<(Kind, Problem, Instant)>,
}

#[derive(Default)]
pub struct History {
    settings: watch::Sender<Option<Settings>>,
    contents: Mutex<Contents>,
    /// Changes to ask for the running segments to end now.
    cuts: watch::Sender<()>,
    arrivals: watch::Sender<()>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = HistoryStatus)]
pub struct Status {
    /// Null while it is off.
    settings: Option<Settings>,
    /// How far back it goes now.
    seconds: u64,
    bytes: u64,
    /// The processes that it has met, each with its `problem` if it is left out.
    targets: Vec<Target>,
}

/// The note for a part of history that is missing.
pub fn gap(cause: &Problem) -> Problem {
    Problem::new(cause.code, format!("{GAP}: {cause}"))
}

/// Runs for ever, and sleeps while history is off.
pub async fn keep(capturer: Arc<Capturer>) {
    let (history, folder) = (&capturer.history, capturer.registry.store.history());
    let mut settings = history.settings.subscribe();
    loop {
        // Nothing remembers what an earlier run left.
        let _ = fs::remove_dir_all(&folder);
        *lock(&history.contents) = Contents::default();
        history.switched_on().await;
        if let Err(error) = fs::create_dir_all(&folder) {
            tracing::warn!("{}", crate::store::failure(&folder, &error));
        }
        while let Some(current) = { *settings.borrow_and_update() } {
            tracing::info!(seconds = current.seconds, rate = current.rate, go_cpu = current.go_cpu, "keeping history");
            let [cpu, growth] = [Kind::Cpu, Kind::Growth].map(|kind| sampling::keep(&capturer, kind, current.rate));
            tokio::select! {
                _ = async { tokio::join!(cpu, growth, go::keep(&capturer, current)) } => {}
                _ = settings.changed() => {}
            }
        }
        tracing::info!("history is off");
    }
}

impl Contents {
    fn source_of(&self, segment: &Segment) -> Option<Target> {
        self.targets.iter().map(|(target, _)| target).find(|target| Some(target.pid) == segment.go_pid).cloned()
    }
}

impl History {
    pub fn configure(&self, wanted: Option<Settings>) {
        self.settings.send_if_modified(|settings| std::mem::replace(settings, wanted) != wanted);
    }

    pub fn is_on(&self) -> bool {
        self.settings.borrow().is_some()
    }

    pub async fn switched_on(&self) {
        // The sender lives as long as `self`.
        let _ = self.settings.subscribe().wait_for(Option::is_some).await;
    }

    /// The kinds that it has something to say of, or has tried to.
    pub fn kinds(&self) -> Vec<Kind> {
        let contents = lock(&self.contents);
        let is_sampled = contents.targets.iter().any(|(target, _)| target.runtime != Some(Runtime::Go));
        let is_of_go = |kind| contents.segments.iter().any(|segment| segment.kind == kind && segment.go_pid.is_some());
        let kinds: Vec<_> =
            Kind::IN_HISTORY.into_iter().filter(|&kind| is_of_go(kind) || is_sampled && !kind.is_snapshot()).collect();
        // The sampler names its processes only with its first segment.
        if kinds.is_empty() { vec![Kind::Cpu, Kind::Growth] } else { kinds }
    }

    pub fn status(&self) -> Status {
        let contents = lock(&self.contents);
        Status {
            settings: *self.settings.borrow(),
            seconds: contents
                .segments
                .front()
                .map_or(0, |oldest| oldest.ended.elapsed().as_secs() + oldest.quality.seconds as u64),
            bytes: contents.segments.iter().map(|segment| segment.bytes).sum(),
            targets: contents.targets.iter().map(|(target, _)| target.clone()).collect(),
        }
    }

    fn meet(&self, targets: impl IntoIterator<Item = Target>) {
        let known = &mut lock(&self.contents).targets;
        for mut target in targets {
            target.command = one_line(&target.command, COMMAND_CHARACTERS);
            known.retain(|(other, _)| other.pid != target.pid);
            known.push((target, Instant::now()));
        }
        known.drain(..known.len().saturating_sub(MOST_TARGETS));
    }

    fn add_gap(&self, kind: Kind, go_pid: Option<u32>, cause: &Problem, store_bytes: u64) {
        let (quality, cost) = Default::default();
        let empty = Segment { number: 0, kind, ended: Instant::now(), file: None, bytes: 0, go_pid, quality, cost };
        self.add(empty, vec![gap(cause)], store_bytes);
    }

    /// Its number and size are filled in here.
    fn add(&self, mut segment: Segment, notes: Vec<Problem>, store_bytes: u64) {
        let length = Duration::from_secs(self.settings.borrow().map_or(0, |settings| settings.seconds));
        let Contents { segments, last_number, targets, notes: known } = &mut *lock(&self.contents);
        *last_number += 1;
        segment.number = *last_number;
        segment.bytes = segment
            .file
            .as_ref()
            .and_then(|file| file.metadata().ok())
            .map_or(0, |file| file.len().next_multiple_of(4096));
        for note in notes {
            known.retain(|(kind, other, _)| (*kind, other.code) != (segment.kind, note.code));
            known.push((segment.kind, note, segment.ended));
        }
        segments.push_back(segment);
        let mut bytes: u64 = segments.iter().map(|segment| segment.bytes).sum();
        while let Some(oldest) = segments.front()
            && (oldest.ended.elapsed() > length
                || bytes > store_bytes / SHARE_OF_STORE
                || segments.len() > MOST_SEGMENTS)
        {
            bytes -= oldest.bytes;
            // A capture that has taken it holds a link of its own.
            let _ = segments.pop_front().and_then(|oldest| oldest.file).map(fs::remove_file);
        }
        targets.retain(|(_, seen)| seen.elapsed() <= length);
        self.arrivals.send_replace(());
    }
}
