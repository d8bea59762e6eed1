//! Finds an event loop that is held up by one callback, and so can serve nothing else.
//!
//! A dump of Node.js says how long its loop has not turned. Of asyncio there are only samples, which show a callback that
//! sleeps. One that computes for long is not found there: its samples look like those of many short ones.

use podspy_api::Kind;

use super::evidence::{Call, Evidence, Row, ThreadId, heaviest, main_own_call, seconds};
use super::words::{self, percent, time};
use crate::{LOOP_BLOCKED_MILLIS, Profile};

/// Writing logs and reading files block a healthy loop for a few percent of its time.
const MIN_BLOCKED_SHARE: f64 = 0.1;
const MIN_SAMPLES: f64 = 20.0;

pub fn blocked(evidence: &Evidence<'_>) -> Option<String> {
    has_not_turned(evidence).or_else(|| sleeps_in_callback(evidence))
}

fn has_not_turned(evidence: &Evidence<'_>) -> Option<String> {
    let rows = evidence.profiles(Kind::Threads).flat_map(|dump| evidence.rows(dump));
    let blocked = rows.filter_map(|row| Some((row, row.number(LOOP_BLOCKED_MILLIS)?)));
    let (row, millis) = blocked.max_by_key(|(_, millis)| *millis)?;
    let place = match row.own_call().or_else(|| Some(row.source_call()?.0)) {
        Some(call) => format!("in {}", words::call(call)),
        None => words::name(row.calls().next()?.name.trim_matches(['[', ']'])),
    };
    let remedy = if row.is_blocked() {
        "Use the asynchronous form of that call."
    } else {
        "Split that work up, or move it to a worker thread."
    };
    Some(format!(
        "{}, the event loop had not turned for {}, and was {place}. No other request is served meanwhile. {remedy}",
        evidence.place(),
        time(millis as f64 / 1e3)
    ))
}

fn sleeps_in_callback(evidence: &Evidence<'_>) -> Option<String> {
    let wall = evidence.lasting(Kind::Wall)?;
    let blocking = || evidence.rows(wall).filter(|row| row.is_blocked() && is_in_callback(*row));
    let (thread, blocked) = heaviest(blocking().map(|row| (row.thread(), row.seconds())))?;
    let of_loop = || blocking().filter(|row| row.thread() == thread);
    let blocked = blocked - seconds_of_untold_gil_waits(evidence, wall, thread);
    let share = blocked / seconds(wall);
    if share < MIN_BLOCKED_SHARE || of_loop().map(Row::count).sum::<f64>() < MIN_SAMPLES {
        return None;
    }
    // Own code outside the callback only started the loop.
    let culprit = main_own_call(of_loop().filter(|row| callback(*row).any(Call::is_own))).map(|(call, _)| call);
    let culprit = culprit.or_else(|| Some(heaviest(of_loop().filter_map(leaf_and_weight))?.0))?;
    let remote = heaviest(of_loop().map(|row| (row.remote(), row.weight()))).and_then(|(remote, _)| remote);
    let of_culprit = of_loop().filter(|row| row.calls().any(|call| call == culprit));
    let callee = heaviest(of_culprit.filter_map(|row| Some((row.source_call()?.1, row.weight()))));
    let wait = match (remote, callee.and_then(|(callee, _)| callee)) {
        (Some(remote), _) => format!(", waiting for {}", words::name(remote)),
        (None, Some(callee)) => format!(", waiting in {}", words::name(callee.name)),
        (None, None) => String::new(),
    };
    Some(format!(
        "{}, the event loop was blocked for {} of the time ({} of {}), most of all in {}{wait}. No other task runs \
         meanwhile. Await an asynchronous call there, or move it to asyncio.to_thread.",
        evidence.place(),
        percent(share.min(1.0)),
        time(blocked),
        time(seconds(wall)),
        words::call(culprit)
    ))
}

/// Where the kernel is not asked, a wait for the GIL counts as blocked. It lasts at most as long as other threads run.
fn seconds_of_untold_gil_waits<'a>(evidence: &Evidence<'a>, wall: &'a Profile, thread: ThreadId<'a>) -> f64 {
    let of_process = || evidence.rows(wall).filter(|row| row.thread().pid == thread.pid);
    if of_process().any(|row| row.state() == "waiting for the GIL") {
        return 0.0;
    }
    of_process().filter(|row| row.thread() != thread && !row.is_blocked()).map(Row::seconds).sum()
}

fn leaf_and_weight(row: Row<'_>) -> Option<(Call<'_>, f64)> {
    Some((row.source_call()?.0, row.weight()))
}

fn is_in_callback(row: Row<'_>) -> bool {
    match row.calls().find(|call| is_loop(*call)) {
        // This is asyncio's own loop, waiting for events.
        Some(call) if call.file.ends_with("/base_events.py") => false,
        // A worker of a process pool inherits the frames of the callback that forked it, and has no loop.
        Some(_)
            if callback(row)
                .any(|call| call.file.ends_with("/multiprocessing/process.py") && call.method() == "_bootstrap") =>
        {
            false
        }
        Some(_) => callback(row).any(|call| !call.file.is_empty()),
        None => false,
    }
}

/// The frames inside the innermost frame of the loop.
fn callback(row: Row<'_>) -> impl Iterator<Item = Call<'_>> {
    row.calls().take_while(|call| !is_loop(*call))
}

/// uvloop has no frames of its own, so its callbacks stand right under whatever runs it.
fn is_loop(call: Call<'_>) -> bool {
    match call.method() {
        "_run" => call.file.ends_with("/asyncio/events.py"),
        "_run_once" | "run_forever" | "run_until_complete" => call.file.ends_with("/asyncio/base_events.py"),
        "run" => call.file.ends_with("/asyncio/runners.py") || call.file.ends_with("/uvloop/__init__.py"),
        "run_app" => call.file.ends_with("/aiohttp/web.py"),
        _ => false,
    }
}
