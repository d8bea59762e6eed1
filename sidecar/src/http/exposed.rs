//! The port for scrapers. Anyone on the network may ask, so it gives live profiles and nothing else.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Path, RawQuery};
use axum::response::Response;
use axum::routing::get;
use podspy_api::token_bucket::TokenBucket;
use podspy_api::{Code, Kind, Problem, Trigger};

use super::app::{App, query_pairs};
use super::failure::Failure;
use super::{empty, pprof};
use crate::base::lock;

/// A trace, and the dump of every thread, tell more than a profile does and cost more.
const NAMES: [&str; 7] = ["profile", "wall", "heap", "allocs", "goroutine", "block", "mutex"];
/// Scrapers ask for their whole interval, and Pyroscope adds up what it gets, so a shortened scrape would show too
/// little. A scrape may therefore last as long as any capture.
const MAX_SECONDS: u64 = 3600;
/// This is enough for two scrapers that each take five kinds every ten seconds.
const REQUESTS_A_MINUTE: u64 = 60;

pub fn router(app: App) -> Router {
    let bucket = Arc::new(Mutex::new(TokenBucket::new(REQUESTS_A_MINUTE / 3, Duration::from_secs(20), Instant::now())));
    let scrape = async move |Path(name): Path<String>, RawQuery(query): RawQuery| {
        let is_allowed = lock(&bucket).take(1, Instant::now());
        let outcome = if is_allowed { answer(&app, &name, query.as_deref()).await } else { Err(too_many_requests()) };
        outcome.unwrap_or_else(|problem| Failure::from(problem).in_gos_form())
    };
    Router::new().route("/debug/pprof/{name}", get(scrape))
}

fn too_many_requests() -> Problem {
    let message = format!("this port takes {REQUESTS_A_MINUTE} requests a minute. Scrape less often.");
    Problem::new(Code::TooManyCaptures, message)
}

async fn answer(app: &App, name: &str, query: Option<&str>) -> Result<Response, Problem> {
    if !NAMES.contains(&name) {
        return Err(Problem::new(Code::UnknownRoute, format!("this port serves only: {}.", NAMES.join(", "))));
    }
    let pairs = query_pairs(query);
    let is_seconds = |value: &str| value.parse().is_ok_and(|seconds: u64| (1..=MAX_SECONDS).contains(&seconds));
    if !pairs.iter().all(|(key, value)| key == "seconds" && is_seconds(value)) {
        return Err(Problem::bad_setting(format!("this port takes no setting but seconds, from 1 to {MAX_SECONDS}.")));
    }
    // The full message may name the pod's processes and ports.
    let terse = |problem: Problem| {
        Problem::new(problem.code, "the same request through a port-forward to the sidecar says why.")
    };
    let outcome = pprof::answer(app, name, pairs, Trigger::Scrape).await;
    let kind = if name == "profile" { Kind::Cpu } else { name.parse()? };
    outcome.or_else(|problem| empty::in_place_of(problem, kind)).map_err(terse)
}
