//! A pod, as the API server describes it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{
    self, Container, ContainerState, ContainerStatus, EphemeralContainer, PodSpec, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use podspy_api::text::one_line;
use podspy_api::{Code, Problem, layout};
use podspy_inject::App;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    object: Arc<Object>,
}

#[derive(Debug, Default)]
struct Object {
    metadata: ObjectMeta,
    spec: PodSpec,
    status: PodStatus,
    json: Value,
}

impl Pod {
    pub fn from_json(json: Value) -> Result<Self, Problem> {
        let pod = v1::Pod::deserialize(&json).map_err(|error| Problem::internal("read a pod", error))?;
        Ok(Self {
            namespace: pod.metadata.namespace.clone().unwrap_or_default(),
            name: pod.metadata.name.clone().unwrap_or_default(),
            object: Arc::new(Object {
                metadata: pod.metadata,
                spec: pod.spec.unwrap_or_default(),
                status: pod.status.unwrap_or_default(),
                json,
            }),
        })
    }

    /// A pod that the user may not read, though they may still forward its ports. All its fields are empty.
    pub fn unreadable(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned(), object: Arc::default() }
    }

    pub fn is_readable(&self) -> bool {
        !self.object.json.is_null()
    }

    /// The pod with the fields that are newer than this code, for `podspy_inject` and for making copies.
    pub fn json(&self) -> &Value {
        &self.object.json
    }

    pub fn metadata(&self) -> &ObjectMeta {
        &self.object.metadata
    }

    pub fn spec(&self) -> &PodSpec {
        &self.object.spec
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata().labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata().annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn phase(&self) -> Option<&str> {
        self.object.status.phase.as_deref()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase(), Some("Succeeded" | "Failed"))
    }

    /// A pod whose status does not say, as when it cannot be read, is not taken for unready.
    pub fn is_unready(&self) -> bool {
        let mut conditions = self.object.status.conditions.iter().flatten();
        self.phase() == Some("Pending") || conditions.any(|it| it.type_ == "Ready" && it.status != "True")
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }

    pub fn uses_host_network(&self) -> bool {
        self.spec().host_network == Some(true)
    }

    /// The port that the injected sidecar was told to use, if the pod has that sidecar.
    pub fn sidecar_port(&self) -> Option<u16> {
        podspy_inject::sidecar_port(self.json())
    }

    /// Whether the injected sidecar was told of a collector when the pod was created.
    pub fn sends_to_collector(&self) -> bool {
        let variables = self.container(layout::CONTAINER).and_then(|sidecar| sidecar.env.as_deref());
        variables.unwrap_or_default().iter().any(|variable| variable.name == layout::ENV_COLLECTOR)
    }

    /// The ordinary containers, then the init containers.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec().containers.iter().chain(self.spec().init_containers.iter().flatten())
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers().find(|container| container.name == name)
    }

    pub fn ephemeral_containers(&self) -> &[EphemeralContainer] {
        self.spec().ephemeral_containers.as_deref().unwrap_or_default()
    }

    /// The containers that run for the pod's whole life, apart from podspy's own sidecar.
    pub fn lasting_containers(&self) -> Vec<&str> {
        let init_containers = self.spec().init_containers.iter().flatten();
        let sidecars = init_containers.filter(|container| container.restart_policy.as_deref() == Some("Always"));
        let names = self.spec().containers.iter().chain(sidecars).map(|container| container.name.as_str());
        names.filter(|&name| name != layout::CONTAINER).collect()
    }

    /// Returns the name of the container that was asked for, or else of the app's main one.
    pub fn choose_container(&self, asked: Option<&str>, app: &App<'_>) -> Result<String, Problem> {
        let name = asked.unwrap_or_else(|| app.main_container());
        if self.container(name).is_none() {
            return Err(podspy_api::text::unknown("container", name, &self.lasting_containers()));
        }
        Ok(name.to_owned())
    }

    pub fn container_status(&self, name: &str) -> Option<&ContainerStatus> {
        let status = &self.object.status;
        let lists = [&status.container_statuses, &status.init_container_statuses, &status.ephemeral_container_statuses];
        lists.into_iter().flatten().flatten().find(|status| status.name == name)
    }

    pub fn container_state(&self, name: &str) -> Option<&ContainerState> {
        self.container_status(name)?.state.as_ref()
    }

    pub fn is_running(&self, container: &str) -> bool {
        self.container_state(container).is_some_and(|state| state.running.is_some())
    }

    pub fn require_running(&self, container: &str) -> Result<(), Problem> {
        if self.is_running(container) {
            return Ok(());
        }
        let reason = self.why_not_running(container);
        let message =
            format!("container {container} is not running ({reason}). kubectl describe pod {} says why.", self.name);
        Err(Problem::new(Code::NotRunning, message))
    }

    /// Returns one word, such as `CrashLoopBackOff`.
    pub fn why_not_running(&self, container: &str) -> &str {
        let terminated = self.container_state(container).and_then(|state| state.terminated.as_ref()?.reason.as_deref());
        let of_pod = self.object.status.reason.as_deref();
        of_pod.or(self.waiting_reason(container)).or(terminated).or(self.phase()).unwrap_or("Pending")
    }

    /// The kubelet has several reasons for this, such as `ErrImagePull`, `ImagePullBackOff` and `InvalidImageName`.
    pub fn lacks_image(&self, container: &str) -> bool {
        self.waiting_reason(container).is_some_and(|reason| reason.contains("Image"))
    }

    /// Whether the container was ended by SIGKILL, as for want of memory.
    pub fn was_killed(&self, container: &str) -> bool {
        let end = self.container_state(container).and_then(|state| state.terminated.as_ref());
        end.is_some_and(|end| end.exit_code == 137)
    }

    /// Says why one of podspy's own containers has ended or cannot start, if that is so.
    pub fn container_failure(&self, name: &str) -> Option<Problem> {
        let state = self.container_state(name)?;
        if let Some(end) = &state.terminated {
            let message = end.message.as_deref().unwrap_or_default();
            // A container that gives up writes its problem as its termination message.
            if let Ok(problem) = serde_json::from_str(message) {
                return Some(problem);
            }
            let reason = end.reason.as_deref().unwrap_or_default();
            let (code, remedy) = match reason {
                "OOMKilled" => (Code::NoHeadroom, "The pod is at its memory limit"),
                "Completed" => (Code::NotRunning, "Try again"),
                _ => (Code::NotRunning, "kubectl logs has more"),
            };
            let cause = format!("{reason} {}", one_line(message, 300));
            return Some(Problem::new(code, format!("container {name} has ended ({}). {remedy}.", cause.trim())));
        }
        let reason = self.waiting_reason(name)?;
        let remedy = if self.lacks_image(name) {
            "The node must be able to pull it with this pod's own pull secrets. Name one that it can with --image"
        } else if reason.contains("Err") {
            "kubectl describe pod has more"
        } else {
            return None;
        };
        let cause = one_line(state.waiting.as_ref()?.message.as_deref().unwrap_or_default(), 300);
        Some(Problem::new(Code::NotRunning, format!("container {name} cannot start ({reason}: {cause}). {remedy}.")))
    }

    fn waiting_reason(&self, container: &str) -> Option<&str> {
        self.container_state(container)?.waiting.as_ref()?.reason.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn failure(state: Value) -> Option<Problem> {
        let status = json!({"ephemeralContainerStatuses": [{"name": "ours", "state": state}]});
        Pod::from_json(json!({"status": status})).unwrap().container_failure("ours")
    }

    #[test]
    fn a_containers_state_says_why_it_failed() {
        let own = Problem::new(Code::NoHeadroom, "it gave up.");
        assert_eq!(failure(json!({"terminated": {"message": json!(own).to_string()}})), Some(own));
        assert_eq!(failure(json!({"terminated": {"reason": "OOMKilled"}})).unwrap().code, Code::NoHeadroom);
        assert!(failure(json!({"waiting": {"reason": "ImagePullBackOff"}})).unwrap().message.contains("--image"));
        assert_eq!(failure(json!({"waiting": {"reason": "ContainerCreating"}})), None);
        assert_eq!(failure(json!({"running": {}})), None);
    }

    #[test]
    fn fields_of_a_newer_kubernetes_are_tolerated_and_kept() {
        let json = json!({"spec": {"containers": [{"name": "app", "newer": 1}], "newer": {"a": []}}});
        let pod = Pod::from_json(json.clone()).unwrap();
        assert_eq!(pod.lasting_containers(), ["app"]);
        assert_eq!(*pod.json(), json);
    }
}
