//! Adds an ephemeral container to a running pod. It can never be removed, so a dry run comes first.

use std::time::Duration;

use http::Method;
use k8s_openapi::api::core::v1::EphemeralContainer;
use podspy_api::visit::{self, Visit};
use podspy_api::{Code, Problem};
use podspy_inject::{Config, EphemeralRequest, Perf};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Cluster, Pod};

/// A container may take this long to start, since its image may have to be pulled.
const START_TIMEOUT: Duration = Duration::from_secs(180);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A container that is yet to be added.
pub struct NewContainer {
    pub spec: EphemeralContainer,
    /// This is what is sent, since `podspy_inject` may set a field that `spec` lacks.
    json: Value,
}

impl NewContainer {
    fn from_json(json: Value) -> Result<Self, Problem> {
        let spec = EphemeralContainer::deserialize(&json);
        Ok(Self { spec: spec.map_err(|error| Problem::internal("design a container", error))?, json })
    }

    pub fn has_ptrace(&self) -> bool {
        let capabilities = self.spec.security_context.as_ref().and_then(|context| context.capabilities.as_ref());
        capabilities.is_some_and(|capabilities| capabilities.add.iter().flatten().any(|name| name == "SYS_PTRACE"))
    }

    pub fn perf(&self) -> Perf {
        Perf::of_container(&self.json)
    }

    pub fn uid(&self) -> Option<i64> {
        self.spec.security_context.as_ref()?.run_as_user
    }
}

/// Returns the container once a dry run has accepted it. Where a policy forbids a capability, it goes without.
pub async fn dry_run(
    cluster: &Cluster,
    pod: &Pod,
    mut request: EphemeralRequest,
    mut perf: Perf,
    config: &Config,
) -> Result<NewContainer, Problem> {
    let namespace = cluster.namespace_or_unlabelled(&pod.namespace).await;
    loop {
        let container = NewContainer::from_json(request.design_with(pod.json(), &namespace, config, &perf)?)?;
        require_pullable_image(pod, &container.spec)?;
        let Err(problem) = patch(cluster, pod, &container, "?dryRun=All").await else { return Ok(container) };
        if problem.code != Code::Refused {
            return Err(problem);
        }
        if !container.has_ptrace() {
            let message = format!(
                "the cluster refuses an ephemeral container here, even without SYS_PTRACE: {problem} Ask for an \
                 exemption from that policy."
            );
            return Err(Problem::new(Code::Refused, message));
        }
        // The API server names the policy only in its text, which here chooses nothing but our own wording.
        let policy = if problem.message.contains("PodSecurity") { "Pod Security" } else { "an admission policy" };
        let reason = format!("{policy} forbids it in namespace {}", pod.namespace);
        if container.perf() == Perf::Granted {
            perf = Perf::Withheld(reason);
        } else {
            request.ptrace_refused = Some(reason);
        }
    }
}

/// If an earlier container is stuck for want of this image, the new one would only be stuck beside it.
fn require_pullable_image(pod: &Pod, new: &EphemeralContainer) -> Result<(), Problem> {
    for earlier in pod.ephemeral_containers() {
        if earlier.image == new.image
            && pod.lacks_image(&earlier.name)
            && let Some(problem) = pod.container_failure(&earlier.name)
        {
            return Err(problem);
        }
    }
    Ok(())
}

/// Returns the pod once the container runs.
pub async fn add(cluster: &Cluster, pod: &Pod, container: &NewContainer) -> Result<Pod, Problem> {
    patch(cluster, pod, container, "").await?;
    wait_until_running(cluster, pod, &container.spec.name).await
}

async fn patch(cluster: &Cluster, pod: &Pod, container: &NewContainer, query: &str) -> Result<IgnoredAny, Problem> {
    // The uid keeps the container out of a new pod of the same name.
    let patch = json!({"metadata": {"uid": pod.metadata().uid}, "spec": {"ephemeralContainers": [container.json]}});
    cluster.send(Method::PATCH, &format!("{}/ephemeralcontainers{query}", pod.path()), Some(&patch)).await
}

pub async fn wait_until_running(cluster: &Cluster, pod: &Pod, name: &str) -> Result<Pod, Problem> {
    let began = Instant::now();
    loop {
        let pod = cluster.refresh(pod).await?;
        if let Some(problem) = pod.container_failure(name) {
            return Err(problem);
        }
        match pod.require_running(name) {
            Ok(()) => return Ok(pod),
            Err(problem) if began.elapsed() > START_TIMEOUT || pod.has_ended() => return Err(problem),
            Err(_) => sleep((began.elapsed() / 8).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await,
        }
    }
}

/// Returns the terms that the container was added on, if podspy added it.
pub fn terms_of(container: &EphemeralContainer) -> Option<Visit> {
    let variable = container.env.iter().flatten().find(|variable| variable.name == visit::ENV)?;
    serde_json::from_str(variable.value.as_ref()?).ok()
}

pub fn runs_program(container: &EphemeralContainer, program: &str) -> bool {
    container.command.iter().flatten().next().is_some_and(|first| first == program)
}
