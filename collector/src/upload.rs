//! The routes that pods can reach. They only take: nothing here reads the archive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH};
use axum::routing::put;
use jiff::Timestamp;
use podspy_api::archive::{Entry, MAX_UPLOAD_BYTES, workload_of};
use podspy_api::text::one_line;
use podspy_api::{CaptureId, Kind, Record, State as RecordState};
use tokio::time::timeout;

use crate::identity::Pod;
use crate::limits::Admission;
use crate::pyroscope::Export;
use crate::{Collector, events};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const EVENT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RECORD_BYTES: usize = 256 << 10;
const MALFORMED: &str = "the body is not this capture's finished record and its result";

struct Refusal {
    status: StatusCode,
    outcome: &'static str,
    message: String,
}

fn refusal(status: StatusCode, outcome: &'static str, message: impl ToString) -> Refusal {
    Refusal { status, outcome, message: message.to_string() }
}

type Answer = Result<StatusCode, (StatusCode, String)>;

pub fn router(collector: Arc<Collector>) -> Router {
    let capture = async |State(it): State<Arc<Collector>>, Path(id): Path<CaptureId>, request: Request| {
        it.answer(it.take_capture(id, request).await)
    };
    let history = async |State(it): State<Arc<Collector>>, Path(kind): Path<Kind>, request: Request| {
        it.answer(it.take_history(kind, request).await)
    };
    Router::new()
        .route("/v1/captures/{id}", put(capture))
        .route("/v1/history/{kind}", put(history))
        .with_state(collector)
}

/// Splits an upload into the record and the result, or says why it cannot be.
fn split_upload(id: CaptureId, body: &Bytes) -> Result<(Record, Bytes), String> {
    let end = body.iter().take(MAX_RECORD_BYTES).position(|&byte| byte == b'\n');
    let end = end.ok_or_else(|| format!("no line ends within {} KiB", MAX_RECORD_BYTES >> 10))?;
    let record: Record = serde_json::from_slice(&body[..end]).map_err(|error| one_line(&error.to_string(), 200))?;
    let result = body.slice(end + 1..);
    let expected = if result.is_empty() { RecordState::Failed } else { RecordState::Done };
    if record.id != id || record.state != expected {
        return Err("the record has another id, or a state that does not go with the result".to_owned());
    }
    Ok((record, result))
}

impl Collector {
    fn answer(&self, outcome: Result<&'static str, Refusal>) -> Answer {
        self.metrics.count_upload(outcome.as_ref().copied().unwrap_or_else(|refusal| refusal.outcome));
        outcome.map(|_| StatusCode::NO_CONTENT).map_err(|refusal| (refusal.status, refusal.message))
    }

