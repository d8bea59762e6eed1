//! The tree of paths from the roots, with the objects that were counted at the end of each.
//!
//! A step is a field, if the reference has one, and the class of the object that it leads to. Two things bound the
//! tree, and neither changes the total of any class:
//!
//! - A path that repeats a step is *folded* onto its earlier self, so a linked list is one short path.
//! - A full tree is *pruned*. Small paths join `[other paths]` under the nearest step that stays, or failing that at
//!   the top. Paths that are still being walked stay however small they are, since a large holder may lie ahead.

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::graph::Name;

/// A longer path goes on from `[other paths]` at half of this depth.
const MAX_DEPTH: usize = 48;
/// Marks the weight of a path that is still being walked, which puts it above all others.
const IN_USE: u64 = 1 << 63;
/// The walker takes fewer steps than this after it has asked whether the tree is due.
const SPARE_STEPS: usize = 4;
/// What a path takes in the two tables, and while they are pruned.
pub const BYTES_PER_PATH: usize = 88;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PathId(u32);

impl PathId {
    /// The empty path, from which the roots' names are the fields.
    pub const TOP: Self = Self(u32::MAX);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub from: PathId,
    pub field: Option<Name>,
    pub class: Name,
}

#[derive(Clone, Copy)]
pub struct Path {
    pub step: Step,
    pub objects: u64,
    pub bytes: u64,
}

/// Calls its argument with every handle that is in use, which may be changed.
pub trait Handles {
    fn for_each(&mut self, visit: &mut dyn FnMut(&mut PathId));
}

impl Handles for () {
    fn for_each(&mut self, _: &mut dyn FnMut(&mut PathId)) {}
}

pub struct Paths {
    /// A path comes after the one that it goes on from.
    paths: Vec<Path>,
    /// Where each step leads, also one that is folded.
    steps: FxHashMap<Step, PathId>,
    /// The step that was taken last. The elements of a collection are mostly of one class.
    last: Option<(Step, PathId)>,
    capacity: usize,
    /// The number of steps at which it is next to be tended.
    due_at: usize,
    other_paths: Name,
    is_crowded: bool,
}

impl Paths {
    pub fn new(capacity: usize, other_paths: Name) -> Self {
        Self {
            paths: Vec::with_capacity(capacity),
            steps: FxHashMap::with_capacity_and_hasher(capacity, FxBuildHasher),
            last: None,
            capacity,
            due_at: capacity / 8 * 3,
            other_paths,
            is_crowded: false,
        }
    }

    pub fn all(&self) -> &[Path] {
        &self.paths
    }

    pub fn memory_bytes(&self) -> usize {
        self.paths.capacity() * BYTES_PER_PATH
    }

    /// Whether [`Self::tend`] must come before the next step.
    pub fn is_due(&self) -> bool {
        self.steps.len() + SPARE_STEPS > self.due_at
    }

