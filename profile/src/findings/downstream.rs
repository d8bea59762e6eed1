//! Finds a service that keeps the app's threads waiting on a socket.
//!
//! Threads also wait on sockets when all is well: a server for its clients, a consumer for a message, and any client
//! for many quick answers.

use std::collections::BTreeMap;

use podspy_api::Kind;

use super::evidence::{Evidence, Row, heaviest, main_own_call, seconds};
use super::unmoved;
use super::words::{self, counted, time};
use crate::{Moment, Profile};

/// A wait is long if it lasts this long, and if so many samples in a row show it.
const LONG_WAIT_SECONDS: f64 = 0.25;
const LONG_WAIT_SAMPLES: f64 = 10.0;
/// Long waits for one peer must take this many threads on average, and this share of all the waits for it.
const MIN_WAITING_THREADS: f64 = 0.25;
const MIN_LONG_SHARE: f64 = 0.5;
/// A healthy payment or mail service may take nearly this long. So shorter waits count only if they hold up this
/// share of all the threads.
const SLOW_SECONDS: f64 = 0.5;
const MIN_SHARE_OF_THREADS: f64 = 0.5;

/// Libraries' functions that wait for a peer to have news, and not for an answer.
const LISTENING: &str = "blpop brpop blmove blmpop brpoplpush bzpopmin bzpopmax xread xreadgroup blocking_call \
    subscribe psubscribe listen get_message wait_for_notify notifies poll consume start_consuming drain_events \
    each_message receive_message receive_messages watch pgsqlGetNotify getNotify wait_channel";
/// The files of servers and job runners, under which the app's own code is working for somebody.
const SERVERS: [&str; 10] = [
    "/puma/",
    "/unicorn/",
    "/pitchfork/",
    "/webrick/",
    "/sidekiq/processor.rb",
    "/gunicorn/workers/",
    "/django/core/handlers/",
    "/flask/app.py",
    "/http/server.py",
    "/celery/app/trace.py",
];

pub fn slow(evidence: &Evidence<'_>) -> Option<String> {
    match evidence.lasting(Kind::Wall) {
        Some(wall) => slow_in_wall(evidence, wall),
        None => silent_in_dumps(evidence),
    }
}

fn slow_in_wall<'a>(evidence: &Evidence<'a>, wall: &'a Profile) -> Option<String> {
    let waits = long_waits(evidence, wall);
    let (remote, waited) = heaviest(waits.iter().map(|wait| (wait.remote, wait.seconds)))?;
    let for_remote = || evidence.rows(wall).filter(|row| awaited_service(*row) == Some(remote));
    let all_waits: f64 = for_remote().map(Row::seconds).sum();
    if waited < MIN_WAITING_THREADS * seconds(wall) || waited < MIN_LONG_SHARE * all_waits {
        return None;
    }
    let mut lengths: Vec<_> = waits.iter().filter(|wait| wait.remote == remote).map(|wait| wait.seconds).collect();
    lengths.sort_by(f64::total_cmp);
    let typical = lengths[lengths.len() / 2];
    if typical < SLOW_SECONDS && waited < MIN_SHARE_OF_THREADS * evidence.rows(wall).map(Row::seconds).sum::<f64>() {
        return None;
    }
    let (caller, _) = main_own_call(for_remote())?;
    Some(format!(
        "{}, threads waited {} in {} for {}, typically for {} at a stretch, most of all in {}. Look at that service and \
         the network to it, or call it less often.",
        evidence.place(),
        time(all_waits),
        time(seconds(wall)),
        words::name(remote),
        time(typical),
        words::call(caller)
    ))
}

fn silent_in_dumps(evidence: &Evidence<'_>) -> Option<String> {
    let mut threads = unmoved::threads(evidence);
    threads.retain(|thread| is_serving(thread.row));
    let (remote, _) = heaviest(threads.iter().filter_map(|thread| Some((awaited_service(thread.row)?, 1.0))))?;
    threads.retain(|thread| awaited_service(thread.row) == Some(remote));
    let seconds = threads.iter().map(|thread| thread.seconds).reduce(f64::min)?;
    let (caller, _) = main_own_call(threads.iter().map(|thread| thread.row))?;
    Some(format!(
        "{}, {} waited for {} in every thread dump over {}, most of all in {}. Look at that service and the network to \
         it, and give the call a timeout.",
        evidence.place(),
        counted(threads.len(), "thread"),
        words::name(remote),
        time(seconds),
        words::call(caller)
    ))
}

