//! `GET /`: the page for people. Its script is in sidecar/page.

use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::IntoResponse;
use podspy_api::{Kind, Problem, Runtime};
use podspy_profile::{Format, Page};
use serde_json::json;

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
    let kinds = Kind::ALL.map(|kind| {
        // Go has it under its own name.
        let suits = |&runtime: &Runtime| kind.suits(runtime) && (kind, runtime) != (Kind::Threads, Runtime::Go);
        let runtimes: Vec<_> = [Runtime::Ruby, Runtime::Python, Runtime::Go].into_iter().filter(suits).collect();
        json!({"name": kind, "runtimes": runtimes, "isSnapshot": kind.is_snapshot(), "isInHistory": Kind::IN_HISTORY.contains(&kind)})
    });
    let (pod, mut body) = (std::env::var("HOSTNAME").unwrap_or_else(|_| "this pod".to_owned()), Vec::new());
    page.write(&pod, &json!({"pod": pod, "kinds": kinds}), &mut body)
        .map_err(|error| Problem::internal("write its page", error))?;
    let headers = [
        (CONTENT_TYPE, Format::Html.media_type().to_owned()),
        (CONTENT_SECURITY_POLICY, guard::unframed(&page.policy())),
    ];
    Ok((headers, body))
}
