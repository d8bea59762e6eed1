//! Keeps web pages from elsewhere out of a user's port-forward, which their browser can reach.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{CONTENT_SECURITY_POLICY, HOST, ORIGIN};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use podspy_api::{Code, Problem, layout};

use super::failure::Failure;

const HEADERS: [(&str, &str); 7] = [
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-frame-options", "DENY"),
    (layout::VERSION_HEADER, env!("CARGO_PKG_VERSION")),
];

/// Adds the ban on framing to a content security policy, since only a header can give that part.
pub fn unframed(policy: &str) -> String {
    format!("{policy}; frame-ancestors 'none'")
}

pub async fn protect(request: Request, next: Next) -> Response {
    let mut response = match objection(&request) {
        None => next.run(request).await,
        Some(reason) => {
            let message = format!("{reason}. Use curl, or type http://localhost:PORT into the browser's address bar.");
            Failure::from(Problem::new(Code::ForeignRequest, message)).into_response()
        }
    };
    let headers = response.headers_mut();
    headers
        .entry(CONTENT_SECURITY_POLICY)
        .or_insert(HeaderValue::from_static("default-src 'none'; frame-ancestors 'none'"));
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

fn objection(request: &Request) -> Option<&'static str> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let (host, site) = (header(HOST.as_str()), header("sec-fetch-site"));
    let starts_capture = request.uri().path().starts_with("/debug/pprof/");
    // Another site can make the user look at a page, but can neither read it nor act through it.
    let is_link = request.method() == Method::GET && header("sec-fetch-dest") == Some("document") && !starts_capture;
    // Browsers send Sec-Fetch-Site only to localhost and the loopback addresses, and 0.0.0.0 gets there too.
    let is_browser =
        header("accept-language").is_some() && header("user-agent").is_some_and(|it| it.starts_with("Mozilla/"));
    // A page can make its own name resolve to 127.0.0.1, but it cannot make that name an address or "localhost".
    if host.is_some_and(|host| !is_address_or_localhost(host)) {
        Some("the Host header is neither localhost nor an IP address")
    } else if header(ORIGIN.as_str()).is_some_and(|origin| origin.strip_prefix("http://") != host)
        || site.is_some_and(|site| !matches!(site, "same-origin" | "none")) && !is_link
    {
        Some("the request comes from another site's page")
    } else if site.is_none() && is_browser && starts_capture {
        Some("the browser does not say which page sent this")
    } else if starts_capture && header("sec-purpose").is_some() {
        Some("the browser is only fetching ahead")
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

    const PPROF: &str = "/debug/pprof/profile";
    const HOST: (&str, &str) = ("host", "localhost:7779");

    fn is_allowed(path: &str, headers: &[(&str, &str)]) -> bool {
        let request = headers.iter().fold(Request::get(path), |request, &(name, value)| request.header(name, value));
        objection(&request.body(Default::default()).unwrap()).is_none()
    }

    #[test]
    fn tools_and_the_address_bar_get_in_and_other_sites_do_not() {
        for headers in [
            &[][..],
            &[("host", "[::1]:8000")],
            &[HOST, ("sec-fetch-site", "none")],
            &[HOST, ("origin", "http://localhost:7779")],
        ] {
            assert!(is_allowed(PPROF, headers), "{headers:?}");
        }
        for header in [
            ("origin", "http://localhost:3000"),
            ("origin", "null"),
            ("sec-fetch-site", "cross-site"),
            ("sec-fetch-site", "same-site"),
        ] {
            assert!(!is_allowed("/v1/captures", &[HOST, header]), "{header:?}");
        }
        assert!(!is_allowed("/", &[("host", "localhost.example.test:7779")]));
    }

    #[test]
    fn a_link_or_a_browser_that_names_no_site_may_look_but_starts_nothing() {
        let link = [HOST, ("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
        let silent = [("host", "0.0.0.0:7779"), ("user-agent", "Mozilla/5.0"), ("accept-language", "en")];
        for headers in [link, silent] {
            assert!(is_allowed("/v1/captures/latest/profile", &headers) && !is_allowed(PPROF, &headers));
        }
        assert!(is_allowed(PPROF, &[HOST, ("user-agent", "Mozilla/5.0 PowerShell/7.4")]));
    }
}
