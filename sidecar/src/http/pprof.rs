//! `/debug/pprof`: Go's protocol, for every runtime.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery, State};
use axum::response::Response;
use podspy_api::{CaptureId, Code, Kind, Problem, Record, Runtime, Settings, Target, Trigger};
use podspy_profile::Output;

use super::app::{App, query_pairs};
use super::captures;
use super::download::Download;
use super::failure::Failure;
use crate::base::new_capture_id;
use crate::store::Registry;

pub async fn index() -> String {
    let routes =
        Kind::ALL.map(|kind| format!("/debug/pprof/{}\n", if kind == Kind::Cpu { "profile" } else { kind.name() }));
    format!("Each takes a capture, with its settings and format in the query.\n\n{}", routes.concat())
}

/// Takes a capture and sends it, as pprof unless `format` says otherwise. The query takes the capture's settings.
#[utoipa::path(get, path = "/debug/pprof/{name}", params(
    ("name" = String, Path, description = "`profile`, or a kind"),
    ("seconds" = Option<f64>, Query, description = "The duration")), responses(
    (status = 200, description = "The result"),
    (status = "default", description = "An error in Go's form", body = String, content_type = "text/plain")))]
pub async fn capture(
    State(app): State<App>,
    name: Result<Path<String>, PathRejection>,
    RawQuery(query): RawQuery,
) -> Response {
    let name = name.map(|Path(name)| name).unwrap_or_default();
    answer(&app, &name, query_pairs(query.as_deref()), Trigger::Pprof)
        .await
        .unwrap_or_else(|problem| Failure::from(problem).in_gos_form())
}

/// Takes a capture and sends it as pprof. As with a scrape of the exposed port, it is never listed, kept or archived.
#[utoipa::path(post, path = "/v1/scrape", responses(
    (status = 200, description = "The result"),
    (status = "default", description = "The capture's own error, among others", body = Failure, content_type = "application/problem+json")))]
pub async fn scrape(State(app): State<App>, RawQuery(query): RawQuery) -> Result<Response, Failure> {
    Ok(answer(&app, "profile", query_pairs(query.as_deref()), Trigger::Scrape).await?)
}

pub async fn answer(
    app: &App,
    name: &str,
    mut pairs: Vec<(String, String)>,
    trigger: Trigger,
) -> Result<Response, Problem> {
    let download = Download::take_from(&mut pairs)?;
    if name != "profile" {
        name.parse::<Kind>().map_err(|problem| Problem { code: Code::UnknownRoute, ..problem })?;
        pairs.push(("kind".to_owned(), name.to_owned()));
    }
    let settings = Settings::from_pairs(pairs)?;
    let output = download.output(&settings, Output::Raw)?;
    let is_kept = trigger != Trigger::Scrape;
    if settings.may_attach() && !is_kept {
        return Err(Problem::bad_setting("a scrape never attaches. Leave out attach, or POST it to /v1/captures."));
    }
    let id = app.captures.start(new_capture_id(), settings, trigger)?.record.id;
    let _end = EndOnDrop { registry: &app.registry, id, is_kept };
    let record = captures::finished(&app.registry, id).await?;
    let has_result = app.registry.store.result(id).exists();
    match error_of(&record) {
        // An idle app gives an empty profile, as Go does. To a scraper an error would mean that the target is down.
        Some(problem) if problem.code == Code::Idle && output == Output::Raw && has_result => {
            download.send(app, record, output).await
        }
        Some(problem) => Err(problem),
        None => download.send(app, record, output).await,
    }
}

/// The capture's error, unless that only says that one process had nothing to show while another failed.
fn error_of(record: &Record) -> Option<Problem> {
    let has_nothing_to_show = |code| matches!(code, Code::Idle | Code::ProfilingOff);
    let error = record.error.as_ref()?;
    let failure_of = |target: &Target| {
        let problem = target.problem.clone()?;
        let is_harmless = match problem.code {
            // A Go helper without pprof is seldom what the client was after.
            Code::NoPprof | Code::StillStarting => true,
            // Without the opt-in, such a process is no part of the capture.
            _ if target.runtime.is_some_and(Runtime::is_attached) && !record.settings.may_attach() => true,
            // What a sampled process did before it exited has been seen. An asked one takes its profile along.
            Code::TargetExited => !target.runtime.is_some_and(|it| it.is_asked() || it.is_attached()),
            code => has_nothing_to_show(code),
        };
        (!is_harmless).then_some(problem)
    };
    let failure = record.targets.iter().find_map(failure_of).filter(|_| has_nothing_to_show(error.code));
    Some(failure.unwrap_or_else(|| error.clone()))
}

/// Stops the capture of a client that has left. A file that is being sent outlasts its removal.
struct EndOnDrop<'a> {
    registry: &'a Registry,
    id: CaptureId,
    is_kept: bool,
}

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        if self.is_kept { self.registry.stop(self.id) } else { self.registry.remove(self.id) }
    }
}
