//! The routes that describe the pod and the sidecar.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use podspy_api::attach::Access;
use podspy_api::{Problem, Target, Trigger};
use podspy_procinfo::processes::user_of;
use utoipa::OpenApi;

use super::app::{App, Client};
use super::failure::Failure;
use super::{captures, forecast, pprof, vitals};
use crate::base::consent::Consent;
use crate::history;
use crate::triggers::rules;

#[derive(OpenApi)]
#[openapi(
    info(title = "podspy sidecar", description = "Captures profiles of the pod that it runs in."),
    paths(
        targets,
        history,
        rules,
        health,
        metrics,
        vitals::vitals,
        forecast::forecast,
        captures::list,
        captures::start,
        captures::show,
        captures::delete,
        captures::stop,
        captures::profile,
        pprof::scrape,
        pprof::capture
    )
)]
struct Document;

#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct Process {
    #[serde(flatten)]
    target: Target,
    /// The CPU time that it has used since it started.
    cpu_seconds: f64,
    /// Its resident memory, with what it shares with other processes.
    memory_bytes: u64,
    /// Its user, and whether the sidecar could attach to it.
    #[schema(required = false)]
    access: Access,
}

/// Lists the pod's processes.
#[utoipa::path(get, path = "/v1/targets", responses((status = 200, description = "The processes", body = [Process])))]
pub async fn targets(State(app): State<App>, Client(reader): Client) -> Result<Json<Vec<Process>>, Failure> {
    let (own_user, opted_in) = (user_of(std::process::id()), Consent::of(None, &Trigger::Http) == Consent::Given);
    let described = app.jobs.survey(None).await?.into_iter().filter_map(|process| {
        let (cpu_seconds, memory_bytes) = process.identity.usage()?;
        let (uid, gid) = user_of(process.target.pid)?;
        let access = Access { uid, gid, same_user: own_user == Some((uid, gid)), opted_in };
        Some(Process { target: reader.adapt_target(process.target), cpu_seconds, memory_bytes, access })
    });
    Ok(Json(described.collect()))
}

/// Says what history holds.
#[utoipa::path(get, path = "/v1/history", responses((status = 200, description = "Its state", body = history::Status)))]
pub async fn history(State(app): State<App>) -> Json<history::Status> {
    Json(app.history.status())
}

/// Lists the rules of `podspy/when`.
#[utoipa::path(get, path = "/v1/rules", responses((status = 200, description = "Their state", body = [rules::Status])))]
pub async fn rules(State(app): State<App>) -> Json<Vec<rules::Status>> {
    Json(app.rules.status())
}

#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "The server runs")))]
pub async fn health() -> &'static str {
    "ok\n"
}

#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "Metrics, for Prometheus")))]
pub async fn metrics(State(app): State<App>) -> Result<impl IntoResponse, Failure> {
    let text = app.captures.render_metrics().map_err(|error| Problem::internal("write its metrics", error))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

pub async fn openapi() -> impl IntoResponse {
    Json(Document::openapi())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Collects the places of whatever `old` has and `new` lacks. Prose may change, and a list may grow.
    fn find_missing(old: &Value, new: &Value, place: &str, missing: &mut Vec<String>) {
        match old {
            Value::Object(members) => {
                for (key, old) in members.iter().filter(|(key, _)| !["description", "summary"].contains(&key.as_str()))
                {
                    find_missing(old, &new[key], &format!("{place}/{key}"), missing);
                }
            }
            Value::Array(items) => {
                for (index, old) in items.iter().enumerate() {
                    let is_same = |new: &Value| {
                        let mut lacking = Vec::new();
                        find_missing(old, new, place, &mut lacking);
                        lacking.is_empty()
                    };
                    if !podspy_api::json::items(new).iter().any(is_same) {
                        missing.push(format!("{place}/{index}"));
                    }
                }
            }
            _ if old != new => missing.push(place.to_owned()),
            _ => {}
        }
    }

    #[test]
    fn every_route_and_field_of_the_first_release_is_still_there() {
        let old: Value = serde_json::from_str(include_str!("../../../api/fixtures/6aef954/openapi.json")).unwrap();
        let new = serde_json::json!(Document::openapi());
        let mut missing = Vec::new();
        for part in ["paths", "components"] {
            find_missing(&old[part], &new[part], part, &mut missing);
        }
        assert_eq!(missing, [""; 0]);
    }
}
