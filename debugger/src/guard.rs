//! Watches a live app through the kernel, and not through Delve, which may hang.

use std::time::Duration;

use podspy_api::debug::Plan;
use podspy_api::visit::Visit;
use podspy_api::{Code, Problem};
use podspy_sampler::headroom::Headroom;
use podspy_sampler::survey::Identity;
use procfs::FromRead;
use procfs::process::Stat;
use tokio::time::{Instant, sleep};

use crate::session::Plugin;
use crate::standstill::{Standstill, TICK};

const WARNING: Duration = Duration::from_secs(5);

pub struct Guard {
    target: Identity,
    standstill: Standstill,
    headroom: Option<Headroom>,
    began: Instant,
    plugin: Plugin,
}

/// `t` while a debugger holds it, and `T` after a stop signal.
pub fn state_of(pid: u32) -> Option<char> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok().map(|stat| stat.state)
}

impl Guard {
    pub fn new(target: Identity, visit: &Visit, plan: &Plan, plugin: Plugin) -> Self {
        let standstill = Standstill::new(plan.liveness, Duration::from_secs(plan.longest_stop_seconds));
        Self { target, standstill, headroom: Headroom::of(visit), began: Instant::now(), plugin }
    }

    /// Fails unless `bytes` more would leave the app its reserve.
    pub fn require_memory(&mut self, bytes: u64) -> Result<(), Problem> {
        let Some(headroom) = &mut self.headroom else { return Ok(()) };
        let (free, least) = (headroom.free_bytes(), headroom.reserve_bytes() + bytes);
        if free >= least {
            return Ok(());
        }
        let message = format!(
            "Delve shares the pod's memory limit, and {} of its {} MiB are free, where {} must be{}. Use --copy, which \
             has memory of its own.",
            free >> 20,
            headroom.limit_bytes >> 20,
            least >> 20,
            if bytes == 0 { ", so it has let go" } else { " before it attaches" }
        );
        Err(Problem::new(Code::NoHeadroom, message))
    }

    /// While Delve is attached. Returns when the app has stood still for as long as it may.
    pub async fn watch(&mut self) -> Result<(), Problem> {
        let mut has_warned = false;
        loop {
            let is_standing = self.tick().await?;
            self.require_memory(0)?;
            if !is_standing {
                has_warned = false;
                continue;
            }
            let left = self.standstill.time_left();
            if left.is_zero() {
                return Ok(());
            }
            if left <= WARNING.min(self.standstill.whole_allowance() / 2) && !std::mem::replace(&mut has_warned, true) {
                self.plugin
                    .notice(format!("In {:.0} s Delve lets go, unless the app is continued.", left.as_secs_f64()));
            }
        }
    }

    /// While it is not. Returns when the app exits.
    pub async fn idle(&mut self) -> Problem {
        loop {
            if let Err(problem) = self.tick().await {
                return problem;
            }
        }
    }

    /// Waits until the app may be stopped for its whole allowance again.
    pub async fn rest(&mut self, has_client: bool) -> Result<(), Problem> {
        let is_rested =
            |standstill: &Standstill| standstill.time_left() >= standstill.whole_allowance().saturating_sub(2 * TICK);
        if has_client && !is_rested(&self.standstill) {
            self.plugin.notice("The client must wait until the app has run for long enough to pass its probes.");
        }
        while !is_rested(&self.standstill) {
            self.tick().await?;
        }
        Ok(())
    }

    async fn tick(&mut self) -> Result<bool, Problem> {
        sleep(TICK).await;
        if !self.target.is_alive() {
            return Err(crate::app_has_exited());
        }
        let is_standing = matches!(state_of(self.target.pid), Some('t' | 'T'));
        self.standstill.record(self.began.elapsed(), is_standing);
        Ok(is_standing)
    }
}
