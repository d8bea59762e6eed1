//! The sidecar's own pages for people: the first page, and a failure. Their scripts are in sidecar/page.

use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::header::{ACCEPT, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use podspy_api::{Engine, Kind, Problem, Runtime, attach};
use podspy_profile::{Format, Page};
use serde_json::{Map, Value, json};

use super::failure::Failure;
use super::guard;

const API_MODULE: &str = include_str!("../../page/api.js");
/// Every browser begins its `Accept` with this when it goes to a page. Java's clients ask for plain `text/html` too.
const BROWSER_ACCEPTS: &str = "text/html,application/xhtml+xml";

/// `GET /`.
pub async fn page() -> Result<Response, Failure> {
    let modules = [
        Page::VITALS_MODULE,
        API_MODULE,
        include_str!("../../page/pod.js"),
        include_str!("../../page/form.js"),
        include_str!("../../page/captures.js"),
        include_str!("../../page/series.js"),
        include_str!("../../page/chart.js"),
        include_str!("../../page/picker.js"),
        include_str!("../../page/health.js"),
        include_str!("../../page/home.js"),
    ];
    let page = Page::new(&modules, concat!(include_str!("../../page/home.css"), include_str!("../../page/chart.css")));
    let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "this pod".to_owned());
    send(&page, &pod, &json!({"pod": pod, "kinds": Kind::ALL.map(menu_entry)}))
}

/// Turns a failure's JSON into a page for a browser that has followed a link, such as one to a deleted capture.
pub async fn show_failures(request: Request, next: Next) -> Result<Response, Failure> {
    let wants_page =
        request.headers().get(ACCEPT).is_some_and(|it| it.as_bytes().starts_with(BROWSER_ACCEPTS.as_bytes()));
    let response = next.run(request).await;
    if !wants_page || response.headers().get(CONTENT_TYPE).is_none_or(|it| it != "application/problem+json") {
        return Ok(response);
    }
    let status = response.status();
    let body =
        to_bytes(response.into_body(), usize::MAX).await.map_err(|error| Problem::internal("read a failure", error))?;
    let failure: Value = serde_json::from_slice(&body).map_err(|error| Problem::internal("read a failure", error))?;
    let page = Page::new(&[API_MODULE, include_str!("../../page/failure.js")], "");
    Ok((status, send(&page, status.canonical_reason().unwrap_or_default(), &failure)?).into_response())
}

fn send(page: &Page, title: &str, data: &Value) -> Result<Response, Failure> {
    let mut body = Vec::new();
    page.write(title, data, &mut body).map_err(|error| Problem::internal("write its page", error))?;
    let headers = [
        (CONTENT_TYPE, Format::Html.media_type().to_owned()),
        (CONTENT_SECURITY_POLICY, guard::unframed(&page.policy())),
    ];
    Ok((headers, body).into_response())
}

/// A kind as the form offers it. `Kind` in api.js has the same fields.
fn menu_entry(kind: Kind) -> Value {
    let offers =
        |engine: &Engine| engine.abilities().kinds.contains(&kind) && !engine.abilities().aliases.contains(&kind);
    let runtimes: Vec<_> = Runtime::ALL.into_iter().filter(|runtime| runtime.engines().iter().any(offers)).collect();
    let attached = runtimes.iter().filter(|runtime| runtime.is_attached());
    let costs: Map<_, _> = attached.map(|&it| (it.to_string(), attach::cost(it, kind).into())).collect();
    json!({
        "name": kind,
        "attachCosts": costs,
        "purpose": kind.purpose(),
        "runtimes": runtimes,
        "isSnapshot": kind.is_snapshot(),
        "isInHistory": Kind::IN_HISTORY.contains(&kind),
    })
}
