//! Debugs a copy of the pod. The original is never changed.

use http::Method;
use podspy_api::{Code, Problem};
use podspy_inject::{COPY_LABEL, debug_copy};
use serde_json::{Value, json};

use super::{Debugging, owners};
use crate::cluster::Pod;
use crate::reach::ephemeral;
use crate::terminal::{complain, say};
use crate::{interrupt, items, text};

/// For Delve, and a build without optimisation.
const MORE_MEMORY: u64 = 1 << 30;
/// Between the copy's creation and the session's start.
const START_SECONDS: u64 = 300;
/// The kinds of which each pod has its own.
const PRIVATE_VOLUMES: [&str; 8] =
    ["emptyDir", "configMap", "secret", "projected", "downwardAPI", "ephemeral", "image", "gitRepo"];

pub async fn debug(debugging: Debugging<'_>) -> Result<(), Problem> {
    let Debugging { cluster, pod: original, stop, .. } = &debugging;
    let pods = format!("/api/v1/namespaces/{}/pods", original.namespace);
    let manifest = interrupt::unless(stop, rehearse(&debugging, &pods)).await?;
    let mut terms = vec![
        "The copy is stopped at its entry, and has no probes. It has none of the original's labels, so no Service or NetworkPolicy selects it by them.".to_owned(),
        "Once it is continued two will be running, with one identity. If they elect a leader, the copy waits for the original.".to_owned(),
    ];
    terms.extend(owners::how_to_pause(cluster, original).await);
    sweep(&debugging, &pods).await;
    let others = other_containers(&manifest);
    if !others.is_empty() {
        say(format!(
            "The copy also runs the original's other containers, and does not stop them: {}.",
            others.join(", ")
        ));
    }

    let copy = Pod::new(cluster.send(Method::POST, &pods, Some(&manifest)).await?);
    say(format!("Created pod {}, a copy of {}.", copy.name, original.name));
    let name = text(&manifest["spec"]["containers"][0]["name"]);
    let outcome = async {
        let running = interrupt::unless(stop, ephemeral::wait_until_running(cluster, &copy, name)).await?;
        debugging.relay(&running, name, &terms).await
    };
    let outcome = outcome.await;
    match cluster.send(Method::DELETE, &copy.path(), Some(&json!({"gracePeriodSeconds": 1}))).await {
        Ok(_) => say(format!("Deleted pod {}.", copy.name)),
        Err(problem) => {
            complain(Some(&format!("pod {} stops by itself, but could not be deleted", copy.name)), &problem)
        }
    }
    outcome.map(drop)
}

async fn rehearse(debugging: &Debugging<'_>, pods: &str) -> Result<Value, Problem> {
    let Debugging { cluster, pod, visit, config, options, .. } = debugging;
    if pod.object["spec"]["hostPID"] == true {
        return Err(Problem::new(
            Code::Refused,
            "with hostPID the debugger would see every process of the node. Remove it.",
        ));
    }
    if let Some(volume) = shared_volume(pod).filter(|_| !options.share_volumes) {
        let message = format!(
            "the copy would write to the volume {volume} beside the original, which can ruin its data. If that is safe, add --share-volumes."
        );
        return Err(Problem::new(Code::Refused, message));
    }
    cluster.require_port_forward(&pod.namespace, None).await?;
    let namespace = cluster.namespace_settings(&pod.namespace).await;
    let design = |more_memory| {
        debug_copy(&pod.object, visit, options.duration.as_secs() + START_SECONDS, more_memory, &namespace, config)
    };
    let try_out = async |manifest: Value| {
        cluster.send(Method::POST, &format!("{pods}?dryRun=All"), Some(&manifest)).await.map(|_| manifest)
    };
    match try_out(design(MORE_MEMORY)).await {
        // A LimitRange or a quota may not allow it.
        Err(problem) if problem.code == Code::Refused => {
            let manifest = try_out(design(0)).await?;
            say("The namespace allows the copy no more memory than the app has, which may be short with Delve.");
            Ok(manifest)
        }
        outcome => outcome,
    }
}

/// All but the installer, the debugger and the app's own.
fn other_containers(copy: &Value) -> Vec<&str> {
    let after = |list, own| items(&copy["spec"][list]).iter().skip(own);
    after("initContainers", 1).chain(after("containers", 2)).map(|container| text(&container["name"])).collect()
}

fn shared_volume(pod: &Pod) -> Option<&str> {
    let containers = ["containers", "initContainers"].into_iter().flat_map(|list| items(&pod.object["spec"][list]));
    let uses: Vec<_> =
        containers.flat_map(|it| [items(&it["volumeMounts"]), items(&it["volumeDevices"])]).flatten().collect();
    items(&pod.object["spec"]["volumes"]).iter().find_map(|volume| {
        let is_written = uses.iter().any(|mount| mount["name"] == volume["name"] && mount["readOnly"] != true);
        let is_shared = volume.as_object()?.iter().any(|(kind, source)| {
            source.is_object() && !PRIVATE_VOLUMES.contains(&kind.as_str()) && source["readOnly"] != true
        });
        volume["name"].as_str().filter(|_| is_written && is_shared)
    })
}

/// A copy whose plugin was killed stops by itself, but has no right to delete its own record.
async fn sweep(Debugging { cluster, .. }: &Debugging<'_>, pods: &str) {
    for copy in cluster.list(pods, COPY_LABEL).await.unwrap_or_default().into_iter().map(Pod::new) {
        let debugger = text(&copy.object["spec"]["containers"][0]["name"]);
        let has_ended = copy.has_ended() || copy.container_status(debugger)["state"]["terminated"].is_object();
        if has_ended && cluster.send(Method::DELETE, &copy.path(), None).await.is_ok() {
            say(format!("Deleted pod {}, a copy that had ended.", copy.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_volume_that_is_not_known_to_be_private_counts_as_shared() {
        let is_shared = |(kind, source): (&str, Value)| {
            let containers = [json!({"volumeMounts": [{"name": "data"}]})];
            let spec = json!({"containers": containers, "volumes": [{"name": "data", kind: source}]});
            shared_volume(&Pod::new(json!({"spec": spec}))).is_some()
        };
        let volumes =
            [("csi", json!({})), ("azureFile", json!({})), ("nfs", json!({"readOnly": true})), ("emptyDir", json!({}))];
        assert_eq!(volumes.map(is_shared), [true, true, false, false]);
    }
}
