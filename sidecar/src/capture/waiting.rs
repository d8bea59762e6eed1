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

pub struct Wait<'a> {
    run: &'a Run,
    began: Instant,
}

impl<'a> Wait<'a> {
    pub fn begin(run: &'a Run) -> Self {
        Self { run, began: Instant::now() }
    }

    /// Surveys the pod until the capture has a process to read, or waiting for one is of no more use.
    pub async fn survey_when_ready(&self) -> Result<Vec<Process>, Problem> {
        loop {
            let pod = self.run.sources.jobs.survey(self.run.settings.pid).await?;
            if !is_worth_waiting(&pod, &self.run.settings) || !self.pause().await {
                return Ok(pod);
            }
        }
    }

    /// Returns whether another try may follow.
    pub async fn pause(&self) -> bool {
        let waited = self.began.elapsed();
        // Each survey is a process of its own, and takes CPU from an app that may be short of it.
        let pause = sleep((waited / 5).max(MIN_PAUSE));
        waited < config::shortened(MAX_WAIT) && self.run.stop.run_until_cancelled(pause).await.is_some()
    }
}
