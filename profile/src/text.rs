//! Plain text: the hottest functions, and for a dump of threads each one's stack.

use std::cmp::Reverse;
use std::io::{self, Write};

use crate::tree::{Step, Tree};
use crate::units::amount;
use crate::view::printable;
use crate::{Error, Profile, View};

const MOST_ROWS: usize = 100;

pub(crate) fn write(profile: &Profile, view: &View, mut out: impl Write) -> Result<(), Error> {
    let tree = Tree::new(profile, view)?;
    for line in [&view.title].into_iter().chain(&view.notes).filter(|line| !line.is_empty()) {
        writeln!(out, "{}", printable(line))?;
    }
    writeln!(out, "Total {}: {}\n", printable(&tree.measure.name), amount(tree.total(), &tree.measure.unit))?;
    match tree.measure.name.as_str() {
        "threads" | "goroutine" => Ok(write_stacks(profile, view.column(profile)?, out)?),
        _ => Ok(write_table(&tree, out)?),
    }
}

#[derive(Clone, Default)]
struct Row {
    own: i64,
    total: i64,
    /// How often the function is on the current path: a recursive one counts once in its total.
    depth: u32,
}

fn write_table(tree: &Tree<'_>, mut out: impl Write) -> io::Result<()> {
    let mut rows = vec![Row::default(); tree.captions.len()];
    for step in tree.steps() {
        match step {
            Step::Enter(node) => {
                let row = &mut rows[node.caption];
                row.own = row.own.saturating_add(node.own);
                row.total = row.total.saturating_add(if row.depth == 0 { node.total } else { 0 });
                row.depth += 1;
            }
            Step::Leave(node) => rows[node.caption].depth -= 1,
        }
    }
    let mut rows: Vec<_> = rows.iter().zip(&tree.captions).filter(|(row, _)| row.own != 0 || row.total != 0).collect();
    rows.sort_by_key(|&(row, caption)| (Reverse(row.own.unsigned_abs()), Reverse(row.total.unsigned_abs()), caption));

    // The values of a delta may cancel out, so shares are of their sizes.
    let whole: f64 = rows.iter().map(|(row, _)| row.own.unsigned_abs() as f64).sum();
    let cell =
        |value| format!("{:>12} {:>6.1}%", amount(value, &tree.measure.unit), 100.0 * value as f64 / whole.max(1.0));
    writeln!(out, "{:>20} {:>20}  function", "self", "total")?;
    for (row, caption) in rows.iter().take(MOST_ROWS) {
        writeln!(out, "{} {}  {caption}", cell(row.own), cell(row.total))?;
    }
    if rows.len() > MOST_ROWS {
        writeln!(out, "... and {} more functions", rows.len() - MOST_ROWS)?;
    }
    Ok(())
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
