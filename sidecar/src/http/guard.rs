//! Keeps web pages from elsewhere out of a user's port-forward, which their browser can reach.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use podspy_api::{Code, Problem, layout};

use super::failure::Failure;

/// A flame graph zooms with a script of its own, which may load and send nothing.
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; frame-ancestors 'none'";

pub async fn protect(request: Request, next: Next) -> Response {
    let mut response = match objection(request.headers()) {
        None => next.run(request).await,
        Some(reason) => {
            let message = format!("{reason}. Use curl, or type http://localhost:PORT into the browser's address bar.");
            Failure::from(Problem::new(Code::ForeignRequest, message)).into_response()
        }
    };
    for (name, value) in
        [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")]
    {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response.headers_mut().insert(layout::VERSION_HEADER, HeaderValue::from_static(env!("CARGO_PKG_VERSION")));
    response
}

fn objection(headers: &HeaderMap) -> Option<&'static str> {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = header(HOST.as_str());
    // A page can make its own name resolve to 127.0.0.1, but it cannot make that name an address or "localhost".
    if host.is_some_and(|host| !is_address_or_localhost(host)) {
        Some("the Host header is neither localhost nor an IP address")
    } else if header(ORIGIN.as_str()).is_some_and(|origin| origin.strip_prefix("http://") != host)
        || header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
    {
        Some("the request comes from another site's page")
    } else {
        None
    }
}

fn is_address_or_localhost(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(name, _port)| name);
    name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_allowed(headers: &[(&'static str, &str)]) -> bool {
        objection(&headers.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect())
            .is_none()
    }

    #[test]
    fn tools_and_the_address_bar_get_in_and_other_sites_do_not() {
        let host = ("host", "localhost:7779");
        assert!(is_allowed(&[]) && is_allowed(&[host]) && is_allowed(&[("host", "[::1]:8000")]));
        assert!(
            is_allowed(&[host, ("sec-fetch-site", "none")]) && is_allowed(&[host, ("origin", "http://localhost:7779")])
        );
        assert!(!is_allowed(&[("host", "localhost.example.test:7779")]));
        assert!(!is_allowed(&[host, ("origin", "http://localhost:3000")]) && !is_allowed(&[host, ("origin", "null")]));
        assert!(
            !is_allowed(&[host, ("sec-fetch-site", "cross-site")])
                && !is_allowed(&[host, ("sec-fetch-site", "same-site")])
        );
    }
}
