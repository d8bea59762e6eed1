//! What the routes work with.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::USER_AGENT;
use axum::http::request::Parts;
use podspy_api::compat::Reader;

use crate::capture::Captures;
use crate::history::History;
use crate::sources::{Containers, Jobs};
use crate::store::Registry;
use crate::triggers::rules::Rulebook;

#[derive(Clone)]
pub struct App {
    pub captures: Arc<Captures>,
    pub registry: Arc<Registry>,
    pub history: Arc<History>,
    pub rules: Arc<Rulebook>,
    pub jobs: Jobs,
    pub containers: Containers,
}

/// What the client can read, which is less if it is the first release's plugin.
pub struct Client(pub Reader);

impl FromRequestParts<App> for Client {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &App) -> Result<Self, Infallible> {
        Ok(Self(Reader::of_client(request.headers.get(USER_AGENT))))
    }
}

pub fn query_pairs(query: Option<&str>) -> Vec<(String, String)> {
    form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect()
}
