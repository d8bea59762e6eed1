//! Walks a process's heap while it runs, and gives its bytes and objects by the path that holds them.
//!
//! | Module | Job |
//! |---|---|
//! | `access` | Chooses a way to read the process that cannot cost it too much memory |
//! | `walker` | Follows the runtime's graph from its roots, and counts each object once |
//! | `frontier` | Holds the objects whose references have yet to be followed |
//! | `paths` | The tree of paths, which folds recursion and prunes what is small |
//! | `sparse_set` | The addresses that have been seen |
//! | `output`, `notes` | Make the profile, and say what it leaves out |
//! | `change` | Compares two walks |

mod access;
mod change;
mod frontier;
mod notes;
mod output;
mod paths;
mod sparse_set;
#[cfg(test)]
mod tests;
mod walker;

use std::cell::Cell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::time::{Duration, Instant};

use podspy_api::{Engine, Problem, Target};
use podspy_procinfo::Identity;
use podspy_procinfo::footprint::{Footprint, shared_bytes};
use podspy_profile::Profile;
use podspy_profile::retained::OTHER_PATHS;
use rustc_hash::FxHashMap;

use self::access::Access;
pub use self::change::change;
use self::notes::{MAX_NAMED_ROOTS, Summary};
use self::walker::{Outcome, Stop, Walker};
use crate::graph::{Context, Names, ObjectGraph, ObjectsMoved, Pages};
use crate::heap;
use crate::os::memory::Memory;
use crate::os::pace::Pace;
use crate::process::start_up;
use crate::recording::comment_of;
use crate::runtimes::{self, NotStarted};

/// A walk begins again if the runtime compacts its heap meanwhile.
const MAX_ATTEMPTS: usize = 4;
const MIN_MEMORY_BYTES: u64 = 4 << 20;
/// What a path takes in a profile, with its names, while the tree that it comes from still exists.
const PROFILE_BYTES_PER_PATH: usize = 2048;
/// How often a walk by the system call asks whether the app can still bear it. The app may grow or fork meanwhile.
const HEADROOM_GAP: Duration = Duration::from_millis(500);

/// What one walk may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The time on the clock, with the sleeps that keep the walk to `cores`.
    pub time: Duration,
    pub memory_bytes: u64,
    pub cores: f64,
    /// The profile has about this many paths at most, and one more for each class.
    pub max_paths: usize,
    /// Whether the process may be made to copy the memory that it shares, if its container has room for that.
    pub may_copy: bool,
}

/// A walk, or the change between two.
#[derive(Clone, Debug)]
pub struct Walk {
    /// It has the notes as its comments.
    pub profile: Profile,
    pub notes: Vec<Problem>,
}

impl Walk {
    fn new(mut profile: Profile, notes: Vec<Problem>) -> Self {
        profile.comments = notes.iter().map(comment_of).collect();
        Self { profile, notes }
    }
}

/// Walks the heap of one process. A walk that reaches a limit, or whose process exits, gives what it has with a note.
pub fn walk(target: &Target, engine: Engine, limits: &Limits) -> Result<Walk, Problem> {
    let began = Instant::now();
    let mut attempts = 0;
    loop {
        attempts += 1;
        let left = Limits { time: limits.time.saturating_sub(began.elapsed()), ..*limits };
        let outcome = walk_graph(target, &left, |context| runtimes::object_graph(engine, target, context));
        let problems = outcome.as_ref().map_or_else(std::slice::from_ref, |walk| &walk.notes);
        let may_try_again = attempts < MAX_ATTEMPTS && began.elapsed() < limits.time / 2;
        if !(may_try_again && problems.iter().any(notes::is_about_moves)) {
            return outcome;
        }
    }
}

