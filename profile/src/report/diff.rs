//! What changed between two profiles. [`Basis`] says how the two are put on one scale, and `noise.rs` what is chance.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use indexmap::IndexMap;
use podspy_api::Problem;
use serde::Serialize;

use super::cost::costs;
use super::coverage::{difference_in_processes, pod_seconds};
use super::holders::changed_paths;
use super::noise::Noise;
use super::tree::Tree;
use crate::runtimes::is_library;
use crate::{Error, Order, PodTotal, Profile, Selection, Timeline, ValueType, View, printable};

/// Go's deltas last a second or more. A shorter duration is only the lag between snapshots that were merged.
const MIN_DELTA_SECONDS: f64 = 0.9;

/// Two profiles of one measure.
pub struct Diff {
    pub(crate) base: Profile,
    pub(crate) new: Profile,
    /// What the base is multiplied by in the output.
    pub scale: f64,
    pub basis: Basis,
    /// The scale that the basis asks for. It is also `scale`, unless values are shown as they are.
    fair_scale: f64,
    /// The pods of the base and of the new profile, before any filter.
    pub(crate) pods: [Vec<PodTotal>; 2],
    pub(crate) noise: Option<Noise>,
    /// What makes the comparison itself doubtful, a line each.
    pub warnings: Vec<String>,
    /// The larger of the two totals, before any filter.
    pub(crate) whole: u64,
    pub(crate) scaling: Scaling,
}

/// What is compared. The base is never scaled to the new total where the real totals can be known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// What one pod uses in one second, which for CPU time is cores. The base is multiplied by the new profile's
    /// pod-seconds over its own. This is for `cpu`, `wall`, `growth`, and Go's deltas of allocations and contention.
    Rate,
    /// What one pod has at one instant, as in a heap or a dump of goroutines. Nothing is scaled, except that
    /// profiles of different numbers of pods are compared by their averages.
    #[default]
    Level,
    /// Each function's share of its total. This is for files that do not say how long they ran, such as folded text.
    Share,
}

/// Tells the page how the two are compared.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Scaling {
    #[serde(skip)]
    pub is_on: bool,
    /// Scaling cannot be turned off if the two are in different units.
    pub is_required: bool,
    /// What the basis multiplies the base by.
    pub factor: Option<f64>,
    pub basis: Basis,
    /// A value of the new profile, or of the scaled base, is divided by this to give one pod's rate or level.
    pub divisor: f64,
    pub noise: Option<Noise>,
}

/// What one function cost before and after. For walks of the heap, `function` is a whole path of holders.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Change {
    pub function: String,
    pub base_self: i64,
    pub new_self: i64,
    pub base_total: i64,
    pub new_total: i64,
    /// The change in its total may be chance. This is false where the noise is not known.
    pub is_noise: bool,
    pub is_own: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Rose,
    Fell,
    /// The total is the same as far as can be told, but some functions are not.
    Shifted,
    Unchanged,
    /// The two differ, and do not say how they were sampled. Or one is of a walk that was cut short.
    Unknown,
}

impl Diff {
    /// With `normalise` the base is scaled as its [`Basis`] says, and otherwise values are shown as they are.
    pub fn new(mut base: Profile, mut new: Profile, view: &View, normalise: bool) -> Result<Self, Error> {
        new.default_column = view.column(&new)?;
        let measure = new.sample_types[new.default_column].clone();
        // A heap and an allocs profile hold the same columns, and differ only in their defaults.
        let same = base.sample_types.iter().position(|kind| *kind == measure);
        base.default_column = same.map_or_else(|| view.column(&base), Ok)?;
        let other = &base.sample_types[base.default_column];
        let is_mixed = *other != measure;
        if is_mixed && !(normalise && (is_plain_count(other) || is_plain_count(&measure))) {
            let [base, new] = [other, &measure].map(|kind| printable(&format!("{} in {}", kind.name, kind.unit)));
            return Err(Error::Mismatch(format!("the base measures {base} and the new profile {new}")));
        }
        // No format shows time in a diff, and two profiles are a lot to hold.
        base.timeline = Timeline::default();
        new.timeline = Timeline::default();
        let pods = [&base, &new].map(|profile| profile.pod_totals(profile.default_column));
        if measure.is_retained() && !is_mixed {
            require_alike_walks(&base, &new)?;
        }
        let basis = if is_mixed { Basis::Share } else { choose_basis(&measure, &pods) };
        let noise = Noise::between(&base, &new);
        let warnings =
            difference_in_processes(&base, &new).into_iter().chain(difference_in_span(&measure, &pods)).collect();
        base.sample_types[base.default_column] = measure;
        let scaling = Scaling { is_on: normalise, is_required: is_mixed, noise, ..Scaling::default() };
        let mut diff = Self { base, new, scale: 1.0, basis, fair_scale: 1.0, pods, noise, warnings, whole: 1, scaling };
        diff.set_basis(basis);
        Ok(diff)
    }

