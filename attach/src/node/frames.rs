//! Gives V8's frames and threads the names that podspy's profiles use.

use podspy_api::text::one_line;
use podspy_profile::{Label, Profile, StackId};
use serde::Deserialize;

use super::session::JsThread;

/// The root of a stack whose outer frames V8 has dropped.
pub const TRUNCATED: &str = "[truncated]";
const MAX_NAME_CHARACTERS: usize = 200;
const MAX_PATH_CHARACTERS: usize = 400;

/// A function, as V8's profiles describe it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CallFrame {
    pub function_name: String,
    pub url: String,
    /// Where the function begins, counted from 0.
    pub line_number: i64,
}

impl CallFrame {
    pub fn first_line(&self) -> u32 {
        if self.url.is_empty() { 0 } else { self.line_number.saturating_add(1).try_into().unwrap_or(0) }
    }

    /// Whether it is this state of V8, such as `(idle)`.
    pub fn is(&self, state: &str) -> bool {
        self.url.is_empty() && self.function_name == state
    }

    pub fn name(&self) -> String {
        let state = self.function_name.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        match state.filter(|_| self.url.is_empty()) {
            Some("garbage collector" | "GC") => "[GC]".to_owned(),
            Some("program") => "[Node.js itself]".to_owned(),
            Some("V8 API" | "EXTERNAL") => "[native code]".to_owned(),
            Some(state) => format!("[{}]", one_line(&state.to_lowercase().replace('_', " "), MAX_NAME_CHARACTERS)),
            None if !self.function_name.is_empty() => one_line(&self.function_name, MAX_NAME_CHARACTERS),
            None if self.url.is_empty() => "(anonymous)".to_owned(),
            // Reports tell functions apart by name and file, and a file has many that are anonymous.
            None => format!("(anonymous:{})", self.first_line()),
        }
    }

    /// Adds this function to a stack, at a line of it.
    pub fn push(&self, profile: &mut Profile, callers: StackId, line: u32) -> StackId {
        let frame = profile.intern_named_frame(&self.name(), &path(&self.url), line);
        profile.intern_call(callers, frame)
    }
}

/// A stack of one frame that stands for no code.
pub fn marker(profile: &mut Profile, name: &str) -> StackId {
    let frame = profile.intern_named_frame(name, "", 0);
    profile.intern_call(StackId::default(), frame)
}

pub fn thread_labels(profile: &mut Profile, thread: &JsThread) -> Vec<Label> {
    let mut labels = vec![profile.text_label("thread", &thread.name)];
    labels.extend(thread.tid.map(|tid| profile.number_label("tid", tid.into())));
    labels
}

fn path(url: &str) -> String {
    // Such a URL is the module's whole source.
    if url.starts_with("data:") {
        return "data:".to_owned();
    }
    let Some(mut rest) = url.strip_prefix("file://").map(str::as_bytes) else {
        return one_line(url, MAX_PATH_CHARACTERS);
    };
    let mut bytes = Vec::new();
    while let Some((&first, after)) = rest.split_first() {
        let digits = after.get(..2).filter(|_| first == b'%').and_then(|digits| std::str::from_utf8(digits).ok());
        let escaped = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(escaped.unwrap_or(first));
        rest = &after[if escaped.is_some() { 2 } else { 0 }..];
    }
    one_line(&String::from_utf8_lossy(&bytes), MAX_PATH_CHARACTERS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_become_markers_and_anonymous_functions_get_their_line() {
        let name =
            |name: &str, url: &str| CallFrame { function_name: name.into(), url: url.into(), line_number: 11 }.name();
        assert_eq!(name("(garbage collector)", ""), "[GC]");
        assert_eq!(name("(BYTECODE_COMPILER)", ""), "[bytecode compiler]");
        assert_eq!(name("", "file:///app/cart.js"), "(anonymous:12)");
        assert_eq!(name("(program)", "file:///app/cart.js"), "(program)");
    }

    #[test]
    fn a_url_becomes_a_path_and_never_shows_source() {
        let urls = ["file:///my%20app/caf%C3%A9.js", "file:///100%", "node:fs", "data:text/javascript,secret"];
        assert_eq!(urls.map(path), ["/my app/café.js", "/100%", "node:fs", "data:"]);
    }
}
