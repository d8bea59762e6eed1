//! Reads the archive. It listens on loopback alone, so the right to forward the collector's ports decides who may.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use podspy_api::archive::Entry;
use podspy_api::{Code, layout};
use serde_json::json;

use crate::{Collector, archive};

type Asked = Result<Query<archive::Query>, QueryRejection>;

struct Failure(StatusCode, Code, String);

pub fn router(collector: Arc<Collector>) -> Router {
    Router::new()
        .route("/v1/archive", get(list))
        .route("/v1/archive/result", get(result))
        .layer(from_fn(guard))
        .with_state(collector)
}

async fn list(State(collector): State<Arc<Collector>>, query: Asked) -> Result<Json<Vec<Entry>>, Failure> {
    let query =
        query.map_err(|rejection| Failure(StatusCode::BAD_REQUEST, Code::BadRequest, format!("{rejection}.")))?;
    Ok(Json(collector.archive.find(&query).await?))
}

/// Of the newest capture that matches.
async fn result(State(collector): State<Arc<Collector>>, query: Asked) -> Result<Response, Failure> {
    let Json(entries) = list(State(collector.clone()), query).await?;
    let none = || Failure(StatusCode::NOT_FOUND, Code::UnknownCapture, "the archive holds no such result.".to_owned());
    let entry = entries.iter().find(|entry| entry.record.error.is_none()).ok_or_else(none)?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(collector.archive.result(entry).await?))
        .into_response())
}

/// A page can make its own name resolve to a port-forward, and nothing here is for a browser.
async fn guard(request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()?.split(':').next());
    let mut response = match host {
        Some("localhost" | "127.0.0.1") => next.run(request).await,
        _ => Failure(StatusCode::FORBIDDEN, Code::ForeignRequest, "ask for localhost.".to_owned()).into_response(),
    };
    response.headers_mut().insert(layout::VERSION_HEADER, HeaderValue::from_static(env!("CARGO_PKG_VERSION")));
    response
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        Self(
            StatusCode::BAD_GATEWAY,
            Code::StoreFailed,
            format!("the archive cannot be read: {error}. Check its bucket or volume."),
        )
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, code, detail) = self;
        let body = json!({"type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "code": code, "detail": detail});
        (status, [(CONTENT_TYPE, "application/problem+json")], Json(body)).into_response()
    }
}