    /// Compares shares, so that a difference in load cancels out. Call it before any filter.
    pub fn compare_shares(&mut self) -> Result<(), Error> {
        if self.basis == Basis::Level {
            let name = printable(&self.measure().name);
            return Err(Error::Mismatch(format!(
                "{name} is a snapshot, and scaling it would show changes that are none"
            )));
        }
        self.set_basis(Basis::Share);
        Ok(())
    }

    fn set_basis(&mut self, basis: Basis) {
        let [base_total, new_total] = self.raw_totals();
        self.basis = basis;
        let [base_divisor, new_divisor] = self.divisors();
        self.fair_scale = match basis {
            Basis::Share if base_total > 0 && new_total > 0 => new_total as f64 / base_total as f64,
            Basis::Share | Basis::Rate | Basis::Level => new_divisor / base_divisor,
        };
        self.scale = if self.scaling.is_on { self.fair_scale } else { 1.0 };
        self.whole = self.scaled(base_total).unsigned_abs().max(new_total.unsigned_abs()).max(1);
        self.scaling = Scaling { factor: Some(self.fair_scale), basis, divisor: new_divisor, ..self.scaling };
    }

    /// Applies [`Profile::retain_stacks`] to both. Shares stay those of the whole.
    pub fn retain_stacks(&mut self, wanted: bool, matches: impl Fn(&str) -> bool) {
        self.base.retain_stacks(wanted, &matches);
        self.new.retain_stacks(wanted, &matches);
    }

    /// Applies [`Selection::apply`] to both. Rates stay those of one pod among all.
    pub fn select(&mut self, selection: &Selection) -> Result<(), Problem> {
        selection.apply_to_all(&mut [&mut self.base, &mut self.new])
    }

    pub fn is_empty(&self) -> bool {
        self.base.samples.is_empty() && self.new.samples.is_empty()
    }

    pub fn measure(&self) -> &ValueType {
        &self.new.sample_types[self.new.default_column]
    }

    /// Returns the base's total, scaled, and the new profile's.
    pub fn totals(&self) -> [i64; 2] {
        let [base, new] = self.raw_totals();
        [self.scaled(base), new]
    }

    /// The totals of the base and the new profile for one pod, and for one second if the basis is a rate.
    pub fn totals_per_pod(&self) -> [f64; 2] {
        let (totals, divisors) = (self.raw_totals(), self.divisors());
        [0, 1].map(|side| totals[side] as f64 / divisors[side])
    }

    /// The pods of the base and of the new profile, with their totals before any filter.
    pub fn pods(&self) -> &[Vec<PodTotal>; 2] {
        &self.pods
    }

    /// `changes` are those that [`Self::changes`] gave.
    pub fn verdict(&self, changes: &[Change]) -> Verdict {
        let [base, new] = self.raw_totals();
        let rise = new as f64 - base as f64 * self.fair_scale;
        if self.base.has_partial_walk() || self.new.has_partial_walk() {
            return Verdict::Unknown;
        }
        let callees = self.python_callees();
        let has_changed = |it: &Change| {
            !it.is_noise
                && (it.base_total, it.base_self) != (it.new_total, it.new_self)
                && !callees.contains(&*it.function)
        };
        match (self.margin(base, new, 1), changes.iter().any(has_changed)) {
            (None, true) => Verdict::Unknown,
            (Some(margin), _) if self.basis != Basis::Share && rise.abs() > margin.max(0.5) => {
                if rise > 0.0 {
                    Verdict::Rose
                } else {
                    Verdict::Fell
                }
            }
            (Some(_), true) => Verdict::Shifted,
            (_, false) => Verdict::Unchanged,
        }
    }

    /// The C functions that Python code calls. One may have its name in only one profile, since a short call is not
    /// always named. So only their callers, whose totals are the same either way, can show a shift.
    pub(crate) fn python_callees(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for profile in [&self.base, &self.new] {
            for &(callers, frame) in profile.stacks.iter().skip(1) {
                let (frame, caller) = (profile.frame(frame), profile.walk(callers).next());
                let (name, file) = (profile.string(frame.name), profile.string(frame.file));
                let is_python = |caller| profile.string(profile.frame(caller).file).ends_with(".py");
                if file.is_empty() && is_library(name, file) && caller.is_some_and(is_python) {
                    names.insert(name);
                }
            }
        }
        names
    }

