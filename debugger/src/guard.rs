//! Watches a live app through the kernel, and not through Delve, which may hang.

use std::time::Duration;

use podspy_api::debug::Plan;
use podspy_api::visit::Visit;
use podspy_api::{Code, Problem};
use podspy_procinfo::Identity;
use podspy_procinfo::headroom::Headroom;
use tokio::time::{Instant, sleep};

use crate::app::{self, SIGNAL_STOP, TRACING_STOP};
use crate::plugin::Plugin;
use crate::stop_budget::{StopBudget, TICK};

/// The user is warned this long before Delve is detached.
const WARNING: Duration = Duration::from_secs(5);

pub struct Guard {
    target: Identity,
    budget: StopBudget,
    headroom: Option<Headroom>,
    began: Instant,
    plugin: Plugin,
}

impl Guard {
    pub fn new(target: Identity, visit: &Visit, plan: &Plan, plugin: Plugin) -> Self {
        let budget = StopBudget::new(plan.liveness, Duration::from_secs(plan.longest_stop_seconds));
        Self { target, budget, headroom: Headroom::of(visit), began: Instant::now(), plugin }
    }

    /// Fails unless a Delve that takes `bytes` would leave the app its reserve of memory.
    pub fn require_room_to_attach(&mut self, bytes: u64) -> Result<(), Problem> {
        self.require_memory(bytes, " before it attaches")
    }

    /// Watches the app while Delve is attached. Returns when the app has been stopped for as long as it may.
    pub async fn watch(&mut self) -> Result<(), Problem> {
        let mut has_warned = false;
        loop {
            let is_stopped = self.tick().await?;
            self.require_memory(0, ", so it has let go")?;
            if !is_stopped {
                has_warned = false;
                continue;
            }
            let left = self.budget.time_left();
            if left.is_zero() {
                return Ok(());
            }
            if !has_warned && left <= WARNING.min(self.budget.full() / 2) {
                has_warned = true;
                let seconds = left.as_secs_f64();
                self.plugin.notice(format!("In {seconds:.0} s Delve lets go, unless the app is continued."));
            }
        }
    }

    /// Watches the app while Delve is not attached. Returns when the app exits.
    pub async fn wait_for_exit(&mut self) -> Problem {
        loop {
            if let Err(problem) = self.tick().await {
                return problem;
            }
        }
    }

    /// Whether the app has run for long enough to be stopped for its full budget again.
    pub fn has_recovered(&self) -> bool {
        self.budget.time_left() >= self.budget.full().saturating_sub(2 * TICK)
    }

    pub async fn wait_for_recovery(&mut self) -> Result<(), Problem> {
        while !self.has_recovered() {
            self.tick().await?;
        }
        Ok(())
    }

    /// `consequence` ends the first sentence of the problem.
    fn require_memory(&mut self, bytes: u64, consequence: &str) -> Result<(), Problem> {
        let Some(headroom) = &mut self.headroom else { return Ok(()) };
        let free = headroom.free_bytes();
        let needed = headroom.reserve_bytes() + bytes;
        if free >= needed {
            return Ok(());
        }
        let message = format!(
            "Delve shares the pod's memory limit, and {} of its {} MiB are free, where {} must be{consequence}. Use \
             --copy, which has memory of its own.",
            free >> 20,
            headroom.limit_bytes >> 20,
            needed >> 20,
        );
        Err(Problem::new(Code::NoHeadroom, message))
    }

    /// Waits for one tick, and returns whether the app is then stopped.
    async fn tick(&mut self) -> Result<bool, Problem> {
        sleep(TICK).await;
        if !self.target.is_alive() {
            return Err(app::exited());
        }
        let is_stopped = matches!(app::state_of(self.target.pid), Some(TRACING_STOP | SIGNAL_STOP));
        self.budget.record(self.began.elapsed(), is_stopped);
        Ok(is_stopped)
    }
}
