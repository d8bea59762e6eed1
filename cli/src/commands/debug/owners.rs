//! The commands that stop a pod's workload and restore it, for the user to run or not.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Pod};

/// A pod's owner is a ReplicaSet, and that one's is a Deployment.
const MAX_OWNER_DEPTH: usize = 2;

/// What every kind of workload in the group `apps` has in common.
#[derive(Deserialize)]
struct Workload {
    kind: String,
    metadata: ObjectMeta,
    spec: WorkloadSpec,
}

#[derive(Deserialize)]
struct WorkloadSpec {
    replicas: Option<u64>,
}

/// A command, and the command that undoes it.
struct Step {
    stop: String,
    restore: String,
}

/// Returns the lines to print.
pub async fn how_to_pause(cluster: &Cluster, pod: &Pod) -> Vec<String> {
    let mut workload: Option<Workload> = None;
    for _ in 0..MAX_OWNER_DEPTH {
        let owned = workload.as_ref().map_or(pod.metadata(), |workload| &workload.metadata);
        let Some(owner) = controller_of(owned).filter(|owner| owner.api_version == "apps/v1") else { break };
        let kind = shell_word(&owner.kind).to_lowercase();
        let name = shell_word(&owner.name).to_owned();
        let Ok(read) = cluster.get(&format!("/apis/apps/v1/namespaces/{}/{kind}s/{name}", pod.namespace)).await else {
            return vec![format!("To stop the original, scale down what owns {kind}/{name}, which you may not read.")];
        };
        workload = Some(read);
    }
    let steps = workload.map(|workload| workload.steps(&pod.namespace, &cluster.flags)).unwrap_or_default();
    if steps.is_empty() {
        return vec!["The original has no workload that can be scaled, so only deleting it stops it.".to_owned()];
    }
    let mut lines = vec!["To stop the original:".to_owned()];
    lines.extend(steps.iter().map(|step| format!("  {}", step.stop)));
    lines.push("To restore it:".to_owned());
    lines.extend(steps.iter().rev().map(|step| format!("  {}", step.restore)));
    lines
}

fn controller_of(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

/// Cuts text from the cluster at the first character that a shell might act on.
fn shell_word(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c)).next().unwrap_or_default()
}

/// Returns the value of a label or an annotation as a [`shell_word`], unless that is empty.
fn word_in<'a>(map: &'a Option<BTreeMap<String, String>>, key: &str) -> Option<&'a str> {
    Some(shell_word(map.as_ref()?.get(key)?)).filter(|word| !word.is_empty())
}

impl Workload {
    /// Whatever would scale the workload back up is paused first. `flags` choose the cluster.
    fn steps(&self, namespace: &str, flags: &str) -> Vec<Step> {
        let Some(scaling) = self.scaling_step(namespace, flags) else { return Vec::new() };
        let mut steps = Vec::new();
        steps.extend(self.operator_step(namespace, flags));
        steps.extend(self.gitops_steps(flags));
        steps.push(scaling);
        steps
    }

    fn name(&self) -> &str {
        shell_word(self.metadata.name.as_deref().unwrap_or_default())
    }

    fn replicas(&self) -> u64 {
        self.spec.replicas.unwrap_or(1)
    }

