//! The sidecar as an ephemeral container. It shares the pod's memory limit, and gives up rather than crowd the app.

use podspy_api::options::LEAST_MEMORY;
use podspy_api::visit::{FAREWELL_FILE, Visit};
use podspy_api::{Code, Problem};
use podspy_sampler::headroom::{Headroom, WATCH_GAP};
use tokio::process::Child;

use crate::{budget, server, worker};

/// What a capture of a few processes takes.
const USUAL_NEED: u64 = 16 << 20;
const MOST_MEMORY: u64 = 128 << 20;

/// Runs the server until it has been idle for long enough.
pub async fn stay(visit: &Visit, server: &mut Option<Child>) -> Result<(), Problem> {
    // Its children inherit this.
    worker::volunteer_for_oom_kill();
    podspy_sampler::privilege::raise();
    let mut headroom = Headroom::of(visit);
    let free = headroom.as_mut().map_or(Ok(u64::MAX), |headroom| require(headroom, USUAL_NEED))?;
    let share = (free / 2).clamp(LEAST_MEMORY.units(), MOST_MEMORY);
    let spawned = worker::command(server::ROLE)
        .and_then(|mut command| command.env(budget::ENV_MEMORY_BYTES, share.to_string()).spawn());
    let server = server.insert(spawned.map_err(|error| Problem::internal("start its server", error))?);
    loop {
        tokio::select! {
            status = server.wait() => return match status {
                Ok(status) if status.success() => Ok(()),
                Ok(status) => Err(worker::death("serve", status)),
                Err(error) => Err(Problem::internal("serve", error)),
            },
            () = tokio::time::sleep(WATCH_GAP), if headroom.is_some() => {
                headroom.as_mut().map(|headroom| require(headroom, 0)).transpose()?;
            }
        }
    }
}

/// Returns what is free, if that leaves the app its reserve after `need`.
fn require(headroom: &mut Headroom, need: u64) -> Result<u64, Problem> {
    let (free, least) = (headroom.free_bytes(), headroom.reserve_bytes() + need);
    if free >= least {
        return Ok(free);
    }
    let message = format!(
        "podspy gave up so as not to crowd the app: an ephemeral container shares the pod's memory limit, and {} of its \
         {} MiB are free, where {} must be. Raise the limit, or label the pod's template profile=enabled for a sidecar \
         with memory of its own.",
        free >> 20,
        headroom.limit_bytes >> 20,
        least >> 20
    );
    Err(Problem::new(Code::NoHeadroom, message))
}

/// Tells the plugin why, unless another of our processes has, which was nearer to the cause.
pub fn say_farewell(problem: &Problem) {
    if std::fs::metadata(FAREWELL_FILE).is_ok_and(|file| file.len() == 0) {
        // The log has it too.
        let _ = std::fs::write(FAREWELL_FILE, serde_json::json!(problem).to_string());
    }
}
