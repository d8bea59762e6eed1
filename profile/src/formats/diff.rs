//! Writes what changed between two profiles.

use std::io::Write;

use super::coarsening::Coarseness;
use super::svg::Picture;
use super::{folded, html, pprof, text};
use crate::report::diff::plain;
use crate::report::tree::{Detail, Tree};
use crate::report::units::{amount, common_unit};
use crate::{Diff, Error, Format, Profile, View, printable};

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
            Format::Text => text::diff::write(self, view, out),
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
        let mut notes = [&self.conclusions(&self.changes(view)?)[..], &view.notes].concat();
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
}
