//! Holds a capture back while its only processes are starting, so that it neither fails nor spends its time on that.

use std::time::Duration;

use podspy_api::Problem;
use podspy_sampler::survey::{Process, is_worth_waiting};
use tokio::time::{Instant, sleep};

use super::run::Run;
use crate::base::config;

/// `go tool pprof` gives up on a profile that comes much later than its duration.
const MAX_WAIT: Duration = Duration::from_secs(10);
const MIN_PAUSE: Duration = Duration::from_millis(50);

/// Surveys the pod until the capture has a process to read, or waiting for one is of no more use.
pub async fn survey_when_ready(run: &Run) -> Result<Vec<Process>, Problem> {
    let began = Instant::now();
    loop {
        let pod = run.sources.jobs.survey(run.settings.pid).await?;
        if began.elapsed() >= config::shortened(MAX_WAIT) || !is_worth_waiting(&pod, &run.settings) {
            return Ok(pod);
        }
        // Each survey is a process of its own, and takes CPU from an app that may be short of it.
        let pause = sleep((began.elapsed() / 5).max(MIN_PAUSE));
        if run.stop.run_until_cancelled(pause).await.is_none() {
            return Ok(pod);
        }
    }
}
