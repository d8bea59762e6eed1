//! Takes one source's part of a capture.

use podspy_api::{Code, Kind, Problem, Settings};
use podspy_gopprof::notes::{self, Spelling};
use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use crate::clients::pprof::Pprof;
use crate::clients::sidecar::{Sidecar, no_recording};
use crate::cluster::{Cluster, Pod};
use crate::interrupt;
use crate::reach::{Reach, Way, with_misses, with_perf_hint};
use crate::result::show::Download;
use crate::result::{Captured, Via};
use crate::stored::{exits, lost};
use crate::terminal::say;

pub struct Capture<'a> {
    pub settings: &'a Settings,
    pub download: Download,
    pub progress: &'a Progress,
    pub stop: &'a CancellationToken,
}

impl Capture<'_> {
    pub async fn take_from_pod(&self, cluster: &Cluster, reach: &Reach<'_>, pod: &Pod) -> Result<Captured, Problem> {
        let problem = match self.reach_and_take(reach, pod).await {
            Ok(mut captured) => {
                captured.notes.extend(exits::crash_loop(cluster, pod).await.map(|it| format!("Note: {it}")));
                return Ok(captured);
            }
            Err(problem) => problem,
        };
        // A pod that had ended before, or whose name is wrong, already has the right problem.
        let was_running = pod.is_readable() && !pod.has_ended();
        match if was_running { lost::fate(cluster, pod, &problem).await } else { None } {
            Some(fate) => {
                let message = format!("pod {} {fate} before it gave a profile. Capture its successor.", pod.name);
                Err(Problem::new(Code::NotRunning, message))
            }
            None => Err(exits::explain(cluster, pod, problem).await),
        }
    }

    async fn reach_and_take(&self, reach: &Reach<'_>, pod: &Pod) -> Result<Captured, Problem> {
        match interrupt::unless(self.stop, reach.find(pod, self.settings)).await? {
            Way::Sidecar(sidecar, settings) => {
                let outcome = self.take_from_sidecar(&sidecar, &settings).await;
                outcome.map_err(|problem| with_perf_hint(problem, &sidecar, &settings))
            }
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
        if self.download != Download::Result {
            return Err(no_recording());
        }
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
        if settings.kind == Kind::Retained && sidecar.is_ephemeral() {
            let pod = &sidecar.pod.name;
            say(format!("{pod}: the ephemeral container spares the app's CPU, so walking may take up to 2 minutes."));
        }
        self.progress.source_began();
        let id = record.id;
        let captured = match async { sidecar.result(sidecar.wait_for_end(record, self.stop).await?).await }.await {
            Err(problem) => lost::recover(sidecar, id, problem).await?,
            Ok(captured) => captured,
        };
        match self.download {
            Download::Result => Ok(captured),
            Download::Recording { pid } => sidecar.with_recording(captured, pid).await,
        }
    }
}
