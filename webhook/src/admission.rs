//! Answers reviews. Whatever goes wrong here, the pod is admitted as it came.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, anyhow};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::FutureExt;
use jiff::Timestamp;
use podspy_api::text::one_line;
use podspy_inject::{Caller, Config, Outcome, on_create, on_update};
use serde_json::Value;
use tokio::sync::watch;

use crate::metrics::{Metrics, Verdict};
use crate::namespaces::Namespaces;
use crate::review::{Answer, Request, Review};

/// An update holds the pod twice, and the API server takes objects of up to 3 MiB.
const MAX_BODY_BYTES: usize = 8 << 20;
/// The API server calls this path for a pod that has the label itself.
pub const POD_PATH: &str = "/pod";
/// It calls this one for a pod in a labelled namespace. If our copy of that namespace lacks the label, it is stale.
const NAMESPACE_PATH: &str = "/namespace";

pub struct Admission {
    pub config: watch::Receiver<Arc<Config>>,
    pub namespaces: Arc<Namespaces>,
    pub metrics: Arc<Metrics>,
}

impl Admission {
    pub fn into_router(self) -> Router {
        Router::new()
            .route(
                POD_PATH,
                post(|State(admission): State<Arc<Self>>, body| async move { admission.review(body, false).await }),
            )
            .route(
                NAMESPACE_PATH,
                post(|State(admission): State<Arc<Self>>, body| async move { admission.review(body, true).await }),
            )
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(Arc::new(self))
    }

    async fn review(&self, body: Bytes, is_namespace_labelled: bool) -> Response {
        let began = Instant::now();
        let mut request = match serde_json::from_slice::<Review<'_>>(&body) {
            Ok(review) => review.request,
            // With no uid there can be no answer. The failure policy admits the pod.
            Err(error) => {
                tracing::warn!("a request is not an AdmissionReview: {error}");
                return (StatusCode::BAD_REQUEST, format!("this is not an AdmissionReview: {error}\n")).into_response();
            }
        };
        let decided = AssertUnwindSafe(self.decide(&mut request, is_namespace_labelled)).catch_unwind().await;
        let (verdict, answer) = decided.unwrap_or_else(|_| Err(anyhow!("it panicked"))).unwrap_or_else(|error| {
            let cause = one_line(&format!("{error:#}"), 300);
            tracing::error!(
                namespace = request.namespace,
                pod = request.name,
                cause,
                "admitting a pod unchanged after an error"
            );
            let warning = format!("the webhook failed and left this pod as it is: {cause}. Its log has more.");
            (Verdict::new("error", ""), Answer { warnings: vec![warning], ..Answer::default() })
        });
        let encoded = answer.encode(&request.uid);
        self.metrics.count(verdict, request.dry_run == Some(true), began.elapsed());
        encoded
            .map(|reply| ([(CONTENT_TYPE, "application/json")], reply))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
            .into_response()
    }

    async fn decide(
        &self,
        request: &mut Request<'_>,
        is_namespace_labelled: bool,
    ) -> anyhow::Result<(Verdict, Answer)> {
        let is_pod = request.kind.kind == "Pod" && request.sub_resource.as_deref().unwrap_or_default().is_empty();
        match request.operation.as_str() {
            "CREATE" if is_pod => self.create(request, is_namespace_labelled).await,
            "UPDATE" if is_pod => update(request),
            _ => Ok((Verdict::new("unchanged", ""), Answer::default())),
        }
    }

    async fn create(&self, request: &Request<'_>, is_namespace_labelled: bool) -> anyhow::Result<(Verdict, Answer)> {
        let (namespace, limit_ranges) = self.namespaces.get(&request.namespace, is_namespace_labelled).await?;
        let mut pod = parse_pod(request)?;
        let config = self.config.borrow().clone();
        let decision = on_create(&pod, &namespace, &limit_ranges, &config);
        let patch = decision.edits.apply(&mut pod)?;
        let verdict = match &decision.outcome {
            Outcome::Injected { has_ptrace } => {
                Verdict::new("injected", if *has_ptrace { "" } else { "without_ptrace" })
            }
            Outcome::Skipped(skip) => Verdict::new("skipped", skip.code()),
            Outcome::AlreadyInjected if !patch.is_empty() => Verdict::new("mended", ""),
            Outcome::AlreadyInjected | Outcome::NotLabelled => Verdict::new("unchanged", ""),
        };
        if !patch.is_empty() {
            let name = pod["metadata"]["name"].as_str().or(pod["metadata"]["generateName"].as_str());
            let reason = Some(verdict.reason).filter(|reason| !reason.is_empty());
            let dry_run = request.dry_run.filter(|&is_dry| is_dry);
            tracing::info!(namespace = request.namespace, pod = name, reason, dry_run, "{}", verdict.outcome);
        }
        Ok((verdict, Answer { patch, warnings: decision.warnings, refusal: None }))
    }
}

fn update(request: &mut Request<'_>) -> anyhow::Result<(Verdict, Answer)> {
    let old = request
        .old_object
        .take()
        .context("the update has no old pod")?
        .metadata
        .and_then(|metadata| metadata.annotations);
    let mut pod = parse_pod(request)?;
    let username = request.user_info.username.as_deref();
    let caller = Caller { username, is_dry_run: request.dry_run == Some(true), now: Timestamp::now() };
    let update = match on_update(&pod, &old.unwrap_or_default(), &caller) {
        Ok(update) => update,
        Err(problem) => {
            return Ok((Verdict::new("refused", ""), Answer { refusal: Some(problem.message), ..Answer::default() }));
        }
    };
    let patch = update.edits.apply(&mut pod)?;
    if let Some(id) = update.requested {
        tracing::info!(namespace = request.namespace, pod = request.name, %id, by = username, "capture requested");
    }
    let outcome = if update.requested.is_some() { "requested" } else { "updated" };
    Ok((Verdict::new(outcome, ""), Answer { patch, warnings: update.warnings, refusal: None }))
}

fn parse_pod(request: &Request<'_>) -> anyhow::Result<Value> {
    serde_json::from_str(request.object.context("the review holds no pod")?.get()).context("cannot read the pod")
}
