//! What a walk of the heap found: the paths that hold memory, and the part that no object explains.
//!
//! A frame alone says little here, since most paths end in `String` or `dict`. So every row is a whole path.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use podspy_api::text::one_line;
use serde::Serialize;

use super::tree::{Detail, Step, Tree};
use crate::retained::{NOT_HELD, NOT_WALKED, OBJECTS, SPACE};
use crate::{Change, Error, Order, Profile, StackId, ValueType, View, printable};

/// The outermost frames of the memory that no counted object explains. They are no holders.
const UNEXPLAINED: [&str; 2] = [NOT_HELD, NOT_WALKED];
/// A longer path is shown by its two ends. That also bounds the text that a file from anywhere can make.
const MAX_PATH_FRAMES: usize = 24;
const MAX_NAME_CHARS: usize = 200;

/// An amount of objects. In a change between two walks it may be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Held {
    pub bytes: i64,
    pub objects: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Holder {
    /// The frames from the root on, as in `AuditTrail::SEEN;Array;String`.
    pub path: String,
    #[serde(flatten)]
    pub held: Held,
}

/// The objects that have one value of a label, such as `class`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HeldPart {
    /// The label's value, or `None` for the samples that lack the label.
    pub name: Option<String>,
    #[serde(flatten)]
    pub held: Held,
    /// The path that holds the most of them.
    pub largest_holder: String,
}

/// A profile of walks, added up by path.
pub struct Holders<'a> {
    profile: &'a Profile,
    /// Whether rows are ranked by their objects, and not by their bytes.
    counts_objects: bool,
    /// For each stack, the objects at its end.
    own: Vec<Held>,
    /// For each stack, whether it begins with one of [`UNEXPLAINED`].
    is_unexplained: Vec<bool>,
}

impl ValueType {
    /// Whether it measures what a walk of the heap found, so that a stack is a path of holders and not of calls.
    pub fn is_retained(&self) -> bool {
        [SPACE, OBJECTS].contains(&self.name.as_str())
    }
}

impl Held {
    fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.objects = self.objects.saturating_add(other.objects);
    }
}

impl Profile {
    /// Returns `None` unless the view shows what a walk of the heap found.
    pub fn holders(&self, view: &View) -> Result<Option<Holders<'_>>, Error> {
        let measure = &self.sample_types[view.column(self)?];
        Ok(measure.is_retained().then(|| Holders::of(self, measure.name == OBJECTS)))
    }

    /// Whether its walks are the change over a time. A single walk has no duration.
    pub fn is_change_of_walks(&self) -> bool {
        self.pod_totals(self.default_column).iter().any(|pod| pod.seconds > 0.0)
    }

    pub(crate) fn has_partial_walk(&self) -> bool {
        self.find_frame(NOT_WALKED, "", 0).is_some() || self.comments.iter().any(|it| it.contains(crate::CUT_SHORT))
    }

    fn bytes_at_root(&self, name: &str) -> i64 {
        let stack = self.find_frame(name, "", 0).and_then(|frame| self.find_call(StackId::default(), frame));
        let (samples, held_in) = (self.samples().filter(|sample| Some(sample.stack) == stack), reader_of(self));
        samples.map(|sample| held_in(sample.values).bytes).fold(0, i64::saturating_add)
    }
}

impl<'a> Holders<'a> {
    fn of(profile: &'a Profile, counts_objects: bool) -> Self {
        let mut is_unexplained = vec![false];
        for &(callers, frame) in profile.stacks.iter().skip(1) {
            let is_root = callers == StackId::default();
            let name = profile.string(profile.frame(frame).name);
            is_unexplained.push(if is_root { UNEXPLAINED.contains(&name) } else { is_unexplained[callers.index()] });
        }
        let mut own = vec![Held::default(); profile.stacks.len()];
        let held_in = reader_of(profile);
        for sample in profile.samples() {
            own[sample.stack.index()].add(held_in(sample.values));
        }
        Self { profile, counts_objects, own, is_unexplained }
    }

    /// All the objects that the walks reached.
    pub fn held(&self) -> Held {
        let mut sum = Held::default();
        self.own.iter().zip(&self.is_unexplained).filter(|(_, is)| !**is).for_each(|(&held, _)| sum.add(held));
        sum
    }

    /// The bytes that whole walks found no object for.
    pub fn not_held_bytes(&self) -> i64 {
        self.profile.bytes_at_root(NOT_HELD)
    }

    /// The bytes that walks did not come to, as they were cut short. Objects may hold any part of them.
    pub fn not_walked_bytes(&self) -> i64 {
        self.profile.bytes_at_root(NOT_WALKED)
    }

