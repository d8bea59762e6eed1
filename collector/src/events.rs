//! Tells each outcome as an Event on its pod.

use k8s_openapi::api::core::v1::Event;
use kube::api::PostParams;
use kube::{Api, Client};
use podspy_api::archive::Entry;
use podspy_api::text::one_line;
use podspy_api::{Code, Trigger};
use serde_json::json;

const MESSAGE_CHARACTERS: usize = 700;
/// An Event's name takes this much of the pod's, which leaves room for the capture's id.
const NAME_CHARACTERS: usize = 200;

/// The Event is named after the capture, so a repeated upload makes no second one.
pub async fn report(client: &Client, entry: &Entry) -> Result<(), kube::Error> {
    let Entry { namespace, pod, pod_uid, record, received_at, .. } = entry;
    let (id, kind) = (record.id, record.kind);
    let cause = match &record.trigger {
        Trigger::Rule { rule, container, cause } => format!("by the rule {rule} (in container {container}, {cause})"),
        other => format!("by {}", other.author()),
    };
    let (reason, outcome) = match &record.error {
        None => ("ProfileCaptured", format!("Fetch it: kubectl podspy -n {namespace} get {pod} {id}")),
        Some(error) => ("ProfileFailed", format!("{}: {error}", error.code)),
    };
    let is_warning = record.error.as_ref().is_some_and(|error| error.code != Code::Idle);
    let stem: String = pod.chars().take(NAME_CHARACTERS).collect();
    let event = json!({
        "metadata": {"name": format!("{}.podspy-{id}", stem.trim_end_matches(['.', '-']))},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod, "uid": pod_uid},
        "type": if is_warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": one_line(&format!("{kind} capture {id}, {}. {outcome}", one_line(&cause, 250)), MESSAGE_CHARACTERS),
        "source": {"component": "podspy"},
        "firstTimestamp": received_at,
        "lastTimestamp": received_at,
        "count": 1,
    });
    let event: Event = serde_json::from_value(event).map_err(kube::Error::SerdeError)?;
    match Api::<Event>::namespaced(client.clone(), namespace).create(&PostParams::default(), &event).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        outcome => outcome.map(drop),
    }
}
