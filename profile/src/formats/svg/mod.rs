//! The flame graph. inferno draws its frames, from the stacks, colours and heading that are chosen here.

mod colours;
mod heading;
mod holders;
mod middleware;

use std::collections::HashMap;
use std::io::Write;

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use self::heading::{Heading, Tone};
use self::middleware::Middleware;
use super::coarsening::Coarseness;
use super::folded;
use crate::report::diff::plain;
use crate::report::tree::{Step, Tree};
use crate::report::units::{amount, common_unit};
use crate::{Change, Diff, Error, Profile, View, printable};

/// A note names so many of the functions that are gone.
const MAX_GONE: usize = 3;

pub(crate) fn write(profile: &Profile, view: &View, memory_bytes: u64, out: impl Write) -> Result<(), Error> {
    let tree = drawable(profile, view)?;
    let (total, measure) = (tree.total(), tree.measure);
    let mut heading = Heading::default();
    heading.add_all(Tone::Finding, &view.findings);
    heading.add(Tone::Plain, &format!("Total {}: {}.", measure.name, amount(total, &measure.unit)));
    let is_retained = measure.is_retained();
    heading.add_notes(&view.notes);
    let fell = total.saturating_sub(profile.total(view.column(profile)?));
    if fell > 0 {
        let fell = amount(fell, &measure.unit);
        let stacks = if is_retained { "paths" } else { "stacks" };
        heading.add(Tone::Caveat, &format!("Note: {stacks} that fell, by {fell} in all, are not drawn."));
    }
    let mut is_own = tree.own_captions();
    if is_retained {
        is_own = tree.captions.iter().map(|caption| !caption.starts_with('[')).collect();
        heading.key =
            vec![(colours::OWN_KEY, "holders, from their roots up"), (colours::NEUTRAL, "no name in the app")];
    } else if is_own.contains(&true) {
        heading.key = vec![(colours::OWN_KEY, "your code"), (colours::LIBRARY_KEY, "libraries")];
    }
    let fills: Vec<_> = tree.captions.iter().zip(is_own).map(|(it, is_own)| colours::of_code(it, is_own)).collect();
    draw(tree, &fills, &view.title, heading, memory_bytes, out)
}

/// Draws the new profile. Each function has the colour of the change in its total, which its name ends with.
pub(crate) fn write_diff(diff: &Diff, view: &View, memory_bytes: u64, out: impl Write) -> Result<(), Error> {
    let mut changes = diff.changes(&plain(view))?;
    let mut heading = Heading::default();
    let conclusions = diff.conclusions(&changes);
    let (verdict, warnings) = conclusions.split_at(1);
    heading.add_all(Tone::Warning, warnings);
    heading.add(Tone::Strong, &diff.headline());
    heading.add_all(Tone::Strong, verdict);
    heading.add_all(Tone::Finding, &view.findings);
    heading.add_notes(&view.notes);
    changes.retain(|it| !it.is_noise && it.base_total != it.new_total);
    if let Some(note) = note_on_gone(&changes) {
        heading.add(Tone::Caveat, &note);
    }
    if diff.measure().is_retained() {
        drop(changes);
        return holders::write_diff(diff, view, heading, memory_bytes, out);
    }
    heading.add(Tone::Plain, "Widths are the new profile's. A colour is of the change in the function's total.");
    heading.key =
        vec![(colours::GREW_KEY, "grew"), (colours::SHRANK_KEY, "shrank"), (colours::NEUTRAL, "same, or noise")];

    let mut tree = drawable(&diff.new, &plain(view))?;
    let changes: HashMap<_, _> = changes.into_iter().map(|mut it| (std::mem::take(&mut it.function), it)).collect();
    let mut fills = vec![colours::NEUTRAL; tree.captions.len()];
    for (caption, fill) in tree.captions.iter_mut().zip(&mut fills) {
        if let Some(change) = changes.get(caption) {
            *caption = format!("{caption} [{}]", change.relative());
            *fill = colours::of_change(change);
        }
    }
    drop(changes);
    draw(tree, &fills, &view.title, heading, memory_bytes.saturating_sub(diff.base.memory_bytes()), out)
}

/// A delta holds negative values, which have no width.
fn drawable<'a>(profile: &'a Profile, view: &View) -> Result<Tree<'a>, Error> {
    let tree = Tree::filtered(profile, view, |value| value > 0)?;
    if tree.total() == 0 { Err(Error::Empty(printable(&tree.measure.name))) } else { Ok(tree) }
}

fn note_on_gone(changes: &[Change]) -> Option<String> {
    let gone: Vec<_> = changes.iter().filter(|it| it.new_total == 0).map(|it| it.function.as_str()).collect();
    let (named, others) = gone.split_at(gone.len().min(MAX_GONE));
    let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    (!gone.is_empty()).then(|| format!("Note: what is gone has no width: {}{others}.", named.join(", ")))
}

/// `fills` has a colour for each of the tree's captions.
fn draw(
    mut tree: Tree<'_>,
    fills: &[Color],
    title: &str,
    mut heading: Heading,
    memory_bytes: u64,
    out: impl Write,
) -> Result<(), Error> {
    let (total, measure, is_own) = (tree.total(), tree.measure, tree.own_captions());
    tree.captions.iter_mut().for_each(|caption| *caption = folded::escape(caption));
    let (coarseness, mut lines) = Coarseness::fit(&tree, memory_bytes)?;
    let detail = coarseness.detail(total);
    let mut palette = PaletteMap::default();
    // inferno's name for the root is empty.
    palette.insert("", colours::NEUTRAL);
    palette.insert(middleware::FOLDED, colours::FOLDED);
    let mut middleware = Middleware::of(&tree, detail, &is_own);
    for step in tree.steps(detail) {
        let Step::Enter(node) = step else {
            middleware.leave();
            continue;
        };
        palette.insert(&tree.captions[node.caption], fills[node.caption]);
        middleware.enter(node.caption);
        if node.own != 0 {
            let stack =
                middleware.folded_stack().into_iter().map(|it| it.map_or(middleware::FOLDED, |it| &tree.captions[it]));
            writeln!(lines, "{} {}", Vec::from_iter(stack).join(";"), node.own)?;
        }
    }
    drop(tree);
    heading.add_all(Tone::Caveat, coarseness.note().as_slice());
    heading.add_all(Tone::Plain, middleware.note().as_slice());

    let (unit, factor) = common_unit(total, &measure.unit).unwrap_or((&measure.name, 1.0));
    let mut options = Options::default();
    options.count_name = printable(unit);
    options.factor = factor;
    options.title = printable(title);
    options.bgcolors = Some(BackgroundColor::Flat(colours::BACKGROUND));
    options.palette_map = Some(&mut palette);
    // This is for a name that the palette lacks. The same profile must always give the same bytes.
    options.hash = true;
    options.min_width = 0.0;
    options.text_truncate_direction = TextTruncateDirection::Right;
    let mut picture = heading.on_top_of(out);
    flamegraph::from_lines(&mut options, String::from_utf8_lossy(&lines).lines(), &mut picture)?;
    Ok(picture.finish()?)
}
