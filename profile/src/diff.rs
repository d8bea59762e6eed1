//! What changed between two profiles.

use std::cmp::Reverse;
use std::io::Write;

use indexmap::IndexMap;
use serde::Serialize;

use crate::svg::{NARROWEST_SHARE, Picture};
use crate::text::{write_heading, write_rows};
use crate::tree::Tree;
use crate::units::{amount, common_unit};
use crate::view::printable;
use crate::{Error, Format, Profile, ValueType, View, folded, html, pprof};

/// Two profiles of one measure.
pub struct Diff {
    base: Profile,
    new: Profile,
    /// What the base was multiplied by.
    pub scale: f64,
    /// What would make its total the new one's. The page can switch to that.
    ratio: f64,
    /// The larger total, before any filter.
    whole: u64,
    scaling: html::Scaling,
}

/// What one function cost before and after.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Change {
    pub function: String,
    pub base_self: i64,
    pub new_self: i64,
    pub base_total: i64,
    pub new_total: i64,
}

impl Diff {
    pub const FORMATS: &[Format] = &[Format::Svg, Format::Html, Format::Text, Format::Folded, Format::Pprof];

    /// With `normalise` the base is scaled to the new one's total, so that their lengths and loads cancel out.
    pub fn new(mut base: Profile, mut new: Profile, view: &View, normalise: bool) -> Result<Self, Error> {
        new.default_column = view.column(&new)?;
        let measure = &new.sample_types[new.default_column];
        // A heap and an allocs profile hold the same columns, and differ only in their defaults.
        let same = base.sample_types.iter().position(|kind| kind == measure);
        base.default_column = same.map_or_else(|| view.column(&base), Ok)?;
        let other = &base.sample_types[base.default_column];
        // A plain count does not say what it counts, so its shares may stand beside any.
        let is_count = |kind: &ValueType| ["count", "thousandths", "samples"].contains(&kind.name.as_str());
        if other != measure && !(normalise && (is_count(other) || is_count(measure))) {
            let [base, new] = [other, measure].map(|kind| printable(&format!("{} in {}", kind.name, kind.unit)));
            return Err(Error::Mismatch(format!("the base measures {base} and the new profile {new}")));
        }
        let scaling = html::Scaling { is_on: normalise, is_required: other != measure, factor: None };
        let [base_total, new_total] = [&base, &new].map(|profile| profile.total(profile.default_column));
        let ratio = if base_total > 0 && new_total > 0 { new_total as f64 / base_total as f64 } else { 1.0 };
        let scale = if normalise { ratio } else { 1.0 };
        base.sample_types[base.default_column] = measure.clone();
        let whole = ((base_total as f64 * scale).abs() as u64).max(new_total.unsigned_abs()).max(1);
        Ok(Self { base, new, scale, ratio, whole, scaling })
    }

    /// As [`Profile::retain_stacks`]. Shares stay those of the whole.
    pub fn retain_stacks(&mut self, wanted: bool, matches: impl Fn(&str) -> bool) {
        self.base.retain_stacks(wanted, &matches);
        self.new.retain_stacks(wanted, &matches);
        self.scaling.factor = Some(self.ratio);
    }

    pub fn is_empty(&self) -> bool {
        self.base.samples.is_empty() && self.new.samples.is_empty()
    }

    pub fn measure(&self) -> &ValueType {
        &self.new.sample_types[self.new.default_column]
    }

    /// The base's, scaled, and the new one's.
    pub fn totals(&self) -> [i64; 2] {
        [self.scaled(self.base.total(self.base.default_column)), self.new.total(self.new.default_column)]
    }

    /// Every function, the one whose own cost changed most first.
    pub fn changes(&self, view: &View) -> Result<Vec<Change>, Error> {
        let view = plain(view);
        let mut changes = IndexMap::<String, Change>::new();
        for cost in self.base.costs(&view)? {
            let change = changes.entry(cost.function).or_default();
            (change.base_self, change.base_total) = (self.scaled(cost.own), self.scaled(cost.total));
        }
        for cost in self.new.costs(&view)? {
            let change = changes.entry(cost.function).or_default();
            (change.new_self, change.new_total) = (cost.own, cost.total);
        }
        let mut changes: Vec<_> = changes.into_iter().map(|(function, change)| Change { function, ..change }).collect();
        changes.sort_by_key(|it| Reverse((it.new_self.abs_diff(it.base_self), it.new_total.abs_diff(it.base_total))));
        Ok(changes)
    }