/// A run of one thread's samples that all wait for the same peer. It may be many calls with little between them.
struct Wait<'a> {
    remote: &'a str,
    seconds: f64,
    last: Moment,
}

fn long_waits<'a>(evidence: &Evidence<'a>, wall: &'a Profile) -> Vec<Wait<'a>> {
    let period = wall.period.as_ref().map_or(0.0, |(_, nanos)| *nanos as f64 / 1e9);
    let is_long = |wait: &Wait<'_>| wait.seconds >= LONG_WAIT_SECONDS.max(LONG_WAIT_SAMPLES * period);
    let remotes = awaited_by_row(evidence, wall);
    let mut open = BTreeMap::<_, Wait<'a>>::new();
    let mut waits = Vec::new();
    for &moment in wall.timeline().moments() {
        let Some(&(remote, row)) = remotes.get(&moment.row) else { continue };
        let begun = Wait { remote, seconds: 0.0, last: moment };
        let wait = open.entry((row.thread(), remote)).or_insert(Wait { ..begun });
        let gap = moment.offset_micros.saturating_sub(wait.last.offset_micros) as f64 / 1e6;
        // A sample weighs the time since its thread's last. In a thinned timeline, a moment begins a run of samples.
        let covered = if wall.timeline().stride() == 1 { moment.weight } else { wait.last.weight };
        if gap <= covered as f64 / 1e9 + period / 4.0 {
            wait.seconds += gap;
            wait.last = moment;
        } else {
            waits.extend(Some(std::mem::replace(wait, begun)).filter(is_long));
        }
    }
    waits.extend(open.into_values().filter(is_long));
    waits
}

/// The rows that wait for a service, by their number.
fn awaited_by_row<'a>(evidence: &Evidence<'a>, wall: &'a Profile) -> BTreeMap<u32, (&'a str, Row<'a>)> {
    // A thread that serves nobody and never gets an answer may as well be a subscriber to a quiet channel.
    let unmoved: Vec<_> = unmoved::threads(evidence).iter().map(|thread| thread.row.thread()).collect();
    let rows = (0..).zip(wall.samples().map(|sample| Row { profile: wall, sample }));
    rows.filter_map(|(number, row)| Some((number, (awaited_service(row)?, row))))
        .filter(|(_, (_, row))| evidence.owns(row) && (is_serving(*row) || !unmoved.contains(&row.thread())))
        .collect()
}

/// The address from which the app's own code awaits an answer. The sampler names only outbound connections.
fn awaited_service(row: Row<'_>) -> Option<&str> {
    let remote = row.remote()?;
    // Between the wait and the app's own code stands a client's library, or else a server's that the app has started.
    let is_idle = row.calls().take_while(|call| !call.is_own()).any(|call| {
        // Python's `select.poll.poll` is the system call, in which a client awaits an answer too.
        let listens = LISTENING.split(' ').any(|name| name.eq_ignore_ascii_case(call.method()))
            && !call.name.starts_with("select.");
        listens || SERVERS.iter().any(|path| call.file.contains(path))
    });
    // boto3 has one frame for all its calls, so a long poll of SQS cannot be told from the others.
    let may_be_polling = !is_serving(row) && row.calls().any(|call| call.file.contains("/botocore/"));
    (!is_idle && !may_be_polling && row.own_call().is_some()).then_some(remote)
}

fn is_serving(row: Row<'_>) -> bool {
    // PHP's thread is named for its interface, and only the command line runs a script without a request.
    let has_php_request = row.text("script").is_some() && row.text("thread") != Some("cli");
    has_php_request || row.calls().any(|call| SERVERS.iter().any(|path| call.file.contains(path)))
}