    /// The paths, with the largest first. By self a path counts the objects at its end, and by total all that they hold.
    pub fn paths(&self, order: Order) -> impl ExactSizeIterator<Item = Holder> + use<'_> {
        let amounts = match order {
            Order::BySelf => self.own.clone(),
            Order::ByTotal => self.totals(),
        };
        self.ranked(amounts.into_iter().enumerate())
    }

    /// The roots, each with all that it holds, and with the largest first.
    pub fn roots(&self) -> impl ExactSizeIterator<Item = Holder> + use<'_> {
        let is_root = |&(stack, _): &(usize, Held)| self.profile.stacks[stack].0 == StackId::default();
        self.ranked(self.totals().into_iter().enumerate().filter(is_root))
    }

    /// Splits the objects by the label `key`, with the largest part first.
    pub fn parts(&self, key: &str) -> Vec<HeldPart> {
        let held_in = reader_of(self.profile);
        let mut amounts = BTreeMap::<_, BTreeMap<usize, Held>>::new();
        for sample in self.profile.samples().filter(|sample| !self.is_unexplained[sample.stack.index()]) {
            let of_paths = amounts.entry(self.profile.label(sample.labels, key)).or_default();
            of_paths.entry(sample.stack.index()).or_default().add(held_in(sample.values));
        }
        let mut parts = Vec::new();
        for (name, of_paths) in amounts {
            let mut held = Held::default();
            of_paths.values().for_each(|&of_path| held.add(of_path));
            let largest = self.ranked(of_paths.into_iter()).next();
            parts.extend(largest.map(|largest| HeldPart {
                name: name.map(|name| printable(&name)),
                held,
                largest_holder: largest.path,
            }));
        }
        parts.sort_by_key(|part| Reverse(self.value(part.held)));
        parts
    }

    /// The figure that the view shows and ranks by.
    pub fn value(&self, held: Held) -> i64 {
        if self.counts_objects { held.objects } else { held.bytes }
    }

    /// What shares are of: the sizes of all paths and of the part that is not held, so that falls cancel no rise.
    pub(crate) fn whole(&self) -> f64 {
        self.own.iter().map(|&held| self.value(held).unsigned_abs() as f64).sum()
    }

    fn totals(&self) -> Vec<Held> {
        let mut totals = self.own.clone();
        for (stack, &(callers, _)) in self.profile.stacks.iter().enumerate().skip(1).rev() {
            let total = totals[stack];
            totals[callers.index()].add(total);
        }
        totals
    }

    /// What grew comes first and what fell last. A path is put into words only when its row is reached.
    fn ranked<Rows: Iterator<Item = (usize, Held)>>(
        &self,
        rows: Rows,
    ) -> impl ExactSizeIterator<Item = Holder> + use<'_, Rows> {
        let is_holder =
            |&(stack, held): &(usize, Held)| stack != 0 && !self.is_unexplained[stack] && self.value(held) != 0;
        let mut rows: Vec<_> = rows.filter(is_holder).collect();
        // Of two paths with one total, the longer says more.
        rows.sort_unstable_by_key(|&(stack, held)| Reverse((self.value(held), stack)));
        rows.into_iter().map(|(stack, held)| {
            let frames = self.profile.walk(StackId(stack as u32));
            let mut names: Vec<_> = frames.map(|frame| self.profile.string(self.profile.frame(frame).name)).collect();
            names.reverse();
            Holder { path: path_of(&names), held }
        })
    }
}

/// Returns what picks the two figures from a sample's values. A difference that `diff` wrote has only one.
fn reader_of(profile: &Profile) -> impl Fn(&[i64]) -> Held {
    let columns = [SPACE, OBJECTS].map(|name| profile.sample_types.iter().position(|kind| kind.name == name));
    move |values| {
        let [bytes, objects] = columns.map(|column| column.map_or(0, |column| values[column]));
        Held { bytes, objects }
    }
}

fn path_of(names: &[&str]) -> String {
    const END: usize = MAX_PATH_FRAMES / 2;
    let join = |names: &[&str]| Vec::from_iter(names.iter().map(|name| one_line(name, MAX_NAME_CHARS))).join(";");
    printable(&match names.len() {
        ..=MAX_PATH_FRAMES => join(names),
        length => format!("{};[{} more];{}", join(&names[..END]), length - 2 * END, join(&names[length - END..])),
    })
}

/// Lists the paths of a tree of two profiles whose own objects differ. The base's values are not scaled.
pub(crate) fn changed_paths(tree: &Tree<'_>, differ: impl Fn(i64, i64) -> bool) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut names = Vec::new();
    for step in tree.steps(Detail::ALL) {
        let Step::Enter(node) = step else {
            names.pop();
            continue;
        };
        names.push(tree.captions[node.caption].as_str());
        if differ(node.base_own, node.own) {
            changes.push(Change {
                function: path_of(&names),
                base_self: node.base_own,
                new_self: node.own,
                base_total: node.base_total,
                new_total: node.total,
                is_noise: false,
                is_own: false,
            });
        }
    }
    changes
}

impl Change {
    /// Whether it is of the memory that no object explains, and so of no holder.
    pub(crate) fn is_unexplained(&self) -> bool {
        UNEXPLAINED.contains(&self.function.as_str())
    }

    pub(crate) fn in_self(&self) -> i64 {
        self.new_self.saturating_sub(self.base_self)
    }
}
