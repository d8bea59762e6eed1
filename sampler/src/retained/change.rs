//! What two walks of one process differ by.
//!
//! A path that shrank has negative values, as in Go's deltas, so the total of each class is its net change.

use std::cmp::Reverse;

use podspy_api::{Code, Problem};
use podspy_profile::retained::{CLASS, NOT_HELD, NOT_WALKED, OTHER_PATHS};
use podspy_profile::{LabelValue, LabelsId, Profile, StackId};
use rustc_hash::FxHashMap;

use super::Walk;
use super::notes::size;
use super::output::extended;

/// A number of objects, and their bytes.
type Values = [i64; 2];
const BYTES: usize = 1;
const BEFORE: usize = 0;
const AFTER: usize = 1;

/// Fails if either walk was cut short, since what it missed would look like a change.
///
/// The notes are those of the comparison alone. The walks' own notes are true of it too.
pub fn change(before: &Profile, after: &Profile) -> Result<Walk, Problem> {
    if [before, after].iter().any(|walk| walk.find_frame(NOT_WALKED, "", 0).is_some()) {
        let message = "a walk did not cover the whole heap, so podspy cannot tell what grew. Capture with no duration, \
                       to see what one walk covers and why it ends.";
        return Err(Problem::new(Code::PartialWalk, message));
    }
    let mut changes = Changes { profile: after.empty_like(), rows: Vec::new(), positions: FxHashMap::default() };
    let resolutions = [changes.add(before, BEFORE), changes.add(after, AFTER)];
    changes.prune_alike(resolutions);
    changes.cancel_leftovers(resolutions[BEFORE].max(resolutions[AFTER]));

    let Changes { mut profile, rows, .. } = changes;
    let (mut grown, mut shrunk, mut rest) = (0u64, 0u64, 0i64);
    for row in rows.iter().filter(|row| row.values != [0, 0]) {
        profile.add(row.stack, row.labels, &row.values);
        let bytes = row.values[BYTES];
        if profile.label(row.labels, CLASS).is_some_and(|class| class == NOT_HELD) {
            rest = rest.saturating_add(bytes);
        } else {
            let sum = if bytes > 0 { &mut grown } else { &mut shrunk };
            *sum = sum.saturating_add(bytes.unsigned_abs());
        }
    }
    profile.start_unix_nanos = before.start_unix_nanos;
    profile.duration_nanos = after.start_unix_nanos.saturating_sub(before.start_unix_nanos).max(0);
    let pid = after.samples().next().and_then(|sample| after.label(sample.labels, "pid")).unwrap_or_default();
    let message = format!(
        "in {:.1} s, some holders in pid {pid} grew by {} and others shrank by {}. The memory that is not held by objects \
         {} by {}.",
        profile.duration_nanos as f64 / 1e9,
        size(grown),
        size(shrunk),
        if rest < 0 { "shrank" } else { "grew" },
        size(rest.unsigned_abs())
    );
    Ok(Walk::new(profile, vec![Problem::new(Code::Approximate, message)]))
}

struct Row {
    stack: StackId,
    labels: LabelsId,
    values: Values,
    /// Whether each of the two walks has it.
    is_in: [bool; 2],
    /// Whether it is what `[other paths]` has of a class.
    is_pruned: bool,
    depth: usize,
}

struct Changes {
    /// It has the stacks and the labels of both walks, and no samples.
    profile: Profile,
    rows: Vec<Row>,
    positions: FxHashMap<(StackId, LabelsId), usize>,
}

