//! Problems as HTTP answers.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use podspy_api::text::quote;
use podspy_api::{Code, Problem};
use serde::Serialize;
use utoipa::ToSchema;

/// An error in the form of RFC 9457, `application/problem+json`.
#[derive(Serialize, ToSchema)]
pub struct Failure {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// The cause and the remedy.
    detail: String,
    code: Code,
}

impl Failure {
    pub fn new(status: StatusCode, problem: Problem) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { r#type: "about:blank", title, status: status.as_u16(), detail: problem.message, code: problem.code }
    }

    fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// `go tool pprof` shows an error's text only if it comes like this.
    pub fn in_gos_form(self) -> Response {
        let headers = [(CONTENT_TYPE.as_str(), "text/plain; charset=utf-8"), ("x-go-pprof", "1")];
        (self.status(), headers, format!("podspy: {}: {}\n", self.code, self.detail)).into_response()
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let status = match problem.code {
            Code::BadSetting | Code::BadRequest | Code::WrongFormat => StatusCode::BAD_REQUEST,
            Code::ForeignRequest => StatusCode::FORBIDDEN,
            Code::UnknownCapture | Code::UnknownRoute => StatusCode::NOT_FOUND,
            Code::TooManyCaptures => StatusCode::TOO_MANY_REQUESTS,
            Code::PprofFailed => StatusCode::BAD_GATEWAY,
            Code::StoreFailed | Code::OutOfMemory => StatusCode::INSUFFICIENT_STORAGE,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            // The request was sound, and the pod could not give what it asked for.
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(status, problem)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status(), [(CONTENT_TYPE, "application/problem+json")], Json(self)).into_response()
    }
}

pub async fn unknown_route(uri: Uri) -> Failure {
    Problem::new(Code::UnknownRoute, format!("there is no route {}. /openapi.json lists them.", quote(uri.path())))
        .into()
}

pub async fn wrong_method(method: Method, uri: Uri) -> Failure {
    let message = format!("{} does not take {method}. The Allow header lists what it takes.", quote(uri.path()));
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, Problem::new(Code::BadRequest, message))
}