    /// Whether a function's total went the way of the verdict, if that has one.
    pub(crate) fn agrees_with(&self, verdict: Verdict, change: &Change) -> bool {
        // The verdict allows for the profiles' lengths even where the listed values do not.
        let rise = change.new_total as f64 - change.base_total as f64 * (self.fair_scale / self.scale);
        match verdict {
            Verdict::Rose => rise > 0.0,
            Verdict::Fell => rise < 0.0,
            _ => true,
        }
    }

    /// Whether every function has kept its share of a rate, as far as the samples can tell. A change in load does that.
    pub(crate) fn has_changed_alike(&self, changes: &[Change]) -> bool {
        let [base, new] = self.raw_totals();
        let Some(noise) = self.noise.filter(|_| self.basis == Basis::Rate && base > 0 && new > 0) else { return false };
        let scale = new as f64 / base as f64;
        let has_kept_share = |it: &Change| {
            let (before, after) = (it.base_total as f64 / self.scale * scale, it.new_total as f64);
            // A thin profile's shares prove little, but no load makes a function appear or vanish.
            let is_on_both_sides = it.is_noise || (it.base_total != 0 && it.new_total != 0);
            is_on_both_sides && (after - before).abs() <= noise.margin(before, after, scale, changes.len())
        };
        changes.iter().all(has_kept_share)
    }

    /// By what share of the base's total the two totals may differ by chance.
    pub fn noise_of_total(&self) -> Option<f64> {
        let [base, new] = self.raw_totals();
        let margin = self.margin(base, new, 1).filter(|_| base != 0)?;
        Some(margin / (base as f64 * self.fair_scale).abs())
    }

    /// Lists every function by the change in its total, with those that are within the noise last.
    ///
    /// A caller changes by as much as its callee, so among changes that the samples cannot tell apart, the function
    /// that changed most for its size comes first. That puts a new function before `main`.
    pub fn changes(&self, view: &View) -> Result<Vec<Change>, Error> {
        if self.measure().is_retained() {
            return self.changes_of_holders(view);
        }
        let unscaled = self.unscaled_changes(view)?;
        let comparisons = unscaled.len();
        let mut ranked: Vec<Ranked> = unscaled.into_iter().map(|it| self.judge(it, comparisons)).collect();
        if view.table.order == Some(Order::BySelf) {
            ranked.sort_by_key(|it| Reverse((it.change.new_self.abs_diff(it.change.base_self), it.size as u64)));
            return Ok(ranked.into_iter().map(|it| it.change).collect());
        }
        ranked.sort_by(|a, b| a.change.is_noise.cmp(&b.change.is_noise).then(b.size.total_cmp(&a.size)));
        let mut rest = &mut ranked[..];
        while let Some(first) = rest.first().filter(|first| !first.change.is_noise) {
            let least = first.size - first.margin / 2.0;
            let tied = rest.iter().take_while(|it| !it.change.is_noise && it.size >= least).count();
            let (tie, others) = rest.split_at_mut(tied.max(1));
            tie.sort_by_key(Ranked::rank_in_a_tie);
            rest = others;
        }
        Ok(ranked.into_iter().map(|it| it.change).collect())
    }

    /// Lists the paths whose own objects changed, with the largest change first. Nothing was sampled.
    fn changes_of_holders(&self, view: &View) -> Result<Vec<Change>, Error> {
        let tree = Tree::of_both(&self.new, &self.base, self.scale, &plain(view))?;
        let changes = changed_paths(&tree, |base, new| self.scaled(base) != new);
        let mut changes: Vec<_> = changes.into_iter().map(|change| self.judge(change, 1).change).collect();
        changes.sort_by_key(|change| (change.is_unexplained(), Reverse(change.in_self().unsigned_abs())));
        Ok(changes)
    }

    fn unscaled_changes(&self, view: &View) -> Result<Vec<Change>, Error> {
        let mut changes = IndexMap::<String, Change>::new();
        for (profile, is_base) in [(&self.base, true), (&self.new, false)] {
            let tree = Tree::new(profile, &plain(view))?;
            for (cost, is_own) in costs(tree, view.table.own_code, Order::BySelf) {
                let change = changes.entry(cost.function).or_default();
                change.is_own |= is_own;
                if is_base {
                    (change.base_self, change.base_total) = (cost.own, cost.total);
                } else {
                    (change.new_self, change.new_total) = (cost.own, cost.total);
                }
            }
        }
        Ok(changes.into_iter().map(|(function, change)| Change { function, ..change }).collect())
    }