    fn scaling_step(&self, namespace: &str, flags: &str) -> Option<Step> {
        let kubectl = format!("kubectl{flags} -n {namespace}");
        let object = format!("{}/{}", self.kind.to_lowercase(), self.name());
        match self.kind.as_str() {
            "Deployment" | "StatefulSet" | "ReplicaSet" => {
                let scale = |count| format!("{kubectl} scale {object} --replicas={count}");
                Some(Step { stop: scale(0), restore: scale(self.replicas()) })
            }
            // A DaemonSet cannot be scaled, so it is given a selector that no node matches.
            "DaemonSet" => {
                let select = |value: Value| {
                    let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"podspy/paused": value}}}}});
                    format!("{kubectl} patch {object} -p '{patch}'")
                };
                Some(Step { stop: select(json!("true")), restore: select(Value::Null) })
            }
            _ => None,
        }
    }

    /// Pauses OpenShift's Cluster Version Operator, the Operator Lifecycle Manager or another operator.
    fn operator_step(&self, namespace: &str, flags: &str) -> Option<Step> {
        let name = self.name();
        let owner = |kind| self.metadata.owner_references.iter().flatten().find(|owner| owner.kind == kind);
        let mut annotations = self.metadata.annotations.iter().flat_map(BTreeMap::keys);
        let is_in_release = annotations.any(|key| key.starts_with("include.release.openshift.io/"));
        if is_in_release || owner("ClusterVersion").is_some() {
            let entry =
                json!({"kind": self.kind, "group": "apps", "namespace": namespace, "name": name, "unmanaged": true});
            let set_overrides = |overrides: Value| {
                let patch = json!({"spec": {"overrides": overrides}});
                format!("kubectl{flags} patch clusterversion version --type=merge -p '{patch}'")
            };
            return Some(Step {
                stop: set_overrides(json!([entry])) + "  # replaces any other overrides, and blocks upgrades",
                restore: set_overrides(Value::Null),
            });
        }
        if let Some(owner) = owner("ClusterServiceVersion") {
            let scale = |count| {
                let patch = json!([
                    {"op": "test", "path": "/spec/install/spec/deployments/0/name", "value": name},
                    {"op": "add", "path": "/spec/install/spec/deployments/0/spec/replicas", "value": count},
                ]);
                format!("kubectl{flags} -n {namespace} patch csv/{} --type=json -p '{patch}'", shell_word(&owner.name))
            };
            return Some(Step { stop: scale(0), restore: scale(self.replicas()) });
        }
        let owner = controller_of(&self.metadata)?;
        let operator = format!("the operator of {} {}", shell_word(&owner.kind), shell_word(&owner.name));
        Some(Step {
            stop: format!("# pause {operator}, or it will undo this"),
            restore: format!("# resume {operator}"),
        })
    }

    /// Pauses Flux and Argo CD.
    fn gitops_steps(&self, flags: &str) -> Vec<Step> {
        let ObjectMeta { labels, annotations, .. } = &self.metadata;
        let mut steps = Vec::new();
        for (group, resource) in [("kustomize", "kustomization"), ("helm", "helmrelease")] {
            let Some(name) = word_in(labels, &format!("{group}.toolkit.fluxcd.io/name")) else { continue };
            let namespace = word_in(labels, &format!("{group}.toolkit.fluxcd.io/namespace")).unwrap_or_default();
            let flux = |verb| format!("flux{flags} {verb} {resource} {name} -n {namespace}");
            steps.push(Step { stop: flux("suspend"), restore: flux("resume") });
        }
        let tracked = word_in(annotations, "argocd.argoproj.io/tracking-id");
        if let Some(app) = tracked.or_else(|| word_in(labels, "argocd.argoproj.io/instance")) {
            let self_heal = |is_on| format!("argocd app set {app} --self-heal={is_on}  # if it heals itself");
            steps.push(Step { stop: self_heal(false), restore: self_heal(true) });
        }
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops(metadata: Value) -> Vec<String> {
        let workload = json!({"kind": "Deployment", "metadata": metadata, "spec": {"replicas": 2}});
        Workload::deserialize(workload).unwrap().steps("ops", "").into_iter().map(|step| step.stop).collect()
    }

    #[test]
    fn whatever_would_scale_it_back_is_paused_first() {
        let owned =
            |kind| stops(json!({"name": "op", "ownerReferences": [{"kind": kind, "name": "x", "controller": true}]}));
        assert!(
            owned("ClusterVersion")[0]
                .contains(r#"[{"group":"apps","kind":"Deployment","name":"op","namespace":"ops","unmanaged":true}]"#)
        );
        assert!(owned("ClusterServiceVersion")[0].starts_with("kubectl -n ops patch csv/x"));
        assert_eq!(
            owned("Kafka"),
            [
                "# pause the operator of Kafka x, or it will undo this",
                "kubectl -n ops scale deployment/op --replicas=0"
            ]
        );
    }

    #[test]
    fn an_annotation_cannot_add_to_a_command() {
        let metadata = json!({"name": "op", "annotations": {"argocd.argoproj.io/tracking-id": "shop; rm -rf ~"}});
        assert!(stops(metadata)[0].starts_with("argocd app set shop --self-heal=false"));
    }
}
