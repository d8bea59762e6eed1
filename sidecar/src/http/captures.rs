//! `/v1/captures`.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, RawQuery, State};
use axum::http::header::{LOCATION, USER_AGENT};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use jiff::Timestamp;
use podspy_api::compat::Reader;
use podspy_api::text::{tidy, unknown};
use podspy_api::{CaptureId, Code, Problem, Record, Settings, Trigger};
use podspy_profile::{Format, Output};
use tokio::time::timeout;

use super::app::{App, Client, query_pairs};
use super::download::{self, Download};
use super::failure::Failure;
use crate::base::{config, new_capture_id};
use crate::capture::Started;
use crate::store::Registry;

pub const MAX_BODY_BYTES: usize = 16 << 10;
/// An annotation usually reaches the pod within a second.
const USUAL_DELAY: Duration = Duration::from_secs(1);
const FIRST_CAPTURE_WAIT: Duration = Duration::from_secs(5);
const NEW_ID_WAIT: Duration = Duration::from_secs(15);
/// At worst an annotation comes with the kubelet's periodic sync. The rest allows for clocks that differ.
const MAX_DELAY_SECONDS: u64 = 180;

type Name = Result<Path<String>, PathRejection>;

/// Lists the captures, newest first.
#[utoipa::path(get, path = "/v1/captures", responses((status = 200, description = "The records", body = [Record])))]
pub async fn list(State(app): State<App>, Client(reader): Client) -> Json<Vec<Record>> {
    Json(app.registry.list().into_iter().filter_map(|record| reader.adapt_record(record)).collect())
}

/// Starts a capture. Its settings come as JSON, in the query, or both.
#[utoipa::path(post, path = "/v1/captures", request_body = Option<Settings>, responses(
    (status = 202, description = "It has started", body = Record, headers(("Location" = String))),
    (status = "default", description = "It has not", body = Failure, content_type = "application/problem+json")))]
pub async fn start(
    State(app): State<App>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Failure> {
    let body = body.map_err(|rejection| {
        let message = format!(
            "cannot read the body ({rejection}). Send settings alone, in at most {} KiB.",
            MAX_BODY_BYTES >> 10
        );
        Failure::new(rejection.status(), Problem::new(Code::BadRequest, message))
    })?;
    let mut pairs = query_pairs(query.as_deref());
    pairs.extend(body_pairs(&String::from_utf8_lossy(&body))?);
    let mut record = Record::begin(new_capture_id(), Settings::from_pairs(pairs)?, Trigger::Http, Timestamp::now());
    let is_plugin = headers.get(USER_AGENT).is_some_and(|name| name.as_bytes().starts_with(b"kubectl-podspy/"));
    record.client = is_plugin.then(|| "plugin".to_owned());
    let Started { record, stored } = app.captures.start_record(record)?;
    if let Ok(Err(problem)) = stored.await {
        app.registry.remove(record.id);
        return Err(problem.into());
    }
    Ok((StatusCode::ACCEPTED, [(LOCATION, format!("/v1/captures/{}", record.id))], Json(record)).into_response())
}

/// Tells JSON from text by the content, since `curl -d` calls everything a form.
fn body_pairs(body: &str) -> Result<Vec<(String, String)>, Problem> {
    if tidy(body).starts_with(['{', '[']) {
        let object = serde_json::from_str(tidy(body)).map_err(|error| {
            Problem::bad_setting(format!(
                r#"the body is not a JSON object ({error}). Send {{"kind":"cpu","duration":"30s"}}."#
            ))
        })?;
        return Ok(Settings::json_pairs(object).collect());
    }
    Ok(Settings::text_pairs(body)?.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// Shows one record.
#[utoipa::path(get, path = "/v1/captures/{id}", params(("id" = String, Path, description = "An id, or `latest`")), responses(
    (status = 200, description = "The record", body = Record),
    (status = "default", description = "There is none", body = Failure, content_type = "application/problem+json")))]
pub async fn show(State(app): State<App>, Client(reader): Client, name: Name) -> Result<Json<Record>, Failure> {
    Ok(Json(adapt(reader, find(&app.registry, name).await?)?))
}

/// Removes a capture, and stops it if it runs.
#[utoipa::path(delete, path = "/v1/captures/{id}", params(("id" = String, Path, description = "An id, or `latest`")), responses(
    (status = 204, description = "It is gone"),
    (status = "default", description = "There is none", body = Failure, content_type = "application/problem+json")))]
pub async fn delete(State(app): State<App>, name: Name) -> Result<StatusCode, Failure> {
    let id = find(&app.registry, name).await?.id;
    app.registry.remove(id);
    app.registry.store.flush().await;
    tracing::info!(%id, "capture deleted");
    Ok(StatusCode::NO_CONTENT)
}

/// Ends a capture now, and keeps what it has.
#[utoipa::path(post, path = "/v1/captures/{id}/stop", params(("id" = String, Path, description = "An id, or `latest`")), responses(
    (status = 200, description = "The finished record", body = Record),
    (status = "default", description = "There is none", body = Failure, content_type = "application/problem+json")))]
pub async fn stop(State(app): State<App>, Client(reader): Client, name: Name) -> Result<Json<Record>, Failure> {
    let id = find(&app.registry, name).await?.id;
    app.registry.stop(id);
    Ok(Json(adapt(reader, finished(&app.registry, id).await?)?))
}