impl Changes {
    /// Returns the walk's resolution: the bytes under its smallest path. Any path that it has pruned had no more.
    fn add(&mut self, walk: &Profile, side: usize) -> u64 {
        let mut totals = FxHashMap::<StackId, u64>::default();
        for sample in walk.samples() {
            let frames: Vec<_> = walk.walk(sample.stack).map(|frame| walk.string(walk.frame(frame).name)).collect();
            let mut stack = StackId::default();
            for name in frames.iter().rev() {
                stack = extended(&mut self.profile, stack, name);
                let total = totals.entry(stack).or_default();
                *total = total.saturating_add(sample.values.get(BYTES).map_or(0, |bytes| bytes.unsigned_abs()));
            }
            let labels = walk.labels(sample.labels).iter().map(|label| match label.value {
                LabelValue::Text(text) => self.profile.text_label(walk.string(label.key), walk.string(text)),
                LabelValue::Number { value, .. } => self.profile.number_label(walk.string(label.key), value),
            });
            let labels = labels.collect();
            let labels = self.profile.intern_labels(labels);
            let position = *self.positions.entry((stack, labels)).or_insert_with(|| {
                let is_pruned = frames.get(1) == Some(&OTHER_PATHS);
                self.rows.push(Row {
                    stack,
                    labels,
                    values: [0, 0],
                    is_in: [false; 2],
                    is_pruned,
                    depth: frames.len(),
                });
                self.rows.len() - 1
            });
            let row = &mut self.rows[position];
            row.is_in[side] = true;
            for (total, &value) in row.values.iter_mut().zip(sample.values) {
                *total = if side == AFTER { total.saturating_add(value) } else { total.saturating_sub(value) };
            }
        }
        let paths = self.rows.iter().filter(|row| row.is_in[side] && !row.is_pruned && row.depth > 1);
        paths.map(|row| totals[&row.stack]).min().unwrap_or(u64::MAX)
    }

    /// A path that one walk lacks, and that is small enough for it to have pruned, is pruned from the other too.
    fn prune_alike(&mut self, resolutions: [u64; 2]) {
        let mut order: Vec<_> = (0..self.rows.len()).collect();
        order.sort_by_key(|&position| (self.rows[position].is_pruned, Reverse(self.rows[position].depth)));
        for position in order {
            let Row { values, is_in, is_pruned, .. } = self.rows[position];
            let lacking = if values[BYTES] > 0 { BEFORE } else { AFTER };
            if (is_in[lacking] && !is_pruned) || values[BYTES].unsigned_abs() > resolutions[lacking] {
                continue;
            }
            if let Some(&other) = self.others_above(&self.rows[position]).first() {
                self.rows[position].values = [0, 0];
                for (total, value) in self.rows[other].values.iter_mut().zip(values) {
                    *total = total.saturating_add(value);
                }
            }
        }
    }

    /// A path that was pruned midway and then found again seems to have changed, and `[other paths]` above it by as much
    /// the other way. Such pairs cancel out. The smallest go first, as only small paths are pruned. A change of more
    /// than `resolution` is real, and stays whatever `[other paths]` does.
    fn cancel_leftovers(&mut self, resolution: u64) {
        let mut order: Vec<_> = (0..self.rows.len()).collect();
        order.sort_by_key(|&position| self.rows[position].values[BYTES].unsigned_abs());
        for position in order {
            if self.rows[position].values[BYTES].unsigned_abs() > resolution {
                continue;
            }
            for other in self.others_above(&self.rows[position]) {
                for column in 0..2 {
                    let [own, theirs] = [position, other].map(|row| self.rows[row].values[column]);
                    if own.signum() == -theirs.signum() {
                        let moved = if own.unsigned_abs() <= theirs.unsigned_abs() { own } else { -theirs };
                        self.rows[position].values[column] -= moved;
                        self.rows[other].values[column] += moved;
                    }
                }
            }
        }
    }

    /// The rows of `[other paths]` to which this one's objects could have been pruned, the nearest first.
    fn others_above(&self, row: &Row) -> Vec<usize> {
        let frames: Vec<_> = self.profile.walk(row.stack).collect();
        let (Some(other_paths), Some(&class)) = (self.profile.find_frame(OTHER_PATHS, "", 0), frames.first()) else {
            return Vec::new();
        };
        let mut others = Vec::new();
        let mut prefix = Some(StackId::default());
        for &frame in frames.iter().rev() {
            let call = |stack: Option<StackId>, frame| self.profile.find_call(stack?, frame);
            let stack = call(call(prefix, other_paths), class).filter(|&stack| stack != row.stack);
            others.extend(stack.and_then(|stack| self.positions.get(&(stack, row.labels))));
            prefix = call(prefix, frame);
        }
        others.reverse();
        others
    }
}
