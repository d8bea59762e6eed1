//! Vitals as the cells of a table, in the units of a pod's spec.

pub use podspy_profile::{mebibytes, millicores, percent};

/// Stands for a figure that could not be read, or that does not apply.
pub const UNKNOWN: &str = "-";

pub fn or_unknown(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| UNKNOWN.to_owned())
}

/// Returns `61Mi of 256Mi`, or as much of that as is known.
pub fn against_limit<T>(used: Option<T>, limit: Option<T>, write: fn(T) -> String) -> String {
    let used = or_unknown(used.map(write));
    match limit {
        Some(limit) => format!("{used} of {}", write(limit)),
        None => used,
    }
}
