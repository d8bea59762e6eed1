//! From a target to its pods.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use podspy_api::{Code, Problem};
use serde::Deserialize;

use super::{Cluster, Pod};
use crate::target::{Pods, WorkloadType};

/// What every controller of pods has in common.
#[derive(Deserialize)]
struct Controller {
    spec: ControllerSpec,
}

#[derive(Deserialize)]
struct ControllerSpec {
    selector: Option<LabelSelector>,
}

impl Cluster {
    pub async fn refresh(&self, pod: &Pod) -> Result<Pod, Problem> {
        Pod::from_json(self.get(&pod.path()).await?)
    }

    pub async fn list_pods(&self, path: &str, selector: &str) -> Result<Vec<Pod>, Problem> {
        self.list(path, selector).await?.into_iter().map(Pod::from_json).collect()
    }

    /// A pod that is named is returned in any state. Of a workload or a selector, those that end are left out.
    pub async fn pods(&self, wanted: &Pods) -> Result<Vec<Pod>, Problem> {
        let mut pods = self.pods_in_any_state(wanted).await?;
        pods.retain(|pod| matches!(wanted, Pods::Named(_)) || !(pod.has_ended() || pod.is_terminating()));
        Ok(pods)
    }

    pub async fn pods_in_any_state(&self, wanted: &Pods) -> Result<Vec<Pod>, Problem> {
        let in_namespace = format!("/api/v1/namespaces/{}/pods", self.namespace);
        Ok(match wanted {
            Pods::Named(name) => {
                let unreadable = Pod::unreadable(&self.namespace, name);
                return match self.refresh(&unreadable).await {
                    Err(problem) if problem.code == Code::Forbidden => Ok(vec![unreadable]),
                    outcome => Ok(vec![outcome?]),
                };
            }
            Pods::Workload(kind, name) => {
                let selector = self.selector_of(*kind, name).await?;
                if selector.selects_all() {
                    return Err(Problem::new(Code::NotFound, format!("{wanted} selects no pods. Name a pod.")));
                }
                let mut pods = self.list_pods(&in_namespace, &selector.to_string()).await?;
                pods.retain(|pod| belongs_to(pod, *kind, name));
                pods
            }
            Pods::Selected { selector, everywhere: true } => self.list_pods("/api/v1/pods", selector).await?,
            Pods::Selected { selector, everywhere: false } => self.list_pods(&in_namespace, selector).await?,
        })
    }

    /// Like [`Self::pods`], but fails if there are none.
    pub async fn require_pods(&self, wanted: &Pods) -> Result<Vec<Pod>, Problem> {
        let pods = self.pods(wanted).await?;
        if !pods.is_empty() {
            return Ok(pods);
        }
        let place = match wanted {
            Pods::Selected { everywhere: true, .. } => "any namespace".to_owned(),
            _ => format!("namespace {}", self.namespace),
        };
        Err(Problem::new(Code::NotFound, format!("{wanted} has no running pod in {place}. See kubectl get pods.")))
    }

    async fn selector_of(&self, kind: WorkloadType, name: &str) -> Result<Selector, Problem> {
        let path = format!("{}/{name}", kind.path(&self.namespace));
        if kind == WorkloadType::Service {
            Ok(service_selector(self.get(&path).await?))
        } else {
            controller_selector(self.get(&path).await?)
        }
    }
}

fn service_selector(service: Service) -> Selector {
    service.spec.and_then(|spec| spec.selector).unwrap_or_default().into_iter().collect()
}

fn controller_selector(controller: Controller) -> Result<Selector, Problem> {
    let selector = controller.spec.selector.unwrap_or_default();
    selector.try_into().map_err(|error| Problem::internal("read a workload's selector", error))
}

/// A workload's selector may match its canary's pods too, or a Job's, so the pod's owner decides.
fn belongs_to(pod: &Pod, kind: WorkloadType, name: &str) -> bool {
    let is_owned_by = |kind: WorkloadType, name: &str| {
        let mut owners = pod.metadata().owner_references.iter().flatten();
        owners.any(|owner| owner.kind.eq_ignore_ascii_case(kind.singular()) && owner.name == name)
    };
    match kind {
        WorkloadType::Service => true,
        WorkloadType::Deployment => {
            let hash = pod.label("pod-template-hash").unwrap_or_default();
            is_owned_by(WorkloadType::ReplicaSet, &format!("{name}-{hash}"))
        }
        WorkloadType::StatefulSet | WorkloadType::DaemonSet | WorkloadType::ReplicaSet | WorkloadType::Job => {
            is_owned_by(kind, name)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_form_of_selector_becomes_text() {
        let expressions = json!([
            {"key": "tier", "operator": "NotIn", "values": ["a", "b"]},
            {"key": "canary", "operator": "DoesNotExist"},
        ]);
        let selector = json!({"matchLabels": {"app": "web"}, "matchExpressions": expressions});
        let controller = from_value(json!({"spec": {"selector": selector}})).unwrap();
        assert_eq!(controller_selector(controller).unwrap().to_string(), "app=web,tier notin (a,b),!canary");
        let service = from_value(json!({"spec": {"selector": {"app": "web"}}})).unwrap();
        assert_eq!(service_selector(service).to_string(), "app=web");
    }

    #[test]
    fn a_canarys_pod_is_not_the_deployments() {
        let owners = json!([{"kind": "ReplicaSet", "name": "web-canary-5d8"}]);
        let metadata = json!({"labels": {"pod-template-hash": "5d8"}, "ownerReferences": owners});
        let pod = Pod::from_json(json!({"metadata": metadata})).unwrap();
        assert!(belongs_to(&pod, WorkloadType::Deployment, "web-canary"));
        assert!(!belongs_to(&pod, WorkloadType::Deployment, "web"));
        assert!(belongs_to(&pod, WorkloadType::Service, "web"));
    }
}
