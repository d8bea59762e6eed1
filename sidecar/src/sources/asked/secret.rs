//! The password or token in the Secret that `podspy/pprof-secret` names.

use std::fs;
use std::path::Path;

use axum::http::HeaderValue;
use podspy_api::layout::{PASSWORD_KEY, TOKEN_KEY, USERNAME_KEY};
use podspy_gopprof::authorization::{basic, bearer};

/// Reads the Secret's volume as it is now, since the kubelet renews it. A token wins over a password.
pub fn authorization(folder: &Path) -> Option<HeaderValue> {
    // A Secret that was made from a file, or with echo, ends in a newline that is no part of its value.
    let value = |key| Some(fs::read_to_string(folder.join(key)).ok()?.trim_end_matches(['\r', '\n']).to_owned());
    if let Some(token) = value(TOKEN_KEY).filter(|token| !token.is_empty()) {
        return bearer(&token);
    }
    basic(format!("{}:{}", value(USERNAME_KEY).unwrap_or_default(), value(PASSWORD_KEY)?).as_bytes())
}
