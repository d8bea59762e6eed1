//! Takes a thread dump, and gives each thread its state and its part in a deadlock.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, Read};
use std::time::Instant;

use podspy_api::{Code, Problem};
use podspy_profile::{Profile, ValueType, amount, deadlock, mebibytes};

use super::builder::{Builder, is_lock};
use super::dump::{self, Dump, Thread};
use super::socket::{Jvm, SHORT_WAIT};
use super::tasks;
use crate::Taken;

pub fn take(jvm: &Jvm<'_>, max_bytes: u64) -> Result<Taken, Problem> {
    let mut builder = Builder::new(Profile::new(vec![ValueType::new("threads", "count")]));
    builder.profile.start_unix_nanos = podspy_profile::unix_nanos_now();
    let failure = |error| jvm.failure(&error, SHORT_WAIT);
    let began = Instant::now();
    // The option -l would name the holder of every lock, but walks the whole heap while the app stands still.
    let mut reply = jvm.request("threaddump", "", SHORT_WAIT)?.take(max_bytes);
    let opening = String::from_utf8_lossy(reply.fill_buf().map_err(failure)?).into_owned();
    let dump = dump::parse(&mut reply, &mut builder).map_err(failure)?;
    let took = began.elapsed();
    if !dump.is_whole {
        let message = format!(
            "the thread dump of {} is over {}, or has too many threads. Take it with jcmd in its container.",
            jvm.process.target,
            mebibytes(max_bytes)
        );
        let is_too_large = reply.limit() == 0 || !reply.fill_buf().map_err(failure)?.is_empty();
        return Err(match is_too_large {
            true => Problem::new(Code::TooLarge, message),
            false => jvm.unexpected("send a whole thread dump", &opening),
        });
    }

    let locks = Locks::of(&dump);
    for (index, thread) in dump.threads.iter().enumerate() {
        let is_asleep = || thread.tid.is_some_and(|tid| tasks::is_asleep(jvm.process, tid));
        let texts = [
            ("thread", thread.name.as_str()),
            ("state", state(thread, is_asleep)),
            (deadlock::HELD_BY, locks.holder(thread).unwrap_or_default()),
            (deadlock::LABEL, locks.role(index, thread).unwrap_or_default()),
        ];
        let labels = builder.labels(thread.tid, &texts);
        builder.add(None, thread.stack, labels, &[1]);
    }

    let cost = format!(
        "the JVM paused all its threads for the dump, for at most {}. Its attach listener, which is one thread and a \
         socket in /tmp, stays until it exits.",
        amount(took.as_nanos() as i64, "nanoseconds")
    );
    let mut notes = vec![Problem::new(Code::CostToApp, cost)];
    notes.extend(builder.notes("-XX:MaxJavaStackTraceDepth raises its limit."));
    if dump.has_virtual_threads {
        let message = "this JVM has virtual threads, and the dump lists them only by their carriers. It has none that is \
                       parked, and no deadlock among them. jcmd's Thread.dump_to_file lists them all.";
        notes.push(Problem::new(Code::Approximate, message));
    }
    Ok(Taken { profile: builder.profile, notes, stopped_early: false, has_recording: false })
}

/// The value of the label `state`, in the words that the sampler has for other runtimes.
fn state(thread: &Thread, is_asleep: impl Fn() -> bool) -> &'static str {
    match thread.state.as_str() {
        "RUNNABLE" if thread.is_outside_java && is_asleep() => "blocked",
        "RUNNABLE" => "running",
        "BLOCKED" => "blocked on a lock",
        "WAITING" | "TIMED_WAITING" if thread.awaited.as_ref().is_some_and(|(_, class)| is_lock(class)) => {
            "blocked on a lock"
        }
        "WAITING" => "blocked with no timeout",
        "TIMED_WAITING" => "blocked",
        _ => "",
    }
}

