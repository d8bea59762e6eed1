//! The tables of one profile: its functions, its parts by a label, and its waits on sockets.

use std::io::Write;

use super::style::{HEADING, Painter};
use super::{is_delta, seconds_for_cores, write_rows};
use crate::report::cost::costs;
use crate::report::tree::Tree;
use crate::report::units::Gauge;
use crate::{Cost, Error, Order, Part, Profile, View, Wait, amount, printable};

/// Writes a value with its share of the whole.
struct Cells<'a> {
    unit: &'a str,
    whole: f64,
}

impl<'a> Cells<'a> {
    const WIDTH: usize = 20;

    /// The values of a delta may cancel out, so shares are of the sizes of what each function changed by.
    fn of(profile: &'a Profile, view: &View) -> Result<Self, Error> {
        let column = view.column(profile)?;
        let whole = if is_delta(profile, column) {
            let costs = costs(Tree::new(profile, view)?, false, Order::BySelf);
            costs.iter().map(|(cost, _)| cost.own.unsigned_abs() as f64).sum()
        } else {
            profile.total(column) as f64
        };
        Ok(Self { unit: &profile.sample_types[column].unit, whole: whole.max(1.0) })
    }

    fn cell(&self, value: i64) -> String {
        format!("{:>12} {:>6.1}%", amount(value, self.unit), 100.0 * value as f64 / self.whole)
    }
}

/// Returns how many of the app's own functions did not fit in `rows`.
pub(super) fn write_functions(
    profile: &Profile,
    view: &View,
    only_own_code: bool,
    order: Order,
    rows: usize,
    mut out: impl Write,
) -> Result<usize, Error> {
    let (cells, painter) = (Cells::of(profile, view)?, Painter::of(view));
    let tree = Tree::new(profile, view)?;
    let total = tree.total();
    let costs = costs(tree, only_own_code, order);
    if only_own_code && costs.is_empty() {
        writeln!(
            out,
            "No stack has any of the app's own code. An app that is installed as a package counts as a library."
        )?;
        return Ok(0);
    }
    let name = if only_own_code { "the app's own function, with the libraries that it calls" } else { "function" };
    writeln!(out, "{}", painter.paint(HEADING, &format!("{:>w$} {:>w$}  {name}", "self", "total", w = Cells::WIDTH)))?;
    let row = |(cost, is_own): &(Cost, bool)| {
        format!("{} {}  {}", cells.cell(cost.own), cells.cell(cost.total), painter.function(&cost.function, *is_own))
    };
    write_rows(costs.iter().map(row), rows, &mut out)?;
    let outside = costs.iter().fold(total, |rest, (cost, _)| rest.saturating_sub(cost.own));
    if only_own_code && outside != 0 {
        writeln!(out, "{} {:w$}  [outside the app's own code]", cells.cell(outside), "", w = Cells::WIDTH)?;
    }
    Ok(costs.iter().skip(rows).filter(|(_, is_own)| *is_own).count())
}

pub(super) fn write_parts(
    profile: &Profile,
    view: &View,
    key: &str,
    rows: usize,
    mut out: impl Write,
) -> Result<(), Error> {
    let (cells, column) = (Cells::of(profile, view)?, view.column(profile)?);
    let gauge = Gauge { measure: &profile.sample_types[column], is_rate: true };
    let pods = profile.pod_totals(column);
    let mean_seconds = seconds_for_cores(profile, column, &pods).map(|sum| sum / pods.len() as f64);
    let cores = |part: &Part| {
        let pod = pods.iter().find(|pod| key == "pod" && part.name.as_ref() == Some(&pod.name));
        let seconds = mean_seconds.map(|mean| pod.map_or(mean, |pod| pod.seconds));
        seconds.map(|seconds| format!(" {:>7}", gauge.number(part.total as f64 / seconds))).unwrap_or_default()
    };
    let parts = profile.parts(key, view)?;
    let name = |part: &Part| part.name.clone().unwrap_or_else(|| "[none]".to_owned());
    let key = printable(key);
    let width =
        parts.iter().take(rows).map(name).chain([key.clone()]).map(|name| name.chars().count()).max().unwrap_or(0);
    let cores_heading = if mean_seconds.is_some() { "   cores" } else { "" };
    let heading = format!("{:>w$}{cores_heading}  {key:width$}  hottest function", "total", w = Cells::WIDTH);
    writeln!(out, "{}", Painter::of(view).paint(HEADING, &heading))?;
    let row = |part: &Part| {
        let hottest = part.hottest.as_deref().unwrap_or_default();
        format!("{}{}  {:width$}  {hottest}", cells.cell(part.total), cores(part), name(part))
    };
    Ok(write_rows(parts.iter().map(row), rows, out)?)
}

/// Writes nothing if no thread waited on a socket. The values are lower bounds, as not every wait's peer can be read.
pub(super) fn write_waits(profile: &Profile, view: &View, rows: usize, mut out: impl Write) -> Result<(), Error> {
    let waits = profile.waits(view)?;
    let Some(width) = waits.iter().take(rows).map(|wait| wait.remote.chars().count().max("waiting on".len())).max()
    else {
        return Ok(());
    };
    let cells = Cells::of(profile, view)?;
    let heading = format!("{:>w$}  {:width$}  in function", "at least", "waiting on", w = Cells::WIDTH);
    writeln!(out, "{}", Painter::of(view).paint(HEADING, &heading))?;
    let row = |wait: &Wait| format!("{}  {:width$}  {}", cells.cell(wait.total), wait.remote, wait.function);
    write_rows(waits.iter().map(row), rows, &mut out)?;
    Ok(writeln!(out)?)
}
