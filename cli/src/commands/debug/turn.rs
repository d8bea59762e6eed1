//! Waits for an earlier debugger of the same container, since Linux allows a process only one.
//!
//! A debugger outlasts its session until the app has made up for its stops, which the next would know nothing of. It
//! closes its port for that time, and that tells it from one that is still in use.

use std::io::ErrorKind;
use std::time::Duration;

use k8s_openapi::api::core::v1::EphemeralContainer;
use podspy_api::debug::{self, Liveness};
use podspy_api::visit::Secret;
use podspy_api::{Code, Problem};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::{Cluster, Pod, ephemeral};
use crate::terminal::say;

/// A debugger may take this long to notice that its plugin has gone, and to detach.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(8);
/// The kubelet may report a container's end this late.
const MAX_REPORT_DELAY: Duration = Duration::from_secs(60);
const KNOCK_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Returns the pod once no other debugger has the container.
pub async fn wait(cluster: &Cluster, pod: &Pod, container: &str, liveness: Option<Liveness>) -> Result<Pod, Problem> {
    let began = Instant::now();
    // The app has made up for any stop once every probe that counts towards a kill has come after it.
    let patience = MAX_REPORT_DELAY + liveness.map_or(Duration::ZERO, |it| it.longest_stop() + 2 * it.gap());
    let mut last_seen_ended = None;
    let mut pod = pod.clone();
    while let Some(other) = running_debugger(&pod, container) {
        let name = &other.name;
        if has_closed_its_port(cluster, &pod, other).await && last_seen_ended.replace(Instant::now()).is_none() {
            say(format!("Waiting for {name} to leave, which it does once the app has made up for its stops."));
        }
        if last_seen_ended.unwrap_or(began).elapsed() > HANDOVER_TIMEOUT || began.elapsed() > patience {
            let message = format!(
                "container {name} is already debugging the app, and Linux allows one. End its own kubectl podspy \
                 debug, or use --copy."
            );
            return Err(Problem::new(Code::AlreadyTraced, message));
        }
        sleep(POLL_INTERVAL).await;
        pod = cluster.refresh(&pod).await?;
    }
    Ok(pod)
}

fn running_debugger<'a>(pod: &'a Pod, app: &str) -> Option<&'a EphemeralContainer> {
    pod.ephemeral_containers().iter().find(|container| {
        ephemeral::runs_program(container, debug::PROGRAM)
            && container.target_container_name.as_deref() == Some(app)
            && pod.is_running(&container.name)
    })
}

async fn has_closed_its_port(cluster: &Cluster, pod: &Pod, debugger: &EphemeralContainer) -> bool {
    let Some(terms) = ephemeral::terms_of(debugger) else { return false };
    let Ok(mut tunnel) = cluster.tunnel(pod, terms.port).await else { return false };
    // A debugger that listens hangs up on a blank greeting at once, where it would wait for a missing one.
    let _ = tunnel.write_all(&[b' '; Secret::GREETING_BYTES]).await;
    matches!(timeout(KNOCK_TIMEOUT, tunnel.read_u8()).await, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}
