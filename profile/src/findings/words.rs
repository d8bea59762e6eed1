//! Figures and names as a finding's sentences give them.

use podspy_api::text::one_line;

use super::evidence::Call;
use crate::printable;
use crate::runtimes::short_path;

const MAX_NAME_CHARACTERS: usize = 80;

/// A name that came out of the app.
pub fn name(text: &str) -> String {
    printable(&one_line(text, MAX_NAME_CHARACTERS))
}

/// `Cart#total (/app/cart.rb:12)`
pub fn call(call: Call<'_>) -> String {
    let line = if call.line > 0 { format!(":{}", call.line) } else { String::new() };
    format!("{} ({}{line})", name(call.name), name(short_path(call.file)))
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.995 => format!("{:.0} ms", seconds * 1e3),
        ..9.95 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        _ => format!("{:.0} min", seconds / 60.0),
    }
}

/// As a pod's spec gives memory.
pub fn mebibytes(bytes: u64) -> String {
    format!("{:.0}Mi", bytes as f64 / f64::from(1 << 20))
}

/// As a pod's spec gives a CPU limit.
pub fn millicores(cores: f64) -> String {
    format!("{:.0}m", cores * 1e3)
}

/// `1 thread`, `2 processes`
pub fn counted(count: usize, noun: &str) -> String {
    let plural = if noun.ends_with('s') { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { plural })
}
