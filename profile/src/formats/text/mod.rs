//! Plain text: the hottest functions, the parts of a total, the stacks of a dump of threads, or the holders of a heap.

pub(crate) mod diff;
mod holders;
mod stacks;
mod style;
mod tables;

use std::io::{self, Write};

use podspy_api::Finding;

use self::style::{FINDING, HEADING, Painter};
use crate::report::coverage::pod_seconds;
use crate::report::units::Gauge;
use crate::{Error, Order, PodTotal, Profile, ValueType, View, amount, printable, runtimes};

const DEFAULT_ROWS: usize = 100;
/// A brief has so many rows in each table that stands beside its main one.
const BRIEF_ROWS: usize = 5;
/// Beyond so many of Go's wait reasons come those of the runtime's own few goroutines.
const MAX_STATES: usize = 8;

pub(crate) fn write(profile: &Profile, view: &View, mut out: impl Write) -> Result<(), Error> {
    let column = view.column(profile)?;
    let (measure, table) = (&profile.sample_types[column], &view.table);
    if let Some(key) = &table.by {
        profile.require_label(key)?;
    }
    let pods = profile.pod_totals(column);
    write_title(view, &mut out)?;
    write_lines(&view.notes, &mut out)?;
    if let Some(holders) = profile.holders(view)? {
        return holders::write(profile, &holders, view, out);
    }
    writeln!(out, "{}\n", Painter::of(view).paint(HEADING, &describe_total(profile, column, &pods)))?;

    let rows = view.rows.unwrap_or(DEFAULT_ROWS);
    if let Some(key) = &table.by {
        return tables::write_parts(profile, view, key, rows, out);
    }
    let side_rows = if table.is_brief { rows.min(BRIEF_ROWS) } else { rows };
    if pods.len() > 1 {
        tables::write_parts(profile, view, "pod", rows, &mut out)?;
        writeln!(out)?;
    }
    if profile.has_wait_reasons() {
        tables::write_parts(profile, view, "state", side_rows.min(MAX_STATES), &mut out)?;
        writeln!(out)?;
    }
    let wants_functions = table.order.is_some() || (view.rows.is_some() && !table.is_brief);
    if runtimes::counts_threads(&measure.name) && !wants_functions {
        return stacks::write(profile, view, out);
    }
    tables::write_waits(profile, view, side_rows, &mut out)?;
    let order = table.order.unwrap_or_default();
    let unlisted_own = tables::write_functions(profile, view, table.own_code, order, rows, &mut out)?;
    if table.is_brief && !table.own_code && unlisted_own > 0 {
        writeln!(out)?;
        tables::write_functions(profile, view, true, Order::BySelf, side_rows, out)?;
    }
    Ok(())
}

fn describe_total(profile: &Profile, column: usize, pods: &[PodTotal]) -> String {
    let (measure, total) = (&profile.sample_types[column], profile.total(column));
    let line = format!("Total {}: {}", printable(&measure.name), amount(total, &measure.unit));
    let gauge = Gauge { measure, is_rate: true };
    match seconds_for_cores(profile, column, pods).map(|seconds| gauge.number(total as f64 / seconds)) {
        None => line,
        Some(cores) if pods.len() == 1 => format!("{line}, which is {cores} cores"),
        Some(cores) => format!("{line}, which is {cores} cores for each of {} pods", pods.len()),
    }
}

/// What to divide by to get cores. A delta has none, since its values are of two different times.
fn seconds_for_cores(profile: &Profile, column: usize, pods: &[PodTotal]) -> Option<f64> {
    pod_seconds(pods).filter(|_| is_cpu_time(&profile.sample_types[column]) && !is_delta(profile, column))
}

fn is_delta(profile: &Profile, column: usize) -> bool {
    profile.samples().any(|sample| sample.values[column] < 0)
}

fn is_cpu_time(measure: &ValueType) -> bool {
    measure.name == "cpu" && measure.unit == "nanoseconds"
}

/// Writes the title, and the findings, which come before all else.
fn write_title(view: &View, mut out: impl Write) -> io::Result<()> {
    write_lines(std::slice::from_ref(&view.title), &mut out)?;
    for finding in &view.findings {
        writeln!(out, "{}{}", Painter::of(view).paint(FINDING, Finding::PREFIX), printable(finding))?;
    }
    Ok(())
}

fn write_lines(lines: &[String], mut out: impl Write) -> io::Result<()> {
    lines.iter().filter(|line| !line.is_empty()).try_for_each(|line| writeln!(out, "{}", printable(line)))
}

/// Writes the first `limit` of `rows`, and says how many more there are.
fn write_rows(mut rows: impl ExactSizeIterator<Item = String>, limit: usize, mut out: impl Write) -> io::Result<()> {
    for row in rows.by_ref().take(limit) {
        writeln!(out, "{}", row.trim_end())?;
    }
    if rows.len() > 0 {
        writeln!(out, "... and {} more", rows.len())?;
    }
    Ok(())
}
