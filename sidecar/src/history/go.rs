//! Go's part of history: snapshots, and if asked one CPU profile after another.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use podspy_api::history::History;
use podspy_api::record::Quality;
use podspy_api::{Code, Kind, Problem, Runtime, Settings, Target};
use podspy_sampler::survey::Identity;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Segment;
use crate::capture::{Capturer, Endpoint, UNATTENDED_SHARE};
use crate::store;

const ROUND: Duration = Duration::from_secs(10);
/// Most pods that keep history have no Go, and a survey is a process of its own.
const ROUND_WITHOUT_GO: Duration = Duration::from_secs(60);
const SNAPSHOTS_IN_A_HISTORY: u64 = 10;
/// Each search for pprof is a stray request in the app's log, so they grow rare.
const LONGEST_SEARCH_GAP: Duration = Duration::from_secs(600);

/// Runs until it is dropped.
pub async fn keep(capturer: &Capturer, settings: History) {
    let snapshot_gap = Duration::from_secs(settings.seconds / SNAPSHOTS_IN_A_HISTORY);
    let (began, mut next_snapshots, mut searches) = (Instant::now(), Instant::now(), HashMap::new());
    let mut known = HashSet::new();
    loop {
        let round_began = Instant::now();
        let sources = find_sources(capturer, &mut searches).await;
        // Otherwise a process that ends early would be shown with its predecessor's.
        let before = std::mem::replace(&mut known, sources.iter().map(|source| source.identity).collect());
        if !known.is_empty() && (round_began >= next_snapshots || !known.is_subset(&before)) {
            next_snapshots = round_began + snapshot_gap;
            for (source, kind) in sources.iter().flat_map(|source| [(source, Kind::Heap), (source, Kind::Goroutine)]) {
                take(capturer, source, kind).await;
            }
        }
        let has_profiled =
            settings.go_cpu && join_all(sources.iter().map(|it| take(capturer, it, Kind::Cpu))).await.contains(&true);
        if !has_profiled {
            // The app starts after the sidecar.
            let without_go = began.elapsed().clamp(ROUND / 10, ROUND_WITHOUT_GO);
            sleep(if sources.is_empty() { without_go } else { ROUND.saturating_sub(round_began.elapsed()) }).await;
        }
    }
}

struct Source {
    target: Target,
    identity: Identity,
    endpoint: Arc<Endpoint>,
}

/// `searches` holds, for a process with no pprof, when it was first searched and when it is next.
async fn find_sources(capturer: &Capturer, searches: &mut HashMap<Identity, (Instant, Instant)>) -> Vec<Source> {
    let mut processes = capturer.jobs.survey(None).await.unwrap_or_default();
    processes.retain(|process| process.target.runtime == Some(Runtime::Go));
    searches.retain(|identity, _| identity.is_alive());
    let mut sources = Vec::new();
    for process in &processes {
        let (now, identity, target) = (Instant::now(), process.identity, process.target.clone());
        let (first, next) = searches.get(&identity).copied().unwrap_or((now, now));
        if now < next {
            continue;
        }
        match capturer.endpoints.find(process, processes.len() > 1).await {
            Ok(endpoint) => sources.push(Source { target, identity, endpoint }),
            Err(problem) => {
                searches.insert(identity, (first, now + (now - first).min(LONGEST_SEARCH_GAP)));
                capturer.history.meet([Target { problem: Some(problem), ..target }]);
            }
        }
    }
    sources
}

/// Returns whether it got one.
async fn take(capturer: &Capturer, source: &Source, kind: Kind) -> bool {
    let Capturer { history, registry, .. } = capturer;
    let path = registry.store.history().join(format!("{kind}-{}-{}", source.target.pid, crate::new_capture_id()));
    // A person's capture has its turn between two of ours.
    let turn = if kind == Kind::Cpu { Some(timeout(ROUND, source.endpoint.cpu_turn.lock()).await) } else { None };
    if matches!(turn, Some(Err(_))) {
        let cause = Problem::new(Code::ProfilerBusy, "a capture or a scrape held Go's one CPU profiler.");
        history.add_gap(kind, Some(source.target.pid), &cause, registry.limit_bytes);
        return false;
    }
    let (began, stop, mut cuts) = (Instant::now(), CancellationToken::new(), history.cuts.subscribe());
    let fetching = async {
        let settings =
            Settings { kind, seconds: (kind == Kind::Cpu).then_some(ROUND.as_secs_f64()), ..Settings::default() };
        let mut file = File::create(&path).map_err(|error| store::failure(&path, &error))?;
        source.endpoint.client.capture(&settings, &mut file, registry.limit_bytes / UNATTENDED_SHARE, &stop).await
    };
    let cutting = async {
        let _ = cuts.changed().await;
        if kind == Kind::Cpu {
            stop.cancel();
        }
        std::future::pending().await
    };
    let outcome: Result<_, Problem> = tokio::select! {
        outcome = fetching => outcome,
        never = cutting => never,
    };
    history.meet([source.target.clone()]);
    let (file, notes) = match outcome {
        Ok(fetched) => (Some(path), fetched.notes),
        Err(problem) => {
            let _ = fs::remove_file(path);
            capturer.endpoints.forget(source.identity);
            (None, vec![super::gap(&problem)])
        }
    };
    let quality =
        Quality { seconds: if kind == Kind::Cpu { began.elapsed().as_secs_f64() } else { 0.0 }, ..Quality::default() };
    let (is_taken, go_pid) = (file.is_some(), Some(source.target.pid));
    let segment =
        Segment { number: 0, kind, ended: Instant::now(), file, bytes: 0, go_pid, quality, cost: Default::default() };
    history.add(segment, notes, registry.limit_bytes);
    is_taken
}
