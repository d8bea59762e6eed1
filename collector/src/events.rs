//! Tells each outcome as an Event on its pod.

use k8s_openapi::api::core::v1::Event;
use kube::api::PostParams;
use kube::{Api, Client};
use podspy_api::archive::Entry;
use podspy_api::text::one_line;
use podspy_api::{Code, Record, Trigger};
use podspy_profile::printable;
use serde_json::json;

/// The first finding may take this much of a message, and the capture's own part the other amount.
const FINDING_CHARACTERS: usize = 500;
const CAPTURE_CHARACTERS: usize = 700;
/// So many further findings are named by their codes.
const MAX_CODES: usize = 4;
/// An Event's name takes this much of the pod's, which leaves room for the capture's id.
const NAME_CHARACTERS: usize = 200;

/// The Event is named after the capture, so a repeated upload makes no second one.
pub async fn report(client: &Client, entry: &Entry) -> Result<(), kube::Error> {
    let Entry { namespace, pod, pod_uid, record, received_at, .. } = entry;
    let id = record.id;
    let stem: String = pod.chars().take(NAME_CHARACTERS).collect();
    let event = json!({
        "metadata": {"name": format!("{}.podspy-{id}", stem.trim_end_matches(['.', '-']))},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod, "uid": pod_uid},
        "type": if is_warning(record) { "Warning" } else { "Normal" },
        "reason": if record.error.is_none() { "ProfileCaptured" } else { "ProfileFailed" },
        "message": message(namespace, pod, record),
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

fn is_warning(record: &Record) -> bool {
    !record.findings.is_empty() || record.error.as_ref().is_some_and(|error| error.code != Code::Idle)
}

/// The record is the pod's own word, so its text is cut and escaped.
fn message(namespace: &str, pod: &str, record: &Record) -> String {
    let (id, kind) = (record.id, record.kind);
    let cause = match &record.trigger {
        Trigger::Rule { rule, container, cause } => format!("by the rule {rule} (in container {container}, {cause})"),
        other => format!("by {}", other.author()),
    };
    let outcome = match &record.error {
        None => format!("Fetch it: kubectl podspy -n {namespace} get {pod} {id}"),
        Some(error) => format!("{}: {error}", error.code),
    };
    let capture = shortened(&format!("{kind} capture {id}, {}. {outcome}", shortened(&cause, 250)), CAPTURE_CHARACTERS);
    let Some((first, others)) = record.findings.split_first() else { return capture };
    let codes: Vec<_> = others.iter().take(MAX_CODES).map(|finding| finding.code.to_string()).collect();
    let also = if codes.is_empty() { String::new() } else { format!(" Also found: {}.", codes.join(", ")) };
    format!("{}{also} From the {capture}", shortened(&first.line(), FINDING_CHARACTERS))
}

/// Escaping comes first, since it makes text longer.
fn shortened(text: &str, characters: usize) -> String {
    one_line(&printable(text), characters)
}

#[cfg(test)]
mod tests {
    use podspy_api::{Finding, FindingCode};

    use super::*;

    fn record_with(findings: &[(FindingCode, &str)]) -> Record {
        let mut record =
            Record::begin("3n70jtmjxi".parse().unwrap(), <_>::default(), Trigger::Http, jiff::Timestamp::UNIX_EPOCH);
        let finding = |&(code, message): &(_, &str)| Finding { code, container: None, message: message.to_owned() };
        record.findings = findings.iter().map(finding).collect();
        record
    }

    #[test]
    fn a_finding_leads_the_message_and_makes_it_a_warning() {
        let healthy = record_with(&[]);
        let capture = "cpu capture 3n70jtmjxi, by http. Fetch it: kubectl podspy -n shop get web 3n70jtmjxi";
        assert_eq!((message("shop", "web", &healthy).as_str(), is_warning(&healthy)), (capture, false));

        let ill = record_with(&[(FindingCode::CpuThrottled, "It was throttled."), (FindingCode::GcHeavy, "GC.")]);
        let expected = format!("Finding: It was throttled. Also found: gc_heavy. From the {capture}");
        assert_eq!((message("shop", "web", &ill), is_warning(&ill)), (expected, true));
    }

    #[test]
    fn whatever_a_pod_sends_is_one_short_printable_line_that_ends_in_the_command() {
        let text = "\u{1b}[2J\n\u{202e}".repeat(1000);
        let message = message("shop", "web", &record_with(&[(FindingCode::Unknown, text.as_str()); 100]));
        assert!(message.len() < 700 && message.ends_with("get web 3n70jtmjxi"), "{message}");
        assert!(message.chars().all(|character| character == ' ' || character.is_ascii_graphic()), "{message}");
    }
}
