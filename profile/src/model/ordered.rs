//! A profile's samples in time order, for the formats that show time.

use rustc_hash::FxHashMap;

use crate::{LabelValue, LabelsId, Profile, StackId};

#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub offset_micros: u64,
    pub stack: StackId,
    pub labels: LabelsId,
    pub weight: i64,
}

/// Returns the timeline, then the totals that it does not cover. The weights above zero add up to the column's.
pub(crate) fn events(profile: &Profile, column: usize) -> Vec<Event> {
    let moments = if column == profile.default_column() { profile.timeline().moments() } else { &[] };
    let timed = moments.iter().map(|moment| Event {
        offset_micros: moment.offset_micros,
        stack: profile.sample(moment.row).stack,
        labels: moment.labels,
        weight: moment.weight,
    });
    let offset_micros = moments.last().map_or(0, |moment| moment.offset_micros);
    // Once the timeline is thinned, a row with no moment may still be in a neighbour's weight.
    let mut uncovered = FxHashMap::<LabelsId, i64>::default();
    let totals = profile.samples().map(|sample| (sample.labels, sample.values[column].max(0)));
    for (labels, change) in totals.chain(moments.iter().map(|moment| (moment.labels, -moment.weight.max(0)))) {
        let uncovered = uncovered.entry(labels).or_default();
        *uncovered = uncovered.saturating_add(change);
    }
    let mut timed_weights = vec![0i64; profile.samples().len()];
    for moment in moments {
        let weight = &mut timed_weights[moment.row as usize];
        *weight = weight.saturating_add(moment.weight.max(0));
    }
    // A row can also have lost some of its moments. Less than a thousandth of it is only rounding.
    let lack = |row: u32| profile.sample(row).values[column].saturating_sub(timed_weights[row as usize]);
    let rows = 0..timed_weights.len() as u32;
    let mut lacking: Vec<_> = rows.filter(|&row| lack(row) > timed_weights[row as usize] / 1000).collect();
    // A row that counts no sample cannot have had a moment, so it is served first, and those that have one last.
    lacking.sort_by_key(|&row| (timed_weights[row as usize] > 0, profile.sample(row).values[0] != 0));
    let untimed = lacking.into_iter().map(|row| {
        let sample = profile.sample(row);
        let uncovered = uncovered.entry(sample.labels).or_default();
        let weight = lack(row).min(*uncovered).max(0);
        *uncovered -= weight;
        Event { offset_micros, stack: sample.stack, labels: sample.labels, weight }
    });
    timed.chain(untimed).filter(|event| event.weight > 0).collect()
}

pub(crate) fn label(profile: &Profile, labels: LabelsId, key: &str) -> Option<LabelValue> {
    profile.labels(labels).iter().find(|label| profile.string(label.key) == key).map(|label| label.value)
}
