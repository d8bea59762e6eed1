//! Names what holds a container's memory, from walks of its heap, or says why nobody is named.

use podspy_api::{Kind, Vitals};

use super::evidence::{Evidence, Row, heaviest, seconds};
use super::memory::held_bytes;
use super::words::{mebibytes, name, time};
use crate::Profile;
use crate::retained::{NOT_HELD, NOT_WALKED, OTHER_PATHS, UNTOUCHED_BUFFERS, largest_not_walked};

/// A root is named if it has this share of a process's memory, or of all the growth. An interpreter's own memory
/// is a good part of the first, and none of the second.
const MIN_SHARE_OF_USE: f64 = 1.0 / 3.0;
const MIN_SHARE_OF_GROWTH: f64 = 0.5;
/// The walked processes must have this share of the container's memory, or of its rate of growth. Otherwise the cause
/// is another process, or has ended.
const MIN_SHARE_OF_CONTAINER: f64 = 1.0 / 3.0;
/// A root's path is followed for as long as one branch has this share of what is left.
const MIN_SHARE_OF_BRANCH: f64 = 0.5;
/// A longer path is given by its two ends.
const MAX_FRAMES: usize = 12;

/// A sentence on what holds the container's memory, if a single walk has seen it.
pub fn of_use(evidence: &Evidence<'_>, vitals: &Vitals) -> Option<String> {
    let walks = evidence.profiles(Kind::Retained).filter(|walk| walk.duration_nanos == 0);
    let walk = walks.filter(|walk| is_of_container(evidence.rows(walk), vitals)).last()?;
    let found = describe_largest_process(evidence.signed_rows(walk).collect())?;
    Some(format!("Its heap was walked: {found}"))
}

/// A clause on what holds the memory in a single walk, for a caller that knows when and why that was taken.
///
/// The walk is of one container, and `vitals` are that container's during the walk.
pub fn what_a_walk_found(profile: &Profile, vitals: &Vitals) -> Option<String> {
    let rows = || profile.samples().map(|sample| Row { profile, sample });
    describe_largest_process(rows().collect()).filter(|_| is_of_container(rows(), vitals))
}

fn is_of_container<'a>(rows: impl Iterator<Item = Row<'a>>, vitals: &Vitals) -> bool {
    rows.map(Row::weight).sum::<f64>() >= MIN_SHARE_OF_CONTAINER * held_bytes(vitals) as f64
}

/// Forked workers each count the memory that they share, so in their sum one worker's leak would look small.
fn describe_largest_process(rows: Vec<Row<'_>>) -> Option<String> {
    let first = rows.first()?;
    let caveat = largest_not_walked(first.text("container"));
    let comments = &first.profile.comments;
    let is_noted = |caveat: &str| comments.iter().any(|comment| comment.contains(caveat));
    if is_noted(&caveat) {
        return None;
    }
    let (pid, _) = heaviest(rows.iter().map(|row| (row.number("pid"), row.weight())))?;
    let is_alone = rows.iter().all(|row| row.number("pid") == pid);
    let mut found = Walked::of(rows.into_iter().filter(|row| row.number("pid") == pid)).describe_use()?;
    if is_noted(UNTOUCHED_BUFFERS) {
        found = format!("{found} {UNTOUCHED_BUFFERS}");
    }
    Some(match pid.filter(|_| !is_alone) {
        Some(pid) => format!("in its largest process, pid {pid}, {found}"),
        None => found,
    })
}

/// A sentence on which holder grows. One walk cannot say that, since a large cache may stand beside a native leak.
pub fn of_growth(evidence: &Evidence<'_>, bytes_per_second: f64) -> Option<String> {
    let has_rows = |change: &&Profile| change.duration_nanos > 0 && evidence.signed_rows(change).next().is_some();
    let change = evidence.profiles(Kind::Retained).filter(has_rows).last()?;
    let walked = Walked::of(evidence.signed_rows(change));
    let lead = format!("Between two walks of its heap, {} apart,", time(seconds(change)));
    let total = size(walked.total);
    // Memory that only moves from one root to another makes the second grow, and not the objects as a whole.
    let have_objects_grown = walked.total - walked.not_held > MIN_SHARE_OF_GROWTH * walked.total;
    Some(if walked.total < MIN_SHARE_OF_CONTAINER * bytes_per_second * seconds(change) {
        format!("{lead} the walked processes grew by only {total}, so podspy names no holder.")
    } else if let Some((path, bytes)) = walked.holder(MIN_SHARE_OF_GROWTH).filter(|_| have_objects_grown) {
        format!("{lead} {path} grew by {} of {total} in all.", size(bytes))
    } else if walked.not_held >= walked.total / 2.0 {
        format!("{lead} {} of the growth of {total} was {}", size(walked.not_held), NOBODY)
    } else {
        format!("{lead} it grew by {total}, and no one holder has half of that.")
    })
}

const NOBODY: &str =
    "not held by objects, so podspy names no holder. It is native memory, fragmentation or uncollected garbage.";

/// The bytes of a walk, or of the change between two.
#[derive(Default)]
struct Walked<'a> {
    /// Each has its frames from the root on.
    paths: Vec<(Vec<&'a str>, f64)>,
    not_held: f64,
    is_partial: bool,
    total: f64,
}

impl<'a> Walked<'a> {
    fn of(rows: impl Iterator<Item = Row<'a>>) -> Self {
        let mut walked = Self::default();
        for row in rows {
            let mut frames: Vec<_> = row.calls().map(|call| call.name).collect();
            frames.reverse();
            walked.total += row.weight();
            match frames.first().copied() {
                Some(NOT_HELD) => walked.not_held += row.weight(),
                Some(NOT_WALKED) => walked.is_partial = true,
                Some(OTHER_PATHS) | None => {}
                Some(_) => walked.paths.push((frames, row.weight())),
            }
        }
        walked
    }

    fn describe_use(&self) -> Option<String> {
        let total = size(self.total);
        if let Some((path, bytes)) = self.holder(MIN_SHARE_OF_USE) {
            let bound = if self.is_partial { "at least " } else { "" };
            Some(format!("{path} held {bound}{} of {total}.", size(bytes)))
        } else if self.is_partial || self.total <= 0.0 {
            None
        } else if self.not_held >= self.total / 2.0 {
            Some(format!("{} of {total} was {NOBODY}", size(self.not_held)))
        } else {
            Some(format!("no one holder had a third of its {total}."))
        }
    }

    /// The longest path that still has `min_share` of the total under it, as long as it does not fork, and its bytes.
    fn holder(&self, min_share: f64) -> Option<(String, f64)> {
        let mut path: Vec<&str> = Vec::new();
        let mut bytes = 0.0;
        loop {
            let under = self.paths.iter().filter(|(frames, _)| frames.starts_with(&path));
            match heaviest(under.filter_map(|(frames, bytes)| Some((*frames.get(path.len())?, *bytes)))) {
                Some((frame, part)) if part > (min_share * self.total).max(MIN_SHARE_OF_BRANCH * bytes).max(0.0) => {
                    path.push(frame);
                    bytes = part;
                }
                _ => return (!path.is_empty()).then(|| (text_of(&path), bytes)),
            }
        }
    }
}

fn text_of(path: &[&str]) -> String {
    let mut names: Vec<_> = path.iter().map(|frame| name(frame)).collect();
    if names.len() > MAX_FRAMES {
        names.splice(MAX_FRAMES / 2..names.len() - MAX_FRAMES / 2, ["...".to_owned()]);
    }
    names.join(";")
}

fn size(bytes: f64) -> String {
    mebibytes(bytes.max(0.0) as u64)
}
