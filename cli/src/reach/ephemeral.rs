//! Adds a container to a running pod. It can never be removed, so each is rehearsed first.

use std::time::Duration;

use http::Method;
use podspy_api::text::one_line;
use podspy_api::visit::{self, Visit};
use podspy_api::{Code, Problem};
use podspy_inject::{Config, Visitor};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, Pod};
use crate::{items, text};

/// Long enough to pull an image.
const START_TIMEOUT: Duration = Duration::from_secs(180);

/// Below the ports of outgoing connections and of NodePorts, and above those that apps choose.
pub fn random_port() -> Result<u16, Problem> {
    Ok(20_000 + u16::from_le_bytes(crate::random()?) % 7000)
}

/// The container, once a dry run has accepted it. Where a policy forbids `SYS_PTRACE`, it goes without.
pub async fn rehearse(cluster: &Cluster, pod: &Pod, mut visitor: Visitor, config: &Config) -> Result<Value, Problem> {
    cluster.require_port_forward(&pod.namespace, Some(&pod.name)).await?;
    let namespace = cluster.namespace_settings(&pod.namespace).await;
    loop {
        let container = visitor.design(&pod.object, &namespace, config)?;
        require_no_stuck_twin(pod, &container)?;
        let Err(problem) = patch(cluster, pod, &container, "?dryRun=All").await else { return Ok(container) };
        if problem.code != Code::Refused {
            return Err(problem);
        }
        if container["securityContext"]["capabilities"]["add"].is_null() {
            let message = format!(
                "the cluster refuses an ephemeral container here, even without SYS_PTRACE: {problem} Ask for an \
                 exemption from that policy."
            );
            return Err(Problem::new(Code::Refused, message));
        }
        let by = if problem.message.contains("PodSecurity") { "Pod Security" } else { "an admission policy" };
        visitor.ptrace_refused = Some(format!("{by} forbids it in namespace {}", pod.namespace));
    }
}

/// Another of the same image would only be stuck beside it.
fn require_no_stuck_twin(pod: &Pod, container: &Value) -> Result<(), Problem> {
    let twins = items(&pod.object["spec"]["ephemeralContainers"]).iter().filter(|it| it["image"] == container["image"]);
    let is_stuck = |name: &&str| text(&pod.container_status(name)["state"]["waiting"]["reason"]).contains("Image");
    twins.map(|twin| text(&twin["name"])).filter(is_stuck).find_map(|name| obstacle(pod, name)).map_or(Ok(()), Err)
}

/// Returns the pod once the container runs.
pub async fn add(cluster: &Cluster, pod: &Pod, container: &Value) -> Result<Pod, Problem> {
    patch(cluster, pod, container, "").await?;
    wait_until_running(cluster, pod, text(&container["name"])).await
}

async fn patch(cluster: &Cluster, pod: &Pod, container: &Value, query: &str) -> Result<Value, Problem> {
    // The uid keeps it out of a new pod of the same name.
    let patch =
        json!({"metadata": {"uid": pod.object["metadata"]["uid"]}, "spec": {"ephemeralContainers": [container]}});
    cluster.send(Method::PATCH, &format!("{}/ephemeralcontainers{query}", pod.path()), Some(&patch)).await
}

pub async fn wait_until_running(cluster: &Cluster, pod: &Pod, name: &str) -> Result<Pod, Problem> {
    let began = Instant::now();
    loop {
        let pod = cluster.reread(pod).await?;
        if let Some(problem) = obstacle(&pod, name) {
            return Err(problem);
        }
        match pod.require_running(name) {
            Ok(()) => return Ok(pod),
            Err(problem) if began.elapsed() > START_TIMEOUT || pod.has_ended() => return Err(problem),
            Err(_) => sleep((began.elapsed() / 8).clamp(Duration::from_millis(200), Duration::from_secs(2))).await,
        }
    }
}

/// Why a container of ours has ended, or will not start.
pub fn obstacle(pod: &Pod, name: &str) -> Option<Problem> {
    let state = &pod.container_status(name)["state"];
    if let Some(end) = state.get("terminated") {
        return Some(serde_json::from_str(text(&end["message"])).unwrap_or_else(|_| {
            let (code, remedy) = match text(&end["reason"]) {
                "OOMKilled" => (Code::NoHeadroom, "The pod is at its memory limit"),
                "Completed" => (Code::NotRunning, "Try again"),
                _ => (Code::NotRunning, "kubectl logs has more"),
            };
            let cause = format!("{} {}", text(&end["reason"]), one_line(text(&end["message"]), 300));
            Problem::new(code, format!("container {name} has ended ({}). {remedy}.", cause.trim()))
        }));
    }
    let reason = text(&state["waiting"]["reason"]);
    let remedy = match reason {
        _ if reason.contains("Image") => {
            "The node must be able to pull it with this pod's own pull secrets. Name one that it can with --image"
        }
        _ if reason.contains("Err") => "kubectl describe pod has more",
        _ => return None,
    };
    let cause = one_line(text(&state["waiting"]["message"]), 300);
    Some(Problem::new(Code::NotRunning, format!("container {name} cannot start ({reason}: {cause}). {remedy}.")))
}

/// The terms of a container, if it is a visitor.
pub fn visit_of(container: &Value) -> Option<Visit> {
    let variable = items(&container["env"]).iter().find(|variable| variable["name"] == visit::ENV)?;
    serde_json::from_str(text(&variable["value"])).ok()
}
