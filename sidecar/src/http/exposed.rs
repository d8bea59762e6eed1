//! The port for scrapers. Anyone on the network may ask, so it gives live profiles and nothing else.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::response::Response;
use axum::routing::get;
use podspy_api::token_bucket::TokenBucket;
use podspy_api::{Code, Problem, Trigger};

use super::failure::Failure;
use super::{pprof, query_pairs};
use crate::capture::Capturer;
use crate::lock;

/// A trace, and the dump of every thread, tell more than a profile does and cost more.
const NAMES: [&str; 7] = ["profile", "wall", "heap", "allocs", "goroutine", "block", "mutex"];
const MOST_SECONDS: u64 = 60;
/// Two scrapers that each take five kinds every ten seconds.
const REQUESTS_A_MINUTE: u64 = 60;

pub fn router(capturer: Arc<Capturer>) -> Router {
    let bucket = Arc::new(Mutex::new(TokenBucket::new(REQUESTS_A_MINUTE / 3, Duration::from_secs(20), Instant::now())));
    let scrape = async move |Path(name): Path<String>, RawQuery(query): RawQuery| {
        let is_allowed = lock(&bucket).take(1, Instant::now());
        answer(capturer, &name, query.as_deref(), is_allowed)
            .await
            .unwrap_or_else(|problem| Failure::from(problem).in_gos_form())
    };
    Router::new().route("/debug/pprof/{name}", get(scrape))
}

async fn answer(
    capturer: Arc<Capturer>,
    name: &str,
    query: Option<&str>,
    is_allowed: bool,
) -> Result<Response, Problem> {
    if !is_allowed {
        return Err(Problem::new(
            Code::TooManyCaptures,
            format!("this port takes {REQUESTS_A_MINUTE} requests a minute. Scrape less often."),
        ));
    }
    if !NAMES.contains(&name) {
        return Err(Problem::new(Code::UnknownRoute, format!("this port serves only: {}.", NAMES.join(", "))));
    }
    let pairs = query_pairs(query);
    if !pairs
        .iter()
        .all(|(key, value)| key == "seconds" && value.parse::<u64>().is_ok_and(|it| (1..=MOST_SECONDS).contains(&it)))
    {
        return Err(Problem::bad_setting(format!("this port takes no setting but seconds, from 1 to {MOST_SECONDS}.")));
    }
    // The full message may name the pod's processes and ports.
    let terse = |problem: Problem| {
        Problem::new(problem.code, "the same request through a port-forward to the sidecar says why.")
    };
    pprof::answer(State(capturer), name, pairs, Trigger::Scrape).await.map_err(terse)
}
