//! The asked processes' part of history: snapshots now and then, and with `go-cpu` one CPU profile after another.
//!
//! `fallback.rs` takes those whose pprof does not answer. Each round searches for it again, if that is due.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use podspy_api::{Code, Kind, Mode, Problem, Settings};
use podspy_sampler::Totals;
use podspy_sampler::plan::asked_by_history;
use podspy_sampler::survey::{Identity, is_past_opening_ports};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::contents::{SNAPSHOTS_IN_A_HISTORY, Segment, Source, segment_length};
use super::fallback::{self, Missed};
use super::state::History;
use crate::base::{config, new_capture_id};
use crate::sources::Sources;
use crate::sources::asked::{Answer, Connection, Connections, Retry, Subject, Turn};

/// Most pods that keep history have nobody to ask, and a survey is a process of its own.
const MAX_IDLE_GAP: Duration = Duration::from_secs(60);

/// The processes that history asks, as one round has found them.
#[derive(Default)]
struct Roll {
    connections: Vec<Arc<Connection>>,
    missed: Vec<Missed>,
    /// One that did not answer has only just started, and may be about to open its port.
    has_starting: bool,
}

impl Roll {
    /// Each process, with the way in which its snapshots are taken.
    fn present(&self) -> HashSet<(Identity, Mode)> {
        let asked = self.connections.iter().map(|connection| (connection.subject.process.identity, Mode::Asked));
        asked.chain(self.missed.iter().map(|missed| (missed.subject.process.identity, Mode::Dumped))).collect()
    }
}

/// Runs until it is dropped.
pub async fn run(history: &History, sources: &Sources) {
    let round = segment_length();
    let began = Instant::now();
    let mut last_snapshots = began;
    let mut rest = Duration::ZERO;
    let mut known = HashSet::new();
    loop {
        let round_began = Instant::now();
        let roll = connect_all(history, sources).await;
        fallback::hand_to_sampler(history, &roll.missed);
        let settings = history.settings_where(|_| true).await;
        let present = roll.present();
        // A newcomer gets its snapshots at once. If it ended early, it would otherwise be shown its predecessor's.
        // One whose memory is read waits for the last dumps to be paid for, since a script may start one after another.
        let has_rested = round_began >= last_snapshots + config::shortened(rest);
        let has_newcomer = present.difference(&known).any(|&(_, mode)| mode == Mode::Asked || has_rested);
        known.retain(|process| present.contains(process));
        let has_nobody = present.is_empty();
        let length = Duration::from_secs(settings.seconds);
        // However costly they are, history must always have two snapshots to compare.
        let snapshot_gap = config::shortened(rest.clamp(length / SNAPSHOTS_IN_A_HISTORY, length / 3));
        if has_newcomer || round_began >= last_snapshots + snapshot_gap {
            last_snapshots = round_began;
            known = present;
            rest = take_snapshots(history, sources, &roll).await;
        }
        // A profile lasts a round, so there is nothing left to wait for.
        if settings.go_cpu && take_cpu(history, &sources.connections, &roll.connections).await {
            continue;
        }
        let pause = if roll.has_starting {
            round / 10
        } else if has_nobody {
            // The app starts after the sidecar, so the first surveys come quickly.
            began.elapsed().clamp(round / 10, config::shortened(MAX_IDLE_GAP))
        } else {
            round.saturating_sub(round_began.elapsed())
        };
        let _ = timeout(pause, history.settings_where(|changed| changed != settings)).await;
    }
}

/// Adds a round of each kind, with a segment or a gap for each process. Returns how long to rest for its cost.
async fn take_snapshots(history: &History, sources: &Sources, roll: &Roll) -> Duration {
    let mut rest = Duration::ZERO;
    for kind in Kind::IN_HISTORY.into_iter().filter(|kind| kind.is_snapshot() && kind.is_in_history_by(Mode::Asked)) {
        let asked = roll.connections.iter().filter(|connection| connection.subject.engine.keeps(kind, Mode::Asked));
        let asking = join_all(asked.map(|connection| take(history, &sources.connections, connection, kind)));
        let (mut segments, (dumps, rest_for_dumps)) =
            tokio::join!(asking, fallback::take_all(history, &sources.jobs, &roll.missed, kind));
        segments.extend(dumps);
        add(history, segments);
        rest += rest_for_dumps;
    }
    rest
}

/// Adds a segment or a gap for each process. Returns whether any was a segment.
async fn take_cpu(history: &History, connections: &Connections, asked: &[Arc<Connection>]) -> bool {
    let asked = asked.iter().filter(|connection| connection.subject.engine.keeps(Kind::Cpu, Mode::Asked));
    // A profile must not wait for that of another process, whose profiler may be in use.
    let take_and_add = async |connection| add(history, vec![take(history, connections, connection, Kind::Cpu).await]);
    join_all(asked.map(|connection| take_and_add(connection))).await.contains(&true)
}

fn add(history: &History, segments: Vec<Segment>) -> bool {
    let has_profile = segments.iter().any(|segment| segment.file.is_some());
    if !segments.is_empty() {
        history.add(segments);
    }
    has_profile
}

async fn connect_all(history: &History, sources: &Sources) -> Roll {
    let pod = sources.jobs.survey(None).await.unwrap_or_default();
    let subjects: Vec<_> = asked_by_history(&pod).into_iter().map(|it| Subject::new(it, &pod)).collect();
    let outcomes = join_all(subjects.iter().map(|it| sources.connections.connect(it, Retry::AfterPause))).await;
    let mut roll = Roll::default();
    for (subject, outcome) in subjects.into_iter().zip(outcomes) {
        let mut target = subject.process.target.clone();
        match outcome {
            Ok(connection) => roll.connections.push(connection),
            Err(miss) if miss.code == Code::NoPprof && is_past_opening_ports(&subject.process) => {
                history.contents().keep_member(target.pid, Mode::Dumped);
                let missed = Missed { subject, miss };
                target.problem = Some(missed.problem());
                roll.missed.push(missed);
            }
            Err(miss) if miss.code == Code::NoPprof => {
                roll.has_starting = true;
                continue;
            }
            Err(problem) => target.problem = Some(problem),
        }
        history.contents().add_member(target, Mode::Asked);
    }
    roll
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
