//! Takes one source's part of a capture.

use std::time::Duration;

use podspy_api::{Code, Problem, Record, Settings, State};
use podspy_gopprof::notes::{self, Spelling};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use crate::clients::pprof::Pprof;
use crate::clients::sidecar::Sidecar;
use crate::cluster::{Cluster, Pod};
use crate::interrupt;
use crate::reach::{Reach, Way, with_misses};
use crate::result::{Captured, Via};
use crate::stored::lost;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(150);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(3);
/// The first poll comes early, because a capture that cannot begin fails at once.
const MAX_FIRST_POLL_DELAY: Duration = Duration::from_millis(600);
/// A capture may end this late, since the sidecar may wait for Go's one profiler or be short of CPU.
const MAX_OVERTIME: Duration = Duration::from_secs(300);

pub struct Capture<'a> {
    pub settings: &'a Settings,
    pub progress: &'a Progress,
    pub stop: &'a CancellationToken,
}

impl Capture<'_> {
    pub async fn take_from_pod(&self, cluster: &Cluster, reach: &Reach<'_>, pod: &Pod) -> Result<Captured, Problem> {
        let problem = match self.reach_and_take(reach, pod).await {
            Ok(captured) => return Ok(captured),
            Err(problem) => problem,
        };
        // A pod that had ended before, or whose name is wrong, already has the right problem.
        let was_running = pod.is_readable() && !pod.has_ended();
        match if was_running { lost::fate(cluster, pod, &problem).await } else { None } {
            Some(fate) => {
                let message = format!("pod {} {fate} before it gave a profile. Capture its successor.", pod.name);
                Err(Problem::new(Code::NotRunning, message))
            }
            None => Err(problem),
        }
    }

    async fn reach_and_take(&self, reach: &Reach<'_>, pod: &Pod) -> Result<Captured, Problem> {
        match interrupt::unless(self.stop, reach.find(pod, self.settings)).await? {
            Way::Sidecar(sidecar, settings) => self.take_from_sidecar(&sidecar, &settings).await,
            Way::Pprof(pprof) => self.take_from_pprof(&pprof).await,
            Way::Ephemeral(new) => {
                let sidecar = interrupt::unless(self.stop, reach.add(pod, &new)).await?;
                match self.take_from_sidecar(&sidecar, self.settings).await {
                    Err(problem) if problem.code == Code::NoPprof => Err(with_misses(problem, &new.misses)),
                    outcome => outcome,
                }
            }
        }
    }

    pub async fn take_from_pprof(&self, pprof: &Pprof) -> Result<Captured, Problem> {
        self.progress.source_began();
        let (bytes, fetched) = pprof.capture(self.settings, self.stop).await?;
        let early = if fetched.stopped_early { ", stopped early" } else { "" };
        let mut notes = vec![format!("From Go's own pprof at {}{early}.", pprof.route())];
        for caveat in fetched.notes.into_iter().chain(notes::of_settings(self.settings, Spelling::Flag)) {
            notes.push(format!("Note: {caveat}"));
        }
        Ok(Captured { bytes, via: Via::Pprof, notes, record: None })
    }

    async fn take_from_sidecar(&self, sidecar: &Sidecar, settings: &Settings) -> Result<Captured, Problem> {
        let record = sidecar.start(settings).await?;
        self.progress.source_began();
        let id = record.id;
        match async { sidecar.result(self.wait_for_end(sidecar, record).await?).await }.await {
            Err(problem) => lost::recover(sidecar, id, problem).await,
            captured => captured,
        }
    }

    /// Returns the record once the capture has ended. It polls, since load balancers cut a silent connection.
    async fn wait_for_end(&self, sidecar: &Sidecar, mut record: Record) -> Result<Record, Problem> {
        let due = Instant::now() + self.settings.duration().unwrap_or_default();
        let mut max_delay = MAX_FIRST_POLL_DELAY;
        while record.state == State::Running {
            let overtime = due.elapsed();
            if overtime > MAX_OVERTIME {
                let message =
                    format!("capture {} has not ended in time. Fetch it later with kubectl podspy get.", record.id);
                return Err(Problem::new(Code::Unreachable, message));
            }
            let remaining = due.duration_since(Instant::now());
            let delay = remaining.max(overtime / 4).clamp(MIN_POLL_INTERVAL, max_delay);
            if self.stop.run_until_cancelled(sleep(delay)).await.is_none() {
                return sidecar.stop(record.id).await;
            }
            record = sidecar.record(record.id).await?;
            max_delay = MAX_POLL_INTERVAL;
        }
        Ok(record)
    }
}
