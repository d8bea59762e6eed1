//! The asked processes' part of history: snapshots now and then, and with `go-cpu` one CPU profile after another.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use podspy_api::history::History as HistorySettings;
use podspy_api::record::{Cost, Quality};
use podspy_api::{Code, Kind, Mode, Problem, Settings, Target};
use podspy_sampler::plan::asked_by_history;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::contents::{Segment, Source, segment_length};
use super::state::History;
use crate::base::{config, new_capture_id};
use crate::sources::Sources;
use crate::sources::asked::{Answer, Connection, Connections, Retry, Subject, Turn};
use crate::store;

/// Most pods that keep history have nobody to ask, and a survey is a process of its own.
const MAX_IDLE_GAP: Duration = Duration::from_secs(60);
const SNAPSHOTS_IN_A_HISTORY: u64 = 10;

/// Runs until it is dropped.
pub async fn run(history: &History, sources: &Sources, settings: HistorySettings) {
    let snapshot_gap = config::shortened(Duration::from_secs(settings.seconds / SNAPSHOTS_IN_A_HISTORY));
    let round = segment_length();
    let began = Instant::now();
    let mut next_snapshots = began;
    let mut known = HashSet::new();
    loop {
        let round_began = Instant::now();
        let connections = connect_all(history, sources).await;
        let present: HashSet<_> = connections.iter().map(|connection| connection.subject.process.identity).collect();
        // A newcomer gets its snapshots at once. If it ended early, it would otherwise be shown its predecessor's.
        let has_newcomer = !present.is_subset(&known);
        known = present;
        if !connections.is_empty() && (round_began >= next_snapshots || has_newcomer) {
            next_snapshots = round_began + snapshot_gap;
            for (connection, kind) in each_kind(&connections, Kind::is_snapshot) {
                take(history, &sources.connections, connection, kind).await;
            }
        }
        if settings.go_cpu {
            let profiles = each_kind(&connections, |kind| !kind.is_snapshot());
            let taking = profiles.into_iter().map(|(it, kind)| take(history, &sources.connections, it, kind));
            // A profile lasts a round, so there is nothing left to wait for.
            if join_all(taking).await.contains(&true) {
                continue;
            }
        }
        if connections.is_empty() {
            // The app starts after the sidecar, so the first surveys come quickly.
            sleep(began.elapsed().clamp(round / 10, config::shortened(MAX_IDLE_GAP))).await;
        } else {
            sleep(round.saturating_sub(round_began.elapsed())).await;
        }
    }
}

/// Pairs each connection with the kinds that history keeps of it and that pass `test`.
fn each_kind(connections: &[Arc<Connection>], test: fn(Kind) -> bool) -> Vec<(&Connection, Kind)> {
    let mut pairs = Vec::new();
    for connection in connections {
        let kinds = connection.subject.engine.abilities().in_history.iter().copied().filter(|&kind| test(kind));
        pairs.extend(kinds.map(|kind| (&**connection, kind)));
    }
    pairs
}

async fn connect_all(history: &History, sources: &Sources) -> Vec<Arc<Connection>> {
    let pod = sources.jobs.survey(None).await.unwrap_or_default();
    let subjects: Vec<_> = asked_by_history(&pod).into_iter().map(|it| Subject::new(it, &pod)).collect();
    let connect = async |subject: &Subject| {
        let outcome = sources.connections.connect(subject, Retry::AfterPause).await;
        let target = Target { problem: outcome.as_ref().err().cloned(), ..subject.process.target.clone() };
        if target.problem.is_some() {
            history.contents().add_member(target, Mode::Asked);
        }
        outcome.ok()
    };
    join_all(subjects.iter().map(connect)).await.into_iter().flatten().collect()
}

/// Adds one segment or a gap, and returns whether it was a segment.
async fn take(history: &History, connections: &Connections, connection: &Connection, kind: Kind) -> bool {
    let target = &connection.subject.process.target;
    let source = Source::Asked { pid: target.pid };
    // A person's capture has its turn between two of history's.
    let Some(turn) = connection.wait_for_turn(kind, segment_length()).await else {
        let message = format!("a capture or a scrape held {}'s one CPU profiler.", connection.subject.runtime());
        history.add_gap(kind, source, &Problem::new(Code::ProfilerBusy, message));
        return false;
    };
    let path = history.store.history().join(format!("{kind}-{}-{}", target.pid, new_capture_id()));
    let began = Instant::now();
    let outcome = fetch_until_cut(history, connections, turn, kind, &path).await;
    history.contents().add_member(target.clone(), Mode::Asked);
    let seconds = if kind.is_snapshot() { 0.0 } else { began.elapsed().as_secs_f64() };
    let segment =
        |file| Segment::ending_now(kind, source, file, Quality { seconds, ..Quality::default() }, Cost::default());
    match outcome {
        Ok(answer) => {
            history.add(segment(Some(path)), answer.notes);
            true
        }
        Err(mut cause) => {
            let _ = fs::remove_file(path);
            if cause.code == Code::TargetExited {
                // The usual message is for a capture that has lost everything.
                cause.message = format!("{target} exited before it had sent its last profile.");
            }
            history.note_gap(kind, &cause);
            history.add(segment(None), Vec::new());
            false
        }
    }
}

async fn fetch_until_cut(
    history: &History,
    connections: &Connections,
    turn: Turn<'_>,
    kind: Kind,
    path: &Path,
) -> Result<Answer, Problem> {
    let seconds = if kind.is_snapshot() { None } else { Some(segment_length().as_secs_f64()) };
    let settings = Settings { kind, seconds, ..Settings::default() };
    let mut file = File::create(path).map_err(|error| store::failure(path, &error))?;
    let mut cuts = history.cuts.subscribe();
    let stop = CancellationToken::new();
    let fetching = connections.fetch(turn, &settings, &mut file, history.store.max_unattended_result_bytes(), &stop);
    tokio::pin!(fetching);
    tokio::select! {
        outcome = &mut fetching => return outcome,
        _ = cuts.changed(), if !kind.is_snapshot() => stop.cancel(),
    }
    fetching.await
}
