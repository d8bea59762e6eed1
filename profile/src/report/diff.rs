//! What changed between two profiles.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;

use crate::{Error, Profile, Timeline, ValueType, View, printable};

/// Two profiles of one measure.
pub struct Diff {
    pub(crate) base: Profile,
    pub(crate) new: Profile,
    /// What the base is multiplied by.
    pub scale: f64,
    /// The scale that would make the totals equal. The page can switch to it.
    ratio: f64,
    /// The larger of the two totals, before any filter.
    pub(crate) whole: u64,
    pub(crate) scaling: Scaling,
}

/// Tells the page how the base is scaled to the new profile's total.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Scaling {
    #[serde(skip)]
    pub is_on: bool,
    /// Scaling cannot be turned off if the two are in different units.
    pub is_required: bool,
    /// The factor is given once stacks have been left out, since the page can then no longer work it out.
    pub factor: Option<f64>,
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
        // No format shows time in a diff, and two profiles are a lot to hold.
        base.timeline = Timeline::default();
        new.timeline = Timeline::default();
        let scaling = Scaling { is_on: normalise, is_required: other != measure, factor: None };
        let [base_total, new_total] = [&base, &new].map(|profile| profile.total(profile.default_column));
        let ratio = if base_total > 0 && new_total > 0 { new_total as f64 / base_total as f64 } else { 1.0 };
        let scale = if normalise { ratio } else { 1.0 };
        base.sample_types[base.default_column] = measure.clone();
        let whole = ((base_total as f64 * scale).abs() as u64).max(new_total.unsigned_abs()).max(1);
        Ok(Self { base, new, scale, ratio, whole, scaling })
    }

    /// Applies [`Profile::retain_stacks`] to both. Shares stay those of the whole.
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

    /// Returns the base's total, scaled, and the new profile's.
    pub fn totals(&self) -> [i64; 2] {
        [self.scaled(self.base.total(self.base.default_column)), self.new.total(self.new.default_column)]
    }

    /// Lists every function, and first the one whose own cost changed most.
    pub fn changes(&self, view: &View) -> Result<Vec<Change>, Error> {
        let view = plain(view);
        let mut changes = IndexMap::<String, Change>::new();
        for cost in self.base.costs(&view)? {
            let change = changes.entry(cost.function).or_default();
            change.base_self = self.scaled(cost.own);
            change.base_total = self.scaled(cost.total);
        }
        for cost in self.new.costs(&view)? {
            let change = changes.entry(cost.function).or_default();
            change.new_self = cost.own;
            change.new_total = cost.total;
        }
        let mut changes: Vec<_> = changes.into_iter().map(|(function, change)| Change { function, ..change }).collect();
        changes.sort_by_key(|it| Reverse((it.new_self.abs_diff(it.base_self), it.new_total.abs_diff(it.base_total))));
        Ok(changes)
    }

    pub(crate) fn scaled(&self, value: i64) -> i64 {
        (value as f64 * self.scale).round() as i64
    }
}

/// Drops the view's sample type, which [`Diff::new`] has already made the default of both profiles.
pub(crate) fn plain(view: &View) -> View {
    View { lines: view.lines, ..View::default() }
}
