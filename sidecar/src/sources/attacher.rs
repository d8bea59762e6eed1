//! The server's side of the worker that attaches, and of the one that cleans up after it.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use podspy_api::{Code, Problem};
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::running::Running;
use super::turns::Turns;
use crate::base::child;
use crate::worker::attach::{self, Job, Outcomes};
use crate::worker::clean_up;

/// A capture waits this long for an earlier one that is attached.
const BUSY_WAIT: Duration = Duration::from_secs(15);
/// The worker may take this much longer than the capture's duration, since a starved app is slow to answer.
const MAX_OVERTIME: Duration = Duration::from_secs(120);
/// Once it is stopped it has this long, which is less than the plugin waits.
const MAX_TIME_TO_STOP: Duration = Duration::from_secs(30);
const MAX_CLEAN_UP_TIME: Duration = Duration::from_secs(10);
/// A clean-up that is not finished is tried again after a pause, which doubles from the first of these to the second.
const MIN_CLEAN_UP_PAUSE: Duration = Duration::from_millis(500);
const MAX_CLEAN_UP_PAUSE: Duration = Duration::from_secs(4);

/// Runs one attach worker at a time. It has the memory of a walk, so other jobs go on beside it.
#[derive(Clone, Default)]
pub struct Attacher {
    busy: Arc<Mutex<()>>,
    worker_ended: Arc<Notify>,
}

impl Attacher {
    pub async fn run(&self, turns: &Turns, job: &Job, stop: &CancellationToken) -> Result<Outcomes, Problem> {
        let stopped = || Problem::new(Code::Interrupted, "the capture was stopped before it attached.");
        let waited = stop.run_until_cancelled(timeout(BUSY_WAIT, self.busy.lock())).await.ok_or_else(stopped)?;
        let _busy = waited.map_err(|_| {
            let message = "the sidecar attaches for one capture at a time, and an earlier one is still running. Stop \
                           that one, or wait for it.";
            Problem::new(Code::ProfilerBusy, message)
        })?;
        let turn = stop.run_until_cancelled(turns.take_to_walk()).await.ok_or_else(stopped)?;

        let (mut worker, input) = Running::start_with_open_input(turn, attach::ROLE, "attach", job).await?;
        let overdue = async {
            let ends = sleep(job.settings.duration().unwrap_or_default() + MAX_OVERTIME);
            if stop.run_until_cancelled(ends).await.is_none() {
                drop(input);
                sleep(MAX_TIME_TO_STOP).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = worker.answer_in_any_time() => outcome,
            () = overdue => Err(Problem::new(
                Code::AttachFailed,
                "the app did not send its profile in time, so podspy has let go of it. It may be frozen or short of \
                 CPU, which the capture's vitals show.",
            )),
        };
        let _turn = worker.kill_and_keep_turn().await;
        if outcome.is_err() {
            clean_up_if_owed().await;
        }
        self.worker_ended.notify_one();
        outcome
    }

    /// Runs for ever. It goes back to a process that was too stuck to be cleaned up, until that has been done.
    pub async fn keep_cleaning_up(self, turns: Turns) {
        loop {
            let mut pause = MIN_CLEAN_UP_PAUSE;
            while clean_up::is_owed() {
                sleep(pause).await;
                pause = (pause * 2).min(MAX_CLEAN_UP_PAUSE);
                let _busy = self.busy.lock().await;
                let _turn = turns.take_to_walk().await;
                clean_up_if_owed().await;
            }
            self.worker_ended.notified().await;
        }
    }
}

/// Call this only while no attach worker runs.
pub async fn clean_up_if_owed() {
    if !clean_up::is_owed() {
        return;
    }
    let cleaning = async { child::command(clean_up::ROLE)?.stdin(Stdio::null()).status().await };
    match timeout(MAX_CLEAN_UP_TIME, cleaning).await {
        Ok(Ok(status)) if status.success() && clean_up::is_owed() => {}
        Ok(Ok(status)) if status.success() => tracing::info!("cleaned up after a capture that was attached"),
        outcome => tracing::warn!("cannot clean up after a capture that was attached: {outcome:?}"),
    }
}
