//! Takes one source's part of a capture.

use std::cell::RefCell;
use std::time::Duration;

use podspy_api::{Code, Problem, Record, Settings, State};
use podspy_gopprof::notes::{self, Spelling};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Taken;
use crate::cluster::Pod;
use crate::interrupt;
use crate::reach::{Go, Reach, Sidecar, Way, with_tries};
use crate::terminal::say;

const LONGEST_POLL_GAP: Duration = Duration::from_secs(3);
const SHORTEST_POLL_GAP: Duration = Duration::from_millis(150);
/// Go may be waited for that long, and a sidecar that is short of CPU is slow to finish.
const MOST_OVERTIME: Duration = Duration::from_secs(300);

/// When each source began to sample.
#[derive(Default)]
pub struct Clock(RefCell<Vec<Instant>>);

impl Clock {
    /// Of all sources together.
    pub fn sampled(&self, each: Duration) -> Duration {
        self.0.borrow().iter().map(|began| began.elapsed().min(each)).sum()
    }

    fn begin(&self, settings: &Settings) {
        if self.0.borrow().is_empty()
            && let Some(duration) = settings.duration()
        {
            say(format!("Capturing {} for {}.", settings.kind, humantime::format_duration(duration)));
        }
        self.0.borrow_mut().push(Instant::now());
    }
}

pub async fn from_pod(
    reach: &Reach<'_>,
    pod: &Pod,
    settings: &Settings,
    clock: &Clock,
    stop: &CancellationToken,
) -> Result<Taken, Problem> {
    let sidecar = match interrupt::unless(stop, reach.find(pod, settings)).await? {
        Ok(Way::Go(_)) | Err(_) if settings.last.is_some() => return Err(no_history()),
        Ok(Way::Go(go)) => return from_go(&go, settings, clock, stop).await,
        Ok(Way::Sidecar(sidecar)) => *sidecar,
        Err(plan) => interrupt::unless(stop, reach.visit(pod, plan)).await?,
    };
    let record = record_of(&sidecar, settings, clock, stop).await?;
    Taken::fetch(&sidecar, record).await.map_err(|problem| match problem.code {
        Code::NoPprof => with_tries(problem, &sidecar.tried_from_outside),
        _ => problem,
    })
}

pub fn no_history() -> Problem {
    Problem::new(Code::NoHistory, "only a pod with the injected sidecar keeps history. Leave out --last.")
}

pub async fn from_go(go: &Go, settings: &Settings, clock: &Clock, stop: &CancellationToken) -> Result<Taken, Problem> {
    clock.begin(settings);
    let (bytes, fetched) = go.capture(settings, stop).await?;
    let early = if fetched.stopped_early { ", stopped early" } else { "" };
    let mut notes = vec![format!("From Go's own pprof at {}{early}.", go.route())];
    let caveats = fetched.notes.into_iter().chain(notes::of_settings(settings, Spelling::Flag));
    notes.extend(caveats.map(|note| format!("Note: {note}")));
    Ok(Taken { bytes, via: "pprof", notes, record: None })
}

/// Asks again and again, since a connection that is silent for long is cut by load balancers.
async fn record_of(
    sidecar: &Sidecar,
    settings: &Settings,
    clock: &Clock,
    stop: &CancellationToken,
) -> Result<Record, Problem> {
    let pairs = settings.to_string().replace(',', "&");
    let mut record = sidecar.post(&format!("/v1/captures?{pairs}")).await?;
    clock.begin(settings);
    let (path, due) = (format!("/v1/captures/{}", record.id), Instant::now() + settings.duration().unwrap_or_default());
    // A capture that cannot begin fails at once.
    let mut longest_gap = 4 * SHORTEST_POLL_GAP;
    while record.state == State::Running {
        if due.elapsed() > MOST_OVERTIME {
            let message =
                format!("capture {} has not ended in time. Fetch it later with kubectl podspy get.", record.id);
            return Err(Problem::new(Code::Unreachable, message));
        }
        let gap = due.duration_since(Instant::now()).max(due.elapsed() / 4).clamp(SHORTEST_POLL_GAP, longest_gap);
        record = match stop.run_until_cancelled(sleep(gap)).await {
            Some(()) => sidecar.get(&path).await?,
            None => return sidecar.post(&format!("{path}/stop")).await,
        };
        longest_gap = LONGEST_POLL_GAP;
    }
    Ok(record)
}
