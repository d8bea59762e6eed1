//! The routes that describe the pod and the sidecar.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use podspy_api::{Problem, Target};
use utoipa::OpenApi;

use super::failure::Failure;
use super::{App, captures, pprof};
use crate::{history, rules};

#[derive(OpenApi)]
#[openapi(
    info(title = "podspy sidecar", description = "Captures profiles of the pod that it runs in."),
    paths(
        targets,
        history,
        rules,
        health,
        metrics,
        captures::list,
        captures::start,
        captures::show,
        captures::delete,
        captures::stop,
        captures::profile,
        pprof::capture
    )
)]
struct Document;

#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct Process {
    #[serde(flatten)]
    target: Target,
    /// Since it started.
    cpu_seconds: f64,
    /// What is resident, with what it shares with other processes.
    memory_bytes: u64,
}

/// Lists the pod's processes.
#[utoipa::path(get, path = "/v1/targets", responses((status = 200, description = "The processes", body = [Process])))]
pub async fn targets(State(capturer): App) -> Result<Json<Vec<Process>>, Failure> {
    let described = capturer.jobs.survey(None).await?.into_iter().filter_map(|process| {
        let (cpu_seconds, memory_bytes) = process.identity.usage()?;
        Some(Process { target: process.target, cpu_seconds, memory_bytes })
    });
    Ok(Json(described.collect()))
}

/// Says what history holds.
#[utoipa::path(get, path = "/v1/history", responses((status = 200, description = "Its state", body = history::Status)))]
pub async fn history(State(capturer): App) -> Json<history::Status> {
    Json(capturer.history.status())
}

/// Lists the rules of `podspy/when`.
#[utoipa::path(get, path = "/v1/rules", responses((status = 200, description = "Their state", body = [rules::Status])))]
pub async fn rules(State(capturer): App) -> Json<Vec<rules::Status>> {
    Json(capturer.rules.status())
}

#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "The server runs")))]
pub async fn health() -> &'static str {
    "ok\n"
}

#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "Metrics, for Prometheus")))]
pub async fn metrics(State(capturer): App) -> Result<impl IntoResponse, Failure> {
    let text = capturer.metrics.render(capturer.running(), capturer.registry.used_bytes());
    let text = text.map_err(|error| Problem::internal("write its metrics", error))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

pub async fn openapi() -> impl IntoResponse {
    Json(Document::openapi())
}
