//! Debugs a copy of the pod. The original is never changed.

use http::Method;
use podspy_api::json::items;
use podspy_api::{Code, Problem};
use podspy_inject::{COPY_LABEL, debug_copy};
use serde::de::IgnoredAny;
use serde_json::json;

use super::session::Session;
use super::{owners, relay};
use crate::cluster::{Cluster, Pod, ephemeral};
use crate::interrupt;
use crate::terminal::{complain, say};

/// The copy gets this much more memory than the app, for Delve and for a build without optimisation.
const EXTRA_MEMORY_BYTES: u64 = 1 << 30;
/// The copy's deadline allows this long between its creation and the start of the session.
const START_SECONDS: u64 = 300;
/// Of these kinds of volume, each pod has its own.
const PRIVATE_VOLUMES: [&str; 8] =
    ["emptyDir", "configMap", "secret", "projected", "downwardAPI", "ephemeral", "image", "gitRepo"];
const STOPPED_NOTICE: &str = "The copy is stopped at its entry, and has no probes. It has none of the original's \
                              labels, so no Service or NetworkPolicy selects it by them.";
const TWIN_NOTICE: &str = "Once it is continued two will be running, with one identity. If they elect a leader, the \
                           copy waits for the original.";

pub async fn debug(session: Session<'_>) -> Result<(), Problem> {
    let Session { cluster, pod: original, stop, .. } = &session;
    let pods_path = format!("/api/v1/namespaces/{}/pods", original.namespace);
    let manifest = interrupt::unless(stop, dry_run(&session, &pods_path)).await?;
    let mut notices = Vec::new();
    if !session.is_tracing() {
        notices.push(STOPPED_NOTICE.to_owned());
    }
    notices.push(TWIN_NOTICE.to_owned());
    notices.extend(owners::how_to_pause(cluster, original).await);
    delete_ended_copies(cluster, &pods_path).await;
    let others = other_containers(&manifest);
    if !others.is_empty() {
        let others = others.join(", ");
        say(format!("The copy also runs the original's other containers, and does not stop them: {others}."));
    }

    let copy = Pod::from_json(cluster.send(Method::POST, &pods_path, Some(manifest.json())).await?)?;
    say(format!("Created pod {}, a copy of {}.", copy.name, original.name));
    // Another webhook may have put a container of its own first, so the name comes from our manifest.
    let debugger = debugger_of(&manifest);
    let outcome = match interrupt::unless(stop, ephemeral::wait_until_running(cluster, &copy, debugger)).await {
        Ok(running) => relay::run(&session, &running, debugger, &notices).await.map(drop),
        Err(problem) => Err(problem),
    };
    match cluster.send(Method::DELETE, &copy.path(), Some(&json!({"gracePeriodSeconds": 1}))).await {
        Ok(IgnoredAny) => say(format!("Deleted pod {}.", copy.name)),
        Err(problem) => {
            complain(Some(&format!("pod {} stops by itself, but could not be deleted", copy.name)), &problem)
        }
    }
    outcome
}

/// Returns the copy's manifest, once the API server has accepted it in a dry run.
async fn dry_run(session: &Session<'_>, pods_path: &str) -> Result<Pod, Problem> {
    let Session { cluster, pod, visit, config, options, .. } = session;
    if pod.spec().host_pid == Some(true) {
        let message = "with hostPID the debugger would see every process of the node. Remove it.";
        return Err(Problem::new(Code::Refused, message));
    }
    if !options.share_volumes
        && let Some(volume) = shared_volume(pod)
    {
        let message = format!(
            "the copy would write to the volume {volume} beside the original, which can ruin its data. If that is \
             safe, add --share-volumes."
        );
        return Err(Problem::new(Code::Refused, message));
    }
    cluster.require_port_forward(&pod.namespace, None).await?;
    let namespace = cluster.namespace_or_unlabelled(&pod.namespace).await;
    let deadline_seconds = options.duration.as_secs() + START_SECONDS;
    let try_with = async |extra_memory| {
        let manifest = debug_copy(pod.json(), visit, deadline_seconds, extra_memory, &namespace, config);
        cluster.send::<IgnoredAny>(Method::POST, &format!("{pods_path}?dryRun=All"), Some(&manifest)).await?;
        Pod::from_json(manifest)
    };
    match try_with(EXTRA_MEMORY_BYTES).await {
        // A LimitRange or a quota may not allow the extra memory.
        Err(problem) if problem.code == Code::Refused => {
            let manifest = try_with(0).await?;
            say("The namespace allows the copy no more memory than the app has, which may be short with Delve.");
            Ok(manifest)
        }
        outcome => outcome,
    }
}

fn debugger_of(copy: &Pod) -> &str {
    copy.spec().containers.first().map_or("", |container| &container.name)
}

/// Leaves out the first init container, which installs Delve, and the first two others: the debugger and the app.
fn other_containers(copy: &Pod) -> Vec<&str> {
    let init_containers = copy.spec().init_containers.iter().flatten().skip(1);
    init_containers.chain(copy.spec().containers.iter().skip(2)).map(|container| container.name.as_str()).collect()
}

/// Returns the name of a volume that both the copy and the original would write to.
fn shared_volume(pod: &Pod) -> Option<&str> {
    // The volumes are read as raw JSON, so that a kind that is newer than this code counts as shared.
    items(&pod.json()["spec"]["volumes"]).iter().find_map(|volume| {
        let is_shared = volume.as_object()?.iter().any(|(kind, source)| {
            source.is_object() && !PRIVATE_VOLUMES.contains(&kind.as_str()) && source["readOnly"] != true
        });
        volume["name"].as_str().filter(|name| is_shared && is_written(pod, name))
    })
}

fn is_written(pod: &Pod, volume: &str) -> bool {
    pod.containers().any(|container| {
        let mut mounts = container.volume_mounts.iter().flatten();
        let mut devices = container.volume_devices.iter().flatten();
        mounts.any(|mount| mount.name == volume && mount.read_only != Some(true))
            || devices.any(|device| device.name == volume)
    })
}

/// A copy whose plugin was killed stops by itself, but has no right to delete its own pod.
async fn delete_ended_copies(cluster: &Cluster, pods_path: &str) {
    for copy in cluster.list_pods(pods_path, COPY_LABEL).await.unwrap_or_default() {
        let debugger = copy.container_state(debugger_of(&copy));
        let has_ended = copy.has_ended() || debugger.is_some_and(|state| state.terminated.is_some());
        if has_ended && cluster.send::<IgnoredAny>(Method::DELETE, &copy.path(), None).await.is_ok() {
            say(format!("Deleted pod {}, a copy that had ended.", copy.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn any_volume_that_is_not_known_to_be_private_counts_as_shared() {
        let is_shared = |(kind, source): (&str, Value)| {
            let containers = [json!({"volumeMounts": [{"name": "data"}]})];
            let spec = json!({"containers": containers, "volumes": [{"name": "data", kind: source}]});
            shared_volume(&Pod::from_json(json!({"spec": spec})).unwrap()).is_some()
        };
        let volumes =
            [("csi", json!({})), ("azureFile", json!({})), ("nfs", json!({"readOnly": true})), ("emptyDir", json!({}))];
        assert_eq!(volumes.map(is_shared), [true, true, false, false]);
        assert!(is_shared(("ofANewerKubernetes", json!({}))));
    }
}
