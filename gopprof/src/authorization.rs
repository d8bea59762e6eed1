//! The `Authorization` header for a pprof that asks for one. It is marked sensitive, so `Debug` never prints it.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use podspy_api::text::tidy;

/// `credentials` is `USER:PASSWORD`, or a user who has no password.
pub fn basic(credentials: &[u8]) -> Option<HeaderValue> {
    let colon: &[u8] = if credentials.contains(&b':') { b"" } else { b":" };
    sensitive(&format!("Basic {}", BASE64_STANDARD.encode([credentials, colon].concat())))
}

/// Returns `None` if the token is not one line of plain text.
pub fn bearer(token: &str) -> Option<HeaderValue> {
    sensitive(&format!("Bearer {}", tidy(token).trim_start_matches("Bearer ")))
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::from_str(text).ok()?;
    header.set_sensitive(true);
    Some(header)
}
