//! A profile's samples in time order, for the formats that show time.

use rustc_hash::FxHashSet;

use crate::{LabelValue, LabelsId, Profile, StackId};

#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub offset_micros: u64,
    pub stack: StackId,
    pub labels: LabelsId,
    pub weight: i64,
}

/// The timeline, then the totals that it does not cover. The weights above zero add up to the column's.
pub(crate) fn events(profile: &Profile, column: usize) -> Vec<Event> {
    let moments = if column == profile.default_column() { profile.timeline().moments() } else { &[] };
    let covered: FxHashSet<_> = moments.iter().map(|moment| moment.labels).collect();
    let timed = moments.iter().map(|moment| Event {
        offset_micros: moment.offset_micros,
        stack: profile.sample(moment.row).stack,
        labels: moment.labels,
        weight: moment.weight,
    });
    let offset_micros = moments.last().map_or(0, |moment| moment.offset_micros);
    let untimed = profile.samples().filter(|sample| !covered.contains(&sample.labels));
    let untimed = untimed.map(|sample| Event {
        offset_micros,
        stack: sample.stack,
        labels: sample.labels,
        weight: sample.values[column],
    });
    timed.chain(untimed).filter(|event| event.weight > 0).collect()
}

pub(crate) fn label(profile: &Profile, labels: LabelsId, key: &str) -> Option<LabelValue> {
    profile.labels(labels).iter().find(|label| profile.string(label.key) == key).map(|label| label.value)
}
