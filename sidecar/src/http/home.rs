//! `GET /`: the page for people. Its script is in sidecar/page.

use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::IntoResponse;
use podspy_api::{Engine, Kind, Problem, Runtime};
use podspy_profile::{Format, Page};
use serde_json::{Value, json};

use super::failure::Failure;
use super::guard;

pub async fn page() -> Result<impl IntoResponse, Failure> {
    let modules = [
        include_str!("../../page/api.js"),
        include_str!("../../page/pod.js"),
        include_str!("../../page/form.js"),
        include_str!("../../page/captures.js"),
        include_str!("../../page/home.js"),
    ];
    let page = Page::new(&modules, include_str!("../../page/home.css"));
    let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "this pod".to_owned());
    let mut body = Vec::new();
    page.write(&pod, &json!({"pod": pod, "kinds": Kind::ALL.map(menu_entry)}), &mut body)
        .map_err(|error| Problem::internal("write its page", error))?;
    let headers = [
        (CONTENT_TYPE, Format::Html.media_type().to_owned()),
        (CONTENT_SECURITY_POLICY, guard::unframed(&page.policy())),
    ];
    Ok((headers, body))
}

/// A kind as the form offers it. `Kind` in api.js has the same fields.
fn menu_entry(kind: Kind) -> Value {
    let offers =
        |engine: &Engine| engine.abilities().kinds.contains(&kind) && !engine.abilities().aliases.contains(&kind);
    let runtimes: Vec<_> = Runtime::ALL.into_iter().filter(|runtime| runtime.engines().iter().any(offers)).collect();
    json!({
        "name": kind,
        "purpose": kind.purpose(),
        "runtimes": runtimes,
        "isSnapshot": kind.is_snapshot(),
        "isInHistory": Kind::IN_HISTORY.contains(&kind),
    })
}
