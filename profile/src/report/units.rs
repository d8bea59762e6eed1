//! Values as people read them.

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
