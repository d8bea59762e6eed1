//! `/v1/forecast`.

use axum::Json;
use axum::extract::{RawQuery, State};
use podspy_api::Settings;
use podspy_api::forecast::Forecast;

use super::app::{App, query_pairs};
use super::failure::Failure;

/// Says what a capture with the settings in the query would do, and takes none.
#[utoipa::path(get, path = "/v1/forecast", responses(
    (status = 200, description = "It could be taken", body = Forecast),
    (status = "default", description = "It would fail", body = Failure, content_type = "application/problem+json")))]
pub async fn forecast(State(app): State<App>, RawQuery(query): RawQuery) -> Result<Json<Forecast>, Failure> {
    Ok(Json(app.captures.forecast(Settings::from_pairs(query_pairs(query.as_deref()))?).await?))
}
