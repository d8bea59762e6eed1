//! The commands that stop a pod's workload and restore it, for the user to run or not.

use serde_json::{Value, json};

use crate::cluster::{Cluster, Pod};
use crate::{items, text};

pub async fn how_to_pause(cluster: &Cluster, pod: &Pod) -> Vec<String> {
    let mut workload = pod.object.clone();
    // A pod, its ReplicaSet, its Deployment.
    for _ in 0..2 {
        let Some(owner) = controller_of(&workload).filter(|owner| owner["apiVersion"] == "apps/v1") else { break };
        let (kind, name) = (word(&owner["kind"]).to_lowercase(), word(&owner["name"]));
        match cluster.get(&format!("/apis/apps/v1/namespaces/{}/{kind}s/{name}", pod.namespace)).await {
            Ok(object) => workload = object,
            Err(_) => {
                return vec![format!(
                    "To stop the original, scale down what owns {kind}/{name}, which you may not read."
                )];
            }
        }
    }
    let (stop, restore): (Vec<_>, Vec<_>) = steps(&workload, &pod.namespace, &cluster.flags).into_iter().unzip();
    if stop.is_empty() {
        return vec!["The original has no workload that can be scaled, so only deleting it stops it.".to_owned()];
    }
    let indented = |command| format!("  {command}");
    let mut lines = vec!["To stop the original:".to_owned()];
    lines.extend(stop.into_iter().map(indented));
    lines.push("To restore it:".to_owned());
    lines.extend(restore.into_iter().rev().map(indented));
    lines
}

fn controller_of(object: &Value) -> Option<&Value> {
    items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
}

/// Text of an object's, fit to stand in a command.
fn word(value: &Value) -> String {
    text(value).chars().take_while(|&c| c.is_ascii_alphanumeric() || "-._".contains(c)).collect()
}

/// Each command with its undoing. What would scale the workload back comes first.
fn steps(workload: &Value, namespace: &str, flags: &str) -> Vec<(String, String)> {
    let (metadata, kind) = (&workload["metadata"], word(&workload["kind"]));
    let (name, replicas) = (word(&metadata["name"]), workload["spec"]["replicas"].as_u64().unwrap_or(1));
    let (kubectl, object) = (format!("kubectl{flags} -n {namespace}"), format!("{}/{name}", kind.to_lowercase()));
    let own_step = match kind.as_str() {
        "Deployment" | "StatefulSet" | "ReplicaSet" => {
            [0, replicas].map(|count| format!("{kubectl} scale {object} --replicas={count}"))
        }
        "DaemonSet" => [json!("true"), Value::Null].map(|value| {
            let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"podspy/paused": value}}}}});
            format!("{kubectl} patch {object} -p '{patch}'")
        }),
        _ => return Vec::new(),
    };

    let mut steps = Vec::new();
    let owners = items(&metadata["ownerReferences"]);
    let mut annotations = metadata["annotations"].as_object().into_iter().flatten();
    if owners.iter().any(|owner| owner["kind"] == "ClusterVersion")
        || annotations.any(|(key, _)| key.starts_with("include.release.openshift.io/"))
    {
        let entry = json!({"kind": kind, "group": "apps", "namespace": namespace, "name": name, "unmanaged": true});
        let patch = |overrides| {
            format!(
                "kubectl{flags} patch clusterversion version --type=merge -p '{}'",
                json!({"spec": {"overrides": overrides}})
            )
        };
        steps.push((
            patch(json!([entry])) + "  # replaces any other overrides, and blocks upgrades",
            patch(Value::Null),
        ));
    } else if let Some(owner) = owners.iter().find(|owner| owner["kind"] == "ClusterServiceVersion") {
        let patch = |count| {
            let patch = json!([
                {"op": "test", "path": "/spec/install/spec/deployments/0/name", "value": name},
                {"op": "add", "path": "/spec/install/spec/deployments/0/spec/replicas", "value": count},
            ]);
            format!("{kubectl} patch csv/{} --type=json -p '{patch}'", word(&owner["name"]))
        };
        steps.push((patch(0), patch(replicas)));
    } else if let Some(owner) = controller_of(workload) {
        let owner = format!("the operator of {} {}", word(&owner["kind"]), word(&owner["name"]));
        steps.push((format!("# pause {owner}, or it will undo this"), format!("# resume {owner}")));
    }
    for (group, resource) in [("kustomize", "kustomization"), ("helm", "helmrelease")] {
        let [name, namespace] =
            ["name", "namespace"].map(|key| word(&metadata["labels"][format!("{group}.toolkit.fluxcd.io/{key}")]));
        steps.extend((!name.is_empty()).then(|| {
            ["suspend", "resume"].map(|verb| format!("flux{flags} {verb} {resource} {name} -n {namespace}")).into()
        }));
    }
    let tracked = [
        &metadata["annotations"]["argocd.argoproj.io/tracking-id"],
        &metadata["labels"]["argocd.argoproj.io/instance"],
    ];
    if let Some(app) = tracked.map(word).into_iter().find(|app| !app.is_empty()) {
        let set = |heals| format!("argocd app set {app} --self-heal={heals}  # if it heals itself");
        steps.push((set(false), set(true)));
    }
    steps.push(own_step.into());
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops(metadata: Value) -> Vec<String> {
        let workload = json!({"kind": "Deployment", "metadata": metadata, "spec": {"replicas": 2}});
        steps(&workload, "ops", "").into_iter().map(|(stop, _)| stop).collect()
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
