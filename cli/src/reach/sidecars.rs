//! Finds the sidecars that a pod already has.

use k8s_openapi::api::core::v1::EphemeralContainer;
use podspy_api::visit::Secret;
use podspy_api::{Code, Problem, layout};
use podspy_inject::Perf;

use super::secrets;
use crate::clients::sidecar::Sidecar;
use crate::cluster::{Cluster, Pod, ephemeral};

/// Returns the injected sidecar, and the ephemeral ones that run and will answer this user.
pub async fn all(cluster: &Cluster, pod: &Pod) -> Result<Vec<Sidecar>, Problem> {
    connect(cluster, pod, |_| true).await
}

/// Leaves out those that were added for `--perf`. They end when idle, and each connection would put that off.
pub async fn ordinary(cluster: &Cluster, pod: &Pod) -> Result<Vec<Sidecar>, Problem> {
    connect(cluster, pod, |name| Perf::of(pod.json(), name) == Perf::NotAsked).await
}

/// Returns the first ordinary sidecar that sees this container.
pub async fn seeing(cluster: &Cluster, pod: &Pod, container: &str) -> Result<Option<Sidecar>, Problem> {
    Ok(ordinary(cluster, pod).await?.into_iter().find(|sidecar| sidecar.sees(container)))
}

/// `is_wanted` takes the name of an ephemeral container.
async fn connect(cluster: &Cluster, pod: &Pod, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Sidecar>, Problem> {
    let mut found = Vec::new();
    if let Some(injected) = injected(cluster, pod).await? {
        found.push(injected);
    }
    for container in pod.ephemeral_containers() {
        let Some(terms) = ephemeral::terms_of(container).filter(|_| is_wanted(&container.name)) else { continue };
        if !ephemeral::runs_program(container, layout::PROGRAM) || pod.container_failure(&container.name).is_some() {
            continue;
        }
        let secret = terms.secret_sha256.as_deref().and_then(secrets::find);
        if terms.secret_sha256.is_some() && secret.is_none() {
            continue;
        }
        // The container may be starting or exiting, so one that fails is passed over.
        let Ok(pod) = ephemeral::wait_until_running(cluster, pod, &container.name).await else { continue };
        match connect_ephemeral(cluster, &pod, container, secret).await {
            Ok(sidecar) => found.push(sidecar),
            Err(problem) if problem.code == Code::Forbidden => return Err(problem),
            Err(_) => {}
        }
    }
    Ok(found)
}

/// Returns once the container answers.
pub(super) async fn connect_ephemeral(
    cluster: &Cluster,
    pod: &Pod,
    container: &EphemeralContainer,
    secret: Option<Secret>,
) -> Result<Sidecar, Problem> {
    let terms = ephemeral::terms_of(container).unwrap_or_default();
    let sidecar = Sidecar::new(cluster, pod, &container.name, terms.port).ephemeral(terms.container, secret);
    sidecar.wait_until_healthy().await?;
    Ok(sidecar)
}

pub async fn injected(cluster: &Cluster, pod: &Pod) -> Result<Option<Sidecar>, Problem> {
    let first_port = match pod.sidecar_port() {
        Some(port) => {
            pod.require_running(layout::CONTAINER)?;
            port
        }
        None if pod.is_readable() => return Ok(None),
        None => layout::DEFAULT_PORT,
    };
    for port in first_port..=first_port.saturating_add(layout::SPARE_PORTS) {
        let sidecar = Sidecar::new(cluster, pod, layout::CONTAINER, port);
        match sidecar.probe().await {
            Ok(()) => return Ok(Some(sidecar)),
            // Something else has this port, so the sidecar has taken a later one.
            Err(problem) if problem.code == Code::Unreachable => {}
            Err(problem) if problem.code == Code::NotRunning => break,
            Err(problem) => return Err(problem),
        }
    }
    if !pod.is_readable() {
        // Every other way needs the pod's spec, and the API server's refusal names the right that is missing.
        cluster.refresh(pod).await?;
        return Ok(None);
    }
    let sidecar = Sidecar::new(cluster, pod, layout::CONTAINER, first_port);
    sidecar.wait_until_healthy().await?;
    Ok(Some(sidecar))
}
