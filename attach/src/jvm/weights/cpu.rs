//! Divides each thread's CPU time between JFR's samples of it and a frame for the rest.
//!
//! JFR samples only Java code. It drops a sample in a stub such as `arraycopy`, and takes none in native code or in the
//! JVM. Scaling the samples up to the thread's clock would give that time to the code that happened to be seen. So a
//! sample stands for one tick of JFR's sampler, and what the samples leave of the clock gets a frame of its own.

use std::collections::HashMap;
use std::time::Duration;

use podspy_profile::{JVM_COLLECTOR, StackId};

use super::resolver::{Resolver, name_of, tid_of};
use super::{events, nanos};
use crate::clocks::{Spent, Times};
use crate::jvm::events::{EXECUTION_SAMPLE, GARBAGE_COLLECTION};
use crate::jvm::jfr::{Chunk, Value};
use crate::jvm::tasks;

pub const NOT_SAMPLED: &str = "[not sampled by JFR]";
const COMPILER: &str = "[JVM: JIT compiler]";
const RECORDER: &str = "[JVM: JFR]";
const HOUSEKEEPING: &str = "[JVM: other]";

/// How the names of the JVM's own threads begin, in the 15 bytes that the kernel keeps.
const COLLECTOR_THREADS: &str = "GC Thread#,GC task thread,ParGC Thread,Gang worker#,G1 ,CMS ,Shenandoah ,ZWorker,ZDriver,\
    ZDirector,ZStat,ZUncommitter,ZUnmapper,XWorker,XDriver,XDirector,XStat";
const COMPILER_THREADS: &str = "C1 CompilerThre,C2 CompilerThre,JVMCI,Sweeper thread";
const OTHER_THREADS: &str = "VM Thread,VM Periodic Tas,Service Thread,Monitor Deflati,RuntimeWorker#,StringDedup";
const CARRIER_THREADS: &str = "ForkJoinPool-";
const VM_THREAD: &str = "VM Thread";

/// The process's clock counts in ticks, so a smaller difference from its threads' clocks means nothing.
const MIN_TIME_OF_ENDED_THREADS: Duration = Duration::from_millis(30);

/// How much of the CPU time of the app's own threads JFR's samples cover.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub sampled: Duration,
    pub not_sampled: Duration,
}

/// The time of one thread, or of all those whose samples cannot be matched with a clock.
#[derive(Default)]
struct Account {
    ran: Duration,
    waited: Duration,
    samples: u32,
}

impl Account {
    /// A thread that waits for a CPU is sampled as if it ran, so a tick counts only by the share in which it did run.
    fn weight(&self, tick: Duration) -> Duration {
        if self.ran.is_zero() || self.samples == 0 {
            return Duration::ZERO;
        }
        tick.mul_f64(self.ran.div_duration_f64(self.ran + self.waited)).min(self.ran / self.samples)
    }

    fn rest(&self, tick: Duration) -> Duration {
        self.ran.saturating_sub(self.weight(tick) * self.samples)
    }
}

/// Whether the thread is of the pool that runs virtual threads, or of another that has such names.
fn is_carrier(times: &Times) -> bool {
    is_among(&times.name, CARRIER_THREADS)
}

pub fn carriers_that_ran(spent: &Spent) -> impl Iterator<Item = u32> {
    spent.threads.iter().filter(|(_, times)| is_carrier(times) && !times.ran.is_zero()).map(|(&tid, _)| tid)
}

