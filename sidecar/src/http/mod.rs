//! The HTTP API. But for the exposed port it is on loopback, so the right to port-forward decides who may reach it.

mod captures;
mod download;
mod exposed;
mod failure;
mod guard;
mod home;
mod info;
mod listen;
mod pprof;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};

use crate::capture::Capturer;
pub use listen::{serve, serve_exposed, serve_visit};

const BODY_BYTES: usize = 16 << 10;

type App = State<Arc<Capturer>>;

fn router(capturer: Arc<Capturer>) -> Router {
    Router::new()
        .route("/", get(home::page))
        .route("/healthz", get(info::health))
        .route("/metrics", get(info::metrics))
        .route("/openapi.json", get(info::openapi))
        .route("/v1/targets", get(info::targets))
        .route("/v1/history", get(info::history))
        .route("/v1/rules", get(info::rules))
        .route("/v1/captures", get(captures::list).post(captures::start))
        .route("/v1/captures/{id}", get(captures::show).delete(captures::delete))
        .route("/v1/captures/{id}/stop", post(captures::stop))
        .route("/v1/captures/{id}/profile", get(captures::profile))
        .route("/debug/pprof", get(pprof::index))
        .route("/debug/pprof/", get(pprof::index))
        .route("/debug/pprof/{name}", get(pprof::capture))
        .fallback(failure::unknown_route)
        .method_not_allowed_fallback(failure::wrong_method)
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(axum::middleware::from_fn(guard::protect))
        .with_state(capturer)
}

fn query_pairs(query: Option<&str>) -> Vec<(String, String)> {
    form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect()
}
