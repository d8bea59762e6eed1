//! The sidecar as an ephemeral container. It shares the pod's memory limit, and gives up rather than crowd the app.

use podspy_api::options::MIN_MEMORY;
use podspy_api::visit::{USUAL_NEED_BYTES, Visit};
use podspy_api::{Code, Problem};
use podspy_sampler::headroom::Headroom;
use tokio::process::Child;

use super::server;
use crate::base::{budget, child};

const MAX_MEMORY_BYTES: u64 = 128 << 20;

/// Runs the server until it has been idle for long enough, or the app is short of memory.
pub async fn run_server(visit: &Visit, server: &mut Option<Child>) -> Result<(), Problem> {
    // The server and its workers inherit the OOM score.
    child::volunteer_for_oom_kill();
    podspy_sampler::privilege::raise();
    let mut headroom = Headroom::of(visit);
    let mut free = require(&mut headroom, USUAL_NEED_BYTES)?;
    let share = (free / 2).clamp(MIN_MEMORY.units(), MAX_MEMORY_BYTES);
    let spawned = child::command(server::ROLE)
        .and_then(|mut command| command.env(budget::ENV_MEMORY_BYTES, share.to_string()).spawn());
    let server = server.insert(spawned.map_err(|error| Problem::internal("start its server", error))?);
    loop {
        let gap = headroom.as_ref().map(|headroom| headroom.watch_gap(free));
        tokio::select! {
            status = server.wait() => return match status {
                Ok(status) if status.success() => Ok(()),
                Ok(status) => Err(child::exit_problem("serve", status)),
                Err(error) => Err(Problem::internal("serve", error)),
            },
            () = tokio::time::sleep(gap.unwrap_or_default()), if gap.is_some() => free = require(&mut headroom, 0)?,
        }
    }
}

/// Returns the bytes that are free, if taking `need` of them leaves the app its reserve.
fn require(headroom: &mut Option<Headroom>, need: u64) -> Result<u64, Problem> {
    // A pod with no memory limit has no headroom to watch.
    let Some(headroom) = headroom else { return Ok(u64::MAX) };
    let free = headroom.free_bytes();
    let required = headroom.reserve_bytes() + need;
    if free >= required {
        return Ok(free);
    }
    let message = format!(
        "podspy gave up so as not to crowd the app: an ephemeral container shares the pod's memory limit, and {} of its \
         {} MiB are free, where {} must be. Raise the limit, or label the pod's template profile=enabled for a sidecar \
         with memory of its own.",
        free >> 20,
        headroom.limit_bytes >> 20,
        required >> 20
    );
    Err(Problem::new(Code::NoHeadroom, message))
}
