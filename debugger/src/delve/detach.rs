//! Makes a live app safe for Delve to detach from.
//!
//! Detaching takes out the user's breakpoints, but not those of a step in progress. And Delve halts its target with a
//! SIGTRAP, which stays pending if the target had just stopped by itself. Either would kill the app a moment later.

use std::time::Duration;

use podspy_api::Problem;
use podspy_api::json::items;
use podspy_procinfo::processes;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::rpc::Rpc;

const PAUSE: Duration = Duration::from_millis(20);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ATTEMPTS: usize = 8;

pub async fn prepare(pid: u32) {
    // Each attempt has a new connection. If a client's last request resumes the app, one of ours may wait for ever.
    for _ in 0..MAX_ATTEMPTS {
        // Delve must see its clients go, or it continues for them.
        sleep(PAUSE).await;
        if let Ok(Ok(())) = timeout(ATTEMPT_TIMEOUT, attempt(pid)).await {
            return;
        }
    }
}

async fn attempt(pid: u32) -> Result<(), Problem> {
    let mut rpc = Rpc::connect().await?;
    loop {
        if is_running(&mut rpc).await? {
            rpc.call("Command", json!({"name": "halt"})).await?;
            continue;
        }
        rpc.call("CancelNext", json!({})).await?;
        let listed = rpc.call("ListBreakpoints", json!({})).await?;
        // Delve's own breakpoints, such as the one for panics, have negative ids.
        for breakpoint in items(&listed["Breakpoints"]).iter().filter(|breakpoint| breakpoint["id"].as_i64() > Some(0))
        {
            rpc.call("ClearBreakpoint", json!({"Id": breakpoint["id"]})).await?;
        }
        if has_pending_trap(pid) {
            // The signal is delivered to Delve, and so used up, as soon as the app runs.
            rpc.send("Command", json!({"name": "continue"})).await?;
            sleep(PAUSE).await;
        } else if !is_running(&mut rpc).await? {
            return Ok(());
        }
    }
}

async fn is_running(rpc: &mut Rpc) -> Result<bool, Problem> {
    Ok(rpc.call("State", json!({"NonBlocking": true})).await?["State"]["Running"] == true)
}

fn has_pending_trap(pid: u32) -> bool {
    let mut statuses = processes::thread_ids(pid).into_iter().filter_map(processes::status);
    let trap_bit = 1 << (Signal::TRAP.as_raw() - 1);
    statuses.any(|status| (status.sigpnd | status.shdpnd) & trap_bit != 0)
}
