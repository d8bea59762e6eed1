//! A capture whose pod went away while the plugin waited for it.

use std::time::Duration;

use podspy_api::Code::{Forbidden, NotFound, NotRunning, PprofFailed, Refused, UnknownCapture, Unreachable};
use podspy_api::{CaptureId, Code, Problem};
use tokio::time::{Instant, sleep};

use super::archive::{Archive, Filter};
use crate::clients::sidecar::Sidecar;
use crate::cluster::{Cluster, Pod};
use crate::result::Captured;
use crate::target::Pods;
use crate::terminal::say;

/// A sidecar takes up to 3 s to end its captures, and then up to 15 s to send them.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Says what became of the pod, if that is what caused the `problem`. The words follow "pod NAME".
pub async fn fate(cluster: &Cluster, pod: &Pod, problem: &Problem) -> Option<&'static str> {
    if !matches!(problem.code, NotFound | NotRunning | Unreachable | UnknownCapture | Refused | PprofFailed) {
        return None;
    }
    match cluster.refresh(pod).await {
        // A StatefulSet gives the next pod the same name.
        Ok(now) if now.is_terminating() || now.metadata().uid != pod.metadata().uid => Some("was deleted"),
        Ok(now) => now.has_ended().then_some("ended"),
        // Whoever may not read the pod still learns from the port-forward that it is gone.
        Err(unread) => (unread.code == NotFound || problem.code == NotFound).then_some("was deleted"),
    }
}

/// Fetches the capture from the archive if the `problem` is that its pod has gone, and otherwise returns the problem.
pub async fn recover(sidecar: &Sidecar, id: CaptureId, problem: Problem) -> Result<Captured, Problem> {
    let (cluster, pod) = (sidecar.cluster(), &sidecar.pod);
    let Some(fate) = fate(cluster, pod, &problem).await else { return Err(problem) };
    let event = format!("pod {} {fate} during capture {id}", pod.name);
    let lost = |rest: &str| Problem::new(Code::Interrupted, format!("{event}, {rest}"));
    if sidecar.is_ephemeral() {
        return Err(lost("and took it along. Only an injected sidecar can send its captures to the archive."));
    }
    let not_archived = || lost("and took it along. Pods that are created with collector.enabled=true archive theirs.");
    if pod.is_readable() && !pod.sends_to_collector() {
        return Err(not_archived());
    }
    say(format!("Looking in the archive, since {event}."));
    match fetch_once_archived(cluster, pod, id).await {
        Ok(Some(mut captured)) => {
            captured.notes.push(format!("Note: {event}. This is what had been taken by then."));
            Ok(captured)
        }
        Ok(None) => Err(not_archived()),
        Err(cause) if matches!(cause.code, UnknownCapture | Forbidden | NotRunning | Unreachable) => {
            let command = format!("kubectl podspy -n {} get {} {id}", pod.namespace, pod.name);
            Err(lost(&format!("and {cause} If it arrives there, {command} fetches it.")))
        }
        Err(failure) => Err(failure.reworded(|cause| format!("{event}, which failed: {cause}"))),
    }
}

/// Returns `None` if there is no archive.
async fn fetch_once_archived(cluster: &Cluster, pod: &Pod, id: CaptureId) -> Result<Option<Captured>, Problem> {
    let Some(archive) = Archive::find(cluster).await? else { return Ok(None) };
    let archive = archive.of_namespace(&pod.namespace);
    let began = Instant::now();
    loop {
        match archive.fetch(&Pods::Named(pod.name.clone()), Some(id), &Filter::default()).await {
            Err(problem) if problem.code == UnknownCapture && began.elapsed() < UPLOAD_TIMEOUT => {}
            outcome => return outcome.map(|fetched| Some(fetched.captured)),
        }
        sleep(POLL_INTERVAL).await;
    }
}