/// Who holds what. The dump says so for every monitor, and for a lock of `java.util.concurrent` only in a deadlock.
#[derive(Default)]
struct Locks<'a> {
    holders: HashMap<u64, &'a str>,
    /// The threads that are in a deadlock, by their place in the dump.
    members: HashSet<usize>,
    /// The locks that those hold.
    never_released: HashSet<u64>,
}

impl<'a> Locks<'a> {
    fn of(dump: &'a Dump) -> Self {
        let mut locks = Self::default();
        let mut waiters = HashMap::<u64, Vec<usize>>::new();
        for (index, thread) in dump.threads.iter().enumerate() {
            locks.holders.extend(thread.monitors.iter().map(|&monitor| (monitor, thread.name.as_str())));
            if let Some((address, _)) = thread.awaited {
                waiters.entry(address).or_default().push(index);
            }
        }
        for deadlock in &dump.deadlocks {
            locks.holders.extend(deadlock.iter().map(|(address, holder)| (*address, holder.as_str())));
            // The JVM's list may begin with a thread that only waits for the cycle.
            let holders: HashSet<_> = deadlock.iter().map(|(_, holder)| holder).collect();
            let waiting = deadlock.iter().filter_map(|(address, _)| waiters.remove(address)).flatten();
            let members: Vec<_> = waiting.filter(|&index| holders.contains(&dump.threads[index].name)).collect();
            // The JVM also reports a cycle that a timeout is going to break.
            if members.iter().all(|&index| dump.threads[index].state != "TIMED_WAITING") {
                locks.never_released.extend(deadlock.iter().map(|(address, _)| address));
                locks.never_released.extend(members.iter().flat_map(|&index| &dump.threads[index].monitors));
                locks.members.extend(members);
            }
        }
        locks
    }

    fn holder(&self, thread: &Thread) -> Option<&'a str> {
        let (address, class) = thread.awaited.as_ref()?;
        // A thread may park on any object, whoever holds its monitor.
        let wants_it = thread.state == "BLOCKED" || is_lock(class) || self.never_released.contains(address);
        self.holders.get(address).copied().filter(|_| wants_it)
    }

    fn role(&self, index: usize, thread: &Thread) -> Option<&'static str> {
        if self.members.contains(&index) {
            return Some(deadlock::MEMBER);
        }
        let (address, _) = thread.awaited.as_ref()?;
        (self.never_released.contains(address) && thread.state != "TIMED_WAITING").then_some(deadlock::BEHIND)
    }
}

#[cfg(test)]
mod tests {
    use super::dump::tests::{DEADLOCKED, parsed};
    use super::*;

    #[test]
    fn a_thread_that_leads_into_a_deadlock_is_behind_it() {
        let dump = parsed(DEADLOCKED.as_bytes());
        let locks = Locks::of(&dump);
        let threads = dump.threads.iter().enumerate();
        let parts: Vec<_> = threads.map(|(at, it)| (locks.role(at, it).unwrap(), locks.holder(it).unwrap())).collect();
        assert_eq!(parts, [("behind", "seller"), ("member", "auditor"), ("member", "seller")]);
    }

    #[test]
    fn a_damaged_dump_has_a_deadlock_only_among_threads_that_wait_for_each_other() {
        let mut deadlocks = 0;
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut text = DEADLOCKED.as_bytes().to_vec();
            for _ in 0..random.usize(1..20) {
                let (from, to) = (random.usize(..text.len()), random.usize(..text.len()));
                text[to] = if random.bool() { text[from] } else { random.u8(..) };
            }
            let dump = parsed(&text);
            let locks = Locks::of(&dump);
            let in_deadlock = dump.threads.iter().enumerate().filter(|&(at, it)| locks.role(at, it).is_some());
            let holders: Vec<_> = in_deadlock.map(|(_, thread)| locks.holder(thread)).collect();
            assert!(holders.iter().all(Option::is_some), "{}", String::from_utf8_lossy(&text));
            deadlocks += usize::from(!holders.is_empty());
        }
        assert!(deadlocks > 100, "only {deadlocks} dumps kept their deadlock");
    }
}
