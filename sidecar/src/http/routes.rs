//! The routes of the port on loopback.

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};

use super::app::App;
use super::{captures, failure, forecast, guard, home, info, pprof, vitals};

pub fn router(app: App) -> Router {
    Router::new()
        .route("/", get(home::page))
        .route("/healthz", get(info::health))
        .route("/metrics", get(info::metrics))
        .route("/openapi.json", get(info::openapi))
        .route("/v1/targets", get(info::targets))
        .route("/v1/forecast", get(forecast::forecast))
        .route("/v1/history", get(info::history))
        .route("/v1/vitals", get(vitals::vitals))
        .route("/v1/rules", get(info::rules))
        .route("/v1/captures", get(captures::list).post(captures::start))
        .route("/v1/captures/{id}", get(captures::show).delete(captures::delete))
        .route("/v1/captures/{id}/stop", post(captures::stop))
        .route("/v1/captures/{id}/profile", get(captures::profile))
        .route("/v1/scrape", post(pprof::scrape))
        .route("/debug/pprof", get(pprof::index))
        .route("/debug/pprof/", get(pprof::index))
        .route("/debug/pprof/{name}", get(pprof::capture))
        .fallback(failure::unknown_route)
        .method_not_allowed_fallback(failure::wrong_method)
        .layer(DefaultBodyLimit::max(captures::MAX_BODY_BYTES))
        .layer(axum::middleware::from_fn(home::show_failures))
        .layer(axum::middleware::from_fn(guard::protect))
        .with_state(app)
}