    /// In one of [`Self::FORMATS`]. Folded stacks get both values, and pprof the difference.
    pub fn write(&self, format: Format, view: &View, mut out: impl Write) -> Result<(), Error> {
        match format {
            Format::Svg => self.draw(view, out),
            Format::Html => {
                html::write_both(&self.base.without_addresses(), &self.new.without_addresses(), self.scaling, view, out)
            }
            Format::Text => self.write_table(view, out),
            Format::Folded => {
                let mut stacks = self.stacks(view, 0)?.into_iter();
                Ok(stacks.try_for_each(|(path, [base, new])| writeln!(out, "{path} {base} {new}"))?)
            }
            Format::Pprof => {
                let (mut negated, mut difference) = (self.base.clone(), Profile::new(vec![self.measure().clone()]));
                negated.rescale(|_| -self.scale);
                difference.merge(&self.new, &[]);
                difference.merge(&negated, &[]);
                difference.comments.clone_from(&view.notes);
                difference.timeline = crate::Timeline::default();
                Ok(pprof::write(&difference, out)?)
            }
            other => Err(Error::Mismatch(format!("{} cannot show a difference", other.name()))),
        }
    }

    fn scaled(&self, value: i64) -> i64 {
        (value as f64 * self.scale).round() as i64
    }

    fn headline(&self) -> String {
        let ValueType { name, unit } = self.measure();
        let [base, new] = self.totals().map(|total| amount(total, unit));
        let scaled = if self.scale == 1.0 { String::new() } else { format!(" (scaled by {:.3})", self.scale) };
        printable(&format!("Total {name}: {base} in the base{scaled}, {new} in the new."))
    }

    /// Each stack's own value in both. Calls that are under `least` in both count as their callers'.
    fn stacks(&self, view: &View, least: i64) -> Result<IndexMap<String, [i64; 2]>, Error> {
        let view = plain(view);
        let trees = [Tree::new(&self.base, &view)?, Tree::new(&self.new, &view)?];
        let sided = |side, value| if side == 0 { self.scaled(value) } else { value };
        let mut wide = IndexMap::<String, [i64; 2]>::new();
        for (side, tree) in trees.iter().enumerate() {
            folded::each_path(tree, |path, node| {
                if sided(side, node.total).saturating_abs() >= least || !path.contains(';') {
                    wide.entry(path.to_owned()).or_default();
                }
                Ok(())
            })?;
        }
        for (side, tree) in trees.iter().enumerate() {
            folded::each_path(tree, |path, node| {
                let mut callers = std::iter::successors(Some(path), |path| Some(path.rsplit_once(';')?.0));
                if let Some(index) = callers.find_map(|path| wide.get_index_of(path).filter(|_| node.own != 0)) {
                    wide[index][side] = wide[index][side].saturating_add(node.own);
                }
                Ok(())
            })?;
        }
        wide.retain(|_, values| *values != [0, 0]);
        wide.values_mut().for_each(|[base, _]| *base = self.scaled(*base));
        wide.sort_keys();
        Ok(wide)
    }

    fn draw(&self, view: &View, out: impl Write) -> Result<(), Error> {
        let (measure, [_, total]) = (self.measure(), self.totals());
        if total <= 0 {
            return Err(Error::Empty(printable(&measure.name)));
        }
        // inferno gets the share of a change wrong unless its factor is 1, so values are converted here.
        let (unit, factor) = common_unit(total / 100, &measure.unit).unwrap_or((&measure.name, 1.0));
        let (mut lines, mut gone) = (Vec::new(), 0i64);
        for (path, [base, new]) in self.stacks(view, total / NARROWEST_SHARE)? {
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

/// The view with its sample type left to the defaults, which `Diff::new` has set.
fn plain(view: &View) -> View {
    View { lines: view.lines, ..View::default() }
}
