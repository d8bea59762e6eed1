//! Probes and metrics, on a port of their own.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use jiff::Timestamp;
use podspy_certs::Serving;

use crate::metrics::Metrics;

pub fn router(serving: Arc<Serving>, metrics: Arc<Metrics>) -> Router {
    let certificate = serving.clone();
    let ready = async move || match serving.is_trusted(Timestamp::now()) {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the API server cannot trust this replica's certificate yet. The log says why.\n",
        ),
    };
    let report = async move || {
        let text = metrics.render(certificate.expiry()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(report))
}