fn walk_graph(
    target: &Target,
    limits: &Limits,
    open: impl FnOnce(&mut Context) -> anyhow::Result<Box<dyn ObjectGraph>>,
) -> Result<Walk, Problem> {
    let start_unix_nanos = podspy_profile::unix_nanos_now();
    let pace = Pace::begin(limits.time, limits.cores);
    let max_bytes = usable_bytes(limits)?;
    let identity = Identity::of(target.pid).ok_or_else(|| notes::gone(target))?;
    let footprint_before_roots = Footprint::of(target.pid).ok_or_else(|| notes::gone(target))?;
    let access = Access::choose(target, limits.may_copy)?;
    let shared_before = shared_bytes(target.pid);

    let pages = Pages::within(Memory { pid: target.pid }, max_bytes / 8);
    let mut context = Context { pages, names: Names::default() };
    let failure = |error| failure(identity, target, &error);
    // Listing the roots may take seconds. One long sleep after it would leave them stale before they are followed.
    let pace = Rc::new(Cell::new(pace));
    context.pages.before_read = Some(Box::new(Pace::keeper(pace.clone())));
    let opened = open(&mut context).map(|mut graph| (graph.roots(&mut context), graph));
    context.pages.before_read = None;
    if pace.get().share_of_time() >= 1.0 {
        return Err(notes::no_time_for_roots(target, pace.get().elapsed()));
    }
    let (roots, mut graph) = opened.map_err(failure)?;
    if has_moved_objects(&*graph, &mut context) {
        return Err(notes::moved(target));
    }
    let roots = roots.map_err(failure)?;
    // A leak goes on while the roots are listed, and the walk will reach all that it has added by now.
    let bytes_at_start = Footprint::of(target.pid).unwrap_or(footprint_before_roots).total_bytes();
    let pace = pace.get();
    let mut watch =
        Watch { target, identity, access: &access, may_copy: limits.may_copy, pace, headroom_checked: Instant::now() };
    let mut outcome =
        Walker::new(&mut *graph, &mut context, &mut |context| watch.check(context), max_bytes).walk(roots);
    outcome.stop = outcome.stop.or_else(|| has_moved_objects(&*graph, &mut context).then_some(Stop::Moved));
    let has_skipped_swap =
        context.pages.swapped_reads() > 0 && Footprint::of(target.pid).is_some_and(|now| now.swapped_bytes > 0);
    let Context { names, pages } = context;
    let unprobed_bytes = pages.unprobed_bytes;
    drop((graph, pages));

    // A process that is exiting loses its memory first, and the walk then finds nothing more to follow.
    let footprint_after = Footprint::of(target.pid).filter(|_| identity.is_current());
    let stop = if footprint_after.is_some() { outcome.stop } else { Some(Stop::Gone) };
    let (objects, bytes) = outcome
        .paths
        .all()
        .iter()
        .fold((0, 0u64), |(objects, bytes), path| (objects + path.objects, bytes.saturating_add(path.bytes)));
    let bytes_at_end = footprint_after.unwrap_or_default().total_bytes().max(bytes_at_start);
    let summary = Summary {
        target,
        elapsed: watch.pace.elapsed(),
        objects,
        bytes,
        // What a growing process adds during the walk is in objects that were mostly not reached, unless the sum says so.
        anonymous_bytes: if bytes < bytes_at_start { bytes_at_start } else { bytes_at_end },
        grown_bytes: bytes_at_end - bytes_at_start,
        shared_bytes: shared_before.unwrap_or(0),
        copied_bytes: match access {
            Access::File { .. } => 0,
            Access::SystemCall { cost_bytes } => cost_bytes.saturating_sub(shared_bytes(target.pid).unwrap_or(0)),
        },
        stop,
        unfinished: (outcome.unfinished.len(), largest_unfinished(&outcome, &names)),
        dangling: outcome.dangling,
        has_skipped_swap,
        unprobed_bytes,
    };
    if let Some(error) = summary.error() {
        return Err(if stop == Some(Stop::Gone) { notes::gone(target) } else { error });
    }
    outcome.paths.finish(limits.max_paths.min(max_bytes / PROFILE_BYTES_PER_PATH));
    let mut profile = output::profile_of(&outcome.paths, &names, target);
    output::add_rest(&mut profile, target, summary.rest_frame(), summary.anonymous_bytes.saturating_sub(bytes));
    profile.start_unix_nanos = start_unix_nanos;
    Ok(Walk::new(profile, summary.notes()))
}

fn has_moved_objects(graph: &dyn ObjectGraph, context: &mut Context) -> bool {
    context.pages.forget_all();
    graph.has_moved_objects(context)
}

/// What the walker may count on. A quarter is left for the runtime's own tables, and for the allocator's waste.
fn usable_bytes(limits: &Limits) -> Result<usize, Problem> {
    heap::refresh_limit();
    let bytes = limits.memory_bytes.min(heap::limit_bytes().unwrap_or(u64::MAX));
    if bytes < MIN_MEMORY_BYTES {
        return Err(notes::too_little_memory(bytes));
    }
    Ok(usize::try_from(bytes / 4 * 3).unwrap_or(usize::MAX))
}

fn failure(identity: Identity, target: &Target, error: &anyhow::Error) -> Problem {
    if !identity.is_current() {
        notes::gone(target)
    } else if error.is::<ObjectsMoved>() {
        notes::moved(target)
    } else if error.is::<NotStarted>() || start_up::is_early(identity) {
        start_up::still_starting(target)
    } else {
        notes::unreadable(target, error)
    }
}

/// The names of the unfinished roots under which the most was counted.
fn largest_unfinished(outcome: &Outcome, names: &Names) -> Vec<String> {
    let mut sizes = FxHashMap::default();
    for (root, bytes) in outcome.paths.by_root().filter(|(root, _)| outcome.unfinished.contains(root)) {
        let size: &mut u64 = sizes.entry(names.text(root)).or_default();
        *size = size.saturating_add(bytes);
    }
    sizes.remove(OTHER_PATHS);
    let mut sizes = Vec::from_iter(sizes);
    sizes.sort_unstable_by_key(|&(name, bytes)| (Reverse(bytes), name));
    sizes.into_iter().take(MAX_NAMED_ROOTS).map(|(name, _)| name.to_owned()).collect()
}

/// Decides from the clock and the kernel whether a walk may go on.
struct Watch<'a> {
    target: &'a Target,
    identity: Identity,
    access: &'a Access,
    may_copy: bool,
    pace: Pace,
    headroom_checked: Instant,
}

impl Watch<'_> {
    fn check(&mut self, context: &mut Context) -> Result<f64, Stop> {
        if self.pace.rest() {
            context.pages.forget_all();
            if !self.identity.is_current() {
                return Err(Stop::Gone);
            }
            if heap::is_exhausted() {
                return Err(Stop::Memory);
            }
            if matches!(self.access, Access::SystemCall { .. }) && self.headroom_checked.elapsed() >= HEADROOM_GAP {
                access::affordable_cost(self.target, self.may_copy).map_err(|_| Stop::Headroom)?;
                self.headroom_checked = Instant::now();
            }
        }
        Some(self.pace.share_of_time()).filter(|&share| share < 1.0).ok_or(Stop::Time)
    }
}
