//! Compares two dumps of a container's goroutines.

use std::collections::BTreeMap;

use podspy_api::Kind;

use super::evidence::{Call, Evidence, heaviest};
use super::unmoved::{self, MIN_SECONDS};
use super::words::{self, time};
use crate::{AWAKE_STATES, Profile};

/// The goroutines at one place pile up if they have grown by this many, and by this share. A server's come and go.
const MIN_RISE: f64 = 100.0;
const MIN_SHARE_OF_RISE: f64 = 0.05;

/// The newest dump, after one that is from long enough before it.
///
/// Only a dump from memory has states, and the stacks of its running goroutines are missing. So it is compared with
/// none of Go's own.
pub fn two_dumps<'a>(evidence: &Evidence<'a>) -> Option<(&'a Profile, &'a Profile)> {
    let mut dumps = unmoved::dumps(evidence, Kind::Goroutine);
    dumps.retain(|dump| !dump.has_partial_walk());
    let (&newest, older) = dumps.split_first()?;
    let has_states = |dump: &'a Profile| evidence.rows(dump).any(|row| !row.state().is_empty());
    let is_comparable = |dump: &&'a Profile| {
        unmoved::seconds_between(dump, newest) >= MIN_SECONDS && has_states(dump) == has_states(newest)
    };
    Some((older.iter().copied().find(is_comparable)?, newest))
}

/// A sentence on the place where waiting goroutines have piled up most, if they have anywhere.
pub fn pile(evidence: &Evidence<'_>) -> Option<String> {
    let (before, newest) = two_dumps(evidence)?;
    let (earlier, later) = (by_place(evidence, before), by_place(evidence, newest));
    let rises = later.iter().map(|(place, count)| (*place, count - earlier.get(place).unwrap_or(&0.0)));
    let (place @ (call, state), rise) = heaviest(rises)?;
    let count = later[&place];
    let reason = if state.is_empty() { String::new() } else { format!(", for {}", words::name(state)) };
    // The workers of a fixed pool move from place to place too.
    let total = |dump| evidence.rows(dump).map(|row| row.count()).sum::<f64>();
    let are_new = total(newest) - total(before) >= rise / 2.0;
    (are_new && rise >= MIN_RISE && rise >= MIN_SHARE_OF_RISE * count).then(|| {
        format!(
            "Its goroutines pile up: {count} wait in {}{reason}, which is {rise} more than {} before. Each keeps its \
             stack, and all that it refers to.",
            words::call(call),
            time(unmoved::seconds_between(before, newest))
        )
    })
}

/// How many goroutines wait, by the app's innermost call and their state. Failing such a call, by their function.
fn by_place<'a>(evidence: &Evidence<'a>, dump: &'a Profile) -> BTreeMap<(Call<'a>, &'a str), f64> {
    let mut places = BTreeMap::new();
    for row in evidence.rows(dump).filter(|row| !AWAKE_STATES.contains(&row.state())) {
        let started_as = || row.calls().filter(|call| call.name != "runtime.goexit").last();
        if let Some(call) = row.own_call().or_else(started_as) {
            *places.entry((call, row.state())).or_default() += row.count();
        }
    }
    places
}