    fn judge(&self, mut change: Change, comparisons: usize) -> Ranked {
        let margin = self.margin(change.base_total, change.new_total, comparisons);
        let fair_change = change.new_total as f64 - change.base_total as f64 * self.fair_scale;
        change.is_noise = margin.is_some_and(|margin| margin > 0.0 && fair_change.abs() <= margin);
        change.base_self = self.scaled(change.base_self);
        change.base_total = self.scaled(change.base_total);
        Ranked { size: change.new_total.abs_diff(change.base_total) as f64, margin: margin.unwrap_or(0.0), change }
    }

    /// Both values are unscaled.
    fn margin(&self, base: i64, new: i64, comparisons: usize) -> Option<f64> {
        Some(self.noise?.margin(base as f64 * self.fair_scale, new as f64, self.fair_scale, comparisons))
    }

    pub(crate) fn raw_totals(&self) -> [i64; 2] {
        [&self.base, &self.new].map(|profile| profile.total(profile.default_column))
    }

    pub(crate) fn divisors(&self) -> [f64; 2] {
        self.pods.each_ref().map(|pods| match self.basis {
            Basis::Rate => pod_seconds(pods).unwrap_or(1.0),
            Basis::Level => pods.len() as f64,
            Basis::Share => 1.0,
        })
    }

    pub(crate) fn scaled(&self, value: i64) -> i64 {
        if self.scale == 1.0 { value } else { (value as f64 * self.scale).round() as i64 }
    }
}

struct Ranked {
    change: Change,
    /// How much the total changed, either way.
    size: f64,
    margin: f64,
}

impl Ranked {
    fn rank_in_a_tie(&self) -> Reverse<(u64, bool, u64, u64)> {
        let Change { base_self, new_self, base_total, new_total, is_own, .. } = self.change;
        let larger = base_total.unsigned_abs().max(new_total.unsigned_abs()).max(1);
        let percent_of_itself = (100.0 * self.size / larger as f64).round() as u64;
        Reverse((percent_of_itself, is_own, self.size as u64, new_self.abs_diff(base_self)))
    }
}

/// A plain count does not say what it counts, so its shares may stand beside any.
fn is_plain_count(kind: &ValueType) -> bool {
    ["count", "thousandths", "samples"].contains(&kind.name.as_str())
}

/// Go counts these from the process's start, unless it was asked for a delta.
fn is_cumulative(kind: &ValueType) -> bool {
    ["alloc_space", "alloc_objects", "contentions", "delay"].contains(&kind.name.as_str())
}

fn is_delta(pods: &[PodTotal]) -> bool {
    pods.iter().all(|pod| pod.seconds >= MIN_DELTA_SECONDS)
}

fn choose_basis(measure: &ValueType, pods: &[Vec<PodTotal>; 2]) -> Basis {
    if is_cumulative(measure) {
        return if pods.iter().all(|side| is_delta(side)) { Basis::Rate } else { Basis::Level };
    }
    let accrues = is_plain_count(measure) || measure.unit == "nanoseconds" || measure.name.ends_with("growth");
    match (accrues, pods.iter().all(|side| pod_seconds(side).is_some())) {
        (true, true) => Basis::Rate,
        (true, false) => Basis::Share,
        (false, _) => Basis::Level,
    }
}

/// A side without samples is of pods in which nothing changed, and suits either.
fn require_alike_walks(base: &Profile, new: &Profile) -> Result<(), Error> {
    if base.is_change_of_walks() == new.is_change_of_walks() || base.samples.is_empty() || new.samples.is_empty() {
        return Ok(());
    }
    Err(Error::Mismatch("one is a single walk of the heap, and the other is the change over a duration".to_owned()))
}

fn difference_in_span(measure: &ValueType, [base, new]: &[Vec<PodTotal>; 2]) -> Option<String> {
    if measure.is_retained() {
        let [base, new] = [base, new].map(|pods| Some(pod_seconds(pods)? / pods.len() as f64));
        let (base, new) = (base?, new?);
        return Some(format!(
            "Warning: each side is itself a change, the base over {base:.0} s and the new one over {new:.0} s. To see \
             what is held, capture both without a duration."
        ));
    }
    let warning = match (is_delta(base), is_delta(new)) {
        _ if !is_cumulative(measure) => return None,
        (true, true) => return None,
        (false, false) => "Warning: both count from the start of their process, so an older process has more.",
        _ => "Warning: one counts from the start of its process, and the other only over its duration.",
    };
    Some(format!("{warning} Capture both with a duration to compare rates."))
}

/// Drops the view's sample type, which [`Diff::new`] has already made the default of both profiles.
pub(crate) fn plain(view: &View) -> View {
    View { lines: view.lines, ..View::default() }
}
