//! HTTP. Starting curl takes 10 ms of CPU, so plain requests, which tests poll with, go without it.

use std::collections::BTreeMap;
use std::fs;

use minreq::{Method, Request};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{pprof_of, run_without_cluster};

const MAX_SECONDS: u64 = 90;

pub struct Response {
    pub status: u16,
    /// The headers, by their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Response {
    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text());
        self
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} among {:?}", self.headers))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in:\n{}", self.text()))
    }

    /// Asserts that this is a complete problem document with `code`, and returns its detail.
    #[track_caller]
    pub fn problem(&self, code: &str) -> String {
        assert!(self.status >= 400, "expected {code}, got {}:\n{}", self.status, self.text());
        assert_eq!(self.header("content-type"), "application/problem+json", "{}", self.text());
        let problem = self.json();
        assert_eq!(problem["code"], code, "{problem}");
        assert_eq!(problem["status"], self.status, "{problem}");
        assert!(problem["type"].is_string() && problem["title"].is_string(), "{problem}");
        problem["detail"].as_str().unwrap_or_else(|| panic!("no detail in {problem}")).to_owned()
    }

    /// What `go tool pprof` prints for the body.
    #[track_caller]
    pub fn pprof(&self, arguments: &[&str]) -> String {
        pprof_of(&self.body, arguments)
    }
}

/// Runs curl. It fails, with curl's message, only if there is no answer at all.
pub fn curl(arguments: &[&str]) -> Result<Response, String> {
    let body = NamedTempFile::new().expect("a temporary file");
    let options = [
        "--disable",
        "--noproxy",
        "*",
        "-sS",
        "--max-time",
        &MAX_SECONDS.to_string(),
        "--dump-header",
        "-",
        "-o",
        &body.path().to_string_lossy(),
    ];
    let outcome = run_without_cluster("curl", &[&options, arguments].concat());
    if !outcome.succeeded {
        return Err(outcome.stderr);
    }
    // Only the last block of headers counts, because a `100 Continue` may come first.
    let mut lines = outcome.stdout.trim_end().rsplit("\r\n\r\n").next().unwrap_or_default().lines();
    let status = lines.next().and_then(|line| line.split(' ').nth(1)?.parse().ok()).expect("an HTTP status line");
    let headers = lines.filter_map(|line| line.split_once(':'));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    Ok(Response { status, headers, body: fs::read(body).expect("curl's output") })
}

/// A client of the server on one loopback port.
#[derive(Clone, Copy)]
pub struct Client {
    pub port: u16,
}

impl Client {
    pub fn url(&self, path: &str) -> String {
        format!("http://localhost:{}{path}", self.port)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        answer(path, self.send(Method::Get, path, None))
    }

    #[track_caller]
    pub fn post(&self, path: &str) -> Response {
        answer(path, self.send(Method::Post, path, None))
    }

    #[track_caller]
    pub fn post_json(&self, path: &str, body: &Value) -> Response {
        answer(path, self.send(Method::Post, path, Some(body)))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Response {
        answer(path, self.send(Method::Delete, path, None))
    }

    #[track_caller]
    pub fn request(&self, path: &str, curl_options: &[&str]) -> Response {
        answer(path, curl(&[curl_options, &[&self.url(path)]].concat()))
    }

    /// Fails only if there is no answer at all.
    pub(crate) fn send(&self, method: Method, path: &str, json: Option<&Value>) -> Result<Response, String> {
        // The sidecar takes a client without a name for the first release's plugin.
        let mut request = Request::new(method, self.url(path)).with_header("User-Agent", "podspy-tests");
        if let Some(json) = json {
            request = request.with_header("Content-Type", "application/json").with_body(json.to_string());
        }
        let sent = request.with_timeout(MAX_SECONDS).with_follow_redirects(false).send();
        let response = sent.map_err(|error| error.to_string())?;
        let headers = response.headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect();
        Ok(Response { status: response.status_code, headers, body: response.into_bytes() })
    }
}

#[track_caller]
fn answer(path: &str, outcome: Result<Response, String>) -> Response {
    match outcome {
        Ok(response) => response,
        Err(error) => panic!("no answer to {path}: {error}"),
    }
}