/// Sends the result, waiting for it if need be.
#[utoipa::path(get, path = "/v1/captures/{id}/profile", params(
    ("id" = String, Path, description = "An id, or `latest`"),
    ("format" = Option<String>, Query, description = "`svg` by default, `raw` for a trace or a text dump, or `jfr` for a JVM's own recording"),
    ("sample" = Option<String>, Query, description = "The sample type to show, such as `alloc_space`"),
    ("base" = Option<String>, Query, description = "The id of a capture to compare with"),
    ("absolute" = Option<bool>, Query, description = "Leaves the base unscaled"),
    ("top" = Option<u32>, Query, description = "How many rows `text` lists"),
    ("own" = Option<bool>, Query, description = "Lists only the app's own functions in `text`"),
    ("sort" = Option<String>, Query, description = "Ranks the functions in `text` by `self` or by `total`"),
    ("by" = Option<String>, Query, description = "Splits the total in `text` by a label, such as `thread`"),
    ("idle" = Option<bool>, Query, description = "False leaves out idle threads"),
    ("state" = Option<String>, Query, description = "Keeps threads in this state, in which `*` is any text"),
    ("thread" = Option<String>, Query, description = "Keeps threads of this name, in which `*` is any text"),
    ("only" = Option<String>, Query, description = "Keeps samples with a label, as in `container=web`. `pid=7` chooses among JFR recordings"),
    ("lines" = Option<bool>, Query, description = "Tells a function's lines apart")), responses(
    (status = 200, description = "The result"),
    (status = "default", description = "The capture's own error, among others", body = Failure, content_type = "application/problem+json")))]
pub async fn profile(
    State(app): State<App>,
    name: Name,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let mut pairs = query_pairs(query.as_deref());
    let download = Download::take_from(&mut pairs)?;
    // A flame graph keeps its zoom and its search in these, and a browser sends them on a reload.
    if let Some((key, _)) = pairs.iter().find(|(key, _)| !["x", "y", "s"].contains(&key.as_str())) {
        return Err(unknown("parameter", key, &download::KEYS).into());
    }
    let is_latest = name.as_ref().is_ok_and(|Path(name)| name.eq_ignore_ascii_case("latest"));
    let record = find(&app.registry, name).await?;
    let output = download.output(&record.settings, Output::As(Format::Svg))?;
    // In a browser the URL holds the view, and must go on naming this capture.
    if is_latest && headers.contains_key("sec-fetch-dest") {
        let path = format!("/v1/captures/{}/profile?{}", record.id, query.unwrap_or_default());
        return Ok(Redirect::to(&path).into_response());
    }
    let record = finished(&app.registry, record.id).await?;
    if let Some(problem) = record.error {
        return Err(problem.into());
    }
    Ok(download.send(&app, record, output).await?)
}

fn adapt(reader: Reader, record: Record) -> Result<Record, Problem> {
    let (id, kind) = (record.id, record.kind);
    reader.adapt_record(record).ok_or_else(|| {
        let message = format!(
            "capture {id} is of kind={kind}, which the first release of kubectl podspy cannot read. Upgrade the plugin. \
             Any other client need only send a User-Agent header."
        );
        Problem::new(Code::WrongKind, message)
    })
}

pub async fn finished(registry: &Registry, id: CaptureId) -> Result<Record, Problem> {
    registry
        .finished(id)
        .await
        .ok_or_else(|| Problem::new(Code::UnknownCapture, format!("capture {id} was deleted while it ran.")))
}

async fn find(registry: &Registry, name: Name) -> Result<Record, Problem> {
    let name = name.map(|Path(name)| name).unwrap_or_default();
    if name.eq_ignore_ascii_case("latest") {
        return find_latest(registry).await;
    }
    let id: CaptureId = name.parse()?;
    let may_be_coming =
        id.age_seconds(Timestamp::now()).unsigned_abs() < MAX_DELAY_SECONDS && !registry.was_removed(id);
    let wait = if may_be_coming { config::shortened(NEW_ID_WAIT) } else { Duration::ZERO };
    timeout(wait, registry.wait_for(|| registry.get(id))).await.map_err(|_| {
        let cause = match may_be_coming {
            true => "The kubelet can take a minute to pass a request on, so try again, and check that this is the pod you annotated",
            false => "It was deleted, dropped to make room, or taken in another pod. GET /v1/captures lists those that are here",
        };
        Problem::new(Code::UnknownCapture, format!("there is no capture {id}. {cause}."))
    })
}

/// `kubectl annotate; curl latest` must not be given the capture before.
async fn find_latest(registry: &Registry) -> Result<Record, Problem> {
    let known = registry.latest();
    let wait = match &known {
        None => config::shortened(FIRST_CAPTURE_WAIT),
        Some(_) => USUAL_DELAY,
    };
    let is_newer = |record: &Record| known.as_ref().is_none_or(|known| known.id != record.id);
    let newer = timeout(wait, registry.wait_for(|| registry.latest().filter(is_newer))).await;
    newer.ok().or_else(|| registry.latest()).or_else(|| registry.list().into_iter().next()).ok_or_else(|| {
        let message = "this pod has no capture yet. Start one with kubectl annotate pod NAME podspy/capture=30s, or POST /v1/captures.";
        Problem::new(Code::UnknownCapture, message)
    })
}
