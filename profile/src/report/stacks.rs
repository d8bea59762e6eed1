//! A dump of threads or goroutines, with equal stacks grouped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::Serialize;

use super::coverage::POD_DURATION;
use super::own_code::Idleness;
use crate::{Error, LabelsId, Profile, StackId, View, printable};

/// The threads that have one stack and one state, and wait on the same address if on any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StackGroup {
    pub count: i64,
    pub state: Option<String>,
    pub remote: Option<String>,
    /// [`Profile::remove_idle`] says which threads are idle.
    pub is_idle: bool,
    /// The values that these threads have for each other label, such as `thread` and `pod`.
    pub labels: BTreeMap<String, BTreeSet<String>>,
    /// The innermost frame comes first.
    pub frames: Vec<StackFrame>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StackFrame {
    /// The function with its file and line.
    pub caption: String,
    pub is_own: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    stack: StackId,
    state: Option<String>,
    remote: Option<String>,
    is_idle: bool,
}

#[derive(Default)]
struct Members {
    count: i64,
    label_sets: Vec<LabelsId>,
}

impl Profile {
    /// Groups equal stacks, with the largest group first and idle threads last.
    ///
    /// Idle goroutines keep their place, because a leak shows as very many of them. Each group's frames are named only
    /// when it is reached, so a large dump needs little memory.
    pub fn stack_groups(&self, view: &View) -> Result<impl ExactSizeIterator<Item = StackGroup> + use<'_>, Error> {
        let column = view.column(self)?;
        let profile = self.without_addresses();
        let idleness = Idleness::of(&profile);
        let mut groups = IndexMap::<Key, Members>::new();
        for sample in profile.samples().filter(|sample| sample.values[column] != 0) {
            let [state, remote] = ["state", "remote"].map(|key| profile.part_name(sample.labels, key));
            let is_idle = idleness.is_idle(sample.stack, sample.labels);
            let members = groups.entry(Key { stack: sample.stack, state, remote, is_idle }).or_default();
            members.count = members.count.saturating_add(sample.values[column]);
            members.label_sets.push(sample.labels);
        }
        let comes_last = |key: &Key| key.is_idle && key.state.is_some() && !profile.counts_goroutines();
        groups.sort_by_cached_key(|key, members| (comes_last(key), Reverse(members.count)));
        Ok(groups.into_iter().map(move |(key, members)| describe(&profile, key, &members)))
    }
}

fn describe(profile: &Profile, Key { stack, state, remote, is_idle }: Key, members: &Members) -> StackGroup {
    let mut labels = BTreeMap::<String, BTreeSet<String>>::new();
    for label in members.label_sets.iter().flat_map(|&set| profile.labels(set)) {
        let key = profile.string(label.key);
        if !["state", "remote", POD_DURATION].contains(&key) {
            labels.entry(printable(key)).or_default().insert(printable(&profile.label_text(label)));
        }
    }
    let view = View { lines: true, ..View::default() };
    let frames = profile.walk(stack).map(|id| profile.frame(id));
    let frames = frames.map(|it| StackFrame { caption: view.caption(profile, it), is_own: profile.is_own(it) });
    StackGroup { count: members.count, state, remote, is_idle, labels, frames: frames.collect() }
}
