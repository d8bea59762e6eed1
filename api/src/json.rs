//! Reads raw JSON, where absent, null and empty all mean the same.

use serde_json::Value;

/// The members of a JSON list. An absent list has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string. Anything else is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
