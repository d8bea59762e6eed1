//! Words a deadlock that the runtime has proven, as a JVM does. One dump is enough, since it knows who holds each lock.

use podspy_api::Kind;
use podspy_api::text::enumerate;

use super::evidence::{Evidence, Row};
use super::unmoved;
use super::words::{self, counted};

/// The label of a thread that a deadlock has stopped for good. Its value is [`MEMBER`] or [`BEHIND`].
pub const LABEL: &str = "deadlock";
/// The thread is in a cycle of threads, each of which holds the lock that the one before it waits for.
pub const MEMBER: &str = "member";
/// The thread waits for a lock that a member holds.
pub const BEHIND: &str = "behind";
/// The label that names the thread which holds the awaited lock.
pub const HELD_BY: &str = "held_by";

const MAX_NAMED_THREADS: usize = 4;

pub(super) fn reported(evidence: &Evidence<'_>) -> Option<String> {
    let newest = *unmoved::dumps(evidence, Kind::Threads).first()?;
    let labelled = |role| evidence.rows(newest).filter(move |row| row.text(LABEL) == Some(role));
    let members = labelled(MEMBER).count();
    if members == 0 {
        return None;
    }
    let unnamed = members.saturating_sub(MAX_NAMED_THREADS);
    let waits = labelled(MEMBER).take(MAX_NAMED_THREADS).map(describe);
    let behind = match labelled(BEHIND).count() {
        0 => String::new(),
        count => format!(" It holds up {} too.", counted(count, "other thread")),
    };
    Some(format!(
        "{}, the JVM reports a deadlock of {}: {}.{behind} They will not go on until the app is restarted. Make that \
         code take its locks in one order.",
        evidence.place(),
        counted(members, "thread"),
        enumerate(waits.chain((unnamed > 0).then(|| format!("{unnamed} more"))), "and")
    ))
}

/// `"seller" waits for "auditor" in Shop.sell (Shop.java:12)`
fn describe(row: Row<'_>) -> String {
    let name = |key| words::name(row.text(key).unwrap_or("?"));
    let place = row.own_call().or_else(|| row.calls().next()).map(|call| format!(" in {}", words::call(call)));
    // A diagnosis is passed on, and so drops this label to keep the threads' names out.
    if row.text(HELD_BY).is_none() {
        return format!("one waits{}", place.unwrap_or_default());
    }
    format!("\"{}\" waits for \"{}\"{}", name("thread"), name(HELD_BY), place.unwrap_or_default())
}
