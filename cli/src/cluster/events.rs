//! A pod's Events, without whatever in them may be secret.
//!
//! An Event's message can hold a probe's output, a hook's command or a URL with a token. No pattern finds every
//! secret, so a message is kept only where Kubernetes words all of it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use podspy_api::Problem;
use podspy_api::text::one_line;
use serde::{Deserialize, Serialize};

use super::{Cluster, Pod};

const MAX_FETCHED: &str = "500";
const MAX_MESSAGE_CHARACTERS: usize = 300;
/// These components word the messages of these reasons from names and numbers alone.
const PLAIN: [(&str, &[&str]); 3] = [
    ("kubelet", &["BackOff", "Evicted", "Killing", "Preempting", "SandboxChanged"]),
    ("default-scheduler", &["FailedScheduling", "Preempted"]),
    ("node-controller", &["NodeNotReady"]),
];
/// Every start of a container has these, and its restarts already tell of that.
const ROUTINE: [&str; 5] = ["Scheduled", "Pulling", "Pulled", "Created", "Started"];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Event {
    pub reason: String,
    pub warning: bool,
    pub container: Option<String>,
    pub count: u32,
    pub last_seen: Option<Timestamp>,
    /// Null where the message may hold text from the app or from the pod's spec.
    pub message: Option<String>,
}

#[derive(Deserialize)]
struct List {
    items: Option<Vec<v1::Event>>,
}

impl Cluster {
    /// Returns the Events that are neither routine nor podspy's own, oldest first.
    pub async fn events_of(&self, pod: &Pod) -> Result<Vec<Event>, Problem> {
        let mut fields = format!("involvedObject.kind=Pod,involvedObject.name={}", pod.name);
        // A StatefulSet's earlier pod had the same name.
        if let Some(uid) = &pod.metadata().uid {
            fields += &format!(",involvedObject.uid={uid}");
        }
        let pairs = [("fieldSelector", fields.as_str()), ("limit", MAX_FETCHED)];
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let list: List = self.get(&format!("/api/v1/namespaces/{}/events?{query}", pod.namespace)).await?;
        let mut events: Vec<_> = list.items.iter().flatten().filter_map(Event::of).collect();
        events.sort_by_key(|event| event.last_seen);
        Ok(joined(events))
    }
}

/// Events that differed only in what was left out of them become one, in the place of the newest.
fn joined(events: Vec<Event>) -> Vec<Event> {
    let mut joined: Vec<Event> = Vec::new();
    for mut event in events {
        let is_same =
            |it: &Event| (&it.reason, &it.container, &it.message) == (&event.reason, &event.container, &event.message);
        if let Some(index) = joined.iter().position(is_same) {
            event.count = event.count.saturating_add(joined.remove(index).count);
        }
        joined.push(event);
    }
    joined
}

impl Event {
    fn of(event: &v1::Event) -> Option<Self> {
        let source = event.source.as_ref().and_then(|source| source.component.as_deref());
        let source = source.or(event.reporting_component.as_deref()).unwrap_or_default();
        let reason = event.reason.as_deref()?;
        if source == "podspy" || ROUTINE.contains(&reason) {
            return None;
        }
        let series = event.series.as_ref();
        let last_seen = series.and_then(|series| series.last_observed_time.as_ref()).or(event.event_time.as_ref());
        // The path is such as `spec.containers{app}`.
        let container = event.involved_object.field_path.as_deref().and_then(|path| path.split(['{', '}']).nth(1));
        Some(Self {
            reason: one_line(reason, MAX_MESSAGE_CHARACTERS),
            warning: event.type_.as_deref() == Some("Warning"),
            container: container.map(str::to_owned),
            count: series.and_then(|series| series.count).or(event.count).unwrap_or(1).unsigned_abs(),
            last_seen: event.last_timestamp.as_ref().map(|time| time.0).or(last_seen.map(|time| time.0)),
            message: safe_message(source, reason, event.message.as_deref().unwrap_or_default()),
        })
    }

    pub fn is_of_startup_probe(&self) -> bool {
        self.message.as_deref().is_some_and(|message| message.starts_with("Startup probe"))
    }

    pub fn is_of_readiness_probe(&self) -> bool {
        self.message.as_deref().is_some_and(|message| message.starts_with("Readiness probe"))
    }

    /// Names the probe, if this says that the kubelet killed a container for failing one.
    pub fn fatal_probe(&self) -> Option<&'static str> {
        let message = self.message.as_deref().filter(|_| self.reason == "Killing")?;
        ["liveness", "startup"].into_iter().find(|probe| message.contains(&format!("failed {probe} probe")))
    }
}

fn safe_message(source: &str, reason: &str, message: &str) -> Option<String> {
    if reason == "Unhealthy" {
        return probe_failure(message);
    }
    let is_plain = PLAIN.iter().any(|(component, reasons)| *component == source && reasons.contains(&reason));
    is_plain.then(|| one_line(message.trim(), MAX_MESSAGE_CHARACTERS))
}

/// Says in our own words which probe failed and how.
fn probe_failure(message: &str) -> Option<String> {
    let probe = ["Liveness", "Readiness", "Startup"].into_iter().find(|probe| message.starts_with(probe))?;
    let status = message.split_once("HTTP probe failed with statuscode: ").and_then(|(_, rest)| rest.get(..3));
    let cause = match status.and_then(|status| status.parse::<u16>().ok()) {
        Some(status) => format!(": status {status}"),
        None if message.contains("connection refused") => ": connection refused".to_owned(),
        None if ["deadline exceeded", "timed out", "i/o timeout"].iter().any(|it| message.contains(it)) => {
            ": it timed out".to_owned()
        }
        None => String::new(),
    };
    Some(format!("{probe} probe failed{cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_are_kubernetes_own_are_kept() {
        let timeout = r#"Liveness probe failed: Get "http://10.0.0.5/up?token=s3cret": context deadline exceeded"#;
        for (source, reason, message, kept) in [
            ("kubelet", "Unhealthy", timeout, Some("Liveness probe failed: it timed out")),
            ("kubelet", "Unhealthy", "Startup probe failed: PASSWORD=s3cret", Some("Startup probe failed")),
            (
                "kubelet",
                "Unhealthy",
                "Readiness probe failed: HTTP probe failed with statuscode: 503",
                Some("Readiness probe failed: status 503"),
            ),
            ("kubelet", "BackOff", "Back-off restarting container app", Some("Back-off restarting container app")),
            ("kubelet", "FailedPostStartHook", "Exec lifecycle hook ([login s3cret]) failed", None),
            ("an-operator", "BackOff", "cannot reach postgres://shop:s3cret@db", None),
        ] {
            assert_eq!(safe_message(source, reason, message).as_deref(), kept, "{message}");
        }
    }
}
