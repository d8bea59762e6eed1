//! Writes what changed between two profiles.

use std::io::Write;

use indexmap::IndexMap;

use super::svg::{MIN_WIDTH_DIVISOR, Picture};
use super::text::{write_heading, write_rows};
use super::{folded, html, pprof};
use crate::report::diff::plain;
use crate::report::tree::Tree;
use crate::report::units::{amount, common_unit};
use crate::{Change, Diff, Error, Format, Profile, Timeline, ValueType, View, printable};

impl Diff {
    pub const FORMATS: &[Format] = &[Format::Svg, Format::Html, Format::Text, Format::Folded, Format::Pprof];

    /// The format must be one of [`Self::FORMATS`]. Folded stacks get both values, and pprof the difference.
    pub fn write(&self, format: Format, view: &View, mut out: impl Write) -> Result<(), Error> {
        match format {
            Format::Svg => self.draw(view, out),
            Format::Html => {
                let [base, new] = [&self.base, &self.new].map(Profile::without_addresses);
                html::write_both(&base, &new, self.scaling, view, &Format::names(Self::FORMATS), out)
            }
            Format::Text => self.write_table(view, out),
            Format::Folded => {
                for (path, [base, new]) in self.stacks(view, 0)? {
                    writeln!(out, "{path} {base} {new}")?;
                }
                Ok(())
            }
            Format::Pprof => {
                // Two builds share no address, so with addresses no stack would cancel.
                let mut negated = self.base.without_addresses().into_owned();
                negated.rescale(|_| -self.scale);
                let mut difference = Profile::new(vec![self.measure().clone()]);
                difference.merge(&self.new.without_addresses(), &[]);
                difference.merge(&negated, &[]);
                difference.comments.clone_from(&view.notes);
                difference.timeline = Timeline::default();
                Ok(pprof::write(&difference, out)?)
            }
            other => Err(Error::Mismatch(format!("{} cannot show a difference", other.name()))),
        }
    }

    fn headline(&self) -> String {
        let ValueType { name, unit } = self.measure();
        let [base, new] = self.totals().map(|total| amount(total, unit));
        let scaled = if self.scale == 1.0 { String::new() } else { format!(" (scaled by {:.3})", self.scale) };
        printable(&format!("Total {name}: {base} in the base{scaled}, {new} in the new."))
    }

    /// Returns each stack's own value in both profiles. A call under `min_total` in both counts as its caller's.
    fn stacks(&self, view: &View, min_total: i64) -> Result<IndexMap<String, [i64; 2]>, Error> {
        let view = plain(view);
        let trees = [Tree::new(&self.base, &view)?, Tree::new(&self.new, &view)?];
        let sided = |side, value| if side == 0 { self.scaled(value) } else { value };
        // The first pass finds the stacks that are wide enough, and the second adds each value to the nearest of them.
        let mut wide = IndexMap::<String, [i64; 2]>::new();
        for (side, tree) in trees.iter().enumerate() {
            folded::each_path(tree, |path, node| {
                if sided(side, node.total).saturating_abs() >= min_total || !path.contains(';') {
                    wide.entry(path.to_owned()).or_default();
                }
                Ok(())
            })?;
        }
        for (side, tree) in trees.iter().enumerate() {
            folded::each_path(tree, |path, node| {
                let mut callers = std::iter::successors(Some(path), |path| Some(path.rsplit_once(';')?.0));
                if node.own != 0
                    && let Some(index) = callers.find_map(|path| wide.get_index_of(path))
                {
                    wide[index][side] = wide[index][side].saturating_add(node.own);
                }
                Ok(())
            })?;
        }
        wide.retain(|_, values| *values != [0, 0]);
        for [base, _] in wide.values_mut() {
            *base = self.scaled(*base);
        }
        wide.sort_keys();
        Ok(wide)
    }

    fn draw(&self, view: &View, out: impl Write) -> Result<(), Error> {
        let measure = self.measure();
        let [_, total] = self.totals();
        if total <= 0 {
            return Err(Error::Empty(printable(&measure.name)));
        }
        // inferno gets the share of a change wrong unless its factor is 1, so values are converted here.
        let (unit, factor) = common_unit(total / 100, &measure.unit).unwrap_or((&measure.name, 1.0));
        let mut lines = Vec::new();
        let mut gone = 0i64;
        for (path, [base, new]) in self.stacks(view, total / MIN_WIDTH_DIVISOR)? {
            let [before, after] = [base, new].map(|value| (value.max(0) as f64 * factor).round() as i64);
            match after {
                0 => gone = gone.saturating_add(base.max(0)),
                _ => writeln!(lines, "{path} {before} {after}")?,
            }
        }
        let mut notes = view.notes.clone();
        if gone > 0 {
            let gone = amount(gone, &measure.unit);
            notes.push(format!(
                "Note: stacks of {gone} in the base are gone, so they have no width. The table has them."
            ));
        }
        let subtitle =
            format!("{} Widths are the new one's. Red grew and blue shrank, in its own code.", self.headline());
        Ok(Picture { title: &view.title, subtitle: &subtitle, notes: &notes, unit, factor: 1.0 }.draw(lines, out)?)
    }

    fn write_table(&self, view: &View, mut out: impl Write) -> Result<(), Error> {
        let mut changes = self.changes(view)?;
        changes.retain(|it| it.base_self != it.new_self || it.base_total != it.new_total);
        write_heading(view, &mut out)?;
        writeln!(out, "{}\n", self.headline())?;
        if changes.is_empty() {
            return Ok(writeln!(out, "Nothing changed.")?);
        }
        let unit = &self.measure().unit;
        let cell = |base: i64, new: i64| {
            let change = new.saturating_sub(base);
            let signed = format!("{}{}", if change > 0 { "+" } else { "" }, amount(change, unit));
            format!("{signed:>12} {:>+6.1}%", 100.0 * change as f64 / self.whole as f64)
        };
        let row = |it: &Change| {
            let [own, total] = [cell(it.base_self, it.new_self), cell(it.base_total, it.new_total)];
            format!(
                "{own} {total} {:>12} {:>12}  {}",
                amount(it.base_self, unit),
                amount(it.new_self, unit),
                it.function
            )
        };
        writeln!(
            out,
            "{:>20} {:>20} {:>12} {:>12}  function",
            "change in self", "change in total", "base self", "new self"
        )?;
        Ok(write_rows(changes.iter().map(row), view, out)?)
    }
}
