//! A profile's total, split by a label such as `pod`, `thread` or `remote`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::coverage::POD_DURATION;
use crate::{Error, FrameId, LabelsId, Profile, View, printable};

/// The samples that have one value of a label.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Part {
    /// The label's value, or `None` for the samples that lack the label.
    pub name: Option<String>,
    pub total: i64,
    /// The app's own function that costs most here. If none of the app's code ran, it is a library's.
    pub hottest: Option<String>,
}

/// The time that one function waited on one address, or in a dump the number of threads that did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Wait {
    pub remote: String,
    /// The app's innermost function, or else the library's.
    pub function: String,
    pub total: i64,
}

/// A function that samples are put down to. The app's own sort last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Blamed<Name> {
    is_own: bool,
    function: Name,
}

impl Profile {
    /// Splits the total by the label `key`, with the largest part first.
    pub fn parts(&self, key: &str, view: &View) -> Result<Vec<Part>, Error> {
        let mut parts = Vec::new();
        for (name, functions) in self.totals_by(|labels| self.part_name(labels, key), view)? {
            let total = functions.values().copied().fold(0, i64::saturating_add);
            let named = functions.into_iter().filter_map(|(blamed, value)| Some((blamed?, value)));
            let hottest = named.max_by_key(|(blamed, value)| (blamed.is_own, value.unsigned_abs()));
            parts.push(Part { name, total, hottest: hottest.map(|(blamed, _)| blamed.function) });
        }
        parts.sort_by_key(|part| Reverse(part.total.unsigned_abs()));
        Ok(parts)
    }

    /// Lists the waits on sockets whose peer is known, with the longest first.
    pub fn waits(&self, view: &View) -> Result<Vec<Wait>, Error> {
        let mut waits = Vec::new();
        if self.find_string("remote").is_none() {
            return Ok(waits);
        }
        for (remote, functions) in self.totals_by(|labels| self.part_name(labels, "remote"), view)? {
            let Some(remote) = remote else { continue };
            for (blamed, total) in functions {
                let function = blamed.map(|blamed| blamed.function).unwrap_or_default();
                waits.push(Wait { remote: remote.clone(), function, total });
            }
        }
        waits.sort_by_key(|wait| Reverse(wait.total));
        Ok(waits)
    }

    /// The values that its samples have for the label `key`.
    pub(crate) fn label_values(&self, key: &str) -> BTreeSet<String> {
        self.used_label_sets().into_iter().filter_map(|set| self.part_name(set, key)).collect()
    }

    /// Fails unless some sample has the label `key`.
    pub fn require_label(&self, key: &str) -> Result<(), Error> {
        let labels = self.used_label_sets().into_iter().flat_map(|set| self.labels(set));
        let keys: BTreeSet<_> = labels.map(|label| self.string(label.key)).filter(|&key| key != POD_DURATION).collect();
        if keys.contains(key) {
            return Ok(());
        }
        Err(Error::UnknownLabel { wanted: key.to_owned(), available: keys.into_iter().map(printable).collect() })
    }

    fn used_label_sets(&self) -> BTreeSet<LabelsId> {
        self.samples().map(|sample| sample.labels).collect()
    }

    pub(crate) fn part_name(&self, labels: LabelsId, key: &str) -> Option<String> {
        self.label(labels, key).map(|value| printable(&value))
    }

    fn totals_by(&self, name: impl Fn(LabelsId) -> Option<String>, view: &View) -> Result<Totals, Error> {
        let column = view.column(self)?;
        let own_frames = self.innermost_frames(|frame| self.is_own(frame));
        // Samples are added up by their handles first, so that each caption is made only once for a set of labels.
        let mut by_handles = BTreeMap::<(u32, Option<Blamed<u32>>), i64>::new();
        for sample in self.samples() {
            let own = own_frames[sample.stack.index()];
            let frame = own.or_else(|| self.walk(sample.stack).next());
            let blamed = frame.map(|frame| Blamed { is_own: own.is_some(), function: frame.0 });
            let total = by_handles.entry((sample.labels.0, blamed)).or_default();
            *total = total.saturating_add(sample.values[column]);
        }
        let mut totals = Totals::new();
        for ((labels, blamed), value) in by_handles {
            let caption = |frame| view.caption(self, self.frame(FrameId(frame)));
            let blamed = blamed.map(|Blamed { is_own, function }| Blamed { is_own, function: caption(function) });
            let total = totals.entry(name(LabelsId(labels))).or_default().entry(blamed).or_default();
            *total = total.saturating_add(value);
        }
        Ok(totals)
    }
}

/// For each value of a label, the total of each function. An empty stack has no function.
type Totals = BTreeMap<Option<String>, BTreeMap<Option<Blamed<String>>, i64>>;
