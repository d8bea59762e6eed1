//! The flame graph.

use std::io::Write;

use inferno::flamegraph::{self, Options, TextTruncateDirection};

use crate::tree::Tree;
use crate::units::{amount, common_unit};
use crate::view::printable;
use crate::{Error, Profile, View, folded};

/// Calls narrower than this share of the width, about half a pixel, are not drawn. Leaving them out before
/// inferno sees them bounds its input, which repeats every caller on every line.
const NARROWEST_SHARE: i64 = 2000;

pub(crate) fn write(profile: &Profile, view: &View, out: impl Write) -> Result<(), Error> {
    // A delta holds negative values, which have no width.
    let mut tree = Tree::keeping(profile, view, |value| value > 0)?;
    let (total, measure) = (tree.total(), tree.measure);
    if total == 0 {
        return Err(Error::Empty(printable(&measure.name)));
    }
    tree.prune(total / NARROWEST_SHARE);
    let mut lines = Vec::new();
    folded::write(&tree, &mut lines)?;
    drop(tree);

    let mut summary = vec![format!("{}: {}", measure.name, amount(total, &measure.unit))];
    let fell = total.saturating_sub(profile.total(view.column(profile)?));
    if fell > 0 {
        summary.push(format!("stacks that fell, by {} in all, are not drawn", amount(fell, &measure.unit)));
    }
    summary.extend(view.notes.iter().cloned());

    let mut options = Options::default();
    let (unit, factor) = common_unit(total, &measure.unit).unwrap_or((&measure.name, 1.0));
    options.count_name = printable(unit);
    options.factor = factor;
    options.title = printable(&view.title);
    options.subtitle = Some(printable(&summary.join(" · ")));
    options.hash = true;
    options.min_width = 0.0;
    options.text_truncate_direction = TextTruncateDirection::Right;
    Ok(flamegraph::from_lines(&mut options, String::from_utf8_lossy(&lines).lines(), out)?)
}
