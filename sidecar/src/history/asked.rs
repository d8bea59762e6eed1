//! The asked processes' part of history: snapshots now and then, and with `go-cpu` one CPU profile after another.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use podspy_api::{Code, Kind, Mode, Problem, Settings, Target};
use podspy_sampler::Totals;
use podspy_sampler::plan::asked_by_history;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::contents::{SNAPSHOTS_IN_A_HISTORY, Segment, Source, segment_length};
use super::state::History;
use crate::base::{config, new_capture_id};
use crate::sources::Sources;
use crate::sources::asked::{Answer, Connection, Connections, Retry, Subject, Turn};

/// Most pods that keep history have nobody to ask, and a survey is a process of its own.
const MAX_IDLE_GAP: Duration = Duration::from_secs(60);

/// Runs until it is dropped.
pub async fn run(history: &History, sources: &Sources) {
    let round = segment_length();
    let began = Instant::now();
    let mut last_snapshots = began;
    let mut known = HashSet::new();
    loop {
        let round_began = Instant::now();
        let connections = connect_all(history, sources).await;
        let settings = history.settings_where(|_| true).await;
        let present: HashSet<_> = connections.iter().map(|connection| connection.subject.process.identity).collect();
        // A newcomer gets its snapshots at once. If it ended early, it would otherwise be shown its predecessor's.
        let has_newcomer = !present.is_subset(&known);
        known = present;
        let snapshot_gap = config::shortened(Duration::from_secs(settings.seconds) / SNAPSHOTS_IN_A_HISTORY);
        if has_newcomer || round_began >= last_snapshots + snapshot_gap {
            last_snapshots = round_began;
            for kind in Kind::IN_HISTORY.into_iter().filter(|kind| kind.is_snapshot()) {
                take_round(history, &sources.connections, &connections, kind).await;
            }
        }
        // A profile lasts a round, so there is nothing left to wait for.
        if settings.go_cpu && take_round(history, &sources.connections, &connections, Kind::Cpu).await {
            continue;
        }
        let pause = if connections.is_empty() {
            // The app starts after the sidecar, so the first surveys come quickly.
            began.elapsed().clamp(round / 10, config::shortened(MAX_IDLE_GAP))
        } else {
            round.saturating_sub(round_began.elapsed())
        };
        let _ = timeout(pause, history.settings_where(|changed| changed != settings)).await;
    }
}

/// Adds a segment or a gap for each process that history keeps this kind of. Returns whether any was a segment.
async fn take_round(history: &History, connections: &Connections, asked: &[Arc<Connection>], kind: Kind) -> bool {
    let asked = asked.iter().filter(|connection| connection.subject.engine.abilities().in_history.contains(&kind));
    if kind.is_snapshot() {
        let segments = join_all(asked.map(|connection| take(history, connections, connection, kind))).await;
        return add(history, segments);
    }
    // A profile must not wait for that of another process, whose profiler may be in use.
    let take_and_add = async |connection| add(history, vec![take(history, connections, connection, kind).await]);
    join_all(asked.map(|connection| take_and_add(connection))).await.contains(&true)
}

fn add(history: &History, segments: Vec<Segment>) -> bool {
    let has_profile = segments.iter().any(|segment| segment.file.is_some());
    if !segments.is_empty() {
        history.add(segments);
    }
    has_profile
}

async fn connect_all(history: &History, sources: &Sources) -> Vec<Arc<Connection>> {
    let pod = sources.jobs.survey(None).await.unwrap_or_default();
    let subjects: Vec<_> = asked_by_history(&pod).into_iter().map(|it| Subject::new(it, &pod)).collect();
    let connect = async |subject: &Subject| {
        let outcome = sources.connections.connect(subject, Retry::AfterPause).await;
        let target = Target { problem: outcome.as_ref().err().cloned(), ..subject.process.target.clone() };
        history.contents().add_member(target, Mode::Asked);
        outcome.ok()
    };
    join_all(subjects.iter().map(connect)).await.into_iter().flatten().collect()
}

async fn take(history: &History, connections: &Connections, connection: &Connection, kind: Kind) -> Segment {
    let target = &connection.subject.process.target;
    let source = Source::Asked { pid: target.pid };
    // A person's capture has its turn between two of history's.
    let Some(turn) = connection.wait_for_turn(kind, segment_length()).await else {
        let message = format!("a capture or a scrape held {}'s one CPU profiler.", connection.subject.runtime());
        return Segment::gap(kind, source, &Problem::new(Code::ProfilerBusy, message));
    };
    let path = history.store.history().join(format!("{kind}-{}-{}", target.pid, new_capture_id()));
    let began = Instant::now();
    if !kind.is_snapshot() {
        history.contents().profiling_since.insert(target.pid, began);
    }
    let outcome = fetch_until_cut(history, connections, turn, kind, &path).await;
    history.contents().profiling_since.remove(&target.pid);
    history.contents().add_member(target.clone(), Mode::Asked);
    let seconds = if kind.is_snapshot() { 0.0 } else { began.elapsed().as_secs_f64() };
    match outcome {
        Ok(answer) => {
            Segment::ending_now(kind, source, Some(path), Totals { seconds, ..Totals::default() }, answer.notes)
        }
        Err(cause) => {
            history.store.discard(vec![path]);
            // The usual messages are for a capture, which has lost everything, and has settings to change.
            let message = match cause.code {
                Code::TargetExited => format!("{target} exited before it had sent its last profile."),
                Code::TooLarge => format!("a profile of {target} was too large for history. Capture it without last."),
                _ => cause.message,
            };
            Segment::gap(kind, source, &Problem::new(cause.code, message))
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
    let mut cuts = history.cuts.subscribe();
    let stop = CancellationToken::new();
    let max_bytes = history.store.max_unattended_result_bytes();
    let fetching =
        history.store.receive(path, async |file| connections.fetch(turn, &settings, file, max_bytes, &stop).await);
    tokio::pin!(fetching);
    tokio::select! {
        outcome = &mut fetching => return outcome,
        _ = cuts.changed(), if !kind.is_snapshot() => stop.cancel(),
        _ = history.settings_where(|settings| !settings.go_cpu), if !kind.is_snapshot() => stop.cancel(),
    }
    fetching.await
}
