//! Writes what changed between two profiles.

use std::io::Write;

use super::coarsening::Coarseness;
use super::svg::Picture;
use super::text::{write_heading, write_rows};
use super::{folded, html, pprof};
use crate::report::diff::plain;
use crate::report::tree::{Detail, Tree};
use crate::report::units::{amount, common_unit};
use crate::{Change, Diff, Error, Format, Profile, ValueType, View, printable};

impl Diff {
    pub const FORMATS: &[Format] = &[Format::Svg, Format::Html, Format::Text, Format::Folded, Format::Pprof];

    /// The format must be one of [`Self::FORMATS`]. Folded stacks get both values, and pprof the difference.
    pub fn write(&self, format: Format, view: &View, out: impl Write) -> Result<(), Error> {
        self.write_within(format, view, u64::MAX, out)
    }

    /// Like [`Self::write`], but draws a picture more coarsely if it and the profiles need more than `memory_bytes`.
    pub fn write_within(
        &self,
        format: Format,
        view: &View,
        memory_bytes: u64,
        mut out: impl Write,
    ) -> Result<(), Error> {
        match format {
            Format::Svg => self.draw(view, memory_bytes, out),
            Format::Html => {
                let [base, new] = [&self.base, &self.new].map(Profile::without_addresses);
                html::write_both(&base, &new, self.scaling, view, &Format::names(Self::FORMATS), out)
            }
            Format::Text => self.write_table(view, out),
            Format::Folded => Ok(folded::each_path(&self.tree(view)?, Detail::ALL, |path, node| {
                let is_empty = node.base_own == 0 && node.own == 0;
                if is_empty { Ok(()) } else { writeln!(out, "{path} {} {}", self.scaled(node.base_own), node.own) }
            })?),
            Format::Pprof => {
                // Two builds share no address, so with addresses no stack would cancel.
                let mut difference = Profile::new(vec![self.measure().clone()]);
                difference.merge(&self.base.without_addresses(), &[]);
                difference.rescale(|_| -self.scale);
                difference.merge(&self.new.without_addresses(), &[]);
                difference.comments = view.summary();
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

    fn tree(&self, view: &View) -> Result<Tree<'_>, Error> {
        Tree::of_both(&self.new, &self.base, self.scale, &plain(view))
    }

    fn draw(&self, view: &View, memory_bytes: u64, out: impl Write) -> Result<(), Error> {
        let measure = self.measure();
        let [_, total] = self.totals();
        if total <= 0 {
            return Err(Error::Empty(printable(&measure.name)));
        }
        // inferno gets the share of a change wrong unless its factor is 1, so values are converted here.
        let (unit, factor) = common_unit(total / 100, &measure.unit).unwrap_or((&measure.name, 1.0));
        let tree = self.tree(view)?;
        let (coarseness, mut lines) = Coarseness::fit(&tree, memory_bytes)?;
        let mut gone = 0i64;
        folded::each_path(&tree, coarseness.detail(total), |path, node| {
            let base = self.scaled(node.base_own);
            let [before, after] = [base, node.own].map(|value| (value.max(0) as f64 * factor).round() as i64);
            match after {
                0 => gone = gone.saturating_add(base.max(0)),
                _ => writeln!(lines, "{path} {before} {after}")?,
            }
            Ok(())
        })?;
        drop(tree);
        let mut notes = view.notes.clone();
        notes.extend(coarseness.note());
        if gone > 0 {
            let gone = amount(gone, &measure.unit);
            notes.push(format!(
                "Note: stacks of {gone} in the base are gone, so they have no width. The table has them."
            ));
        }
        let subtitle =
            format!("{} Widths are the new one's. Red grew and blue shrank, in its own code.", self.headline());
        Ok(Picture { title: &view.title, subtitle: &subtitle, notes: &notes, unit, factor: 1.0 }.draw(&lines, out)?)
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
