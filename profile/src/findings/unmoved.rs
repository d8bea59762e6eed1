//! Finds the threads that were blocked at one place whenever they were seen. Most of them are merely idle.

use std::collections::BTreeMap;

use podspy_api::Kind;

use super::evidence::{Evidence, Row, ThreadId, seconds};
use crate::{Profile, UNMOVED_SECONDS};

/// A shorter wait may be an ordinary turn in a queue.
pub const MIN_SECONDS: f64 = 3.0;

pub struct Unmoved<'a> {
    pub row: Row<'a>,
    /// How long it was seen there.
    pub seconds: f64,
}

/// `wall` sees every move, so thread dumps count only where there is none.
pub fn threads<'a>(evidence: &Evidence<'a>) -> Vec<Unmoved<'a>> {
    let mut threads = match evidence.lasting(Kind::Wall) {
        Some(wall) => {
            in_one_place(evidence, wall).into_values().map(|row| Unmoved { row, seconds: row.seconds() }).collect()
        }
        None => in_dumps(evidence),
    };
    threads.retain(|thread| thread.seconds >= MIN_SECONDS);
    threads
}

/// The dumps of a kind that have the container in them, the newest first.
pub fn dumps<'a>(evidence: &Evidence<'a>, kind: Kind) -> Vec<&'a Profile> {
    let mut dumps: Vec<_> = evidence.profiles(kind).filter(|dump| evidence.rows(dump).next().is_some()).collect();
    dumps.sort_by_key(|dump| std::cmp::Reverse(dump.start_unix_nanos));
    dumps
}

pub fn seconds_between(older: &Profile, newer: &Profile) -> f64 {
    newer.start_unix_nanos.saturating_sub(older.start_unix_nanos) as f64 / 1e9
}

/// Follows each thread of the newest dump back through the older ones, for as long as its stack is the same.
fn in_dumps<'a>(evidence: &Evidence<'a>) -> Vec<Unmoved<'a>> {
    let dumps = dumps(evidence, Kind::Threads);
    let Some((newest, older)) = dumps.split_first() else { return Vec::new() };
    let older: Vec<_> = older.iter().map(|dump| (*dump, in_one_place(evidence, dump))).collect();
    let follow = |(thread, row): (ThreadId<'a>, Row<'a>)| {
        let same = older.iter().take_while(|(_, rows)| rows.get(&thread).is_some_and(|it| it.calls().eq(row.calls())));
        // A profile that counts a thread twice is several dumps, merged.
        let within_newest = if row.count() > 1.0 { seconds(newest) } else { 0.0 };
        let seen = same.last().map_or(within_newest, |(dump, _)| seconds_between(dump, newest));
        Unmoved { row, seconds: seen.max(row.number(UNMOVED_SECONDS).unwrap_or(0) as f64) }
    };
    in_one_place(evidence, newest).into_iter().map(follow).collect()
}

/// The threads that have a single row in the profile, and are blocked in it.
fn in_one_place<'a>(evidence: &Evidence<'a>, profile: &'a Profile) -> BTreeMap<ThreadId<'a>, Row<'a>> {
    let mut threads = BTreeMap::new();
    for row in evidence.rows(profile) {
        threads.entry(row.thread()).and_modify(|only| *only = None).or_insert(Some(row));
    }
    threads.into_iter().filter_map(|(thread, only)| Some((thread, only.filter(|row| row.is_blocked())?))).collect()
}
