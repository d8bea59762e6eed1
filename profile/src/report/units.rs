//! Values as people read them.

use crate::ValueType;

/// Writes a value such as `1.25 s`, `3.4 MiB` or `17`.
pub fn amount(value: i64, unit: &str) -> String {
    let (steps, step): (&[&str], f64) = match unit {
        "nanoseconds" => (&["ns", "µs", "ms", "s"], 1000.0),
        "bytes" => (&["B", "KiB", "MiB", "GiB", "TiB"], 1024.0),
        _ => return value.to_string(),
    };
    let power = (0..steps.len()).rfind(|&power| value.unsigned_abs() as f64 >= step.powi(power as i32));
    match power {
        None => "0".to_owned(),
        Some(0) => format!("{value} {}", steps[0]),
        Some(power) => format!("{:.2} {}", value as f64 / step.powi(power as i32), steps[power]),
    }
}

/// Writes a number of cores or the like, with two significant digits at least: `0.0042`, `0.19`, `12.50`.
fn decimal(value: f64) -> String {
    let places = match value.abs() {
        size if size == 0.0 || size >= 0.0995 => 2,
        size if size >= 0.00995 => 3,
        _ => 4,
    };
    format!("{value:.places$}")
}

/// How a value for one pod is written. Time that is spent in each second is a number of cores, or of threads.
#[derive(Clone, Copy)]
pub(crate) struct Gauge<'a> {
    pub measure: &'a ValueType,
    pub is_rate: bool,
}

impl Gauge<'_> {
    pub fn number(self, value: f64) -> String {
        match (self.measure.unit.as_str(), self.is_rate) {
            ("nanoseconds", true) => decimal(value / 1e9),
            (unit @ ("nanoseconds" | "bytes"), _) => amount(value.round() as i64, unit),
            _ if value.fract().abs() < 0.05 || value.abs() >= 1000.0 => format!("{value:.0}"),
            _ => format!("{value:.1}"),
        }
    }

    /// What follows the number, with its space.
    pub fn suffix(self) -> &'static str {
        match (self.measure.name.as_str(), self.is_rate) {
            (_, false) => "",
            ("cpu", true) if self.measure.unit == "nanoseconds" => " cores",
            ("wall", true) if self.measure.unit == "nanoseconds" => " threads",
            _ if self.measure.unit == "nanoseconds" => " s a second",
            _ => " a second",
        }
    }
}

/// Chooses one unit for a whole picture, in which a thousandth of `total` is still a whole number.
///
/// It returns the name of the unit, and the factor that turns a value into it.
pub(crate) fn common_unit(total: i64, unit: &str) -> Option<(&'static str, f64)> {
    let choices: &[(&str, f64)] = match unit {
        "nanoseconds" => &[("ms", 1e6), ("µs", 1e3), ("ns", 1.0)],
        "bytes" => &[("MiB", 1_048_576.0), ("KiB", 1024.0), ("bytes", 1.0)],
        _ => &[],
    };
    let fitting = choices.iter().find(|&&(_, size)| total as f64 >= 1000.0 * size);
    fitting.or(choices.last()).map(|&(name, size)| (name, 1.0 / size))
}
