//! `/v1/vitals`.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use podspy_api::vitals::{Point, Report};
use podspy_sampler::containers::Detail;
use tokio::time::sleep;

use super::app::App;
use super::failure::Failure;
use crate::sources::Meter;

/// Rates need a span, and this is ten periods of a CPU limit.
const SPAN: Duration = Duration::from_secs(1);

/// Measures the app's containers for a second, and adds the series that history holds.
#[utoipa::path(get, path = "/v1/vitals", responses(
    (status = 200, description = "Their vitals", body = Report),
    (status = "default", description = "They could not be read", body = Failure, content_type = "application/problem+json")))]
pub async fn vitals(State(app): State<App>) -> Result<Json<Report>, Failure> {
    let mut meter = Meter::new(app.containers.watch());
    meter.advance(Detail::AllThreads).await?;
    sleep(SPAN).await;
    let deltas = meter.advance(Detail::AllThreads).await?.narrowed(None);
    let now = Point { at: Timestamp::now(), containers: deltas.vitals() };
    Ok(Json(Report { now, history: app.history.points(), notes: deltas.notes() }))
}