    /// The body is the record on one line, and then the result. It is acknowledged only once it is stored.
    async fn take_capture(&self, id: CaptureId, request: Request) -> Result<&'static str, Refusal> {
        let (pod, body, _admission) = self.receive(request).await?;
        let (mut record, result) = split_upload(id, &body)
            .map_err(|cause| refusal(StatusCode::BAD_REQUEST, "malformed", format!("{MALFORMED}: {cause}")))?;
        record.archived = true;
        record.bytes = result.len() as u64;
        let entry = Entry {
            namespace: pod.namespace.clone(),
            workload: workload_of(&pod.name).to_owned(),
            pod: pod.name.clone(),
            pod_uid: pod.uid.clone(),
            received_at: Timestamp::now(),
            record,
        };
        let is_new = self.archive.put(&entry, result.clone()).await.map_err(|error| {
            tracing::error!(namespace = pod.namespace, pod = pod.name, %id, "cannot store a capture: {error}");
            self.limits.refund(&pod.uid, body.len() as u64);
            // The pod is not told the error, which may name the bucket.
            refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                "store_failed",
                "the archive cannot be written. The collector's log says why",
            )
        })?;
        // A repeat makes the Event too, since the first upload may have been cut off just here.
        let needs_repeat = self.make_event(&entry).await.is_err_and(|status| is_worth_a_repeat(status, is_new));
        if is_new {
            tracing::info!(namespace = pod.namespace, pod = pod.name, %id, bytes = result.len(), "stored");
            self.retention.note_added(body.len() as u64);
            let is_profile = !result.is_empty() && !entry.record.settings.is_opaque();
            if is_profile && let Some(pyroscope) = &self.pyroscope {
                pyroscope.export(Export::of_capture(pod, &entry.record, result));
            }
        }
        if needs_repeat {
            let message = "the capture is stored, but its Event could not be made. The collector's log says why";
            return Err(refusal(StatusCode::SERVICE_UNAVAILABLE, "no_event", message));
        }
        Ok(if is_new { "stored" } else { "repeated" })
    }

    /// Logs a failure, and returns the status of the API server's answer if there was one.
    async fn make_event(&self, entry: &Entry) -> Result<(), Option<u16>> {
        let (status, cause) = match timeout(EVENT_TIMEOUT, events::report(&self.client, entry)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(kube::Error::Api(status))) => (Some(status.code), status.message),
            Ok(Err(error)) => (None, error.to_string()),
            Err(elapsed) => (None, elapsed.to_string()),
        };
        let id = entry.record.id;
        tracing::warn!(namespace = entry.namespace, pod = entry.pod, %id, "cannot make an Event: {cause}");
        Err(status)
    }

    async fn take_history(&self, kind: Kind, request: Request) -> Result<&'static str, Refusal> {
        let (pod, profile, _admission) = self.receive(request).await?;
        let pyroscope = self.pyroscope.as_ref().filter(|pyroscope| pyroscope.takes_history);
        let pyroscope =
            pyroscope.ok_or_else(|| refusal(StatusCode::NOT_FOUND, "unwanted", "the collector forwards no history"))?;
        pyroscope.export(Export::of_history(pod, kind, profile));
        Ok("history")
    }

    /// Nothing of the body is read before its sender is known and has room.
    async fn receive(&self, request: Request) -> Result<(Pod, Bytes, Admission), Refusal> {
        let (head, body) = request.into_parts();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let pod = self.identities.of(header(AUTHORIZATION).trim_start_matches("Bearer ")).await.map_err(|error| {
            tracing::warn!("cannot review a token: {error}");
            refusal(StatusCode::SERVICE_UNAVAILABLE, "review_failed", "the API server did not review the token")
        })?;
        let pod = pod.ok_or_else(|| {
            refusal(StatusCode::UNAUTHORIZED, "unauthenticated", "the token is not a pod's, for the collector")
        })?;
        let bytes =
            header(CONTENT_LENGTH).parse().ok().filter(|&bytes| bytes <= MAX_UPLOAD_BYTES).ok_or_else(|| {
                refusal(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "too_large",
                    format!("state a length of up to {} MiB", MAX_UPLOAD_BYTES >> 20),
                )
            })?;
        let admission = self.limits.admit(&pod.uid, bytes, Instant::now());
        let admission = admission.map_err(|cause| refusal(StatusCode::TOO_MANY_REQUESTS, "rate_limited", cause))?;
        match timeout(BODY_TIMEOUT, axum::body::to_bytes(body, bytes as usize)).await {
            Ok(Ok(body)) => Ok((pod, body, admission)),
            _ => Err(refusal(StatusCode::REQUEST_TIMEOUT, "cut_short", "the body did not arrive whole in time")),
        }
    }
}

/// Whether to have a capture sent again for the sake of its Event. `status` is the API server's, if it answered.
///
/// A replica whose pod has been deleted loses its token before it ends, and another will do. Any other passing failure
/// gets one repeat, so that an API server which takes no Events does not hold up the archive.
fn is_worth_a_repeat(status: Option<u16>, is_new: bool) -> bool {
    match status {
        Some(401) => true,
        Some(429 | 500..) | None => is_new,
        Some(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn released_records() -> Vec<Value> {
        serde_json::from_str(include_str!("../../api/fixtures/6aef954/captures.json")).unwrap()
    }

    fn upload(record: &Value) -> Result<Value, String> {
        let result = if record["state"] == "done" { "result" } else { "" };
        let id = record["id"].as_str().unwrap().parse().unwrap();
        split_upload(id, &format!("{record}\n{result}").into()).map(|(record, _)| json!(record))
    }

    #[test]
    fn records_of_the_first_release_and_of_a_later_one_are_taken_whole() {
        let mut records = released_records();
        let mut later = records[0].clone();
        later["kind"] = json!("deopts");
        later["settings"]["engine"] = json!("jit-log");
        later["targets"][0]["runtime"] = json!("jvm");
        records.push(later);
        for record in records {
            let mut expected = record.clone();
            for added_since in ["vitals", "findings"] {
                expected[added_since] = json!([]);
            }
            assert_eq!(upload(&record), Ok(expected));
        }
    }

    #[test]
    fn a_capture_is_asked_for_again_only_while_its_event_may_yet_be_made() {
        let statuses = [Some(401), Some(403), Some(503), None];
        assert_eq!(statuses.map(|status| is_worth_a_repeat(status, true)), [true, false, true, true]);
        assert_eq!(statuses.map(|status| is_worth_a_repeat(status, false)), [true, false, false, false]);
    }

    #[test]
    fn a_kind_that_would_leave_its_folder_is_refused_with_the_cause() {
        let mut record = released_records().remove(0);
        record["kind"] = json!("../../other/cpu");
        assert!(upload(&record).unwrap_err().contains("is not a name"));
    }
}