    /// Whether so many paths are in use that the walk should finish some before it begins more.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    pub fn count(&mut self, path: PathId, bytes: u64) {
        let path = &mut self.paths[path.index()];
        path.objects += 1;
        path.bytes = path.bytes.saturating_add(bytes);
    }

    pub fn take(&mut self, step: Step) -> PathId {
        if let Some((_, path)) = self.last.filter(|(last, _)| *last == step) {
            return path;
        }
        let path = self.steps.get(&step).copied().unwrap_or_else(|| {
            let path = self.folded(step).or_else(|| self.shortened(step)).unwrap_or_else(|| self.push(step));
            self.steps.insert(step, path);
            path
        });
        self.last = Some((step, path));
        path
    }

    /// Leads to an object of this class by steps that are not known.
    pub fn skip_to(&mut self, from: PathId, class: Name) -> PathId {
        self.take(Step { from, field: Some(self.other_paths), class })
    }

    /// The first step of a path, whose field is the name of its root.
    pub fn root_of(&self, path: PathId) -> Step {
        self.ancestry(path).last().map_or(self.paths[path.index()].step, |(_, step)| step)
    }

    /// The name of each path's root, with the path's own bytes.
    pub fn by_root(&self) -> impl Iterator<Item = (Name, u64)> {
        (0..).zip(&self.paths).filter_map(|(id, path)| Some((self.root_of(PathId(id)).field?, path.bytes)))
    }

    /// The path and those that lead to it, each with its last step.
    fn ancestry(&self, path: PathId) -> impl Iterator<Item = (PathId, Step)> {
        let with_step = |path: PathId| Some((path, self.paths.get(path.index())?.step));
        std::iter::successors(with_step(path), move |(_, step)| with_step(step.from))
    }

    fn push(&mut self, step: Step) -> PathId {
        self.paths.push(Path { step, objects: 0, bytes: 0 });
        PathId(self.paths.len() as u32 - 1)
    }

    /// The earlier part of the path that this step repeats.
    fn folded(&self, step: Step) -> Option<PathId> {
        let owner = |step: Step| self.paths.get(step.from.index()).map(|path| path.step.class);
        let is_repeated = |(_, earlier): &(PathId, Step)| {
            (earlier.field, earlier.class) == (step.field, step.class) && owner(*earlier) == owner(step)
        };
        let ancestry = self.ancestry(step.from);
        let repeated = if step.field.is_some() {
            ancestry.into_iter().find(is_repeated)
        } else {
            // A dict in a dict says little, so it may come twice, and folding it must not lose a field's name.
            ancestry.take_while(|(_, earlier)| earlier.field.is_none()).filter(is_repeated).nth(1)
        };
        repeated.map(|(path, _)| path)
    }

    fn shortened(&mut self, step: Step) -> Option<PathId> {
        self.ancestry(step.from).nth(MAX_DEPTH - 1)?;
        let (halfway, _) = self.ancestry(step.from).nth(MAX_DEPTH / 2)?;
        Some(self.skip_to(halfway, step.class))
    }

    /// Looks how many paths are in use, and prunes the tree if it is full.
    pub fn tend(&mut self, handles: &mut dyn Handles) {
        let eighth = self.capacity / 8;
        let in_use = self.weights(handles).iter().filter(|&&weight| weight >= IN_USE).count();
        self.is_crowded = in_use > 3 * eighth;
        if self.steps.len() + eighth > self.capacity {
            let kept = (in_use + eighth).clamp(2 * eighth, 6 * eighth);
            self.reduce(kept, kept + eighth, handles);
        }
        // The tree outgrows its capacity only if there are about as many classes as that.
        self.due_at = self.steps.len() + eighth;
    }

    /// Leaves about `count` paths. Beyond those, each class may have one at the top.
    pub fn finish(&mut self, count: usize) {
        if self.paths.len() > count {
            self.reduce(count / 2, count, &mut ());
        }
        self.steps = FxHashMap::default();
        self.paths.shrink_to_fit();
    }

    /// Keeps `named` paths, and as many of their `[other paths]` as make `total`.
    fn reduce(&mut self, named: usize, total: usize, handles: &mut dyn Handles) {
        self.keep_heaviest(named, true, handles);
        if self.paths.len() > total {
            self.keep_heaviest(total, false, handles);
        }
    }

    /// The bytes of each path with all that go on from it. No path outweighs the one that it goes on from.
    fn weights(&self, handles: &mut dyn Handles) -> Vec<u64> {
        let mut weights: Vec<_> = self.paths.iter().map(|path| path.bytes.min(IN_USE - 1)).collect();
        handles.for_each(&mut |path| {
            if let Some(weight) = weights.get_mut(path.index()) {
                *weight |= IN_USE;
            }
        });
        for (index, path) in self.paths.iter().enumerate().rev() {
            let own = weights[index];
            if let Some(weight) = weights.get_mut(path.step.from.index()) {
                *weight = ((*weight & !IN_USE) + (own & !IN_USE)).min(IN_USE - 1) | (*weight | own) & IN_USE;
            }
        }
        weights
    }

    /// The others join `[other paths]`, under their nearest kept step if `stays_near`, and otherwise at the top.
    fn keep_heaviest(&mut self, count: usize, stays_near: bool, handles: &mut dyn Handles) {
        let is_kept = heaviest(&self.weights(handles), count);
        // For each path, the one that now has its objects, and the one under which its pruned children go.
        let mut moves: Vec<(PathId, PathId)> = Vec::with_capacity(is_kept.len());
        let mut length = 0;
        self.steps.clear();
        self.last = None;
        for (index, is_kept) in is_kept.into_iter().enumerate() {
            let Path { mut step, objects, bytes } = self.paths[index];
            step.from = moves.get(step.from.index()).map_or(PathId::TOP, |&(_, anchor)| anchor);
            if !is_kept {
                step.field = Some(self.other_paths);
                // `[other paths]` stands for any number of steps, so it need not follow itself.
                step.from = match self.paths.get(step.from.index()).map(|path| path.step) {
                    _ if !stays_near => PathId::TOP,
                    Some(anchor) if anchor.field == step.field => anchor.from,
                    _ => step.from,
                };
            }
            let new = *self.steps.entry(step).or_insert_with(|| {
                self.paths[length] = Path { step, objects: 0, bytes: 0 };
                length += 1;
                PathId(length as u32 - 1)
            });
            let path = &mut self.paths[new.index()];
            path.objects += objects;
            path.bytes = path.bytes.saturating_add(bytes);
            moves.push((new, if is_kept { new } else { step.from }));
        }
        self.paths.truncate(length);
        handles.for_each(&mut |path| *path = moves.get(path.index()).map_or(PathId::TOP, |&(new, _)| new));
    }
}

/// Marks the `count` largest weights. Among equals the first win, so a path never stays without the one before it.
fn heaviest(weights: &[u64], count: usize) -> Vec<bool> {
    if count >= weights.len() {
        return vec![true; weights.len()];
    }
    let bar = *weights.to_vec().select_nth_unstable_by(count, |a, b| b.cmp(a)).1;
    let mut ties = count - weights.iter().filter(|&&weight| weight > bar).count();
    let mut wins_tie = || ties.checked_sub(1).map(|left| ties = left).is_some();
    weights.iter().map(|&weight| weight > bar || (weight == bar && wins_tie())).collect()
}
