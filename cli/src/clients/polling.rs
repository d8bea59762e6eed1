//! Waits for a sidecar's capture to end.

use std::time::Duration;

use podspy_api::{Code, Problem, Record, State};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::sidecar::Sidecar;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(150);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(3);
/// The first poll comes early, because a capture that cannot begin fails at once.
const MAX_FIRST_POLL_DELAY: Duration = Duration::from_millis(600);
/// A capture may end this late, since the sidecar may wait for Go's one profiler, walk heaps twice or be short of CPU.
const MAX_OVERTIME: Duration = Duration::from_secs(300);

impl Sidecar {
    /// Returns the record once the capture has ended. It polls, since load balancers cut a silent connection.
    pub async fn wait_for_end(&self, mut record: Record, stop: &CancellationToken) -> Result<Record, Problem> {
        let due = Instant::now() + record.settings.duration().unwrap_or_default();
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
            if stop.run_until_cancelled(sleep(delay)).await.is_none() {
                return self.stop(record.id).await;
            }
            record = match self.record(record.id).await {
                Err(problem) => return Err(self.with_leftovers(&record, problem).await),
                Ok(newer) => newer,
            };
            max_delay = MAX_POLL_INTERVAL;
        }
        Ok(record)
    }

    /// Nothing starts an ephemeral container again, so one that was killed cannot clean up after itself.
    async fn with_leftovers(&self, record: &Record, problem: Problem) -> Problem {
        let was_killed =
            async || self.cluster().refresh(&self.pod).await.is_ok_and(|it| it.was_killed(&self.container));
        if !(self.is_ephemeral() && record.settings.may_attach() && was_killed().await) {
            return problem;
        }
        problem.reworded(|cause| {
            format!(
                "{cause} It may have left Node's inspector open, or a file in a JVM's /tmp. To be sure that neither \
                 stays, capture once more with --attach --kind threads."
            )
        })
    }
}