pub fn add(resolver: &mut Resolver<'_>, chunks: &[Chunk<'_>], spent: &Spent, tick: Duration, seen: &mut Coverage) {
    let samples = || events(chunks).filter(|event| event.type_name() == EXECUTION_SAMPLE);
    let is_virtual = |sample: Value<'_>| sample.get("sampledThread").is_some_and(|thread| thread.is_true("virtual"));
    let has_virtual_threads = samples().any(is_virtual);
    // Threads that have ended share the account `None` with virtual threads and their carriers.
    let has_own_account = |times: &Times| !(has_virtual_threads && is_carrier(times));
    let key = |tid: Option<u32>| tid.filter(|tid| spent.threads.get(tid).is_some_and(has_own_account));
    let key_of = |sample: Value<'_>| key(sample.get("sampledThread").and_then(tid_of));

    let mut accounts = HashMap::<_, Account>::new();
    for (&tid, times) in &spent.threads {
        let account = accounts.entry(key(Some(tid))).or_default();
        account.ran += times.ran;
        account.waited += times.waited;
    }
    if spent.by_ended_threads >= MIN_TIME_OF_ENDED_THREADS {
        let shared = accounts.entry(None).or_default();
        shared.ran += spent.by_ended_threads;
        shared.waited += spent.by_ended_threads.mul_f64(waits_per_run(spent));
    }
    for sample in samples() {
        accounts.entry(key_of(sample)).or_default().samples += 1;
    }

    for sample in samples() {
        let weight = accounts.get(&key_of(sample)).map_or(Duration::ZERO, |account| account.weight(tick));
        seen.sampled += weight;
        resolver.add(sample, sample.get("sampledThread"), None, nanos(weight));
    }

    let names = whole_names(chunks, spent);
    let mut accounts = Vec::from_iter(accounts);
    accounts.sort_by_key(|(tid, _)| *tid);
    for (tid, account) in accounts {
        let short_name = tid.and_then(|tid| spent.threads.get(&tid)).map(|times| times.name.as_str());
        let marker = short_name.map_or(NOT_SAMPLED, marker_for);
        let rest = account.rest(tick);
        // The serial collector has no thread of its own.
        let collecting = match short_name {
            Some(VM_THREAD) if !has_collector_threads(spent) => rest.min(pauses(chunks)),
            _ => Duration::ZERO,
        };
        if marker == NOT_SAMPLED {
            seen.not_sampled += rest;
        }
        let name = tid.and_then(|tid| names.get(&tid)).map(String::as_str).or(short_name);
        let name = name.unwrap_or(if has_virtual_threads { "virtual threads" } else { "threads that ended" });
        for (marker, time) in [(marker, rest - collecting), (JVM_COLLECTOR, collecting)] {
            if !time.is_zero() {
                let labels = resolver.builder.labels(tid, &[("thread", name)]);
                let stack = resolver.builder.marker(StackId::default(), marker);
                resolver.builder.add(None, stack, labels, &[0, nanos(time)]);
            }
        }
    }
}

/// The waits of threads that have ended are lost, so they are taken to be like those of the others.
fn waits_per_run(spent: &Spent) -> f64 {
    let living = || spent.threads.values().filter(|times| !tasks::serves_us(&times.name));
    let ran: Duration = living().map(|times| times.ran).sum();
    living().map(|times| times.waited).sum::<Duration>().div_duration_f64(ran.max(MIN_TIME_OF_ENDED_THREADS))
}

fn marker_for(thread: &str) -> &'static str {
    let markers = [(COLLECTOR_THREADS, JVM_COLLECTOR), (COMPILER_THREADS, COMPILER), (OTHER_THREADS, HOUSEKEEPING)];
    match markers.into_iter().find(|(threads, _)| is_among(thread, threads)) {
        Some((_, marker)) => marker,
        None if tasks::serves_us(thread) => RECORDER,
        None => NOT_SAMPLED,
    }
}

fn is_among(thread: &str, prefixes: &str) -> bool {
    prefixes.split(',').any(|prefix| thread.starts_with(prefix))
}

fn has_collector_threads(spent: &Spent) -> bool {
    spent.threads.values().any(|times| is_among(&times.name, COLLECTOR_THREADS))
}

fn pauses(chunks: &[Chunk<'_>]) -> Duration {
    let collections = events(chunks).filter(|event| event.type_name() == GARBAGE_COLLECTION);
    let pauses = collections.filter_map(|event| Some(event.chunk.duration(event.number("sumOfPauses")?)));
    pauses.fold(Duration::ZERO, Duration::saturating_add)
}

fn whole_names(chunks: &[Chunk<'_>], spent: &Spent) -> HashMap<u32, String> {
    let threads = chunks.iter().flat_map(|chunk| chunk.constants_of("java.lang.Thread"));
    let is_living = |tid: &u32| spent.threads.contains_key(tid);
    threads.filter_map(|thread| Some((tid_of(thread).filter(is_living)?, name_of(thread)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_millis(10);

    fn rest_in_millis(ran: u64, waited: u64, samples: u32, tick: Duration) -> u128 {
        Account { ran: Duration::from_millis(ran), waited: Duration::from_millis(waited), samples }
            .rest(tick)
            .as_millis()
    }

    #[test]
    fn what_the_samples_miss_is_not_given_to_them() {
        assert_eq!(rest_in_millis(1000, 0, 100, PERIOD), 0);
        assert_eq!(rest_in_millis(1000, 0, 40, PERIOD), 600);
        assert_eq!(rest_in_millis(1000, 0, 0, PERIOD), 1000);
        assert_eq!(rest_in_millis(5, 0, 1, PERIOD), 0, "a sample never weighs more than its thread has run");
    }

    #[test]
    fn waits_for_a_cpu_do_not_hide_what_the_samples_miss() {
        // The thread had a CPU for half of a second, and half of its samples were dropped.
        assert_eq!(rest_in_millis(500, 500, 50, PERIOD), 250);
    }
}
