//! Plain text: the hottest functions, and for a dump of threads each one's stack.

use std::cmp::Reverse;
use std::io::{self, Write};

use crate::report::cost::costs;
use crate::report::tree::Tree;
use crate::{Error, Order, Profile, View, amount, printable, runtimes};

const DEFAULT_ROWS: usize = 100;

pub(crate) fn write(profile: &Profile, view: &View, mut out: impl Write) -> Result<(), Error> {
    let tree = Tree::new(profile, view)?;
    write_heading(view, &mut out)?;
    writeln!(out, "Total {}: {}\n", printable(&tree.measure.name), amount(tree.total(), &tree.measure.unit))?;
    if runtimes::counts_threads(&tree.measure.name) && view.rows.is_none() {
        Ok(write_stacks(profile, view.column(profile)?, out)?)
    } else {
        Ok(write_table(tree, view, out)?)
    }
}

pub(crate) fn write_heading(view: &View, mut out: impl Write) -> io::Result<()> {
    for line in [&view.title].into_iter().chain(&view.summary()).filter(|line| !line.is_empty()) {
        writeln!(out, "{}", printable(line))?;
    }
    Ok(())
}

/// Writes as many of `rows` as the view allows, and says how many more there are.
pub(crate) fn write_rows(
    mut rows: impl ExactSizeIterator<Item = String>,
    view: &View,
    mut out: impl Write,
) -> io::Result<()> {
    for row in rows.by_ref().take(view.rows.unwrap_or(DEFAULT_ROWS)) {
        writeln!(out, "{row}")?;
    }
    if rows.len() > 0 {
        writeln!(out, "... and {} more", rows.len())?;
    }
    Ok(())
}

fn write_table(tree: Tree<'_>, view: &View, mut out: impl Write) -> io::Result<()> {
    let unit = &tree.measure.unit;
    let costs = costs(tree, |_| true, Order::BySelf);
    // The values of a delta may cancel out, so shares are of their sizes.
    let whole: f64 = costs.iter().map(|cost| cost.own.unsigned_abs() as f64).sum();
    let cell = |value| format!("{:>12} {:>6.1}%", amount(value, unit), 100.0 * value as f64 / whole.max(1.0));
    writeln!(out, "{:>20} {:>20}  function", "self", "total")?;
    write_rows(
        costs.iter().map(|cost| format!("{} {}  {}", cell(cost.own), cell(cost.total), cost.function)),
        view,
        out,
    )
}

fn write_stacks(profile: &Profile, column: usize, mut out: impl Write) -> io::Result<()> {
    let view = View { lines: true, ..View::default() };
    let mut samples: Vec<_> = profile.samples().collect();
    samples.sort_by_key(|sample| Reverse(sample.values[column]));
    for sample in samples {
        let labels = printable(&profile.describe_labels(sample.labels).join(" "));
        writeln!(out, "{}", format!("{} × {labels}", sample.values[column]).trim_end())?;
        for frame in profile.walk(sample.stack) {
            writeln!(out, "    {}", view.caption(profile, profile.frame(frame)))?;
        }
        writeln!(out)?;
    }
    Ok(())
}
