//! Reads the archive. It listens on loopback alone, so the right to forward the collector's ports decides who may.

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::header::{CONTENT_TYPE, HOST, USER_AGENT};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use podspy_api::archive::{Entry, UNREADABLE_HEADER};
use podspy_api::compat::Reader;
use podspy_api::{Code, layout};
use serde_json::json;

use crate::archive::{self, Archive, Listing};

type ParsedQuery = Result<Query<archive::Query>, QueryRejection>;

struct Failure(StatusCode, Code, String);

pub fn router(archive: Archive) -> Router {
    Router::new()
        .route("/v1/archive", get(list))
        .route("/v1/archive/result", get(result))
        .layer(from_fn(guard))
        .with_state(archive)
}

async fn list(State(archive): State<Archive>, headers: HeaderMap, query: ParsedQuery) -> Result<Response, Failure> {
    let Listing { entries, unreadable } = find(&archive, query).await?;
    let reader = Reader::of_client(headers.get(USER_AGENT));
    let found = entries.len();
    let adapt = |entry: Entry| Some(Entry { record: reader.adapt_record(entry.record)?, ..entry });
    let entries: Vec<_> = entries.into_iter().filter_map(adapt).collect();
    let left_out = found - entries.len();
    if left_out > 0 {
        tracing::warn!(left_out, "a plugin of the first release was not shown the captures of newer kinds. Upgrade it");
    }
    let mut response = Json(entries).into_response();
    if unreadable + left_out > 0 {
        response.headers_mut().insert(UNREADABLE_HEADER, (unreadable + left_out).into());
    }
    Ok(response)
}

/// Sends the result of the newest capture that matches.
async fn result(State(archive): State<Archive>, query: ParsedQuery) -> Result<Response, Failure> {
    let listing = find(&archive, query).await?;
    let Some(entry) = listing.entries.iter().find(|entry| entry.record.error.is_none()) else {
        let message = if listing.unreadable == 0 {
            "the archive holds no such result."
        } else {
            "the archive's entry for it is damaged or from a newer release. The collector's log names the file."
        };
        return Err(Failure(StatusCode::NOT_FOUND, Code::UnknownCapture, message.to_owned()));
    };
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(archive.result(entry).await?)).into_response())
}

async fn find(archive: &Archive, query: ParsedQuery) -> Result<Listing, Failure> {
    let query =
        query.map_err(|rejection| Failure(StatusCode::BAD_REQUEST, Code::BadRequest, format!("{rejection}.")))?;
    Ok(archive.find(&query).await?)
}

/// A page can make its own name resolve to a port-forward, and nothing here is for a browser.
async fn guard(request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()?.split(':').next());
    let mut response = match host {
        Some("localhost" | "127.0.0.1") => next.run(request).await,
        _ => Failure(StatusCode::FORBIDDEN, Code::ForeignRequest, "ask for localhost.".to_owned()).into_response(),
    };
    response.headers_mut().insert(layout::VERSION_HEADER, HeaderValue::from_static(env!("CARGO_PKG_VERSION")));
    response
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        Self(
            StatusCode::BAD_GATEWAY,
            Code::StoreFailed,
            format!("the archive cannot be read: {error}. Check its bucket or volume."),
        )
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, code, detail) = self;
        let body = json!({"type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "code": code, "detail": detail});
        (status, [(CONTENT_TYPE, "application/problem+json")], Json(body)).into_response()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// The released archive's one entry, and copies of it as a later release might have written them.
    fn archive_after_a_rollback(folder: &std::path::Path) -> Archive {
        let released = include_str!("../fixtures/v1/shop/web/web-0/3n70jtmjxi-cpu.json");
        let pod = folder.join("v1/shop/web/web-0");
        std::fs::create_dir_all(&pod).unwrap();
        for (id, kind, entry) in [
            ("3n70jtmjxi", "cpu", released.to_owned()),
            ("3n70jumjxi", "cpu", released.replace("\"ruby\"", "\"jvm\"")),
            ("3n70jvmjxi", "deopts", released.replace("\"kind\":\"cpu\"", "\"kind\":\"deopts\"")),
            ("3n70jwmjxi", "cpu", released.replace("\"done\"", "\"paused\"")),
        ] {
            std::fs::write(pod.join(format!("{id}-{kind}.json")), entry.replace("3n70jtmjxi", id)).unwrap();
            std::fs::write(pod.join(format!("{id}-{kind}.pb.gz")), id).unwrap();
        }
        Archive::open(folder.to_str().unwrap()).unwrap()
    }

    fn query(text: &str) -> ParsedQuery {
        Query::try_from_uri(&format!("/?{text}").parse().unwrap())
    }

    async fn body_of(response: Response) -> Vec<u8> {
        axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap().to_vec()
    }

    /// Each listed entry's kind and runtime, and the count of those that are not listed.
    async fn listed(archive: &Archive, user_agent: Option<&'static str>, text: &str) -> (Vec<String>, Option<String>) {
        let headers = user_agent.map(|name| (USER_AGENT, HeaderValue::from_static(name))).into_iter().collect();
        let response = list(State(archive.clone()), headers, query(text)).await.into_response();
        let unlisted = response.headers().get(UNREADABLE_HEADER).map(|count| count.to_str().unwrap().to_owned());
        let entries: Vec<Value> = serde_json::from_slice(&body_of(response).await).unwrap();
        let words = |entry: &Value| format!("{} {}", entry["record"]["kind"], entry["record"]["targets"][0]["runtime"]);
        (entries.iter().map(|entry| words(entry).replace('"', "")).collect(), unlisted)
    }

    #[tokio::test]
    async fn later_words_are_listed_and_an_entry_that_cannot_be_read_is_counted() {
        let folder = tempfile::tempdir().unwrap();
        let archive = archive_after_a_rollback(folder.path());
        let (entries, unlisted) = listed(&archive, Some("curl"), "").await;
        assert_eq!(entries, ["deopts ruby", "cpu jvm", "cpu ruby"]);
        assert_eq!(unlisted.as_deref(), Some("1"));
        assert_eq!(listed(&archive, Some("curl"), "kind=deopts").await, (vec!["deopts ruby".to_owned()], None));

        let fetch = async |text| body_of(result(State(archive.clone()), query(text)).await.into_response()).await;
        assert_eq!(fetch("id=3n70jvmjxi").await, b"3n70jvmjxi");
        assert!(String::from_utf8_lossy(&fetch("id=3n70jwmjxi").await).contains("from a newer release"));
    }

    #[tokio::test]
    async fn the_first_releases_plugin_is_listed_only_what_it_can_read() {
        let folder = tempfile::tempdir().unwrap();
        let (entries, unlisted) = listed(&archive_after_a_rollback(folder.path()), None, "").await;
        assert_eq!(entries, ["cpu null", "cpu ruby"]);
        assert_eq!(unlisted.as_deref(), Some("2"));
    }
}
