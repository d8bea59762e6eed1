//! `/v1/vitals`.

use std::time::Duration;

use axum::Json;
use axum::extract::{RawQuery, State};
use jiff::Timestamp;
use podspy_api::Problem;
use podspy_api::text::unknown;
use podspy_api::vitals::{MAX_SECONDS, Point, Report};
use podspy_sampler::containers::Detail;
use podspy_sampler::vitals::Deltas;
use tokio::time::sleep;

use super::app::{App, query_pairs};
use super::failure::Failure;
use crate::sources::Meter;

/// Rates need a span, and a second is ten periods of a CPU limit.
const STEP: Duration = Duration::from_secs(1);

/// Measures the app's containers for a second or more, and adds the series that history holds.
#[utoipa::path(get, path = "/v1/vitals", params(
    ("seconds" = Option<u32>, Query, description = "How long to measure, from 1 to 30"),
    ("container" = Option<String>, Query, description = "Measures only this one, even if it is not the app")), responses(
    (status = 200, description = "Their vitals", body = Report),
    (status = "default", description = "They could not be read", body = Failure, content_type = "application/problem+json")))]
pub async fn vitals(State(app): State<App>, RawQuery(query): RawQuery) -> Result<Json<Report>, Failure> {
    let (seconds, container) = parse_query(query.as_deref())?;
    let mut meter = Meter::new(app.containers.watch());
    meter.advance(Detail::AllThreads).await?;
    let mut deltas = Deltas::default();
    for second in 1..=seconds {
        sleep(STEP).await;
        deltas.add(&meter.advance(if second < seconds { Detail::BusyThreads } else { Detail::AllThreads }).await?);
    }
    let deltas = deltas.narrowed(container.as_deref());
    let mut now = Point { at: Timestamp::now(), containers: deltas.vitals() };
    app.history.add_memory_rises(&mut now.containers);
    Ok(Json(Report { now, history: app.history.points(), notes: deltas.notes() }))
}

/// Returns how many seconds to measure, and the container if one is named.
fn parse_query(query: Option<&str>) -> Result<(u64, Option<String>), Problem> {
    let (mut seconds, mut container) = (1, None);
    for (key, value) in query_pairs(query) {
        match (key.as_str(), value.parse()) {
            ("container", _) => container = Some(value),
            ("seconds", Ok(wanted @ 1..=MAX_SECONDS)) => seconds = wanted,
            ("seconds", _) => return Err(Problem::bad_setting(format!("seconds must be from 1 to {MAX_SECONDS}."))),
            _ => return Err(unknown("parameter", &key, &["seconds", "container"])),
        }
    }
    Ok((seconds, container))
}
